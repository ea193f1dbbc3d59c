//! Draws the tree with a bar for each cost, the selected row's explanation, and the question before an end.

use anstyle::AnsiColor;
use itertools::{Itertools, chain};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Cell, Clear, Paragraph, Row, Table};
use unicode_width::UnicodeWidthStr;

use super::worker::Shown;
use super::{Question, Top};
use crate::act::Size;
use crate::report::columns::{costs, cut, wrap, wrap_after};
use crate::text::printable;

const KEYS: &str = "↑↓ select   e end   k keep or undo   q quit";
/// From this width on, the project has a column of its own.
const ROOMY: u16 = 100;
const ONE_CORE: u64 = 1000;

pub fn all(top: &mut Top, frame: &mut Frame<'_>) {
    let Some(snapshot) = &top.snapshot else { return frame.render_widget("Looking…", frame.area()) };
    let heights =
        [Length(snapshot.heading.len() as u16), Fill(1), Length((frame.area().height / 4).clamp(3, 9)), Length(1)];
    let [heading, tree, explanation, footer] = frame.area().layout(&Layout::vertical(heights));
    frame.render_widget(
        Paragraph::new(snapshot.heading.iter().map(|it| Line::from(printable(it))).collect_vec()).bold(),
        heading,
    );
    frame.render_stateful_widget(table(&snapshot.rows, top.table.selected(), tree.width), tree, &mut top.table);
    let selected = top.table.selected().and_then(|index| snapshot.rows.get(index));
    let sentences = selected.iter().flat_map(|row| &row.explanation);
    let lines = sentences.flat_map(|it| wrap(it, explanation.width.into())).map(Line::from).collect_vec();
    frame.render_widget(
        Paragraph::new(lines).block(Block::new().borders(Borders::TOP).border_style(Style::new().dim())),
        explanation,
    );
    let status = if top.status.is_empty() { KEYS.into() } else { printable(&top.status) };
    frame.render_widget(Paragraph::new(status).reversed(), footer);
    if let Some(question) = &top.question {
        ask(question, &mut top.scrolled, frame, tree.union(footer));
    }
}

fn table(rows: &[Shown], selected: Option<usize>, width: u16) -> Table<'static> {
    let widest_project = rows.iter().map(|row| row.line.project.width()).fold("PROJECT".len(), usize::max);
    let project_width = widest_project.min(usize::from(width / 7)) as u16;
    let (bar_width, project_width) = if width >= ROOMY { (width / 16, project_width) } else { (4, 0) };
    let pid_width = rows.iter().map(|row| row.line.pid.len() as u16).max().unwrap_or(0).max(3);
    let cost_widths = [5 + bar_width, 7 + bar_width, 7 + bar_width];
    let taken = 7 + pid_width + project_width + cost_widths.iter().sum::<u16>() + 6;
    let program_width = width.saturating_sub(taken);
    let amounts = |size: Size| [size.cpu, size.memory, size.disk];
    let largest = |cost: usize| rows.iter().map(|row| amounts(row.line.size)[cost]).max().unwrap_or(0);
    let scales = [largest(0).max(ONE_CORE), largest(1), largest(2)];
    let row = |(index, Shown { line, .. }): (usize, &Shown)| {
        // Not the whole row: a reversed bar shows what is not used.
        let mark = if selected == Some(index) { Style::new().reversed() } else { Style::new() };
        let state = Span::styled(line.state.to_string(), line.state.colour().map_or(Style::new().dim(), style));
        let texts = [(&line.program, program_width), (&line.project, project_width)];
        let texts = texts.map(|(text, width)| Cell::from(cut(&printable(text), width.into())).style(mark));
        let cost = |(index, number): (usize, String)| {
            let bar = bar(amounts(line.size)[index], scales[index], bar_width);
            let number = format!("{number:>0$} ", usize::from(cost_widths[index] - bar_width - 1));
            Cell::from(Line::from(vec![number.into(), bar.fg([Color::Red, Color::Cyan, Color::Magenta][index])]))
        };
        let first = [Cell::from(state), Cell::from(Line::from(line.pid.clone()).right_aligned())];
        Row::new(chain!(first, texts, costs(line.size).into_iter().enumerate().map(cost)))
    };
    let widths = chain([7, pid_width, program_width, project_width], cost_widths).map(Length);
    let pid = format!("{:>1$}", "PID", usize::from(pid_width));
    let titles = ["STATE", &pid, "PROGRAM", "PROJECT", " CPU", "MEMORY", "  DISK"].map(str::to_owned);
    Table::new(rows.iter().enumerate().map(row), widths).header(Row::new(titles).dim().underlined())
}

fn style(colour: AnsiColor) -> Style {
    Style::new().fg(Color::Indexed(anstyle::Ansi256Color::from_ansi(colour).0))
}

/// In eighths of a cell.
fn bar(amount: u64, scale: u64, width: u16) -> String {
    const PARTS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (amount as f64 / scale.max(1) as f64 * f64::from(width) * 8.0).round() as usize;
    "█".repeat(eighths / 8) + PARTS[eighths % 8]
}

fn ask(question: &Question, scrolled: &mut u16, frame: &mut Frame<'_>, area: Rect) {
    let width = usize::from(area.width).saturating_sub(2).max(8);
    let of_launch = |(heading, details): &(String, Vec<String>)| {
        let details = details.iter().flat_map(|it| wrap_after("  - ", it, width)).map(Line::from);
        wrap(heading, width).into_iter().map(|it| Line::from(it).bold()).chain(details).collect_vec()
    };
    let lines = question.plan.iter().flat_map(of_launch).collect_vec();
    let needed = u16::try_from(lines.len() + 2).unwrap_or(u16::MAX);
    let hidden = needed.saturating_sub(area.height);
    *scrolled = hidden.min(*scrolled);
    let keys = if question.takes_a_yes { " y ends it, any other key leaves it " } else { " Press any key " };
    let more = if hidden > *scrolled { format!(" ↓ {} more lines ", hidden - *scrolled) } else { String::new() };
    let block = Block::bordered().title_bottom(keys.bold()).title_bottom(Line::from(more).right_aligned());
    let [_, area] = area.layout(&Layout::vertical([Fill(1), Length(needed.max(area.height / 3))]));
    frame.render_widget(Clear, area);
    frame.render_widget(
        Paragraph::new(lines).scroll((*scrolled, 0)).block(block.border_style(Style::new().yellow())),
        area,
    );
}
