//! The table of every interval's length, by state and perhaps by thread.

use std::collections::BTreeMap;
use std::io::{self, Write};

use schedmon_common::{Pid, State};
use serde::Serialize;

use crate::model::{Distribution, Moment, Period, Task};
use crate::reports::titles::{Title, Titled};

/// The intervals of any further threads go to rows named [`OVERFLOW`].
const MAX_ROWS: usize = 100_000;
const OVERFLOW: &str = "(other)";
const HEADINGS: [&str; 6] = ["total(us)", "min(us)", "p50(us)", "p95(us)", "p99(us)", "max(us)"];

#[derive(Default)]
pub struct StateTable {
    /// Rows without a thread cover every selected task, and sort first.
    rows: BTreeMap<(Option<Task>, State), Distribution>,
    titles: BTreeMap<Option<Pid>, Title>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Interval,
    /// The table covers the whole run.
    Total,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    #[serde(rename = "type")]
    scope: Scope,
    start: Moment,
    end: Moment,
    interval_seconds: f64,
    #[serde(flatten)]
    thread: &'a Option<Task>,
    state: &'static str,
    calls: u64,
    total_seconds: f64,
    min_seconds: f64,
    p50_seconds: f64,
    p95_seconds: f64,
    p99_seconds: f64,
    max_seconds: f64,
}

impl StateTable {
    pub fn row(&mut self, thread: Option<Task>, state: State) -> &mut Distribution {
        let mut key = (thread, state);
        if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(&key) {
            key.0 = key.0.map(|_| Task { tid: 0, pid: Some(0), name: OVERFLOW.into() });
        }
        self.rows.entry(key).or_insert_with(Distribution::precise)
    }

    /// Call it while the process of a thread that has a row is likely to be alive.
    pub fn note_title(&mut self, pid: Option<Pid>, title: Option<Title>) {
        if let Some(title) = title.filter(|_| self.titles.len() < MAX_ROWS) {
            self.titles.insert(pid, title);
        }
    }

    fn title(&self, thread: Option<&Task>) -> Option<Title> {
        self.titles.get(&thread?.pid).cloned()
    }

    pub fn merge(&mut self, other: Self) {
        other.titles.into_iter().for_each(|(pid, title)| self.note_title(pid, Some(title)));
        for ((thread, state), distribution) in other.rows {
            self.row(thread, state).merge(&distribution);
        }
    }

    pub fn write(
        &self,
        out: &mut impl Write,
        scope: Scope,
        period: Period,
        json: bool,
    ) -> io::Result<()> {
        if json { self.write_json(out, scope, period) } else { self.write_text(out, scope, period) }
    }

    fn write_text(&self, out: &mut impl Write, scope: Scope, period: Period) -> io::Result<()> {
        let title = match scope {
            Scope::Interval => "interval",
            Scope::Total => "whole run",
        };
        writeln!(out, "{} {title}, {:.3} s", period.end, period.seconds())?;
        let per_thread = self.rows.keys().any(|(thread, _)| thread.is_some());
        if per_thread {
            write!(out, "{:>8} {:<16} ", "thread", "comm")?;
        }
        write!(out, "{:<9} {:>9}", "state", "calls")?;
        HEADINGS.iter().try_for_each(|heading| write!(out, " {heading:>13}"))?;
        writeln!(out)?;
        for ((thread, state), distribution) in &self.rows {
            match thread {
                Some(thread) => write!(out, "{:>8} {:<16} ", thread.tid, thread.name)?,
                None if per_thread => write!(out, "{:>8} {:<16} ", "all", "-")?,
                None => {}
            }
            write!(out, "{:<9} {:>9}", state.name(), distribution.count)?;
            for nanos in columns(distribution) {
                write!(out, " {:>13.1}", nanos as f64 / 1e3)?;
            }
            self.title(thread.as_ref()).iter().try_for_each(|title| write!(out, "  {title}"))?;
            writeln!(out)?;
        }
        writeln!(out)
    }

    fn write_json(&self, out: &mut impl Write, scope: Scope, period: Period) -> io::Result<()> {
        for ((thread, state), distribution) in &self.rows {
            let [total, min, p50, p95, p99, max] =
                columns(distribution).map(|nanos| nanos as f64 / 1e9);
            let row = JsonRow {
                scope,
                start: period.start,
                end: period.end,
                interval_seconds: period.seconds(),
                thread,
                state: state.name(),
                calls: distribution.count,
                total_seconds: total,
                min_seconds: min,
                p50_seconds: p50,
                p95_seconds: p95,
                p99_seconds: p99,
                max_seconds: max,
            };
            super::write_json(out, &Titled { item: row, title: self.title(thread.as_ref()) })?;
        }
        Ok(())
    }
}

fn columns(lengths: &Distribution) -> [i128; 6] {
    let [p50, p95, p99] = [50, 95, 99].map(|percent| lengths.percentile(percent).unwrap_or(0));
    [lengths.sum, lengths.min, p50, p95, p99, lengths.max]
}
