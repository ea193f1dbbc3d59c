//! `reaper top`, in a real terminal.

use crate::listing::stage_outside_text;
use crate::prelude::*;
use crate::strays::temp_profile;
use crate::support::agents::{serve, the};
use crate::support::terminal::Terminal;

const KEYS: &str = "q quit";

fn start(w: &World) -> (Terminal, Proc) {
    let terminal = w.terminal(80, 24);
    terminal.type_line("reaper top");
    terminal.await_screen(KEYS);
    (terminal, the("reaper top"))
}

#[test]
fn a_row_is_selected_explained_kept_and_ended_at_80_by_24() {
    as_each_user(|w| {
        let (profile, browser) = (temp_profile("a"), w.chromium(&temp_profile("a")));
        let (terminal, top) = start(w);
        let screen = terminal.screen();
        assert!(
            screen.contains("chromium, Puppeteer")
                && screen.contains('█')
                && screen.contains("Verdict: wait: an orphan"),
            "{screen}"
        );
        w.sh(&format!("{} >/dev/null 2>&1 &", serve(5001)));
        let server = w.listener(5001);
        terminal.await_screen("python3 serve.py :5001");
        terminal.press("End");
        terminal.await_screen("It is a live job");
        terminal.press("k");
        assert!(terminal.await_screen("It is kept until it ends").lines().any(|line| line.starts_with("kept ")));
        terminal.press("e");
        terminal.await_screen("Will not end python3 serve.py :5001");
        terminal.press("y");
        terminal.await_screen("Nothing was ended");
        terminal.press("k");
        terminal.await_screen("It is no longer kept");

        terminal.press("Home e");
        terminal.await_screen(&format!("- deletes {}", profile.display()));
        terminal.press("Enter");
        terminal.await_screen("Nothing was ended");
        assert!(browser.is_alive());
        terminal.press("e");
        terminal.await_screen("y ends it");
        terminal.press("y");
        assert!(!terminal.await_screen("Reaped 1 browser").contains("chromium"));
        assert!(!browser.is_alive() && !exists(profile) && server.is_alive());
        terminal.press("q");
        eventually("it has quit", || !top.is_alive());
    });
}

#[test]
fn a_pid_that_is_reused_while_the_question_stands_gets_no_signal() {
    as_root(|w| {
        let leak = w.launch("");
        let (terminal, _) = start(w);
        terminal.press("End e");
        terminal.await_screen(&format!("(pid {})", leak.browser.pid));
        let newcomer = w.reuse_pid(leak.browser.kill(), "decoy=/tmp/signals");
        terminal.press("y");
        terminal.await_screen("Reaped 1 browser");
        assert!(newcomer.is_alive() && fs::read("/tmp/signals").unwrap().is_empty());
    });
}

#[test]
fn the_terminal_is_given_back_after_a_key_or_a_signal() {
    as_plain_user(|w| {
        let terminal = w.terminal(80, 24);
        let state = || terminal.tmux("display -p '#{alternate_on} #{cursor_flag}'");
        // A shell of its own, which puts nothing right.
        let script = "stty -g >/tmp/before; reaper top; code=$?; stty -g >/tmp/after; echo $code >/tmp/code";
        write("/tmp/script", format!("trap : INT\n{script}"));
        let signals = [(Signal::SIGTERM, "143"), (Signal::SIGINT, "130"), (Signal::SIGHUP, "129")];
        let endings =
            signals.map(|(signal, code)| (Err(signal), code)).into_iter().chain([(Ok("q"), "0"), (Ok("C-c"), "0")]);
        for (ending, code) in endings {
            write("/tmp/code", "");
            terminal.type_line("sh /tmp/script");
            terminal.await_screen(KEYS);
            assert_eq!(state(), "1 0\n");
            ending.map_or_else(|signal| the("reaper top").signal(signal), |key| terminal.press(key));
            eventually("it has ended", || {
                fs::read_to_string("/tmp/code").unwrap().trim() == code && state() == "0 1\n"
            });
            assert_eq!(fs::read("/tmp/after").unwrap(), fs::read("/tmp/before").unwrap());
        }
    });
}

#[test]
fn it_can_be_stopped_and_resized_and_ends_with_its_terminal() {
    as_plain_user(|w| {
        w.launch("");
        let (terminal, top) = start(w);
        top.signal(Signal::SIGTSTP);
        assert!(!terminal.await_screen("Stopped").contains(KEYS));
        terminal.type_line("fg");
        terminal.await_screen("PROGRAM");
        for size in ["-x 3 -y 2", "-x 20 -y 5", "-x 140 -y 40"] {
            terminal.tmux(&format!("resize-window {size}"));
            terminal.press("Down");
            std::thread::sleep(Duration::from_millis(300));
        }
        terminal.await_screen("PROJECT");
        terminal.press("q");
        terminal.type_line("trap \"\" HUP; reaper top");
        eventually("it runs again", || !top.is_alive() && terminal.screen().contains(KEYS));
        let deaf = the("reaper top");
        terminal.tmux("kill-server");
        eventually("it has ended", || !deaf.is_alive());
    });
}

#[test]
fn outside_text_stays_text() {
    as_plain_user(|w| {
        stage_outside_text(w);
        let (terminal, _) = start(w);
        terminal.press("End e");
        let screen = terminal.await_screen("y ends it");
        assert!(
            screen.starts_with("reaper: load")
                && screen.contains(r"python3 \u{1b}]0;x")
                && screen.lines().count() == 24,
            "{screen}"
        );
        assert_ne!(terminal.tmux("display -p '#{pane_title}'"), "x\n");
    });
}

#[test]
fn without_a_terminal_it_says_to_use_ps() {
    as_plain_user(|w| {
        let output = w.reaper(&["top"]);
        assert!(output.status.code() == Some(2) && stderr(&output).contains("`reaper ps`") && output.stdout.is_empty());
    });
}
