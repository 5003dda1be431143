//! `task-state`: each wait over a threshold with its stacks and its waker, and a table of all.

mod assembler;
mod flame;
mod idle;
mod selector;
mod statistics;
mod summary;
mod table;
mod text;
mod user_frames;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashSet;
use schedmon_common::ledger::Interval;
use schedmon_common::waits::traced::{OpenWait, Span};
use schedmon_common::{Nanos, State};

use self::assembler::{TracedWait, WaitAssembler};
pub use self::flame::FlameGraph;
use self::idle::IdleWaits;
pub use self::selector::TaskSelector;
use self::statistics::Statistics;
pub use self::summary::Summary;
use self::table::{Scope, StateTable};
use self::user_frames::UserFrames;
use super::interval::{self, IntervalReport, Next};
use super::titles::{Titled, Titles};
use super::trace::write_json;
use crate::events::{Record, Source};
use crate::model::{Moment, Period, Stacks, Task};
use crate::os::clock;
use crate::probe::waits::{Message, Tracer};

/// A tick reads each ring for no longer than this, so that a flood does not hold up a table or a
/// signal.
const READ_FOR: Nanos = 50_000_000;
/// The kernel's 32-bit counts are collected at least this often.
const COLLECT_EVERY: Nanos = 10_000_000_000;

pub struct Options {
    pub interval: Option<Duration>,
    pub per_thread: bool,
    pub print_stacks: bool,
    pub json: bool,
    /// A command ends the run, even if the tasks of `-p` and `-t` exit before it.
    pub has_command: bool,
    pub flame_graph: Option<FlameGraph>,
    /// It takes the place of the single waits.
    pub summary: Option<Summary>,
    pub skips_idle: bool,
}

impl Options {
    pub fn needs_stacks(&self) -> bool {
        self.print_stacks || self.flame_graph.is_some() || self.summary.is_some() || self.skips_idle
    }
}

struct Report<W> {
    out: W,
    options: Options,
    tracer: Tracer,
    selector: TaskSelector,
    assembler: WaitAssembler,
    titles: Titles,
    idle: IdleWaits,
    interval: StateTable,
    total: StateTable,
    /// When the first interval began.
    started: Option<Moment>,
    /// When the kernel's tallies were last collected.
    collected: Nanos,
    statistics: Statistics,
    statistics_wanted: Arc<AtomicBool>,
}

/// Traces until the run is over. The graph is written even if the output has been closed.
pub fn report(
    out: impl Write,
    options: Options,
    tracer: Tracer,
    selector: TaskSelector,
    ticks: &mut dyn Source,
) -> Result<()> {
    let statistics_wanted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGUSR1, statistics_wanted.clone())?;
    let stacks = options.needs_stacks();
    let user_frames = stacks.then(|| UserFrames::new(&selector.running_processes())).transpose()?;
    if !options.has_command {
        tracing::info!("tracing; press Ctrl-C to stop");
    }
    let mut report = Report {
        out,
        options,
        tracer,
        selector,
        assembler: WaitAssembler::new(user_frames),
        titles: Titles::default(),
        idle: IdleWaits::default(),
        interval: StateTable::default(),
        total: StateTable::default(),
        started: None,
        collected: clock::monotonic(),
        statistics: Statistics::default(),
        statistics_wanted,
    };
    let outcome = interval::run(ticks, report.options.interval, &mut report);
    if let (Some(graph), Some(_)) = (&report.options.flame_graph, report.started) {
        graph.write()?;
    }
    outcome?;
    report.log_statistics()?;
    if report.options.json {
        write_json(&mut report.out, &report.statistics)?;
    }
    Ok(report.out.flush()?)
}

impl<W: Write> IntervalReport for Report<W> {
    type Totals = StateTable;

    fn add(&mut self, tick: &Record) -> Result<Next> {
        self.started.get_or_insert_with(|| Moment::at(tick.time()));
        self.read_rings();
        let ready = self.assembler.take_ready();
        self.print(ready)?;
        if tick.time() >= self.collected + COLLECT_EVERY {
            self.collect()?;
        }
        if self.statistics_wanted.swap(false, Relaxed) {
            self.log_statistics()?;
        }
        self.out.flush()?;
        let is_over = !self.options.has_command && self.selector.have_all_exited();
        Ok(if is_over { Next::Stop } else { Next::Continue })
    }

    fn take(&mut self, period: &mut Period, is_last: bool) -> Result<StateTable> {
        period.end.monotonic = clock::monotonic();
        if is_last {
            self.end_tracing()?;
        } else {
            // The rows of threads come through a ring, and must cover the same time as the tallies.
            self.read_rings();
        }
        self.collect()?;
        Ok(std::mem::take(&mut self.interval))
    }

    fn merge(earlier: &mut StateTable, later: StateTable) {
        earlier.merge(later);
    }

    fn show(&mut self, table: StateTable, period: Period, is_last: bool) -> Result<()> {
        if self.options.interval.is_some() {
            table.write(&mut self.out, Scope::Interval, period, self.options.json)?;
        }
        self.total.merge(table);
        if is_last {
            if let Some(summary) = &self.options.summary {
                summary.write(&mut self.out, self.options.json)?;
            }
            let period = Period { start: self.started.unwrap_or(period.end), ..period };
            self.total.write(&mut self.out, Scope::Total, period, self.options.json)?;
        }
        Ok(self.out.flush()?)
    }
}

impl<W: Write> Report<W> {
    fn log_statistics(&mut self) -> Result<()> {
        self.statistics.note_losses(&self.tracer)?;
        self.statistics.log();
        Ok(())
    }

    /// Prints the waits that are still on their way, and then those that are open.
    fn end_tracing(&mut self) -> Result<()> {
        let mut open = self.tracer.end()?;
        // An idle kernel thread waits for nothing.
        open.retain(|OpenWait { wait, .. }| {
            !(wait.span.state() == State::Other && wait.span.has(Span::KERNEL_THREAD))
                && self.selector.selects(&mut self.tracer, &wait.span.identity)
        });
        let mut unfinished: FxHashSet<_> = open.iter().map(|open| open.wait.key()).collect();
        while self.read_rings() {}
        let mut waits = self.assembler.take_all();
        for wait in &waits {
            unfinished.remove(&wait.key);
        }
        open.retain(|open| unfinished.contains(&open.wait.key()));
        open.sort_by_key(|open| open.wait.span.length);
        waits.extend(open.iter().map(|open| self.assembler.name_open(&mut self.tracer, open)));
        Ok(self.print(waits)?)
    }

    /// Returns whether either ring still has records.
    fn read_rings(&mut self) -> bool {
        let began = Moment::now();
        let spans_ended = self.read_all(Self::read_span);
        let waits_ended = self.read_all(Self::read_message);
        if waits_ended {
            self.assembler.caught_up(began);
        }
        !(spans_ended && waits_ended)
    }

    /// Returns whether the ring was emptied before the time ran out.
    fn read_all(&mut self, read: fn(&mut Self) -> Option<()>) -> bool {
        let deadline = clock::monotonic() + READ_FOR;
        while read(self).is_some() {
            if clock::monotonic() > deadline {
                return false;
            }
        }
        true
    }

    fn read_span(&mut self) -> Option<()> {
        let span = self.tracer.next_span()?;
        if self.is_selected(&span) && !span.has(Span::PREDATES) {
            for Interval { state, length, .. } in span.parts().into_iter().flatten() {
                if span.has(Span::SELECTION_PENDING) {
                    self.interval.row(None, state).record(length.into());
                }
                if self.options.per_thread {
                    self.interval.note_title(Some(span.pid), self.titles.of(Some(span.pid)));
                    self.interval.row(Some(Task::from(&span)), state).record(length.into());
                }
            }
        }
        Some(())
    }

    fn read_message(&mut self) -> Option<()> {
        match self.tracer.next_message()? {
            Message::Wait(wait) if self.is_selected(&wait.span) => {
                self.assembler.add_wait(&mut self.tracer, &wait);
            }
            Message::Wait(_) => {}
            Message::UserStack(head, memory) => self.assembler.add_user_stack(&head, &memory),
        }
        Some(())
    }

    fn is_selected(&mut self, span: &Span) -> bool {
        !span.has(Span::SELECTION_PENDING)
            || self.selector.selects(&mut self.tracer, &span.identity)
    }

    fn print(&mut self, mut waits: Vec<TracedWait>) -> io::Result<()> {
        if self.options.skips_idle {
            let idle = waits.extract_if(.., |traced| self.idle.is_idle(traced));
            idle.for_each(|traced| self.statistics.note_idle(&traced.wait));
        }
        let titles: Vec<_> = waits.iter().map(|it| self.titles.of(it.wait.task.pid)).collect();
        if let Some(graph) = &mut self.options.flame_graph {
            for (traced, title) in waits.iter().zip(&titles) {
                graph.add(&traced.wait, title.as_deref());
            }
        }
        for (traced, title) in waits.into_iter().zip(titles) {
            self.statistics.note_wait(&traced);
            let mut wait = traced.wait;
            if let Some(summary) = &mut self.options.summary {
                let waker = wait.waker.as_ref().and_then(|waker| waker.task()?.pid);
                let waker_title = self.titles.of(waker);
                summary.add(&wait, title.as_deref(), waker_title.as_deref());
                continue;
            }
            if !self.options.print_stacks && !wait.open {
                wait.stacks = Stacks::default();
                wait.waker.iter_mut().for_each(|waker| waker.stacks = Stacks::default());
            }
            if self.options.json {
                write_json(&mut self.out, &Titled { item: wait, title })?;
            } else {
                text::write_wait(&wait, title.as_deref(), &mut self.out)?;
            }
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        self.collected = clock::monotonic();
        self.tracer.take_tallies(|state, tally| self.interval.row(None, state).merge(&tally.into()))
    }
}
