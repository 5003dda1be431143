//! `top` with no events: where each group's time went, from the ledger.

use std::cmp::Reverse;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use schedmon_common::{Pid, Reason, State};

use super::table::Explanation;
use super::worst::WorstWaits;
use super::{Cell, Column, Output, Table};
use crate::events::{Record, Source};
use crate::explain::{self, Finding, Kind, Subject, WAITING, Window};
use crate::groups::slow::SlowWaits;
use crate::groups::{Dimension, Monitor, Named, Snapshot};
use crate::model::Period;
use crate::reports::interval::{self, IntervalReport, Next};
use crate::reports::titles::Titles;

pub struct Ranking<W> {
    monitor: Arc<Monitor>,
    slow: Arc<SlowWaits>,
    worst: WorstWaits,
    titles: Titles,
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
        slow: Arc<SlowWaits>,
        group_by: Vec<Dimension>,
        ticks: &mut dyn Source,
        interval: Duration,
        output: Output<W>,
    ) -> Result<()> {
        let previous = monitor.snapshot(Duration::ZERO)?;
        let (worst, titles) = Default::default();
        let mut ranking = Self { monitor, slow, worst, titles, group_by, previous, output };
        interval::run(ticks, Some(interval), &mut ranking)
    }

    fn table(&mut self, before: &Snapshot, now: &Snapshot, period: Period) -> Table {
        let mut window = Window::between(before, now);
        let growth =
            window.subjects.iter_mut().map(|it| (it.id, &it.labels, &mut it.usage.counters));
        self.worst.update(self.slow.take(growth), now.at);
        let mut judged: Vec<_> = window.subjects.iter().zip(explain::findings(&window)).collect();
        judged.retain(|(group, _)| group.time(&State::ALL) > 0.0);
        judged.sort_by_key(|(group, _)| Reverse(group.usage.counters.awake()));

        // A path is long, so it stands last, where a narrow window cuts nothing else off.
        let (last, first): (Vec<_>, Vec<_>) =
            self.group_by.iter().partition(|&&by| by == Dimension::Cgroup);
        let has_titles = self.group_by.iter().any(|&by| is_id(by));
        let length = (now.at - before.at) as f64;
        // A script that reads the text finds the figures where they have always been.
        let causes_at = if self.output.is_screen() { 1 } else { figure_columns().count() };

        let mut columns: Vec<_> = figure_columns().collect();
        columns.splice(causes_at..causes_at, ["reason", "root_cause"].map(Column::text));
        columns.splice(0..0, first.iter().map(label_column));
        columns.extend(last.iter().map(label_column));
        columns.extend(has_titles.then(|| Column::text("title")));
        let row = |(group, finding): &(&Subject, Finding)| {
            let label = |&dimension: &Dimension| label(group, dimension);
            let mut cells: Vec<_> = figures(group, length).collect();
            cells.splice(causes_at..causes_at, causes(group, finding));
            cells.splice(0..0, first.iter().map(label));
            cells.extend(last.iter().map(label));
            cells.extend(has_titles.then(|| text(self.titles.of(pid(group)).as_deref())));
            cells
        };
        let rows = judged.iter().map(row).collect();
        let explain = |(group, finding): (&Subject, Finding)| Explanation {
            id: group.id.0,
            finding: format!(
                "{}: {} {}",
                Named::new(&group.labels),
                finding.text,
                finding.remedy.unwrap_or_default()
            ),
            worst_wait: self.worst.of(group.id),
        };
        let threads: u32 = now.groups.iter().flat_map(|group| group.threads).sum();
        let lost: Vec<_> =
            now.losses.iter().map(|&(reason, count)| (count, format!("lost ({reason})"))).collect();
        let title =
            format!("{:.3} s, {threads} threads, states in % of a row's time", length / 1e9);
        Table {
            kind: "states",
            period,
            title: Table::title(title, &lost),
            columns,
            rows,
            explanations: judged.into_iter().map(explain).collect(),
        }
    }
}

/// Why it was off the CPU for the longest, and whose doing that was.
fn causes(group: &Subject, finding: &Finding) -> [Cell; 2] {
    const FOR_A_CPU: &[State] = &[State::Woken, State::Preempted];
    let kinds =
        [FOR_A_CPU, &[State::Throttled], &[State::Blocked, State::IoWait], &[State::Sleeping]];
    // A pool's idle threads must not hide the one that suffers.
    let suffers_awake = finding.is_of_victim() && !matches!(finding.kind, Kind::Chain | Kind::Lock);
    let kinds = kinds.into_iter().filter(|states| !suffers_awake || WAITING.contains(&states[0]));
    let worst = kinds.max_by(|a, b| group.time(a).total_cmp(&group.time(b)));
    let reason = worst.filter(|states| group.time(states) > 0.0).and_then(|states| match states {
        FOR_A_CPU => Some("cpu"),
        [State::Throttled] => Some("throttled"),
        _ => group.usage.counters.main_reason(states).map(Reason::name),
    });
    [text(reason), text(finding.root_cause.as_deref())]
}

fn text(text: Option<&str>) -> Cell {
    text.map_or(Cell::Empty, |text| Cell::Text(text.into()))
}

/// A thread's id leads to its process's title too.
fn pid(group: &Subject) -> Option<Pid> {
    group.labels.iter().find(|&(by, _)| is_id(by))?.1.parse().ok()
}

fn is_id(dimension: Dimension) -> bool {
    matches!(dimension, Dimension::Pid | Dimension::Tid)
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "it is for `map`")]
fn label_column(dimension: &Dimension) -> Column {
    Column { is_text: !is_id(*dimension), ..Column::text(dimension.name()) }
}

fn label(group: &Subject, dimension: Dimension) -> Cell {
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

fn figures(group: &Subject, length: f64) -> impl Iterator<Item = Cell> {
    let counters = &group.usage.counters;
    let total = counters.time.iter().sum::<u128>() as f64;
    let cpus = Cell::Decimal(counters.time[State::Running as usize] as f64 / length, 2);
    let p99 = counters.runqueue().distribution().percentile(99).map_or(Cell::Empty, Cell::Nanos);
    let shares = counters.time.map(|time| Cell::Decimal(100.0 * time as f64 / total, 1));
    let threads = Cell::Integer(group.thread_count().into());
    let reason = |states: &[State]| text(counters.main_reason(states).map(Reason::name));
    let last = [threads, reason(&[State::Sleeping]), reason(&[State::Blocked, State::IoWait])];
    [cpus, p99].into_iter().chain(shares).chain(last)
}
