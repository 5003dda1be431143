//! Paragraphs and tables of plain text.

use std::collections::BTreeMap;

use ratatui::crossterm::style::Stylize;
use schedmon_common::Pid;
use unicode_width::UnicodeWidthStr;

use crate::reports::titles::Title;

/// Only a terminal gets wrapped lines and bold text, so that `grep` finds a whole sentence.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub width: Option<usize>,
    pub is_bold: bool,
}

#[derive(Default)]
pub struct Page {
    pub style: Style,
    pub lines: Vec<String>,
    /// They stand in for the names of these processes.
    pub titles: BTreeMap<Pid, Title>,
}

impl Page {
    /// Ends a block with one empty line.
    pub fn space(&mut self) {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.lines.push(String::new());
        }
    }

    /// The paragraph begins with `lead`, which stands out.
    pub fn heading(&mut self, lead: &str, text: &str) {
        let first = self.lines.len();
        self.wrap(0, 2, &format!("{lead} {text}"));
        if let Some(rest) = self.lines[first].strip_prefix(lead).filter(|_| self.style.is_bold) {
            self.lines[first] = format!("{}{rest}", lead.bold());
        }
    }

    pub fn paragraph(&mut self, indent: usize, text: &str) {
        self.wrap(indent, indent, text);
    }

    /// One of several indented sentences, whose further lines must not look like the next one.
    pub fn item(&mut self, text: &str) {
        self.wrap(2, 4, text);
    }

    /// Adds to the last line what is not worth a wrapped one.
    pub fn extend_if_it_fits(&mut self, text: &str) {
        let room = self.style.width.unwrap_or(usize::MAX);
        if let Some(line) = self.lines.last_mut().filter(|it| it.width() + text.width() <= room) {
            line.push_str(text);
        }
    }

    fn wrap(&mut self, indent: usize, hanging: usize, text: &str) {
        let mut words = Vec::<String>::new();
        for word in text.split_whitespace() {
            // A unit stays with its number.
            let is_unit = ["%", "s", "ms", "µs", "min", "CPU", "CPUs"]
                .contains(&word.trim_end_matches(['.', ',', ';', ')']));
            match words.last_mut().filter(|last| is_unit && last.ends_with(char::is_numeric)) {
                Some(number) => *number = format!("{number} {word}"),
                None => words.push(word.into()),
            }
        }
        let mut line = " ".repeat(indent) + words.first().map_or("", String::as_str);
        for word in words.iter().skip(1) {
            if self.style.width.is_some_and(|width| line.width() + 1 + word.width() > width) {
                self.lines.push(std::mem::replace(&mut line, " ".repeat(hanging)));
            } else {
                line.push(' ');
            }
            line.push_str(word);
        }
        self.lines.push(line);
    }

    /// The columns for which `is_number` holds are aligned to the right.
    pub fn table(&mut self, indent: usize, rows: &[Vec<String>], is_number: fn(usize) -> bool) {
        let width = |column| {
            rows.iter().filter_map(move |row| row.get(column)).map(|it: &String| it.width()).max()
        };
        let widths: Vec<_> = (0..).map_while(width).collect();
        for row in rows {
            let cell = |(column, text): (usize, &String)| {
                let padding = " ".repeat(widths[column] - text.width());
                if is_number(column) { padding + text } else { format!("{text}{padding}") }
            };
            let cells: Vec<_> = row.iter().enumerate().map(cell).collect();
            self.lines.push(" ".repeat(indent) + cells.join("   ").trim_end());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_never_parts_a_number_from_its_unit() {
        let mut page = Page { style: Style { width: Some(16), is_bold: false }, ..Page::default() };
        page.heading("db:", "waited for 412 ms, or 41 %.");
        assert_eq!(page.lines, ["db: waited for", "  412 ms, or", "  41 %."]);
    }

    #[test]
    fn columns_line_up_behind_wide_characters() {
        let mut page = Page::default();
        let rows = [["数据库", "1 s"], ["db", "20 ms"]].map(|row| row.map(String::from).to_vec());
        page.table(0, &rows, |column| column == 1);
        assert_eq!(page.lines, ["数据库     1 s", "db       20 ms"]);
    }
}
