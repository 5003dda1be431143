//! What the screen shows of a table: its order, its window, and whether it stands still.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::{Cell, Table};

const KEYS: &str = "q quit  space pause  \u{2190}\u{2192} sort  r reverse  \u{2191}\u{2193} scroll";

#[derive(Default)]
pub struct View {
    table: Option<Table>,
    widths: Vec<usize>,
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
    /// Whether that changed what is shown.
    pub fn receive(&mut self, table: Table) -> bool {
        if self.paused {
            self.waiting = Some(table);
        } else {
            // A heading may gain the arrow that marks the order.
            self.widths = table.widths().iter().map(|width| width + 1).collect();
            self.table = Some(table);
        }
        !self.paused
    }

    pub fn press(&mut self, key: KeyCode) {
        let last_column = self.widths.len().saturating_sub(1);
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

        let mut lines = vec![self.heading(table, middle.width.into())];
        let line = |row: &&[Cell]| Line::from(table.padded(&self.widths, *row).join(Table::GAP));
        lines.extend(self.ordered(table)[shown.clone()].iter().map(line));
        let pause = if self.paused { "PAUSED  " } else { "" };
        let title = [pause.bold(), format!("{}  {}", table.end, table.title).into()];
        let place = format!("{}-{} of {total}", shown.end.min(shown.start + 1), shown.end);
        frame.render_widget(Line::from_iter(title), top);
        frame.render_widget(Paragraph::new(lines).scroll((0, self.shift(middle.width))), middle);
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

    fn heading(&self, table: &Table, width: usize) -> Line<'static> {
        let marked =
            table.headings().enumerate().map(|(at, heading)| match self.sort == Some(at) {
                true if self.descends(table, at) => format!("{heading}\u{25bc}"),
                true => format!("{heading}\u{25b2}"),
                false => heading.into(),
            });
        let text = table.padded(&self.widths, marked).join(Table::GAP) + &" ".repeat(width);
        Span::styled(text, Style::new().reversed()).into()
    }

    /// How far to scroll sideways, so that the column that sorts is in sight.
    fn shift(&self, width: u16) -> u16 {
        let Some(at) = self.sort else { return 0 };
        let start: usize = self.widths[..at].iter().map(|width| width + Table::GAP.len()).sum();
        (start + self.widths[at]).saturating_sub(width.into()).min(start) as u16
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::reports::top::{Clock, Column};

    fn table(rows: i128) -> Table {
        let row = |n| vec![Cell::Integer(n), Cell::Text(format!("name{}", (n + 1) % rows))];
        let columns = vec![Column::number("N", "n"), Column::text("comm")];
        let rows = (0..rows).map(row).collect();
        Table { kind: "top", end: Clock::default(), title: String::new(), columns, rows }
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
    fn a_narrow_window_moves_to_the_column_that_sorts() {
        let mut view = View::default();
        view.receive(table(3));
        assert_eq!(drawn(&mut view, 10, 6)[1..5], ["N", "0", "1", "2"]);
        view.press(KeyCode::Left);
        assert_eq!(drawn(&mut view, 10, 6)[1..5], ["COMM\u{25b2}", "name0", "name1", "name2"]);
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
