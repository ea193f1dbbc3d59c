//! Fits cells and sentences to a terminal's width, whatever characters they hold.

use std::path::Path;

use itertools::Itertools;
use tabled::settings::{Alignment, Padding, Style, object::Columns};
use textwrap::{Options, WordSplitter};
use unicode_truncate::UnicodeTruncateStr;
use unicode_width::UnicodeWidthStr;

use crate::act::Size;
use crate::text::{self, printable};

const NARROWEST: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Column {
    Word(&'static str),
    Number(&'static str),
    /// It is cut when room is short.
    Text(&'static str),
}

pub const COSTS: [Column; 3] = [Column::Number("CPU"), Column::Number("MEMORY"), Column::Number("DISK")];

/// The titles, and then one line for each row.
pub fn lay_out(columns: &[Column], rows: &[Vec<String>], width: usize) -> Vec<String> {
    let titles = columns.iter().map(|(Column::Word(it) | Column::Number(it) | Column::Text(it))| (*it).to_owned());
    let rows = rows.iter().map(|cells| cells.iter().map(|cell| printable(cell)).collect_vec());
    let rows = [titles.collect_vec()].into_iter().chain(rows).collect_vec();
    let widest = |column: usize| rows.iter().map(|cells| cells[column].width().min(width)).max().unwrap_or(0);
    let mut widths = (0..columns.len()).map(widest).collect_vec();
    let total = |widths: &[usize], gap: usize| widths.iter().sum::<usize>() + gap * (widths.len() - 1);
    let gap = if total(&widths, 2) <= width { 2 } else { 1 };
    while total(&widths, gap) > width {
        let texts = (0..columns.len()).filter(|&it| matches!(columns[it], Column::Text(_)) && widths[it] > NARROWEST);
        let Some(longest) = texts.max_by_key(|&it| widths[it]) else { break };
        widths[longest] -= 1;
    }
    let fitted = rows.iter().map(|cells| cells.iter().zip(&widths).map(|(cell, width)| cut(cell, *width)));
    let mut table: tabled::Table = fitted.collect();
    table.with(Style::empty()).with(Padding::new(0, gap, 0, 0));
    for number in columns.iter().positions(|column| matches!(column, Column::Number(_))) {
        table.modify(Columns::one(number), Alignment::right());
    }
    table.to_string().lines().map(|line| line.trim_end().to_owned()).collect()
}

/// In the middle: a port, an owner's state and a folder's own name all come last.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let (end, used) = text.unicode_truncate_start((width / 2).min(10));
    format!("{}…{end}", text.unicode_truncate(width.saturating_sub(used + 1)).0)
}

/// The cells under [`COSTS`].
pub fn costs(size: Size) -> [String; 3] {
    let amount = |bytes: u64| if bytes > 0 { text::bytes(bytes) } else { "-".to_owned() };
    let cpu = if size.processes > 0 { format!("{:.0}%", size.cpu_percent()) } else { "-".to_owned() };
    [cpu, amount(size.memory), amount(size.disk)]
}

pub fn or_dash(cell: Option<impl ToString>) -> String {
    cell.map_or_else(|| "-".to_owned(), |cell| cell.to_string())
}

/// With `~` for the user's home.
pub fn shorten(path: &Path, user_home: &Path) -> String {
    match path.strip_prefix(user_home) {
        Ok(rest) if user_home.parent().is_some() => Path::new("~").iter().chain(rest).map(|it| it.display()).join("/"),
        _ => path.display().to_string(),
    }
}

/// Breaks `words` into printable lines of at most `width` columns.
pub fn wrap(words: &str, width: usize) -> Vec<String> {
    let words = printable(words);
    // textwrap adds up characters, and an emoji may be wider than its characters are.
    let uncounted = words.width().saturating_sub(textwrap::core::display_width(&words)).min(width / 2);
    // A path or a flag is not broken at its hyphens.
    let options = Options::new(width - uncounted).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&words, options).into_iter().map(String::from).collect()
}

/// The same, with the first line after `lead`, and the others below that one.
pub fn wrap_after(lead: &str, words: &str, width: usize) -> Vec<String> {
    let leads = [lead.to_owned()].into_iter().chain(std::iter::repeat(" ".repeat(lead.len())));
    leads.zip(wrap(words, width - lead.len())).map(|(lead, line)| lead + &line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_cell_widens_or_steers_a_table(cells in proptest::collection::vec("([a 漢é\u{301}\x1b\n\t😀]|❤️){0,90}", 2), width in 40..130_usize) {
            let columns = [Column::Text("A"), Column::Text("B"), Column::Number("C")];
            let lines = lay_out(&columns, &[[cells, vec!["7".into()]].concat()], width);
            prop_assert_eq!(lines.len(), 2);
            prop_assert!(lines.iter().all(|line| line.width() == lines[0].width() && line.width() <= width), "{lines:#?}");
            prop_assert!(!lines.concat().contains(char::is_control));
        }
    }
}
