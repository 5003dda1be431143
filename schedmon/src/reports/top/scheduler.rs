//! `top` with no events: where each group's time went, from the ledger.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use schedmon_common::State;

use super::{Cell, Column, Output, Table};
use crate::events::{Record, Source};
use crate::groups::{Counters, Dimension, Group, Monitor, Snapshot};
use crate::model::Period;
use crate::reports::interval::{self, IntervalReport, Next};

pub struct Ranking<W> {
    monitor: Arc<Monitor>,
    group_by: Vec<Dimension>,
    previous: Arc<Snapshot>,
    output: Output<W>,
}

impl<W: Write> IntervalReport for Ranking<W> {
    /// The snapshots at the interval's start and at its end.
    type Totals = (Arc<Snapshot>, Arc<Snapshot>);

    fn add(&mut self, _: &Record) -> Result<Next> {
        Ok(self.output.poll_keyboard()?)
    }

    fn take(&mut self, period: &mut Period, _: bool) -> Result<Self::Totals> {
        let now = self.monitor.snapshot(Duration::ZERO)?;
        let before = std::mem::replace(&mut self.previous, now.clone());
        (period.start.monotonic, period.end.monotonic) = (before.at, now.at);
        Ok((before, now))
    }

    fn merge(earlier: &mut Self::Totals, later: Self::Totals) {
        earlier.1 = later.1;
    }

    fn show(&mut self, (before, now): Self::Totals, period: Period, is_last: bool) -> Result<()> {
        let table = self.table(&before, &now, period);
        Ok(self.output.show(table, is_last)?)
    }
}

impl<W: Write> Ranking<W> {
    /// Shows a table each interval, for as long as `ticks` come.
    pub fn run(
        monitor: Arc<Monitor>,
        group_by: Vec<Dimension>,
        ticks: &mut dyn Source,
        interval: Duration,
        output: Output<W>,
    ) -> Result<()> {
        let previous = monitor.snapshot(Duration::ZERO)?;
        interval::run(ticks, Some(interval), &mut Self { monitor, group_by, previous, output })
    }

    fn table(&self, before: &Snapshot, now: &Snapshot, period: Period) -> Table {
        let length = (now.at - before.at) as f64;
        let mut grown: Vec<_> =
            now.groups.iter().map(|group| (group, growth(group, before))).collect();
        grown.retain(|(_, counters)| counters.time.iter().any(|&time| time > 0));
        grown.sort_by_key(|(_, counters)| std::cmp::Reverse(demand(counters)));

        // A path is long, so it stands last, where a narrow window cuts nothing else off.
        let (last, first): (Vec<_>, Vec<_>) =
            self.group_by.iter().partition(|&&by| by == Dimension::Cgroup);
        let row = |(group, counters): &(&Group, Counters)| {
            let label = |&dimension: &Dimension| label(group, dimension);
            let cells = first.iter().map(label).chain(figures(group, counters, length));
            cells.chain(last.iter().map(label)).collect()
        };
        let columns = first.iter().map(label_column).chain(figure_columns());
        let threads: u32 = now.groups.iter().flat_map(|group| group.threads).sum();
        let lost: Vec<_> =
            now.losses.iter().map(|&(reason, count)| (count, format!("lost ({reason})"))).collect();
        let title =
            format!("{:.3} s, {threads} threads, states in % of a row's time", length / 1e9);
        Table {
            kind: "states",
            period,
            title: Table::title(title, &lost),
            columns: columns.chain(last.iter().map(label_column)).collect(),
            rows: grown.iter().map(row).collect(),
        }
    }
}

fn growth(group: &Group, before: &Snapshot) -> Counters {
    let mut counters = group.counters.clone();
    if let Ok(at) = before.groups.binary_search_by_key(&group.id, |earlier| earlier.id) {
        counters.subtract(&before.groups[at].counters);
    }
    counters
}

/// The time in which a group ran, or was kept from running.
fn demand(counters: &Counters) -> u128 {
    let at_rest = |state: &State| matches!(state, State::Sleeping | State::Other);
    State::ALL
        .iter()
        .filter(|state| !at_rest(state))
        .map(|&state| counters.time[state as usize])
        .sum()
}

fn is_id(dimension: Dimension) -> bool {
    matches!(dimension, Dimension::Pid | Dimension::Tid)
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "it is for `map`")]
fn label_column(dimension: &Dimension) -> Column {
    Column { is_text: !is_id(*dimension), ..Column::text(dimension.name()) }
}

fn label(group: &Group, dimension: Dimension) -> Cell {
    match group.labels.iter().find(|&(own, _)| own == dimension) {
        Some((_, id))
            if is_id(dimension)
                && let Ok(id) = id.parse() =>
        {
            Cell::Integer(id)
        }
        Some((_, text)) => Cell::Text(text.into()),
        None => Cell::Empty,
    }
}

fn figure_columns() -> impl Iterator<Item = Column> {
    let share = |state: State| {
        Column::number(&state.name().to_uppercase(), &format!("{}_percent", state.name()))
    };
    let first = [Column::number("CPUS", "cpus"), Column::microseconds("p99_wait")];
    let last = [
        Column::number("THREADS", "threads"),
        Column::text("sleep_reason"),
        Column::text("block_reason"),
    ];
    first.into_iter().chain(State::ALL.map(share)).chain(last)
}

fn figures(group: &Group, counters: &Counters, length: f64) -> impl Iterator<Item = Cell> {
    let total = counters.time.iter().sum::<u128>() as f64;
    let cpus = Cell::Decimal(counters.time[State::Running as usize] as f64 / length, 2);
    let p99 = counters.runqueue().distribution().percentile(99).map_or(Cell::Empty, Cell::Nanos);
    let shares = counters.time.map(|time| Cell::Decimal(100.0 * time as f64 / total, 1));
    let threads = Cell::Integer(group.threads.iter().sum::<u32>().into());
    let reason = |states: &[State]| {
        counters.main_reason(states).map_or(Cell::Empty, |reason| Cell::Text(reason.name().into()))
    };
    let last = [threads, reason(&[State::Sleeping]), reason(&[State::Blocked, State::IoWait])];
    [cpus, p99].into_iter().chain(shares).chain(last)
}
