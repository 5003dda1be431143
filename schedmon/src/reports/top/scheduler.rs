//! `top` with no events: where each group's time went, from the ledger.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use schedmon_common::State;

use super::{Cell, Clock, Column, Output, Table};
use crate::groups::{Counters, Dimension, Group, Monitor, Snapshot};
use crate::os::clock;

/// How often the keyboard and the end of the run are looked at.
const ATTENTION: Duration = Duration::from_millis(50);

pub struct Ranking {
    monitor: Arc<Monitor>,
    group_by: Vec<Dimension>,
    previous: Arc<Snapshot>,
}

impl Ranking {
    /// The first interval starts now.
    pub fn new(monitor: Arc<Monitor>, group_by: Vec<Dimension>) -> Result<Self> {
        Ok(Self { previous: monitor.snapshot(Duration::ZERO)?, monitor, group_by })
    }

    /// Shows a table each interval, and a last one when `is_over` or the user says so.
    pub fn run(
        mut self,
        interval: Duration,
        mut is_over: impl FnMut() -> bool,
        mut output: Output<impl Write>,
    ) -> Result<()> {
        while !is_over() && output.attend()? {
            let elapsed = Duration::from_nanos(clock::monotonic() - self.previous.at);
            match interval.checked_sub(elapsed) {
                Some(left) => std::thread::sleep(left.min(ATTENTION)),
                None => output.show(self.take_table()?)?,
            }
        }
        Ok(output.finish(self.take_table()?)?)
    }

    fn take_table(&mut self) -> Result<Table> {
        let now = self.monitor.snapshot(Duration::ZERO)?;
        let before = std::mem::replace(&mut self.previous, now.clone());
        let length = (now.at - before.at) as f64;
        let mut grown: Vec<_> =
            now.groups.iter().map(|group| (group, growth(group, &before))).collect();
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
        Ok(Table {
            kind: "states",
            end: Clock::live(now.at),
            title: Table::title(title, &lost),
            columns: columns.chain(last.iter().map(label_column)).collect(),
            rows: grown.iter().map(row).collect(),
        })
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
    first.into_iter().chain(State::ALL.map(share)).chain([Column::number("THREADS", "threads")])
}

fn figures(group: &Group, counters: &Counters, length: f64) -> impl Iterator<Item = Cell> {
    let total = counters.time.iter().sum::<u128>() as f64;
    let cpus = Cell::Decimal(counters.time[State::Running as usize] as f64 / length, 2);
    let p99 = counters.runqueue().distribution().percentile(99).map_or(Cell::Empty, Cell::Nanos);
    let shares = counters.time.map(|time| Cell::Decimal(100.0 * time as f64 / total, 1));
    let threads = Cell::Integer(group.threads.iter().sum::<u32>().into());
    [cpus, p99].into_iter().chain(shares).chain([threads])
}
