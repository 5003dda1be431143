//! The summaries, in the layout of `perf sched timehist`.

use std::cmp::Reverse;
use std::io::{self, Write};

use schedmon_common::Nanos;
use serde_json::json;

use super::Options;
use super::totals::{CpuTotals, OTHER, Runs, TaskTotals, Totals};
use crate::reports::trace::write_json;
use crate::schedule::Coverage;

pub struct Summary<'a> {
    pub totals: &'a Totals,
    pub options: &'a Options,
    /// The CPUs to list; `None` when tasks were selected, which leaves out the idle tasks.
    pub cpus: Option<Vec<(usize, &'a CpuTotals)>>,
    pub coverage: &'a Coverage,
}

impl Summary<'_> {
    /// In perf's order, that of its hash table.
    fn tasks(&self) -> Vec<&TaskTotals> {
        let mut tasks: Vec<_> =
            self.totals.tasks.iter().filter(|line| line.runs.count > 0).collect();
        tasks.sort_by_key(|line| {
            line.task.as_ref().map_or((u32::MAX, 0), |task| (task.tid % 256, task.tid))
        });
        tasks
    }

    fn elapsed(&self) -> Nanos {
        self.totals.span.map_or(0, |(first, last)| last.saturating_sub(first))
    }

    /// The number of tasks, the number of switches, and the tasks' run time.
    fn sums(&self) -> (usize, u64, Nanos) {
        let tasks = self.tasks();
        let idle = self.cpus.iter().flatten().map(|(_, cpu)| cpu.idle.count);
        let switches = tasks.iter().map(|line| line.runs.count).chain(idle).sum();
        let run = tasks.iter().map(|line| line.runs.total_ns).fold(0, Nanos::saturating_add);
        (tasks.len() + self.totals.folded, switches, run)
    }

    pub fn json(&self, out: &mut impl Write) -> io::Result<()> {
        for line in self.tasks() {
            write_json(out, line)?;
        }
        for (cpu, totals) in self.cpus.iter().flatten() {
            let unseen = self.coverage.unseen.get(*cpu).unwrap_or(&0);
            let line = json!({"type": "cpu", "cpu": cpu, "idle": totals.idle, "unseen_ns": unseen});
            write_json(out, &line)?;
            for (stack, idle) in idle_stacks(totals) {
                let line = json!({"type": "idle_stack", "cpu": cpu, "stack": stack, "idle": idle});
                write_json(out, &line)?;
            }
        }
        let (tasks, switches, run) = self.sums();
        let total = json!({
            "type": "total",
            "tasks": tasks,
            "switches": switches,
            "run_ns": run,
            "elapsed_ns": self.elapsed(),
        });
        write_json(out, &total)
    }

    pub fn text(&self, out: &mut impl Write, name_width: usize) -> io::Result<()> {
        let tasks = self.tasks();
        let width =
            tasks.iter().map(|line| label(line).chars().count()).fold(name_width, usize::max);
        self.heading(out, width)?;
        for (exited, title, none) in [
            (false, "", "<no still running tasks>"),
            (true, "\nTerminated tasks:\n", "<no terminated tasks>"),
        ] {
            write!(out, "{title}")?;
            let mut lines = tasks.iter().filter(|line| line.exited == exited).peekable();
            if lines.peek().is_none() {
                writeln!(out, "{none}")?;
            }
            lines.try_for_each(|line| self.task(out, line, width))?;
        }
        throttled(out, &tasks, width)?;
        let Some(cpus) = &self.cpus else { return Ok(()) };
        self.idle(out, cpus)?;
        if self.options.idle_hist && self.totals.has_stacks {
            idle_by_stack(out, cpus)?;
        }
        let (tasks, switches, run) = self.sums();
        writeln!(out, "\n    Total number of unique tasks: {tasks}")?;
        writeln!(out, "Total number of context switches: {switches}")?;
        writeln!(out, "           Total run time (msec): {:>6} ", millis(run))?;
        let (elapsed, cpus) = (millis(self.elapsed()), self.totals.cpus.len());
        writeln!(out, "    Total scheduling time (msec): {elapsed:>6}  (x {cpus})")
    }

    fn splits_waits(&self) -> bool {
        self.options.state && !self.options.idle_hist
    }

    fn heading(&self, out: &mut impl Write, width: usize) -> io::Result<()> {
        const IDLE: &str =
            "sched-out    idle-time   min-idle    avg-idle    max-idle  stddev  migrations";
        const WAIT: &str = " sched-in     run-time      sleep      iowait     preempt       delay";
        const RUN: &str =
            " sched-in     run-time    min-run     avg-run     max-run  stddev  migrations";
        const UNITS: &str = "(count)       (msec)     (msec)      (msec)      (msec)";
        let (title, columns, last_unit) = match self.options.idle_hist {
            true => ("Idle-time", IDLE, "%"),
            false if self.splits_waits() => ("Wait-time", WAIT, "(msec)"),
            false => ("Runtime", RUN, "%"),
        };
        writeln!(out, "\n{title} summary\n{:>width$}  parent  {columns}", "comm")?;
        writeln!(out, "{:width$}            {UNITS}       {last_unit}\n{:-<117}", "", "")
    }

    fn task(&self, out: &mut impl Write, line: &TaskTotals, width: usize) -> io::Result<()> {
        let (runs, parent) = (&line.runs, line.parent.map_or(-1, |parent| parent as i32));
        let total = millis(runs.total_ns);
        write!(out, "{:>width$}   {parent:5}  {:9} {total:>12} ", label(line), runs.count)?;
        if self.splits_waits() {
            let [sleep, iowait, preempt, delay] =
                [line.sleep_ns, line.iowait_ns, line.preempt_ns, line.delay_ns].map(millis);
            return writeln!(out, "{sleep:>10}  {iowait:>10}  {preempt:>10}  {delay:>10} ");
        }
        let [min, avg, max] = [runs.min_ns, runs.avg_ns as Nanos, runs.max_ns].map(millis);
        let migrations = if self.options.migrations { line.migrations } else { 0 };
        let error = runs.error_percent();
        writeln!(out, "{min:>10}  {avg:>10}  {max:>10}   {error:5.2}   {migrations:5}")
    }

    fn idle(&self, out: &mut impl Write, cpus: &[(usize, &CpuTotals)]) -> io::Result<()> {
        writeln!(out, "\nIdle stats:")?;
        for (cpu, totals) in cpus {
            if self.coverage.unrecorded_cpus.contains(&(*cpu as u32)) {
                writeln!(out, "    CPU {cpu:2} was not recorded")?;
            } else if self.coverage.has_only_some_tasks {
                writeln!(out, "    CPU {cpu:2} idle for an unknown time")?;
            } else if totals.has_switches {
                let share = 100.0 * totals.idle.total_ns as f64 / self.elapsed().max(1) as f64;
                let idle = millis(totals.idle.total_ns);
                writeln!(out, "    CPU {cpu:2} idle for {idle:>10}  msec  ({share:6.2}%)")?;
            } else {
                writeln!(out, "    CPU {cpu:2} idle entire time window")?;
            }
        }
        Ok(())
    }
}

/// perf has no column for this, so it gets a section of its own.
fn throttled(out: &mut impl Write, tasks: &[&TaskTotals], width: usize) -> io::Result<()> {
    let mut tasks: Vec<_> = tasks.iter().filter(|line| line.throttled_ns > 0).collect();
    tasks.sort_by_key(|line| Reverse(line.throttled_ns));
    if !tasks.is_empty() {
        writeln!(out, "\nThrottled by a CPU limit:")?;
    }
    tasks.iter().try_for_each(|line| {
        writeln!(
            out,
            "{:>width$} throttled for {:>10}  msec",
            label(line),
            millis(line.throttled_ns)
        )
    })
}

fn idle_by_stack(out: &mut impl Write, cpus: &[(usize, &CpuTotals)]) -> io::Result<()> {
    writeln!(out, "\nIdle stats by callchain:")?;
    for (cpu, totals) in cpus {
        writeln!(out, "  CPU {cpu:2}:{:>10}  msec", millis(totals.idle.total_ns))?;
        writeln!(out, "  Idle time (msec)     Count  Callchains")?;
        writeln!(out, "  {:-<16}  {:-<8}  {:-<50}", "", "", "")?;
        for (stack, idle) in idle_stacks(totals) {
            writeln!(out, "  {:>16}  {:8}  {stack}", millis(idle.total_ns), idle.count)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// The longest first.
fn idle_stacks(cpu: &CpuTotals) -> Vec<(&String, &Runs)> {
    let mut stacks: Vec<_> = cpu.idle_by_stack.iter().collect();
    stacks.sort_by_key(|&(stack, idle)| (Reverse(idle.total_ns), stack));
    stacks
}

fn label(line: &TaskTotals) -> &str {
    line.task.as_ref().map_or(OTHER, |task| &task.label)
}

fn millis(nanos: Nanos) -> String {
    format!("{}.{:03}", nanos / 1_000_000, nanos / 1000 % 1000)
}
