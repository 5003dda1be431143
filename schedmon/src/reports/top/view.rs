//! What the screen shows of a table: its order, its window, the selected row, and whether it stands still.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::Table;
use super::table::{Explanation, ShownColumn};
use super::wait_view::{WaitView, moved};

const KEYS: &str = "q quit  space pause  \u{2190}\u{2192} sort  r reverse  \u{2191}\u{2193}";
/// The selected row's finding gets this many lines.
const FINDING_LINES: u16 = 3;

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
    /// The selected row's place, in a table with explanations.
    cursor: usize,
    /// The id of the row that the user went to. The cursor follows it from table to table.
    followed: Option<u64>,
    opened: Option<WaitView>,
}

impl View {
    /// Returns whether the table is shown now, which it is not during a pause.
    pub fn receive(&mut self, table: Table) -> bool {
        if self.paused {
            self.waiting = Some(table);
        } else {
            self.spans = table.spans();
            let is_followed = |&row: &usize| {
                table.explanations.get(row).is_some_and(|it| Some(it.id) == self.followed)
            };
            let place = self.ordered(&table).iter().position(is_followed);
            self.cursor = place.unwrap_or(self.cursor).min(table.rows.len().saturating_sub(1));
            self.table = Some(table);
        }
        !self.paused
    }

    /// With a wait open, these keys only close it.
    pub fn quits_on(&self, key: KeyCode) -> bool {
        self.opened.is_none() && matches!(key, KeyCode::Char('q') | KeyCode::Esc)
    }

    pub fn press(&mut self, key: KeyCode) {
        if let Some(opened) = &mut self.opened {
            match key {
                KeyCode::Char('q') | KeyCode::Esc | KeyCode::Enter => self.opened = None,
                _ => opened.press(key),
            }
            return;
        }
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
            KeyCode::Char('r') => {
                self.reversed = !self.reversed;
                (self.first_row, self.cursor, self.followed) = (0, 0, None);
            }
            KeyCode::Enter => self.opened = self.selected().map(WaitView::new),
            _ if self.selected().is_some() => {
                let last = self.table.as_ref().map_or(0, |table| table.rows.len() - 1);
                self.cursor = moved(self.cursor, key, self.page).min(last);
                self.followed = self.selected().map(|selected| selected.id);
            }
            _ => self.first_row = moved(self.first_row, key, self.page),
        }
    }

    fn selected(&self) -> Option<&Explanation> {
        let table = self.table.as_ref()?;
        table.explanations.get(*self.ordered(table).get(self.cursor)?)
    }

    fn sort_by(&mut self, column: Option<usize>) {
        (self.sort, self.reversed) = (column, false);
        (self.first_row, self.cursor, self.followed) = (0, 0, None);
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        if let Some(opened) = &mut self.opened {
            return opened.draw(frame);
        }
        let finding = self.selected().map(|selected| selected.finding.clone());
        let line = Constraint::Length(1);
        let finding_lines = Constraint::Length(if finding.is_some() { FINDING_LINES } else { 0 });
        let [top, middle, below, bottom] =
            Layout::vertical([line, Constraint::Fill(1), finding_lines, line]).areas(frame.area());
        let Some(table) = &self.table else {
            frame.render_widget(Line::from("waiting for the first interval to end"), top);
            frame.render_widget(Line::from("q quit").dim(), bottom);
            return;
        };
        let total = table.rows.len();
        self.page = usize::from(middle.height).saturating_sub(1);
        if finding.is_some() {
            let least = (self.cursor + 1).saturating_sub(self.page);
            self.first_row = self.first_row.max(least).min(self.cursor);
        }
        self.first_row = self.first_row.min(total.saturating_sub(self.page));
        let shown = self.first_row..total.min(self.first_row + self.page);

        let spans = self.visible(table, middle.width.into());
        let heading = table.line(&spans, &self.headings(table)) + &" ".repeat(middle.width.into());
        let mut lines = vec![Line::from(heading.reversed())];
        let ordered = self.ordered(table);
        lines.extend(shown.clone().map(|place| {
            let line = Line::from(table.line(&spans, &table.rows[ordered[place]]));
            if finding.is_some() && place == self.cursor { line.bold().underlined() } else { line }
        }));
        let pause = if self.paused { "PAUSED  " } else { "" };
        let title = [pause.bold(), table.dated_title().into()];
        let place = format!("{}-{} of {total}", shown.end.min(shown.start + 1), shown.end);
        frame.render_widget(Line::from_iter(title), top);
        frame.render_widget(Paragraph::new(lines), middle);
        let moves = if finding.is_some() { "select  enter worst wait" } else { "scroll" };
        frame.render_widget(Line::from(format!("{place}  {KEYS} {moves}")).dim(), bottom);
        frame.render_widget(
            Paragraph::new(finding.unwrap_or_default()).wrap(Wrap::default()),
            below,
        );
    }

    fn descends(&self, table: &Table, column: usize) -> bool {
        table.columns[column].is_text == self.reversed
    }

    /// The rows' indices, in the order shown.
    fn ordered(&self, table: &Table) -> Vec<usize> {
        let mut rows: Vec<_> = (0..table.rows.len()).collect();
        let compare = |a: usize, b: usize, at: usize| table.rows[a][at].compare(&table.rows[b][at]);
        match self.sort {
            Some(at) if self.descends(table, at) => rows.sort_by(|&a, &b| compare(b, a, at)),
            Some(at) => rows.sort_by(|&a, &b| compare(a, b, at)),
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
    use crate::reports::top::{Cell, Column};

    fn table(rows: i128) -> Table {
        let row = |n| [n, 1234, (n + 1) % rows].map(Cell::Integer).into();
        let columns = ["KEY", "A", "B"].map(|heading| Column::number(heading, "")).into();
        let rows = (0..rows).map(row).collect();
        Table {
            kind: "top",
            period: Period::default(),
            title: String::new(),
            columns,
            rows,
            explanations: Vec::new(),
        }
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
    fn the_selection_follows_its_row_and_a_wait_opens_and_closes() {
        let explained = |ids: &[u64]| {
            let explain =
                |&id: &u64| Explanation { id, finding: format!("finding {id}"), worst_wait: None };
            Table { explanations: ids.iter().map(explain).collect(), ..table(ids.len() as i128) }
        };
        let mut view = View::default();
        view.receive(explained(&[7, 8, 9]));
        view.press(KeyCode::Down);
        assert_eq!(drawn(&mut view, 40, 8)[2..5], ["0 1234 1", "1 1234 2", "finding 8"]);
        view.receive(explained(&[7, 9, 8]));
        assert_eq!(drawn(&mut view, 40, 8)[2..5], ["1 1234 2", "2 1234 0", "finding 8"]);
        view.receive(explained(&[7]));
        view.press(KeyCode::Enter);
        assert_eq!(drawn(&mut view, 40, 8)[0], "finding 7");
        assert!(!view.quits_on(KeyCode::Esc));
        view.press(KeyCode::Esc);
        assert!(view.quits_on(KeyCode::Esc));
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
