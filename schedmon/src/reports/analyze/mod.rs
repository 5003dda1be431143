//! `analyze`: where each CPU's and each task's time went.

mod analysis;
mod json;
mod stats;
mod text;
mod timeline;
mod worst;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use schedmon_common::ledger::Interval;
use schedmon_common::{Nanos, Reason, State};

use self::analysis::{Analysis, Sort};
use self::stats::{CpuStats, Stats, TaskStats};
use self::timeline::Timeline;
use self::worst::RecentRuns;
use super::trace::StackNamer;
use crate::events::{Record, Source};
use crate::model::{Moment, Wait};
use crate::reports::recording::{Cpus, Recording};
use crate::schedule::{
    self, Coverage, MAX_LISTED, Migration, Observer, Switch, TaskScope, TrackedTask, Wakeup,
};

/// `io_schedule` is at most this far from the top of a switch's stack.
pub const STACK_DEPTH: u16 = 6;

#[derive(clap::Args)]
#[group(id = "analyze")]
pub struct Options {
    /// The order of the tasks' own sections
    #[arg(long, value_name = "KEY", default_value = "runtime")]
    sort: Sort,
    /// Show only the first N tasks of each list
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Also write a Chrome trace, which ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    pub timeline: Option<PathBuf>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

impl Options {
    fn limit(&self) -> usize {
        self.limit.map_or(usize::MAX, NonZeroUsize::get)
    }
}

struct Analyzer<'a> {
    analysis: Analysis,
    shown_cpus: Cpus,
    cpus: Vec<(CpuStats, RecentRuns)>,
    stacks: Option<StackNamer>,
    timeline: Option<Timeline<'a>>,
    wall_offset: Option<i64>,
}

#[derive(Default)]
struct TaskData {
    stats: Stats,
    /// A finished wait in D is held here, as the event that marks it as I/O can follow the wakeup.
    blocked: Option<ClosedInterval>,
    for_io: bool,
    /// When it last moved to another CPU's queue, and from which.
    moved: Option<(Nanos, u32)>,
    /// The arrow that is to end at its next run.
    arrow: Option<u64>,
}

/// An interval, with what the task knew of it when it ended.
struct ClosedInterval {
    interval: Interval,
    unfinished: bool,
    cpu: u32,
    wakeup: Option<Wakeup>,
}

pub fn report(recording: Recording, options: &Options, mut out: impl Write) -> Result<()> {
    let timeline = options.timeline.as_deref().map(Timeline::create).transpose()?;
    let Recording { mut source, scope, cpus, stacks } = recording;
    let (analysis, coverage) = analyze(source.as_mut(), scope, cpus, Some(stacks), timeline)?;
    if options.json {
        json::print(&analysis, options, &mut out)?;
    } else {
        text::print(&analysis, options, &mut out)?;
    }
    out.flush()?;
    coverage.warn_if_none_selected();
    coverage.warn_of_gaps("the intervals around them are discarded")
}

/// Writes only the timeline, with all tasks.
pub fn export(source: &mut dyn Source, out: impl Write) -> Result<()> {
    let timeline = Timeline::new(Box::new(out), "cannot write the timeline".into())?;
    analyze(source, TaskScope::everybody(), Cpus(None), None, Some(timeline)).map(drop)
}

fn analyze(
    source: &mut dyn Source,
    scope: TaskScope,
    cpus: Cpus,
    stacks: Option<StackNamer>,
    timeline: Option<Timeline>,
) -> Result<(Analysis, Coverage)> {
    let mut analyzer = Analyzer {
        analysis: Analysis::default(),
        shown_cpus: cpus,
        cpus: vec![Default::default(); source.machine().cpus as usize],
        stacks,
        wall_offset: source.machine().wall_clock_offset,
        timeline,
    };
    let coverage = schedule::follow(source, scope, &mut analyzer)?;
    Ok((analyzer.finish(&coverage)?, coverage))
}

impl Analyzer<'_> {
    fn cpu(&mut self, cpu: u32) -> &mut (CpuStats, RecentRuns) {
        if self.cpus.len() <= cpu as usize {
            self.cpus.resize(cpu as usize + 1, Default::default());
        }
        &mut self.cpus[cpu as usize]
    }

    fn count_run(&mut self, run: Interval, task: &TrackedTask<TaskData>) -> Result<()> {
        let (stats, runs) = self.cpu(task.cpu);
        runs.end(run, &task.identity);
        if run.length == 0 {
            return Ok(());
        }
        if task.identity.is_idle() {
            stats.idle.add(run);
        } else if self.shown_cpus.contains(task.cpu)
            && let Some(timeline) = &mut self.timeline
        {
            timeline.run_on_cpu(run, task.cpu, &task.identity)?;
        }
        Ok(())
    }

    fn count_blocked(&mut self, task: &mut TrackedTask<TaskData>) -> Result<()> {
        let Some(mut closed) = task.data.blocked.take() else { return Ok(()) };
        if task.data.for_io {
            closed.interval.state = State::IoWait;
        }
        self.count(closed, task)
    }

    #[inline]
    fn count(&mut self, closed: ClosedInterval, task: &mut TrackedTask<TaskData>) -> Result<()> {
        let ClosedInterval { interval, unfinished, cpu, wakeup } = closed;
        task.data.stats.add(interval, cpu);
        if let Some(timeline) = &mut self.timeline {
            let arrow = task.data.arrow.take().filter(|_| interval.state == State::Running);
            timeline.state(interval, cpu, &task.identity, arrow)?;
            if let (State::Woken, false, Some(wakeup)) = (interval.state, unfinished, &wakeup) {
                task.data.arrow = Some(timeline.arrow(wakeup, &task.identity)?);
            }
        }
        let worst = match interval.state {
            State::Woken | State::Preempted | State::Throttled => &mut self.analysis.worst_runqueue,
            State::Blocked | State::IoWait => &mut self.analysis.worst_blocked,
            _ => return Ok(()),
        };
        if worst.would_keep(&task.identity, interval.length) {
            let (start, end) = (interval.start, interval.end());
            let (moved, from) = task.data.moved.unwrap_or((start, cpu));
            let stays = [(from, start..moved.min(end)), (cpu, moved.max(start)..end)].into_iter();
            let stays = stays.filter(|(_, stay)| interval.state.is_runqueue() && !stay.is_empty());
            let start = Moment { monotonic: start, wall_offset: self.wall_offset };
            let wait = Wait {
                process: task.identity.process.clone(),
                workload: task.identity.workload.clone(),
                reason: Some(interval.reason).filter(|&reason| reason != Reason::Other),
                open: unfinished,
                cpu: Some(cpu),
                waker: wakeup.as_ref().map(worst::waker),
                ..Wait::new(task.identity.task.clone(), interval.state, start, interval.length)
            };
            worst.insert(&task.identity, wait, stays.collect());
        }
        Ok(())
    }

    fn find_culprits(&mut self) {
        self.analysis.worst_runqueue.find_culprits(|cpu| Some(&self.cpus.get(cpu as usize)?.1));
    }

    fn finish(mut self, coverage: &Coverage) -> Result<Analysis> {
        for (cpu, &unseen) in (0..).zip(&coverage.unseen) {
            let (stats, runs) = self.cpu(cpu);
            stats.unseen = unseen;
            // A run that is still open here was discarded.
            runs.forget_open();
        }
        self.find_culprits();
        if let Some(timeline) = self.timeline {
            timeline.finish(self.cpus.len() as u32)?;
        }
        let cpus = (0..).zip(self.cpus).map(|(cpu, (stats, _))| (cpu, stats));
        let cpus = cpus.filter(|&(cpu, _)| self.shown_cpus.contains(cpu)).collect();
        let &Coverage { start, end, missing_switches, has_wakeups, .. } = coverage;
        Ok(Analysis {
            start,
            end,
            cpus,
            missing_switches,
            has_wakeups,
            note: coverage.note(),
            ..self.analysis
        })
    }
}

impl Observer for Analyzer<'_> {
    type TaskData = TaskData;

    fn begin(&mut self, time: Nanos) {
        if let Some(timeline) = &mut self.timeline {
            timeline.origin = time;
        }
    }

    #[inline]
    fn switch(&mut self, switch: &Switch, prev: &mut TrackedTask<TaskData>) -> Result<()> {
        self.count_blocked(prev)?;
        let Some(stacks) = &self.stacks else { return Ok(()) };
        let is_io = |&address| stacks.kernel().frame(address).name().starts_with("io_schedule");
        prev.data.for_io = switch.letter.state() == Some(State::Blocked)
            && switch.event.stack.kernel.iter().any(is_io);
        Ok(())
    }

    #[inline]
    fn run_began(&mut self, since: Nanos, task: &TrackedTask<TaskData>) {
        let (stats, runs) = self.cpu(task.cpu);
        stats.has_events = true;
        runs.begin(since, &task.identity);
        if runs.is_full() {
            self.find_culprits();
            self.cpu(task.cpu).1.forget_oldest();
        }
    }

    fn migration(&mut self, migration: &Migration, task: &mut TrackedTask<TaskData>) -> Result<()> {
        task.data.moved = Some((migration.event.time, migration.from));
        Ok(())
    }

    #[inline]
    fn interval(
        &mut self,
        interval: Interval,
        unfinished: bool,
        task: &mut TrackedTask<TaskData>,
    ) -> Result<()> {
        if interval.state == State::Running {
            task.data.stats.ran_on(task.cpu);
            self.count_run(interval, task)?;
        }
        self.count_blocked(task)?;
        if !task.identity.selected || task.identity.is_idle() || !self.shown_cpus.contains(task.cpu)
        {
            task.data.arrow = None;
            return Ok(());
        }
        let closed =
            ClosedInterval { interval, unfinished, cpu: task.cpu, wakeup: task.wakeup.clone() };
        if interval.state == State::Blocked {
            task.data.blocked = Some(closed);
            return Ok(());
        }
        self.count(closed, task)
    }

    fn io_wait(&mut self, task: &mut TrackedTask<TaskData>) {
        task.data.for_io = true;
    }

    fn other_record(&mut self, record: &Record) -> Result<()> {
        if let Record::Lost { cpu, count, .. } = *record {
            self.analysis.lost.add(count);
            if let Some((stats, runs)) = self.cpus.get_mut(cpu as usize) {
                runs.forget_open();
                stats.lost.add(count);
            }
        }
        self.stacks.iter_mut().for_each(|stacks| stacks.observe(record));
        Ok(())
    }

    fn task_ended(&mut self, mut task: TrackedTask<TaskData>) -> Result<()> {
        self.count_blocked(&mut task)?;
        let TrackedTask { identity, data: TaskData { stats, .. }, exited, discarded, .. } = task;
        if stats.is_empty() && (discarded == 0 || !identity.selected || identity.is_idle()) {
            return Ok(());
        }
        self.analysis.discarded += discarded;
        if let Some(timeline) = &mut self.timeline {
            timeline.name_task(&identity)?;
        }
        // Live tasks come last and are always kept, as the machine bounds their number.
        if self.analysis.tasks.len() < MAX_LISTED || !exited {
            self.analysis.tasks.push(TaskStats { identity, stats, exited, discarded });
        } else {
            let (count, time) = self.analysis.unlisted;
            let run = stats.of(State::Running).total_ns;
            self.analysis.unlisted = (count + 1, time.saturating_add(run));
        }
        Ok(())
    }
}
