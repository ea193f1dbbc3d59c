//! Start times, as centiseconds since the epoch.

use std::time::Duration;

use crate::os::process::Ticks;

/// Hermes records `round(psutil's create_time * 100)`, and a record must match exactly. So this takes the same steps
/// in the same floats, whose errors decide a time that lies halfway.
pub fn centiseconds(since_epoch: Duration) -> Ticks {
    let seconds = since_epoch.as_secs() as f64 + f64::from(since_epoch.subsec_micros()) / 1e6;
    Ticks((seconds * 100.0).round_ties_even() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_time_is_rounded_as_python_rounds_it() {
        let script = "for us in range(0, 10**6, 1250): print(us, round((1790000001 + us / 1e6) * 100))";
        let printed = std::process::Command::new("python3").args(["-c", script]).output().unwrap().stdout;
        let line = |micros: u32| format!("{micros} {}\n", centiseconds(Duration::new(1_790_000_001, micros * 1000)).0);
        assert_eq!(String::from_utf8(printed).unwrap(), (0..1_000_000).step_by(1250).map(line).collect::<String>());
    }
}
