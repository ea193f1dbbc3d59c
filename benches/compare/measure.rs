//! Timing, and the rows of the table.

use std::process::{Command, Stdio};
use std::time::Instant;

/// Milliseconds.
#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn time(&mut self, work: impl FnOnce()) {
        let began = Instant::now();
        work();
        self.add(began.elapsed().as_secs_f64() * 1000.0);
    }

    pub fn add(&mut self, time: f64) {
        self.0.push(time);
        self.0.sort_by(f64::total_cmp);
    }

    pub fn run(&mut self, command: &mut Command) {
        command.stdout(Stdio::null()).stderr(Stdio::null());
        self.time(|| assert!(command.status().unwrap().success(), "{command:?} failed"));
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    pub fn worst(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

pub fn ms(time: f64) -> String {
    if time < 2000.0 { format!("{time:.1} ms") } else { format!("{:.1} s", time / 1000.0) }
}

/// `target` is what must hold and whether it does; a row without one is only for scale.
pub fn row(measure: &str, ours: &str, beside: &str, ratio: &str, target: Option<(&str, bool)>) {
    let (target, met) = target.map_or(("", ""), |(target, met)| (target, if met { "yes" } else { "NO" }));
    println!("| {measure} | {ours} | {beside} | {ratio} | {target} | {met} |");
}

/// Two medians, whose ratio may be at most `limit`.
pub fn ratio_row(measure: &str, ours: &Samples, (name, theirs): (&str, &Samples), limit: Option<f64>) {
    let ratio = ours.median() / theirs.median();
    let target = limit.map(|limit| (format!("≤ {limit} ×"), ratio <= limit));
    let beside = format!("{name}: {}", ms(theirs.median()));
    row(
        measure,
        &ms(ours.median()),
        &beside,
        &format!("{ratio:.2} ×"),
        target.as_ref().map(|(words, met)| (words.as_str(), *met)),
    );
}
