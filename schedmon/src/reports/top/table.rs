//! One interval's rows, as text and as JSON.

use std::cmp::Ordering;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};
use unicode_width::UnicodeWidthStr;

use crate::events::language::Key;
use crate::model::{Period, Wait, seconds};

const GAP: &str = "  ";

pub struct Table {
    /// The `type` of its rows in JSON.
    pub kind: &'static str,
    pub period: Period,
    pub title: String,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    /// One for each row, or none. Only the screen shows them.
    pub explanations: Vec<Explanation>,
}

/// What the screen says of the row that is selected.
pub struct Explanation {
    /// It is the same for a row in the next table.
    pub id: u64,
    pub finding: String,
    pub worst_wait: Option<Arc<Wait>>,
}

#[derive(Clone)]
pub struct Column {
    pub heading: String,
    /// The column's name in JSON.
    pub name: String,
    /// Text stands on the left, and sorts upwards at first.
    pub is_text: bool,
}

/// A column that is shown.
#[derive(Clone, Copy)]
pub struct ShownColumn {
    pub at: usize,
    pub width: usize,
}

#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Cell {
    Empty,
    Integer(i128),
    /// A value, and how many of its decimals to show.
    Decimal(f64, u8),
    /// This is shown in microseconds, and in JSON as seconds.
    Nanos(i128),
    Key(Key),
    /// The text must be printable already.
    Text(String),
}

impl Column {
    pub fn number(heading: &str, name: &str) -> Self {
        Self { heading: heading.into(), name: name.into(), is_text: false }
    }

    /// Makes a column for cells of [`Cell::Nanos`].
    pub fn microseconds(name: &str) -> Self {
        Self::number(&format!("{}(us)", name.to_uppercase()), &format!("{name}_seconds"))
    }

    pub fn text(name: &str) -> Self {
        Self { is_text: true, ..Self::number(&name.to_uppercase(), name) }
    }
}

impl Cell {
    pub fn compare(&self, other: &Self) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("-"),
            Self::Integer(value) => value.fmt(f),
            Self::Decimal(value, decimals) => write!(f, "{value:.0$}", usize::from(*decimals)),
            Self::Nanos(nanos) => write!(f, "{:.1}", *nanos as f64 / 1e3),
            Self::Key(key) => key.fmt(f),
            Self::Text(text) => f.write_str(text),
        }
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Empty => json.serialize_none(),
            Self::Integer(value) => json.serialize_i128(*value),
            Self::Decimal(value, _) => json.serialize_f64(*value),
            Self::Nanos(nanos) => json.serialize_f64(*nanos as f64 / 1e9),
            // JSON readers round numbers past 53 bits, which would merge keys.
            Self::Key(Key { number: Some(number), .. }) if number.abs() < 1 << 53 => {
                json.serialize_i128(*number)
            }
            Self::Key(_) | Self::Text(_) => json.collect_str(self),
        }
    }
}

impl Table {
    /// The title, after the time at which the table ends.
    pub fn dated_title(&self) -> String {
        let end = match self.wall_time() {
            Some(wall) => wall.to_zoned(TimeZone::system()).strftime("%F %T%.3f").to_string(),
            None => format!("{:.6}", seconds(self.period.end.monotonic)),
        };
        format!("{end}  {}", self.title)
    }

    /// A source with no records has no time.
    fn wall_time(&self) -> Option<Timestamp> {
        self.period.end.wall().filter(|_| self.period.end.monotonic > 0)
    }

    /// Makes a title of `subject` and those of `counts` that are not zero.
    pub fn title(subject: String, counts: &[(u64, impl fmt::Display)]) -> String {
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        counts.fold(subject, |title, (count, what)| format!("{title}, {count} {what}"))
    }

    /// Every column's place and width.
    pub fn spans(&self) -> Vec<ShownColumn> {
        let span = |(at, column): (usize, &Column)| {
            let cells = self.rows.iter().map(|row| row[at].to_string().width());
            // The floor keeps columns still from one interval to the next.
            ShownColumn { at, width: cells.fold(column.heading.width().max(7), usize::max) }
        };
        self.columns.iter().enumerate().map(span).collect()
    }

    /// Returns the columns that fit in `room`. A number is never cut, but text at the edge may be.
    pub fn fitting(&self, spans: &[ShownColumn], room: usize) -> Vec<ShownColumn> {
        let mut start = 0;
        let fits = |span: &&ShownColumn| {
            let needed = start + if self.columns[span.at].is_text { 1 } else { span.width };
            start += span.width + GAP.len();
            needed <= room
        };
        spans.iter().take_while(fits).copied().collect()
    }

    pub fn line(&self, spans: &[ShownColumn], cells: &[impl ToString]) -> String {
        let pad = |&ShownColumn { at, width }: &ShownColumn| {
            let cell = cells[at].to_string();
            let space = " ".repeat(width.saturating_sub(cell.width()));
            if self.columns[at].is_text { cell + &space } else { space + &cell }
        };
        spans.iter().map(pad).collect::<Vec<_>>().join(GAP)
    }

    /// Leaves out what a window of this size has no room for, and says so in the title.
    pub fn clip(&mut self, width: usize, height: usize) {
        let (rows, columns) = (self.rows.len(), self.columns.len());
        self.rows.truncate(height.max(1));
        self.columns.truncate(self.fitting(&self.spans(), width).len().max(2));
        let hidden =
            [(rows - self.rows.len(), "more rows"), (columns - self.columns.len(), "more columns")];
        self.title = Self::title(
            std::mem::take(&mut self.title),
            &hidden.map(|(count, what)| (count as u64, what)),
        );
    }

    pub fn headings(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.heading.clone()).collect()
    }

    pub fn write(&self, json: bool, out: &mut impl Write) -> io::Result<()> {
        if json { self.write_json(out) } else { self.write_text(out) }?;
        out.flush()
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let spans = self.spans();
        writeln!(out, "{}", self.dated_title())?;
        writeln!(out, "{}", self.line(&spans, &self.headings()).trim_end())?;
        for row in &self.rows {
            writeln!(out, "{}", self.line(&spans, row).trim_end())?;
        }
        writeln!(out)
    }

    /// Writes a line for each row.
    fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let mut names =
            ["type", "time", "wall_time", "interval_seconds"].map(String::from).to_vec();
        for Column { name, .. } in &self.columns {
            let numbered = (2..).map(|number| format!("{name}_{number}"));
            let mut candidates = [name.clone()].into_iter().chain(numbered);
            names.extend(candidates.find(|candidate| !names.contains(candidate)));
        }
        let shared = [
            Cell::Text(self.kind.into()),
            Cell::Decimal(seconds(self.period.end.monotonic), 9),
            self.wall_time().map_or(Cell::Empty, |wall| Cell::Text(wall.to_string())),
            Cell::Decimal(self.period.seconds(), 9),
        ];
        for row in &self.rows {
            let members = names.iter().zip(shared.iter().chain(row));
            serde_json::Serializer::new(&mut *out).collect_map(members)?;
            writeln!(out)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl Fn(&Table, &mut Vec<u8>) -> io::Result<()>) -> String {
        let row = |number, name: &str, value| {
            let key = Key { number: Some(number), text: String::new() };
            vec![Cell::Key(key), Cell::Text(name.into()), value]
        };
        let at = |monotonic| crate::model::Moment { monotonic, wall_offset: None };
        let table = Table {
            kind: "top",
            period: Period { start: at(1_000_000_000), end: at(1_500_000_000) },
            title: "sample 2 events".into(),
            columns: vec![
                Column::number("PID", "key"),
                Column::text("comm"),
                Column::number("TIME", "time"),
            ],
            rows: vec![
                row(99_999_999, "\u{4e16}\u{754c}", Cell::Decimal(0.25, 1)),
                row(1 << 60, "a\"", Cell::Empty),
            ],
            explanations: Vec::new(),
        };
        let mut out = Vec::new();
        write(&table, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn text_lines_up_whatever_the_width_of_a_character() {
        let expected = [
            "1.500000  sample 2 events",
            "               PID  COMM        TIME",
            "          99999999  \u{4e16}\u{754c}         0.2",
            "0x1000000000000000  a\"             -",
            "",
        ];
        assert_eq!(written(Table::write_text).lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn json_repeats_no_name_and_rounds_no_key() {
        let expected = r#"{"type":"top","time":1.5,"wall_time":null,"interval_seconds":0.5,"key":"0x1000000000000000","comm":"a\"","time_2":null}"#;
        assert_eq!(written(Table::write_json).lines().nth(1), Some(expected));
    }
}
