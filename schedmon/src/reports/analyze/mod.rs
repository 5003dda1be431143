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
use schedmon_common::{Nanos, State};

use self::analysis::{Analysis, Sort};
use self::stats::{CpuStats, Stats, TaskStats};
use self::timeline::Timeline;
use self::worst::History;
use super::trace::Stacks;
use crate::events::Record;
use crate::model::{Moment, Wait};
use crate::reports::recording::{Cpus, Recording};
use crate::schedule::{self, Coverage, MAX_LISTED, Migration, Observer, Switch, Task, Wakeup};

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

struct Analyzer {
    analysis: Analysis,
    shown_cpus: Cpus,
    cpus: Vec<(CpuStats, History)>,
    stacks: Stacks,
    timeline: Option<Timeline>,
    wall_offset: Option<i64>,
}

#[derive(Default)]
struct Account {
    stats: Stats,
    /// A finished wait in D. Word that it was for I/O can come after the wakeup.
    blocked: Option<Piece>,
    for_io: bool,
    /// When it last moved to another CPU's queue, and from which.
    moved: Option<(Nanos, u32)>,
    /// The arrow that is to end at its next run.
    arrow: Option<u64>,
}

/// An interval, with what the task knew of it when it ended.
struct Piece {
    interval: Interval,
    unfinished: bool,
    cpu: u32,
    wakeup: Option<Wakeup>,
}

pub fn report(recording: Recording, options: &Options, mut out: impl Write) -> Result<()> {
    let Recording { mut source, wanted, cpus, stacks } = recording;
    let mut analyzer = Analyzer {
        analysis: Analysis::default(),
        shown_cpus: cpus,
        cpus: vec![Default::default(); source.machine().cpus as usize],
        stacks,
        wall_offset: source.machine().wall_clock_offset,
        timeline: options.timeline.as_deref().map(Timeline::create).transpose()?,
    };
    let coverage = schedule::follow(source.as_mut(), wanted, &mut analyzer)?;
    let analysis = analyzer.finish(&coverage)?;
    if options.json {
        json::print(&analysis, options, &mut out)?;
    } else {
        text::print(&analysis, options, &mut out)?;
    }
    out.flush()?;
    coverage.conclude("the intervals around them are discarded")
}

impl Analyzer {
    fn cpu(&mut self, cpu: u32) -> &mut (CpuStats, History) {
        if self.cpus.len() <= cpu as usize {
            self.cpus.resize(cpu as usize + 1, Default::default());
        }
        &mut self.cpus[cpu as usize]
    }

    fn book_on_cpu(&mut self, run: Interval, task: &Task<Account>) -> Result<()> {
        let (stats, history) = self.cpu(task.cpu);
        history.end(run, &task.who);
        if run.length == 0 {
            return Ok(());
        }
        if task.who.is_idle() {
            stats.idle.add(run);
        } else if self.shown_cpus.contains(task.cpu)
            && let Some(timeline) = &mut self.timeline
        {
            timeline.run_on_cpu(run, task.cpu, &task.who)?;
        }
        Ok(())
    }

    fn book_blocked(&mut self, task: &mut Task<Account>) -> Result<()> {
        let Some(mut piece) = task.account.blocked.take() else { return Ok(()) };
        if task.account.for_io {
            piece.interval.state = State::IoWait;
        }
        self.book(piece, task)
    }

    #[inline]
    fn book(&mut self, piece: Piece, task: &mut Task<Account>) -> Result<()> {
        let Piece { interval, unfinished, cpu, wakeup } = piece;
        task.account.stats.add(interval, cpu);
        if let Some(timeline) = &mut self.timeline {
            let arrow = task.account.arrow.take().filter(|_| interval.state == State::Running);
            timeline.state(interval, cpu, &task.who, arrow)?;
            if let (State::Woken, false, Some(wakeup)) = (interval.state, unfinished, &wakeup) {
                task.account.arrow = Some(timeline.arrow(wakeup, &task.who)?);
            }
        }
        let worst = match interval.state {
            State::Woken | State::Preempted => &mut self.analysis.worst_runqueue,
            State::Blocked | State::IoWait => &mut self.analysis.worst_blocked,
            _ => return Ok(()),
        };
        if worst.admits(&task.who, interval.length) {
            let (start, end) = (interval.start, interval.end());
            let (moved, from) = task.account.moved.unwrap_or((start, cpu));
            let stays = [(from, start..moved.min(end)), (cpu, moved.max(start)..end)].into_iter();
            let stays = stays.filter(|(_, stay)| interval.state.is_runqueue() && !stay.is_empty());
            let stays =
                stays.filter_map(|(cpu, stay)| Some((&self.cpus.get(cpu as usize)?.1, stay)));
            let start = Moment { monotonic: start, wall_offset: self.wall_offset };
            let wait = Wait {
                process: task.who.process.clone(),
                open: unfinished,
                cpu: Some(cpu),
                waker: wakeup.as_ref().map(worst::waker),
                culprits: worst::culprits(stays),
                ..Wait::new(task.who.task.clone(), interval.state, start, interval.length)
            };
            worst.insert(&task.who, wait);
        }
        Ok(())
    }

    fn finish(self, coverage: &Coverage) -> Result<Analysis> {
        if let Some(timeline) = self.timeline {
            timeline.finish(self.cpus.len() as u32)?;
        }
        let cpus = (0..).zip(self.cpus).map(|(cpu, (stats, _))| (cpu, stats));
        let cpus = cpus.filter(|&(cpu, _)| self.shown_cpus.contains(cpu)).collect();
        let &Coverage { start, end, missing_switches, has_wakeups, .. } = coverage;
        Ok(Analysis { start, end, cpus, missing_switches, has_wakeups, ..self.analysis })
    }
}

impl Observer for Analyzer {
    type Account = Account;

    fn begin(&mut self, time: Nanos) {
        if let Some(timeline) = &mut self.timeline {
            timeline.origin = time;
        }
    }

    #[inline]
    fn switch(&mut self, switch: &Switch, prev: &mut Task<Account>) -> Result<()> {
        self.book_blocked(prev)?;
        let is_io =
            |&address| self.stacks.kernel().frame(address).name().starts_with("io_schedule");
        prev.account.for_io = switch.letter.state() == Some(State::Blocked)
            && switch.event.stack.kernel.iter().any(is_io);
        Ok(())
    }

    #[inline]
    fn arrive(&mut self, since: Nanos, task: &Task<Account>) {
        let (stats, history) = self.cpu(task.cpu);
        stats.has_events = true;
        history.begin(since, &task.who);
    }

    fn migration(&mut self, migration: &Migration, task: &mut Task<Account>) -> Result<()> {
        task.account.moved = Some((migration.event.time, migration.from));
        Ok(())
    }

    #[inline]
    fn interval(
        &mut self,
        interval: Interval,
        unfinished: bool,
        task: &mut Task<Account>,
    ) -> Result<()> {
        if interval.state == State::Running {
            task.account.stats.ran_on(task.cpu);
            self.book_on_cpu(interval, task)?;
        }
        self.book_blocked(task)?;
        if !task.who.selected || task.who.is_idle() || !self.shown_cpus.contains(task.cpu) {
            task.account.arrow = None;
            return Ok(());
        }
        let piece = Piece { interval, unfinished, cpu: task.cpu, wakeup: task.wakeup.clone() };
        if interval.state == State::Blocked {
            task.account.blocked = Some(piece);
            return Ok(());
        }
        self.book(piece, task)
    }

    fn io_wait(&mut self, task: &mut Task<Account>) {
        task.account.for_io = true;
    }

    fn aside(&mut self, record: &Record) -> Result<()> {
        if let Record::Lost { cpu, count, .. } = *record {
            self.analysis.lost.add(count);
            if let Some((stats, history)) = self.cpus.get_mut(cpu as usize) {
                history.forget_open();
                stats.lost.add(count);
            }
        }
        self.stacks.observe(record);
        Ok(())
    }

    fn retire(&mut self, mut task: Task<Account>) -> Result<()> {
        self.book_blocked(&mut task)?;
        let Task { who, account: Account { stats, .. }, exited, discarded, .. } = task;
        if stats.is_empty() && (discarded == 0 || !who.selected || who.is_idle()) {
            return Ok(());
        }
        self.analysis.discarded += discarded;
        if let Some(timeline) = &mut self.timeline {
            timeline.name_task(&who)?;
        }
        // The living are bounded by the machine, and are retired last.
        if self.analysis.tasks.len() < MAX_LISTED || !exited {
            self.analysis.tasks.push(TaskStats { who, stats, exited, discarded });
        } else {
            let (count, time) = self.analysis.unlisted;
            let run = stats.of(State::Running).total_ns;
            self.analysis.unlisted = (count + 1, time.saturating_add(run));
        }
        Ok(())
    }
}
