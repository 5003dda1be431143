//! `task-state`: each wait over a threshold with its stacks and its waker, and a table of all.

mod assembly;
mod flame;
mod judge;
mod statistics;
mod table;
mod text;
mod user_frames;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashSet;
use schedmon_common::waits::traced::{OpenWait, Span};
use schedmon_common::{Nanos, State};

use self::assembly::{Assembly, TracedWait};
pub use self::flame::FlameGraph;
pub use self::judge::Judge;
use self::statistics::Statistics;
use self::table::{Period, Table};
use self::user_frames::UserFrames;
use crate::model::{Moment, Stacks, Task};
use crate::os::clock;
use crate::probe::waits::{Message, Tracer};

/// How long a step waits for something to happen.
const TICK: Duration = Duration::from_millis(20);
/// A step reads each ring for no longer than this, so that a flood does not hold up a table or a
/// signal.
const READ_FOR: Nanos = 50_000_000;
/// The kernel's 32-bit counts are collected at least this often.
const COLLECT_EVERY: Nanos = 10_000_000_000;

pub struct Options {
    pub interval: Option<Duration>,
    pub per_thread: bool,
    pub print_stacks: bool,
    pub json: bool,
    pub flame_graph: Option<FlameGraph>,
}

pub struct Report<W> {
    out: W,
    options: Options,
    tracer: Tracer,
    judge: Judge,
    assembly: Assembly,
    interval: Table,
    total: Table,
    collected: Moment,
    statistics: Statistics,
    /// The last step left records in a ring.
    behind: bool,
}

impl<W: Write> Report<W> {
    pub fn new(out: W, options: Options, tracer: Tracer, judge: Judge) -> Result<Self> {
        let stacks = options.print_stacks || options.flame_graph.is_some();
        let user_frames =
            stacks.then(|| UserFrames::new(&judge.running_processes())).transpose()?;
        let now = Moment::now();
        Ok(Self {
            out,
            assembly: Assembly::new(user_frames),
            options,
            tracer,
            judge,
            interval: Table::new(now),
            total: Table::new(now),
            collected: now,
            statistics: Statistics::default(),
            behind: false,
        })
    }

    /// Prints what has happened, after a short wait if nothing has.
    pub fn step(&mut self) -> Result<()> {
        if !self.behind {
            let passed = Duration::from_nanos(Moment::now().since(self.interval.start));
            let left = self.options.interval.map(|length| length.saturating_sub(passed));
            self.tracer.wait(left.unwrap_or(TICK).clamp(Duration::from_millis(1), TICK));
        }
        self.behind = self.read_rings();
        let ready = self.assembly.take_ready();
        self.print(ready)?;
        let now = Moment::now();
        let length = self.options.interval.map(|length| length.as_nanos() as Nanos);
        if length.is_some_and(|length| now.since(self.interval.start) >= length) {
            self.end_interval(now)?;
        } else if now.since(self.collected) >= COLLECT_EVERY {
            self.collect(now)?;
        }
        Ok(self.out.flush()?)
    }

    /// Ends tracing. The graph is written even if the output has been closed.
    pub fn finish(mut self) -> Result<()> {
        let printed = self.print_the_rest().and_then(|()| Ok(self.out.flush()?));
        self.options.flame_graph.as_ref().map(FlameGraph::write).transpose()?;
        printed?;
        self.log_statistics()?;
        if self.options.json {
            write_json(&mut self.out, &self.statistics)?;
        }
        Ok(self.out.flush()?)
    }

    pub fn log_statistics(&mut self) -> Result<()> {
        self.statistics.note_losses(&self.tracer)?;
        self.statistics.log();
        Ok(())
    }

    fn print_the_rest(&mut self) -> Result<()> {
        let now = Moment::now();
        let mut open = self.tracer.end()?;
        // An idle kernel thread waits for nothing.
        open.retain(|OpenWait { wait, .. }| {
            !(wait.span.state() == State::Other && wait.span.has(Span::KERNEL_THREAD))
                && self.judge.admits(&mut self.tracer, &wait.span.identity)
        });
        let mut unfinished: FxHashSet<_> = open.iter().map(|open| open.wait.key()).collect();
        while self.read_rings() {}
        let mut waits = self.assembly.take_all();
        for wait in &waits {
            unfinished.remove(&wait.key);
        }
        open.retain(|open| unfinished.contains(&open.wait.key()));
        open.sort_by_key(|open| open.wait.span.length);
        waits.extend(open.iter().map(|open| self.assembly.name_open(&mut self.tracer, open)));
        self.print(waits)?;
        self.end_interval(now)?;
        Ok(self.total.write(&mut self.out, Period::Total, now, self.options.json)?)
    }

    /// False once both rings are empty.
    fn read_rings(&mut self) -> bool {
        let began = Moment::now();
        let spans_ended = self.read_all(Self::read_span);
        let waits_ended = self.read_all(Self::read_message);
        if waits_ended {
            self.assembly.caught_up(began);
        }
        !(spans_ended && waits_ended)
    }

    /// False when the time ran out first.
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
            Span::split(span.state(), span.length, span.throttled, |state, length| {
                if span.has(Span::UNJUDGED) {
                    self.interval.row(None, state).record(length.into());
                }
                if self.options.per_thread {
                    self.interval.row(Some(Task::from(&span)), state).record(length.into());
                }
            });
        }
        Some(())
    }

    fn read_message(&mut self) -> Option<()> {
        match self.tracer.next_message()? {
            Message::Wait(wait) if self.is_selected(&wait.span) => {
                self.assembly.add_wait(&mut self.tracer, &wait);
            }
            Message::Wait(_) => {}
            Message::UserStack(head, memory) => self.assembly.add_user_stack(&head, &memory),
        }
        Some(())
    }

    fn is_selected(&mut self, span: &Span) -> bool {
        !span.has(Span::UNJUDGED) || self.judge.admits(&mut self.tracer, &span.identity)
    }

    fn print(&mut self, waits: Vec<TracedWait>) -> io::Result<()> {
        if let Some(graph) = &mut self.options.flame_graph {
            for traced in &waits {
                graph.add(&traced.wait);
            }
        }
        for traced in waits {
            self.statistics.note_wait(&traced);
            let mut wait = traced.wait;
            if !self.options.print_stacks && !wait.open {
                wait.stacks = Stacks::default();
                wait.waker.iter_mut().for_each(|waker| waker.stacks = Stacks::default());
            }
            if self.options.json {
                write_json(&mut self.out, &wait)?;
            } else {
                text::write_wait(&wait, &mut self.out)?;
            }
        }
        Ok(())
    }

    fn collect(&mut self, now: Moment) -> Result<()> {
        self.collected = now;
        self.tracer.take_tallies(|state, tally| self.interval.row(None, state).merge(&tally.into()))
    }

    fn end_interval(&mut self, now: Moment) -> Result<()> {
        self.collect(now)?;
        if self.options.interval.is_some() {
            self.interval.write(&mut self.out, Period::Interval, now, self.options.json)?;
        }
        self.total.absorb(std::mem::replace(&mut self.interval, Table::new(now)));
        Ok(())
    }
}

pub(super) fn write_json(out: &mut impl Write, line: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    writeln!(out)
}
