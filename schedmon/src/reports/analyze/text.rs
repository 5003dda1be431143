//! The analysis as text. Names come last in each row, so that a long one moves nothing.

use std::io::{Result, Write};

use schedmon_common::{Nanos, State};

use super::Options;
use super::analysis::{Analysis, ROWS, Sort};
use super::stats::{CpuStats, Lost, Stat, TaskStats};
use super::worst::LongestWaits;
use crate::model::{Culprit, Task, Waker, WakerContext};

pub fn print(analysis: &Analysis, options: &Options, out: &mut impl Write) -> Result<()> {
    let (limit, elapsed) = (options.limit(), analysis.elapsed());
    overview(analysis, out)?;
    waits("Longest waits for a CPU", &analysis.worst_runqueue, out)?;
    waits("Longest waits in uninterruptible sleep", &analysis.worst_blocked, out)?;

    writeln!(out, "\nIdle time\n  {:>12} {:>7}  CPU", "Time", "Share")?;
    for (cpu, CpuStats { has_events, idle, unseen, .. }) in &analysis.cpus {
        if *unseen > 0 && idle.count == 0 {
            let share = percent(*unseen, elapsed);
            writeln!(out, "  {:>12} {:>7}  {cpu} ({share:.1}% not seen)", "?", "")?;
        } else if *unseen > 0 {
            let share = percent(*unseen, elapsed);
            writeln!(out, "  {}  {cpu} ({share:.1}% not seen)", portion(idle.total_ns, elapsed))?;
        } else if *has_events {
            writeln!(out, "  {}  {cpu}", portion(idle.total_ns, elapsed))?;
        } else {
            writeln!(
                out,
                "  {:>12} {:>7}  {cpu} (no events: idle, or one task, throughout)",
                "?", ""
            )?;
        }
    }

    writeln!(out, "\nTasks by run time")?;
    let run_time = |task: &TaskStats| task.stats.of(State::Running).total_ns;
    let by_run_time = analysis.sorted(Sort::Runtime).into_iter().map(|task| (task, run_time(task)));
    ranking(&by_run_time.collect::<Vec<_>>(), limit, elapsed, out)?;
    if let (count @ 1.., time) = analysis.unlisted {
        writeln!(out, "  {}  ({count} tasks too many to keep)", portion(time, elapsed))?;
    }

    for (cpu, stats) in analysis.cpus.iter().filter(|(_, stats)| stats.has_events) {
        writeln!(out, "\nCPU {cpu}")?;
        if stats.lost.gaps > 0 {
            writeln!(out, "  {}", lost(stats.lost))?;
        }
        if stats.idle.count == 0 && stats.unseen == 0 {
            writeln!(out, "  Never idle")?;
        }
        table([("Idle", &stats.idle)], out)?;
        ranking(&analysis.tasks_on(*cpu), limit, elapsed, out)?;
    }

    analysis.sorted(options.sort).into_iter().take(limit).try_for_each(|one| task(one, out))
}

fn overview(analysis: &Analysis, out: &mut impl Write) -> Result<()> {
    let [elapsed, start, end] = [analysis.elapsed(), analysis.start, analysis.end].map(seconds);
    writeln!(out, "Total time: {elapsed} s, from {start} to {end}")?;
    if let Some(note) = &analysis.note {
        writeln!(out, "{note}")?;
    }
    if analysis.lost.gaps > 0 {
        writeln!(out, "{}", lost(analysis.lost))?;
    }
    if let count @ 1.. = analysis.discarded {
        writeln!(out, "Intervals discarded for missing events: {count}; * marks their tasks")?;
    }
    if !analysis.has_wakeups {
        writeln!(out, "No wakeups were recorded, so each sleep includes the wait after it")?;
    }
    Ok(())
}

fn lost(Lost { events, gaps }: Lost) -> String {
    format!("Lost events: at least {events}, in {gaps} {}", if gaps == 1 { "gap" } else { "gaps" })
}

fn waits(title: &str, waits: &LongestWaits, out: &mut impl Write) -> Result<()> {
    if waits.iter().len() == 0 {
        return Ok(());
    }
    writeln!(out, "\n{title}\n  {:>12}  {:9} {:>17} {:>4}  Task", "Time", "State", "Where", "CPU")?;
    for wait in waits.iter() {
        let state = ROWS.iter().find(|row| row.0 == wait.state).map_or("", |row| row.1);
        let [length, start] = [wait.length, wait.start.monotonic].map(seconds);
        let (cpu, task) = (wait.cpu.unwrap_or(0), wait.task.label());
        let note = if wait.open { ", still waiting at the end" } else { "" };
        writeln!(out, "  {length:>12}  {state:9} {start:>17} {cpu:4}  {task}{note}")?;
        if let Some(reason) = wait.reason {
            writeln!(out, "{:16}reason: {}", "", reason.name())?;
        }
        if let Some(workload) = wait.workload.as_ref().filter(|_| wait.state == State::Throttled) {
            writeln!(out, "{:16}held back by a CPU limit on or above {}", "", workload.cgroup)?;
        }
        if !wait.culprits.is_empty() {
            let shares = wait.culprits.iter().map(|Culprit { task, length, .. }| {
                let holder = task.as_ref().map_or("(unattributed)".into(), Task::label);
                format!("{holder} {:.0}%", percent(*length, wait.length))
            });
            writeln!(out, "{:16}CPU held by {}", "", shares.collect::<Vec<_>>().join(", "))?;
        }
        match &wait.waker {
            Some(Waker { context: WakerContext::Task(task), .. }) => {
                writeln!(out, "{:16}woken by {}", "", task.label())?;
            }
            Some(waker) => writeln!(out, "{:16}woken by {waker} on CPU {}", "", waker.cpu)?,
            None => {}
        }
    }
    Ok(())
}

fn ranking(
    tasks: &[(&TaskStats, Nanos)],
    limit: usize,
    whole: Nanos,
    out: &mut impl Write,
) -> Result<()> {
    let (shown, rest) = tasks.split_at(limit.min(tasks.len()));
    writeln!(out, "  {:>12} {:>7}  Task", "Time", "Share")?;
    for (task, time) in shown {
        let flag = if task.discarded > 0 { " *" } else { "" };
        writeln!(out, "  {}  {}{flag}", portion(*time, whole), task.identity.label)?;
    }
    if !rest.is_empty() {
        let time = rest.iter().map(|(_, time)| *time).fold(0, Nanos::saturating_add);
        writeln!(out, "  {}  ({} more)", portion(time, whole), rest.len())?;
    }
    Ok(())
}

fn task(task: &TaskStats, out: &mut impl Write) -> Result<()> {
    let TaskStats { identity, stats, exited, discarded } = task;
    writeln!(out, "\nTask {}{}", identity.label, if *exited { " (exited)" } else { "" })?;
    let runtime = seconds(stats.of(State::Running).total_ns);
    write!(out, "  Runtime: {runtime}  Migrations: {}", stats.migrations)?;
    if *discarded > 0 {
        write!(out, "  Intervals discarded: {discarded}")?;
    }
    writeln!(out)?;
    table(ROWS.map(|(state, heading)| (heading, stats.of(state))), out)
}

/// The rows that are not empty, under a heading.
fn table<const N: usize>(rows: [(&str, &Stat); N], out: &mut impl Write) -> Result<()> {
    let rows = rows.into_iter().filter(|(_, stat)| stat.count > 0).map(|(state, stat)| {
        let [total, average, longest, start] =
            [stat.total_ns, stat.average(), stat.longest_ns, stat.where_ns].map(seconds);
        [state.into(), total, stat.count.to_string(), average, longest, start]
    });
    let mut rows = rows.peekable();
    let heading = ["State", "Total", "Count", "Avg", "Longest", "Where"].map(String::from);
    let heading = rows.peek().map(|_| heading);
    for [state, total, count, average, longest, start] in heading.into_iter().chain(rows) {
        writeln!(
            out,
            "  {state:9} {total:>12} {count:>9} {average:>12} {longest:>12} {start:>17}"
        )?;
    }
    Ok(())
}

fn portion(time: Nanos, whole: Nanos) -> String {
    format!("{:>12} {:6.2}%", seconds(time), percent(time, whole))
}

fn percent(part: Nanos, whole: Nanos) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn seconds(nanos: Nanos) -> String {
    format!("{}.{:06}", nanos / 1_000_000_000, nanos / 1000 % 1_000_000)
}
