//! The inventory, for `reaper ps` and `reaper top`.

use anstyle::{AnsiColor, Effects};
use itertools::{Itertools, chain};
use serde_json::{Value, json};

use super::columns::{self, COSTS, Column, or_dash, shorten, wrap};
use super::terminal::{self, paint};
use super::{json, size_in_words, table};
use crate::act::Size;
use crate::inventory::{Inventory, Role, Row};
use crate::launch::{Reason, Verdict};
use crate::sweep::OwnerState;
use crate::text;

/// Deeper rows are drawn at this depth.
const DEEPEST: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Alive,
    Dead,
    /// Its owner is dead, and it has yet to be proved unused.
    Orphan,
    /// It has no owner, and has yet to be proved unused.
    Unowned,
    /// A sweep would reap or report it.
    Leak,
    Kept,
    Refused,
}

/// One row, as text.
#[derive(Clone)]
pub struct Line {
    pub pid: String,
    /// With the lines that lead to it.
    pub program: String,
    pub state: State,
    /// Empty where it is that of the row above it in the tree.
    pub project: String,
    pub size: Size,
}

impl State {
    fn of(inventory: &Inventory, row: &Row) -> Self {
        let case = inventory.case_around(row);
        match (case, case.map_or(row.description.owner.state, |case| case.description().owner.state)) {
            _ if row.is_kept => Self::Kept,
            (Some(case), _) if case.finding().reason == Reason::Protected => Self::Kept,
            (Some(case), _) if case.verdict() == Verdict::Reap => Self::Leak,
            (Some(case), _) if case.verdict() == Verdict::Refuse => Self::Refused,
            (Some(_), OwnerState::Dead) => Self::Orphan,
            (Some(_), OwnerState::None) => Self::Unowned,
            (None, OwnerState::Dead) => Self::Dead,
            _ => Self::Alive,
        }
    }

    pub fn colour(self) -> Option<AnsiColor> {
        match self {
            Self::Alive => None,
            Self::Dead | Self::Leak | Self::Refused => Some(AnsiColor::Red),
            Self::Orphan | Self::Unowned => Some(AnsiColor::Yellow),
            Self::Kept => Some(AnsiColor::Green),
        }
    }
}

/// One for each row.
pub fn lines(inventory: &Inventory) -> Vec<Line> {
    let (rows, home) = (&inventory.rows, &inventory.sweep.context.settings.places.home);
    // For each depth down to the present row: the project there, and whether another row follows at that depth.
    let mut above: Vec<(&Option<std::path::PathBuf>, bool)> = Vec::new();
    let line = |index: usize| {
        let row = &rows[index];
        above.truncate(row.depth);
        let is_new = above.last().is_none_or(|(project, _)| **project != row.description.project);
        let has_a_next = rows.get(index + inventory.branch(index).len()).is_some_and(|next| next.depth == row.depth);
        let trunks = above.iter().skip(1).take(DEEPEST).map(|(_, goes_on)| if *goes_on { "│ " } else { "  " });
        let twig = (row.depth > 0).then_some(if has_a_next { "├ " } else { "└ " });
        let program = trunks.chain(twig).join("") + &row.description.program();
        above.push((&row.description.project, has_a_next));
        let project = row.description.project.as_deref().filter(|_| is_new).map(|project| shorten(project, home));
        let (pid, state) = (or_dash(inventory.pid_of(row)), State::of(inventory, row));
        Line { pid, program, state, project: project.unwrap_or_default(), size: row.size }
    };
    (0..rows.len()).map(line).collect()
}

pub fn render(inventory: &Inventory) -> String {
    let (width, all) = (terminal::width(), lines(inventory));
    let first = [Column::Word("STATE"), Column::Number("PID"), Column::Text("PROGRAM"), Column::Text("PROJECT")];
    let cells = |Line { pid, program, state, project, size }: &Line| {
        chain([state.to_string(), pid.clone(), program.clone(), project.clone()], columns::costs(*size)).collect_vec()
    };
    let table = columns::lay_out(&chain(first, COSTS).collect_vec(), &all.iter().map(cells).collect_vec(), width);
    let painted = table[1..].iter().zip(&all).map(|(text, line)| {
        let (state, rest) = text.split_once(' ').unwrap_or_default();
        let style = line.state.colour().map_or(Effects::DIMMED.into(), AnsiColor::on_default);
        format!("{} {rest}", paint(state, style))
    });
    let title = (!all.is_empty()).then(|| paint(&table[0], Effects::DIMMED.into()));
    let mut lines = chain!(title, painted, table::problems(&inventory.sweep)).collect_vec();
    lines.extend((!lines.is_empty()).then(String::new));
    let hint = (!all.is_empty()).then_some("For one row: reaper explain PID, reaper end PID, reaper keep PID.");
    let notes = chain(super::other_users(&inventory.sweep.context.settings), hint).map(str::to_owned);
    lines.extend(summary(inventory).into_iter().chain(notes).flat_map(|sentence| wrap(&sentence, width)));
    lines.join("\n")
}

/// What all of it costs, and then the orphans.
pub fn summary(inventory: &Inventory) -> Vec<String> {
    let with_size = |words: String, size: Size| {
        format!("{words}{}.", size_in_words(size).map_or_else(String::new, |size| format!(": {size}")))
    };
    if inventory.rows.is_empty() {
        return vec!["No agent, job or browser is running.".to_owned()];
    }
    let all = inventory.rows.iter().filter(|row| row.depth == 0).map(|row| row.size).sum();
    let orphans =
        inventory.sweep.cases.iter().filter(|case| case.is_an_orphan()).filter_map(|case| case.size).collect_vec();
    let counted = if orphans.is_empty() { "No orphans".to_owned() } else { text::count(orphans.len(), "orphan") };
    vec![with_size("In all".to_owned(), all), with_size(counted, orphans.into_iter().sum())]
}

/// Flat, with each row's `parent`: a chain of processes may be deeper than a reader of JSON will go.
pub fn as_json(inventory: &Inventory) -> Value {
    let mut above: Vec<&str> = Vec::new();
    let rows = inventory.rows.iter().map(|row| {
        above.truncate(row.depth);
        let entry = row_as_json(inventory, row, above.last().copied());
        above.push(&row.id);
        entry
    });
    json::versioned(json!({"rows": rows.collect_vec(), "problems": json::problems(&inventory.sweep)}))
}

pub fn row_as_json(inventory: &Inventory, row: &Row, parent: Option<&str>) -> Value {
    let case = inventory.case_of(row);
    let mut fields = json!({
        "id": row.id,
        "parent": parent,
        "role": row.role.to_string(),
        "state": State::of(inventory, row).to_string(),
        "pid": inventory.pid_of(row).or(row.description.owner.pid.filter(|_| row.role == Role::Owner)),
        "ports": row.description.ports,
        "verdict": case.map(|case| case.verdict().to_string()),
        "reason": case.map(|case| case.finding().reason),
        "processes": row.size.processes,
        "cpu_percent": row.size.cpu_percent(),
        "memory_bytes": row.size.memory,
        "disk_bytes": row.size.disk,
    });
    json::add_description(&mut fields, &row.description);
    fields
}
