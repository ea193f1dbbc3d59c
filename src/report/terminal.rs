//! Writing to a terminal or a pipe: colour, progress, and a reader that has gone.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anstyle::Style;

use crate::text;

pub fn paint(words: &str, style: Style) -> String {
    let wanted = anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    if wanted { format!("{style}{words}{style:#}") } else { words.to_owned() }
}

/// By `COLUMNS` or the terminal. A pipe gets 80 columns.
pub fn width() -> usize {
    const NARROWEST: usize = 60;
    let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse::<u16>().ok());
    let columns = asked.or_else(|| Some(terminal_size::terminal_size_of(io::stdout())?.0.0));
    columns.map_or(80, usize::from).max(NARROWEST)
}

/// Prints `output` and a newline. A closed pipe only means that the reader has seen enough.
pub fn print(output: impl Display) {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    let written = writeln!(stdout, "{output}").and_then(|()| stdout.flush());
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        warn(format_args!("could not write the output: {error}"));
    }
}

/// One line on stderr, whatever characters `message` holds.
pub fn warn(message: impl Display) {
    let _ = io::stderr().write_all(format!("reaper: {}\n", text::printable(&message.to_string())).as_bytes());
}

/// Does `work`, and says so on stderr if that takes over a second.
pub fn with_progress<R>(doing: &'static str, work: impl FnOnce() -> R) -> R {
    // The journal has better things to hold.
    if std::env::var_os("JOURNAL_STREAM").is_some() && !io::stderr().is_terminal() {
        return work();
    }
    let began = Instant::now();
    let (_finished, ended) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().spawn(move || {
        let pauses = [1, 4].into_iter().chain(std::iter::repeat(10)).map(Duration::from_secs);
        for _ in pauses.take_while(|pause| ended.recv_timeout(*pause) == Err(RecvTimeoutError::Timeout)) {
            warn(format_args!("still {doing} after {}", text::span(began.elapsed())));
        }
    });
    work()
}
