//! `reaper top`: the inventory, live, with keys to end or keep a row.

mod draw;
mod screen;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use crate::config::{Reload, Settings};
use screen::Screen;
use worker::{Request, Snapshot};

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);
const PAGE: isize = 10;

enum Message {
    Input(Event),
    Snapshot(Box<Snapshot>),
    Question(Question),
    /// What has come of a request.
    Outcome(String),
}

/// What ending a row would do.
struct Question {
    plan: Vec<(String, Vec<String>)>,
    /// Otherwise nothing in it may go.
    takes_a_yes: bool,
}

/// All that is drawn.
#[derive(Default)]
struct Top {
    snapshot: Option<Box<Snapshot>>,
    table: TableState,
    question: Option<Question>,
    /// By how many lines the question is scrolled.
    scrolled: u16,
    /// A request has yet to be answered, so keys could be meant for what is no longer shown.
    is_waiting: bool,
    status: String,
}

/// Until the user quits. A teardown that is under way is seen through first, also after a signal.
pub fn run(settings: Arc<Settings>, reload: Reload) -> io::Result<()> {
    let mut screen = Screen::take()?;
    let ((messages, inbox), (requests, worklist)) = (mpsc::channel(), mpsc::channel());
    let input = messages.clone();
    // On a thread of its own, since crossterm reads for ever from a terminal that has hung up.
    std::thread::Builder::new()
        .spawn(move || while event::read().is_ok_and(|it| input.send(Message::Input(it)).is_ok()) {})?;
    let worker = std::thread::Builder::new().spawn(move || worker::serve(settings, &reload, &worklist, &messages))?;
    let mut top = Top::default();
    let shown = top.show(&mut screen, &inbox, &requests);
    let signal = screen.give_back();
    drop(requests);
    if top.is_waiting {
        let _ = worker.join();
    }
    signal.into_iter().for_each(crate::os::spawn::suffer);
    shown
}

impl Top {
    fn show(&mut self, screen: &mut Screen, inbox: &Receiver<Message>, requests: &Sender<Request>) -> io::Result<()> {
        let mut has_changed = true;
        while screen.is_still_ours()? {
            if has_changed || screen.was_cleared() {
                screen.draw(|frame| draw::all(self, frame))?;
            }
            let message = inbox.recv_timeout(TICK);
            has_changed = message.is_ok();
            match message {
                Ok(Message::Input(Event::Key(key))) if self.is_quit(key) => break,
                Ok(Message::Input(Event::Key(key))) => {
                    self.press(key.code).into_iter().for_each(|it| _ = requests.send(it))
                }
                Ok(Message::Snapshot(snapshot)) => self.replace(snapshot),
                Ok(Message::Question(question)) => {
                    (self.question, self.scrolled, self.is_waiting) = (Some(question), 0, false)
                }
                Ok(Message::Outcome(outcome)) => (self.status, self.is_waiting) = (outcome, false),
                Ok(Message::Input(_)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }

    fn is_quit(&self, key: KeyEvent) -> bool {
        (key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL))
            || (self.question.is_none() && matches!(key.code, KeyCode::Char('q') | KeyCode::Esc))
    }

    fn press(&mut self, key: KeyCode) -> Option<Request> {
        let step = match key {
            KeyCode::Up => -1,
            KeyCode::Down => 1,
            KeyCode::PageUp => -PAGE,
            KeyCode::PageDown => PAGE,
            KeyCode::Home => isize::MIN,
            KeyCode::End => isize::MAX,
            _ => 0,
        };
        if let Some(question) = self.question.take_if(|_| step == 0) {
            self.is_waiting = question.takes_a_yes && key == KeyCode::Char('y');
            self.status = if self.is_waiting { "Ending it…" } else { "Nothing was ended." }.to_owned();
            return self.is_waiting.then_some(Request::CarryOut);
        }
        if self.question.is_some() {
            self.scrolled = self.scrolled.saturating_add_signed(step.clamp(-PAGE, PAGE) as i16);
            return None;
        }
        let rows = &self.snapshot.as_ref()?.rows;
        let selected = self.table.selected().unwrap_or(0).saturating_add_signed(step).min(rows.len().checked_sub(1)?);
        self.table.select(Some(selected));
        let (id, is_kept) = (rows[selected].id.clone(), rows[selected].is_kept);
        let request = match key {
            _ if self.is_waiting => return None,
            KeyCode::Char('e') => Some(Request::Plan(id)),
            KeyCode::Char('k') => Some(Request::Keep { id, undo: is_kept }),
            _ => None,
        };
        (self.status, self.is_waiting) = (String::new(), request.is_some());
        request
    }

    /// The selection stays on its row, wherever that has moved.
    fn replace(&mut self, snapshot: Box<Snapshot>) {
        let selected = self.table.selected().and_then(|index| self.snapshot.as_ref()?.rows.get(index));
        let moved_to = selected.and_then(|row| snapshot.rows.iter().position(|it| it.id == row.id));
        let nearest = self.table.selected().unwrap_or(0).min(snapshot.rows.len().saturating_sub(1));
        self.table.select(Some(moved_to.unwrap_or(nearest)));
        self.snapshot = Some(snapshot);
    }
}
