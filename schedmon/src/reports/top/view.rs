//! What the screen shows of a table: its order, its window, and whether it stands still.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

use super::table::ShownColumn;
use super::{Cell, Table};

const KEYS: &str = "q quit  space pause  \u{2190}\u{2192} sort  r reverse  \u{2191}\u{2193} scroll";

#[derive(Default)]
pub struct View {
    table: Option<Table>,
    spans: Vec<ShownColumn>,
    /// The newest table that came during a pause.
    waiting: Option<Table>,
    paused: bool,
    /// The column that the user sorts by. Without one, the report's order stands.
    sort: Option<usize>,
    reversed: bool,
    first_row: usize,
    /// How many rows fitted last time.
    page: usize,
}

impl View {
    /// Returns whether the table is shown now, which it is not during a pause.
    pub fn receive(&mut self, table: Table) -> bool {
        if self.paused {
            self.waiting = Some(table);
        } else {
            self.spans = table.spans();
            self.table = Some(table);
        }
        !self.paused
    }

    pub fn press(&mut self, key: KeyCode) {
        let last_column = self.spans.len().saturating_sub(1);
        match key {
            KeyCode::Char(' ' | 'p') => {
                self.paused = !self.paused;
                if let Some(table) = self.waiting.take() {
                    self.receive(table);
                }
            }
            // Stepping off either end comes back to the report's order.
            KeyCode::Right | KeyCode::Char('>') => {
                self.sort_by(
                    Some(self.sort.map_or(0, |at| at + 1)).filter(|&at| at <= last_column),
                );
            }
            KeyCode::Left | KeyCode::Char('<') => {
                self.sort_by(self.sort.map_or(Some(last_column), |at| at.checked_sub(1)));
            }
            KeyCode::Char('r') => (self.reversed, self.first_row) = (!self.reversed, 0),
            KeyCode::Down | KeyCode::Char('j') => self.first_row += 1,
            KeyCode::Up | KeyCode::Char('k') => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::PageDown => self.first_row += self.page,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(self.page),
            KeyCode::Home | KeyCode::Char('g') => self.first_row = 0,
            KeyCode::End | KeyCode::Char('G') => self.first_row = usize::MAX / 2,
            _ => {}
        }
    }

    fn sort_by(&mut self, column: Option<usize>) {
        (self.sort, self.reversed, self.first_row) = (column, false, 0);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let heights = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
        let [top, middle, bottom] = Layout::vertical(heights).areas(frame.area());
        let Some(table) = &self.table else {
            frame.render_widget(Line::from("waiting for the first interval to end"), top);
            frame.render_widget(Line::from(KEYS).dim(), bottom);
            return;
        };
        let total = table.rows.len();
        self.page = usize::from(middle.height).saturating_sub(1);
        self.first_row = self.first_row.min(total.saturating_sub(self.page));
        let shown = self.first_row..total.min(self.first_row + self.page);

        let spans = self.visible(table, middle.width.into());
        let heading = table.line(&spans, &self.headings(table)) + &" ".repeat(middle.width.into());
        let mut lines = vec![Line::from(heading.reversed())];
        let line = |row: &&[Cell]| Line::from(table.line(&spans, row));
        lines.extend(self.ordered(table)[shown.clone()].iter().map(line));
        let pause = if self.paused { "PAUSED  " } else { "" };
        let title = [pause.bold(), table.dated_title().into()];
        let place = format!("{}-{} of {total}", shown.end.min(shown.start + 1), shown.end);
        frame.render_widget(Line::from_iter(title), top);
        frame.render_widget(Paragraph::new(lines), middle);
        frame.render_widget(Line::from(format!("{place}  {KEYS}")).dim(), bottom);
    }

    fn descends(&self, table: &Table, column: usize) -> bool {
        table.columns[column].is_text == self.reversed
    }

    fn ordered<'a>(&self, table: &'a Table) -> Vec<&'a [Cell]> {
        let mut rows: Vec<&[Cell]> = table.rows.iter().map(Vec::as_slice).collect();
        match self.sort {
            Some(at) if self.descends(table, at) => rows.sort_by(|a, b| b[at].compare(&a[at])),
            Some(at) => rows.sort_by(|a, b| a[at].compare(&b[at])),
            None if self.reversed => rows.reverse(),
            None => {}
        }
        rows
    }

    fn headings(&self, table: &Table) -> Vec<String> {
        let mut headings = table.headings();
        if let Some(at) = self.sort {
            headings[at].push(if self.descends(table, at) { '\u{25bc}' } else { '\u{25b2}' });
        }
        headings
    }

    /// A narrow window shows the column that sorts, and beside it those that say whose row it is.
    fn visible(&self, table: &Table, room: usize) -> Vec<ShownColumn> {
        let mut spans = self.spans.clone();
        let Some(sort) = self.sort else { return table.fitting(&spans, room) };
        // The heading's arrow needs one more place.
        spans[sort].width += 1;
        let names = 1 + table.columns[1..].iter().take_while(|column| column.is_text).count();
        let mut expendable = (names..sort).chain(0..names.min(sort));
        loop {
            let fitting = table.fitting(&spans, room);
            match expendable.next() {
                Some(at) if fitting.last().is_none_or(|last| last.at < sort) => {
                    spans.retain(|span| span.at != at);
                }
                _ => return fitting,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::model::Period;
    use crate::reports::top::Column;

    fn table(rows: i128) -> Table {
        let row = |n| [n, 1234, (n + 1) % rows].map(Cell::Integer).into();
        let columns = ["KEY", "A", "B"].map(|heading| Column::number(heading, "")).into();
        let rows = (0..rows).map(row).collect();
        Table { kind: "top", period: Period::default(), title: String::new(), columns, rows }
    }

    fn drawn(view: &mut View, width: u16, height: u16) -> Vec<String> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let cells = &terminal.draw(|frame| view.draw(frame)).unwrap().buffer.content;
        let line = |cells: &[ratatui::buffer::Cell]| {
            let text: String = cells.iter().map(ratatui::buffer::Cell::symbol).collect();
            text.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        cells.chunks(width.max(1).into()).map(line).collect()
    }

    #[test]
    fn a_narrow_window_cuts_no_number_and_keeps_the_key_beside_the_column_that_sorts() {
        let mut view = View::default();
        view.receive(table(3));
        assert_eq!(drawn(&mut view, 15, 6)[1..5], ["KEY", "0", "1", "2"]);
        assert_eq!(drawn(&mut view, 20, 6)[1..3], ["KEY A", "0 1234"]);
        view.press(KeyCode::Left);
        assert_eq!(drawn(&mut view, 20, 6)[1..5], ["KEY B\u{25bc}", "1 2", "0 1", "2 0"]);
    }

    #[test]
    fn no_key_size_or_shrinking_table_leaves_the_rows() {
        let keys =
            [KeyCode::Left, KeyCode::End, KeyCode::PageDown, KeyCode::Right, KeyCode::PageUp];
        let mut view = View::default();
        for rows in [None, Some(50), Some(0), Some(2)] {
            rows.map(|rows| view.receive(table(rows)));
            for (key, size) in keys.into_iter().flat_map(|key| [0, 1, 3, 9].map(|size| (key, size)))
            {
                view.press(key);
                drawn(&mut view, size, size);
            }
        }
        assert!(drawn(&mut view, 40, 9)[8].starts_with("1-2 of 2"));
    }
}
