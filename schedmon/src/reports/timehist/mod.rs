//! `timehist`: a row for each context switch, about the task that leaves the CPU.
//!
//! ```text
//!   left                 ready                since                  switch
//!     ├──────────────────── wait time ──────────┼───── run time ───────┤
//!                          ├──── sch delay ─────┤
//! ```
//!
//! The schedule says when the task `left` and became `ready`. As in perf, `since` is the previous
//! switch on this CPU.

mod rows;
mod summary;
mod totals;
mod window;

use std::io::Write;

use anyhow::Result;
use schedmon_common::Nanos;

use self::rows::{Next, Printer, Row, Run, Times, What};
use self::summary::Summary;
use self::totals::{CpuTotals, Totals};
use self::window::Window;
use super::trace::StackNamer;
use crate::events::Record;
use crate::model::Frame;
use crate::reports::recording::{Cpus, Recording};
use crate::schedule::{
    self, Coverage, MAX_LISTED, Migration, Observer, Switch, TaskIdentity, TrackedTask, Wakeup,
};
use crate::text::printable;

/// Every switch has two of these at the top of its stack, so they are recorded and not shown.
const SCHEDULER_FRAMES: [&str; 3] = ["__schedule", "schedule", "preempt_schedule"];
/// In a trace.dat, this and at most one more come before those.
const FTRACE_FRAME: &str = "trace_event_raw_event_sched_switch";

#[derive(clap::Args)]
#[group(id = "timehist")]
pub struct Options {
    /// Print only the summary
    #[arg(short = 's', long = "summary", conflicts_with_all = ["wakeups", "next"])]
    pub summary_only: bool,
    /// Print the summary after the rows
    #[arg(short = 'S', long)]
    with_summary: bool,
    /// Add a row for each wakeup
    #[arg(short, long)]
    wakeups: bool,
    /// Add a row for each migration, and count them in the summary
    #[arg(short = 'M', long)]
    migrations: bool,
    /// Add a column with a place for each CPU: s for a switch, i for idle, m for a migration
    #[arg(short = 'V', long)]
    cpu_visual: bool,
    /// Show the task that gets the CPU
    #[arg(short, long)]
    next: bool,
    /// Show the outgoing task's state, and split the summary's waits by state
    #[arg(long)]
    state: bool,
    /// Show the outgoing task's priority
    #[arg(long)]
    show_prio: bool,
    /// Show only idle periods, each charged to the task that ran before it
    #[arg(short = 'I', long)]
    idle_hist: bool,
    /// Only this span, in the seconds of the time column; either end may be left out
    #[arg(long, value_name = "START,END")]
    time: Option<Window>,
    /// Show this many frames of each stack
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=123))]
    max_stack: u16,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

impl Options {
    /// How many frames to ask the source for.
    pub fn stack_depth(&self) -> u16 {
        if self.summary_only && !self.idle_hist { 0 } else { self.max_stack + 4 }
    }

    fn has_summary(&self) -> bool {
        self.summary_only || self.with_summary
    }
}

struct Timehist<'a, W> {
    options: &'a Options,
    window: Window,
    cpus: Cpus,
    stacks: StackNamer,
    printer: Printer<'a, W>,
    totals: Totals,
    /// With `-I`, for each CPU: the line and the stack of the task that it went idle after.
    before_idle: Vec<Option<(Option<usize>, String)>>,
}

#[derive(Default)]
struct TaskData {
    /// Its place in [`Totals::tasks`].
    line: Option<usize>,
    migrations: u64,
}

pub fn report(recording: Recording, options: &Options, out: impl Write) -> Result<()> {
    let Recording { mut source, scope, cpus, stacks } = recording;
    let cpu_count = source.machine().cpus;
    let shows_idle = scope.is_everybody() || options.idle_hist;
    let mut timehist = Timehist {
        options,
        window: options.time.unwrap_or_default(),
        cpus,
        stacks,
        printer: Printer::new(out, options, cpu_count),
        totals: Totals::default(),
        before_idle: Vec::new(),
    };
    timehist.know_cpus(cpu_count as usize);
    let coverage = schedule::follow(source.as_mut(), scope, &mut timehist)?;
    timehist.finish(shows_idle, &coverage)?;
    coverage.warn_if_none_selected();
    if let Some(note) = coverage.note() {
        tracing::warn!("{note}");
    }
    let effect = if coverage.has_all_tasks {
        "the next task on the CPU is given their time"
    } else {
        "the times around them are unknown"
    };
    coverage.warn_of_gaps(effect)
}

impl<W: Write> Timehist<'_, W> {
    fn know_cpus(&mut self, count: usize) {
        if count > self.totals.cpus.len() {
            self.totals.cpus.resize(count, CpuTotals::default());
            self.before_idle.resize(count, None);
        }
    }

    /// Whether to show a row about what one task does to another.
    fn shows_remark(&self, time: Nanos, parties: [&TaskIdentity; 2]) -> bool {
        !(self.options.summary_only || self.options.idle_hist)
            && self.window.contains(time)
            && parties.iter().any(|party| party.selected)
    }

    fn line(&mut self, data: &mut TaskData) -> Option<usize> {
        let wanted = self.options.has_summary();
        wanted.then(|| *data.line.get_or_insert_with(|| self.totals.enroll()))
    }

    fn stack(&mut self, switch: &Switch, task: &TaskIdentity) -> Vec<Frame> {
        if switch.event.stack.is_empty() || task.is_idle() {
            return Vec::new();
        }
        let mut frames = self.stacks.frames(switch.event);
        if frames.first().is_some_and(|frame| frame.name() == FTRACE_FRAME) {
            frames
                .drain(..frames.iter().position(|frame| frame.name() == "__schedule").unwrap_or(0));
        }
        frames.truncate(usize::from(self.options.max_stack) + 2);
        frames.retain(|frame| !SCHEDULER_FRAMES.contains(&frame.name()));
        frames
    }

    /// Gives an idle period to the task before it, if that is known.
    fn charge_idle(&mut self, cpu: usize, length: Nanos) -> bool {
        let Some((line, stack)) = self.before_idle[cpu].take() else { return false };
        if let Some(line) = line {
            self.totals.tasks[line].runs.add(length);
        }
        if !stack.is_empty() {
            self.totals.cpus[cpu].add_idle_after(stack, length);
        }
        true
    }

    fn finish(&mut self, shows_idle: bool, coverage: &Coverage) -> Result<()> {
        self.printer.heading()?;
        if self.options.has_summary() {
            let cpus = self.totals.cpus.iter().enumerate();
            let cpus = cpus.filter(|&(cpu, _)| self.cpus.contains(cpu as u32));
            let cpus = shows_idle.then(|| cpus.collect());
            let summary = Summary { totals: &self.totals, options: self.options, cpus, coverage };
            if self.options.json {
                summary.json(&mut self.printer.out)?;
            } else {
                summary.text(&mut self.printer.out, self.printer.name_width)?;
            }
        }
        Ok(self.printer.out.flush()?)
    }
}

impl<W: Write> Observer for Timehist<'_, W> {
    type TaskData = TaskData;

    #[inline]
    fn switch(&mut self, switch: &Switch, prev: &mut TrackedTask<TaskData>) -> Result<()> {
        let (cpu, is_idle) = (switch.event.cpu as usize, prev.identity.is_idle());
        self.know_cpus(cpu + 1);
        self.totals.cpus[cpu].has_switches = true;
        self.totals.has_stacks |= !switch.event.stack.is_empty();

        let is_about_idle = is_idle || switch.next.tid == 0;
        let selected = prev.identity.selected || is_idle && self.options.idle_hist;
        let shown = selected && (is_about_idle || !self.options.idle_hist);
        let run = self.window.clip(switch.since, switch.event.time).filter(|_| shown);
        let time = run.map_or(switch.event.time, |(_, until)| until);
        if self.window.contains(time) {
            self.totals.span.get_or_insert((time, time)).1 = time;
        }
        if !self.cpus.contains(switch.event.cpu) {
            return Ok(());
        }

        let enters_idle = self.options.idle_hist && shown && !is_idle;
        let stack =
            if enters_idle || run.is_some() { self.stack(switch, &prev.identity) } else { vec![] };
        if enters_idle {
            let names: Vec<_> = stack.iter().map(Frame::name).collect();
            self.before_idle[cpu] = Some((self.line(&mut prev.data), names.join(" <- ")));
        }
        let Some((since, _)) = run else { return Ok(()) };
        let times = since.filter(|_| !enters_idle).map_or_else(Times::default, |since| {
            let delay = prev.runnable_since.and_then(|ready| since.checked_sub(ready));
            Times {
                wait: prev.switched_out.and_then(|(left, _)| since.checked_sub(left)),
                delay,
                run: time.checked_sub(since),
                throttled: delay.min(Some(prev.annotations.throttled)).filter(|&length| length > 0),
            }
        });
        if is_idle {
            self.totals.cpus[cpu].idle.add(times.run.unwrap_or(0));
            if self.options.idle_hist && !self.charge_idle(cpu, times.run.unwrap_or(0)) {
                return Ok(());
            }
        } else if !enters_idle && let Some(line) = self.line(&mut prev.data) {
            self.totals.tasks[line].add(times, prev.switched_out.map(|(_, state)| state));
        }

        if self.options.summary_only {
            return Ok(());
        }
        let shows_next = self.options.next || self.options.json;
        let next_name = if shows_next { printable(switch.next.name()) } else { "".into() };
        let run = Run {
            task: &prev.identity,
            times,
            state: if is_idle { 'I' } else { switch.letter.0.into() },
            reason: prev.annotations.next_sleep.map(|(_, reason)| reason.name()),
            prio: switch.priority,
            prio_before: prev.priority.filter(|&before| Some(before) != switch.priority),
            next: Next { name: next_name, tid: switch.next.tid },
            stack: &stack,
        };
        self.printer.row(&Row { what: What::Switch(run), time_ns: time, cpu: switch.event.cpu })
    }

    fn migration(&mut self, migration: &Migration, task: &mut TrackedTask<TaskData>) -> Result<()> {
        let &Migration { event, mover, from, to } = migration;
        task.data.migrations += u64::from(self.window.contains(event.time));
        if !(self.options.migrations && self.shows_remark(event.time, [mover, &task.identity])) {
            return Ok(());
        }
        let what = What::Migration { mover, task: &task.identity, from_cpu: from, to_cpu: to };
        self.printer.row(&Row { what, time_ns: event.time, cpu: event.cpu })
    }

    #[inline]
    fn wakeup(&mut self, wakeup: &Wakeup, task: &TaskIdentity) -> Result<()> {
        if !(self.options.wakeups && self.shows_remark(wakeup.time, [&wakeup.waker, task])) {
            return Ok(());
        }
        let what = What::Wakeup { waker: &wakeup.waker, task };
        self.printer.row(&Row { what, time_ns: wakeup.time, cpu: wakeup.cpu })
    }

    fn other_record(&mut self, record: &Record) -> Result<()> {
        self.stacks.observe(record);
        match *record {
            Record::Tick { .. } => Ok(self.printer.out.flush()?),
            Record::Lost { time, cpu, count } => {
                self.before_idle.get_mut(cpu as usize).map(Option::take);
                let what = What::Lost { count: (count > 0).then_some(count) };
                self.printer.row(&Row { what, time_ns: time, cpu })
            }
            _ => Ok(()),
        }
    }

    fn task_ended(&mut self, task: TrackedTask<TaskData>) -> Result<()> {
        if let Some(place) = task.data.line {
            let line = &mut self.totals.tasks[place];
            line.migrations += task.data.migrations;
            if place < MAX_LISTED {
                (line.task, line.parent, line.exited) =
                    (Some(task.identity), task.parent, task.exited);
            }
        }
        Ok(())
    }
}
