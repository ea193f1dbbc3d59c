//! A real terminal with a shell in it: tmux.

use super::{World, eventually};

pub struct Terminal(World);

impl World {
    pub fn terminal(&self, columns: u16, rows: u16) -> Terminal {
        let terminal = Terminal(self.clone());
        terminal.tmux(&format!("-u new-session -d -x {columns} -y {rows} 'PS1=ready: bash --norc'"));
        terminal.await_screen("ready:");
        terminal
    }
}

impl Terminal {
    pub fn tmux(&self, words: &str) -> String {
        self.0.sh(&format!("tmux -L screen {words}"))
    }

    pub fn type_line(&self, line: &str) {
        self.tmux(&format!("send-keys '{line}' Enter"));
    }

    pub fn press(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    pub fn screen(&self) -> String {
        self.tmux("capture-pane -p")
    }

    /// Returns the screen that has these words.
    #[track_caller]
    pub fn await_screen(&self, words: &str) -> String {
        let mut shown = String::new();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually(&format!("the terminal shows {words}"), || {
                shown = self.screen();
                shown.contains(words)
            })
        }));
        assert!(waited.is_ok(), "{shown}");
        shown
    }
}
