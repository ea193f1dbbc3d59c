//! Takes the terminal over, and gives it back however `reaper top` ends or is stopped.

use std::io::{self, IsTerminal};

use ratatui::crossterm::{cursor, execute};
use ratatui::{DefaultTerminal, Frame};

use crate::os::signal::Signal;
use crate::os::spawn::{self, Caught, HeldSignals};

const ENDING: [Signal; 7] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];
const PANICKED: i32 = 101;

pub struct Screen {
    /// Never dropped: that would write to a terminal which may have gone, and panic.
    terminal: &'static mut DefaultTerminal,
    signals: Caught,
    ended_by: Option<Signal>,
    was_cleared: bool,
}

impl Screen {
    pub fn take() -> io::Result<Self> {
        let signals = HeldSignals::hold()?.catch(&[&ENDING[..], &[Signal::SIGTSTP]].concat())?;
        let print = std::panic::take_hook();
        let terminal = Box::leak(Box::new(ratatui::try_init().inspect_err(|_| restore())?));
        // Of any thread. The others would go on drawing over the message.
        std::panic::set_hook(Box::new(move |panic| {
            let _kept_from_drawing = io::stdout().lock();
            restore();
            print(panic);
            std::process::exit(PANICKED);
        }));
        Ok(Self { terminal, signals, ended_by: None, was_cleared: false })
    }

    /// Acts on the signals that have come.
    pub fn is_still_ours(&mut self) -> io::Result<bool> {
        while let Some((signal, _)) = self.signals.next() {
            if signal == Signal::SIGTSTP {
                restore();
                spawn::suffer(signal);
                ratatui::crossterm::terminal::enable_raw_mode()?;
                execute!(io::stdout(), ratatui::crossterm::terminal::EnterAlternateScreen)?;
                // What ratatui takes to be on the screen is gone.
                self.terminal.swap_buffers();
                self.was_cleared = true;
            }
            self.ended_by = self.ended_by.or(ENDING.contains(&signal).then_some(signal));
        }
        // One that has hung up is no terminal any more, whether or not a signal says so.
        Ok(self.ended_by.is_none() && io::stdin().is_terminal())
    }

    pub fn was_cleared(&self) -> bool {
        self.was_cleared
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.was_cleared = false;
        self.terminal.draw(draw).map(drop)
    }

    /// Returns the signal that this process is to die of.
    pub fn give_back(self) -> Option<Signal> {
        restore();
        self.ended_by
    }
}

fn restore() {
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), cursor::Show);
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back() {
        if std::env::var_os("INSIDE").is_some() {
            let _screen = super::Screen::take().unwrap();
            let _ = std::thread::spawn(|| panic!("staged")).join();
            return println!("it went on");
        }
        let own = crate::text::shell_word(std::env::current_exe().unwrap());
        let script = format!("stty -g; INSIDE=1 {own} --nocapture gives_the_terminal_back; echo \"exit $?\"; stty -g");
        let mut terminal = Command::new("script");
        terminal.args(["-qec", &script, "/dev/null"]).env_clear().env("PATH", "/usr/bin:/bin").env("TERM", "xterm");
        let shown = String::from_utf8(terminal.output().unwrap().stdout).unwrap();
        let (taken, after) = shown.split_once("\x1b[?1049l").expect(&shown);
        assert!(taken.contains("\x1b[?1049h") && after.contains("staged") && after.contains("exit 101"), "{shown}");
        assert!(!shown.contains("it went on") && shown.lines().next() == shown.lines().last(), "{shown}");
    }
}
