//! Looks at the machine and acts on it, so that the screen never waits for either.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use itertools::{Itertools, chain};

use super::{Message, Question};
use crate::config::{Reload, Settings};
use crate::inventory::{Ending, Inventory};
use crate::os::host;
use crate::report::tree::{self, Line};
use crate::report::{self, ending, events, explain, table};
use crate::sweep::{Meter, Outcome};

const PERIOD: Duration = Duration::from_secs(2);
const GONE: &str = "It has gone.";

/// Rows are named by id, which no later process with the same pid has.
pub enum Request {
    Plan(String),
    /// The plan that was shown last.
    CarryOut,
    Keep {
        id: String,
        undo: bool,
    },
}

pub struct Snapshot {
    pub heading: Vec<String>,
    pub rows: Vec<Shown>,
}

pub struct Shown {
    pub id: String,
    pub line: Line,
    pub is_kept: bool,
    pub explanation: Vec<String>,
}

pub fn serve(mut settings: Arc<Settings>, reload: &Reload, requests: &Receiver<Request>, messages: &Sender<Message>) {
    host::allow_more_descriptors();
    let (mut meter, mut planned, mut outcome) = (Meter::default(), None::<Ending>, None::<String>);
    loop {
        settings = reload().unwrap_or(settings);
        let inventory = Inventory::measured(&settings, &mut meter);
        // The outcome comes after the rows that show it.
        let news = chain([Message::Snapshot(Box::new(snapshot(&inventory)))], outcome.take().map(Message::Outcome));
        if news.into_iter().any(|message| messages.send(message).is_err()) {
            return;
        }
        let find = |id: &str| inventory.rows.iter().position(|row| row.id == id).ok_or(GONE.to_owned());
        let done = match requests.recv_timeout(PERIOD) {
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => continue,
            Ok(Request::Plan(id)) => find(&id).map(|index| {
                let ending = planned.insert(inventory.ending(&[index]));
                let _ = messages
                    .send(Message::Question(Question { plan: ending::plan(ending), takes_a_yes: !ending.is_empty() }));
                None
            }),
            Ok(Request::CarryOut) => {
                planned.take().ok_or(GONE.to_owned()).and_then(|it| Ok(Some(carry_out(&it, &reload()?))))
            }
            Ok(Request::Keep { id, undo: false }) => {
                find(&id).and_then(|index| inventory.keep(index)).map(|()| Some("It is kept until it ends.".to_owned()))
            }
            Ok(Request::Keep { id, undo: true }) => find(&id)
                .and_then(|index| inventory.undo_keep(index))
                .map(|()| Some("It is no longer kept.".to_owned())),
        };
        outcome = done.unwrap_or_else(Some);
    }
}

fn carry_out(ending: &Ending, settings: &Arc<Settings>) -> String {
    let mut done = ending.carry_out(settings);
    events::log(&mut done, false);
    match done.cases.iter().find(|case| case.outcome != Outcome::Reaped) {
        Some(case) => format!("Not all of it has gone: {}", table::reason(case, &settings.places.home)),
        None => table::summary(&done).join(" "),
    }
}

fn snapshot(inventory: &Inventory) -> Snapshot {
    let shown = |(index, line): (usize, Line)| {
        let row = &inventory.rows[index];
        Shown { id: row.id.clone(), line, is_kept: row.is_kept, explanation: explain::of_row(inventory, index) }
    };
    let load = host::load().map(|load| format!("reaper: {load}"));
    let others =
        report::other_users(&inventory.sweep.context.settings).map(|_| "Only root's own are shown.".to_owned());
    let heading = chain!(load, tree::summary(inventory).pop(), others).collect();
    Snapshot { heading, rows: tree::lines(inventory).into_iter().enumerate().map(shown).collect_vec() }
}
