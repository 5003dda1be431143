//! Makes the daemon's records from any recording's intervals, and evidence from those.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schedmon_common::ledger::{Interval, Ledger};
use schedmon_common::log::{Flag, Length, Record as LogRecord};
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{GroupHash, Nanos, State, ThreadId};

use super::command::CommandFinder;
use crate::events::{Record, Source};
use crate::explain::why::{Evidence, Path};
use crate::explain::{Subject, Window};
use crate::groups::replay::{Replay, ReplayedGroup};
use crate::groups::{Labels, Usage};
use crate::identity::Selection;
use crate::model::{Moment, Period};
use crate::schedule::timeline::ThreadName;
use crate::schedule::{
    self, Coverage, Interrupt, Migration, Observer, Switch, TaskIdentity, TaskScope, TrackedTask,
};

const PRIO_OF_NICE_19: i32 = 139;
const KTHREADD: u32 = 2;
/// Most recordings do not name a kernel thread's parent, so these names tell the busy ones.
const KERNEL_THREADS: [&str; 9] = [
    "kworker/",
    "ksoftirqd/",
    "migration/",
    "rcu_",
    "irq/",
    "jbd2/",
    "kswapd",
    "kcompactd",
    "khugepaged",
];

/// Gives the time that is asked about, from the recording's first instant.
pub type SpanOf<'a> = &'a dyn Fn(Timestamp) -> (Timestamp, Timestamp);

struct Replayer<'a> {
    replay: Replay,
    command: CommandFinder,
    selection: Selection,
    span_of: Option<SpanOf<'a>>,
    span: Range<Nanos>,
    clock: Moment,
    /// The switch whose outgoing half is known, and the state that its thread enters.
    draft: Option<(LogRecord, Option<State>)>,
    /// For each CPU, whether switches have been missed since its last record.
    has_gap: Vec<bool>,
    now: Nanos,
}

#[derive(Default)]
struct TaskData {
    /// The identity that it was last placed under, and its group's place.
    placed: Option<(Rc<TaskIdentity>, usize)>,
    /// These are its intervals since it last ran.
    sleep: Option<Interval>,
    throttled: Option<Interval>,
    wait: Option<Interval>,
    /// It is at the end of the recording.
    open: Option<Interval>,
    /// When it last got a CPU.
    arrived: Nanos,
    has_migrated: bool,
    /// The event that says so may follow the wakeup.
    is_for_io: bool,
}

type Task = TrackedTask<RefCell<TaskData>>;

pub struct Replayed {
    pub evidence: Evidence,
    pub path: Option<Path>,
    /// The span left nothing of the recording out.
    pub is_whole: bool,
    pub coverage: Coverage,
}

/// What all tasks did in the part of the recording that `span` gives for its first instant.
pub fn replay(source: &mut dyn Source, scope: TaskScope, span: Option<SpanOf>) -> Result<Replayed> {
    let machine = source.machine();
    let clock = Moment { monotonic: 0, wall_offset: machine.wall_clock_offset };
    let mut replayer = Replayer {
        replay: Replay::new(machine.cpus as usize, clock),
        command: CommandFinder::new(&scope.filter.selection),
        selection: scope.filter.selection.clone(),
        span: 0..Nanos::MAX,
        span_of: span,
        clock,
        draft: None,
        has_gap: Vec::new(),
        now: 0,
    };
    let coverage = schedule::follow(source, scope, &mut replayer)?;
    let Replayer { mut replay, mut command, span, .. } = replayer;
    command.walk_if_exited(replay.timeline());
    let (start, end) = (coverage.start.max(span.start), coverage.end.min(span.end));
    ensure!(
        start <= end,
        "the recording has nothing of that time; it is from {} to {}",
        describe(clock.moved_to(coverage.start)),
        describe(clock.moved_to(coverage.end))
    );
    replay.step(end);

    let period = Period { start: clock.moved_to(start), end: clock.moved_to(end) };
    let mut node = Usage { start, end, ..Usage::default() };
    let subject = |group: ReplayedGroup| {
        let ReplayedGroup { id, labels, hash, usage, threads, longest_open, .. } = group;
        node.counters.merge(&usage.counters);
        Subject {
            id,
            labels,
            usage: Usage { start, end, ..usage },
            threads,
            longest_open,
            is_kernel: hash.is_kernel_thread(),
            limits: Vec::new(),
            ended: None,
        }
    };
    let active = replay.groups.into_iter().filter(|it| it.usage.counters.time != [0; _]);
    let subjects: Vec<_> = active.map(subject).collect();
    let window = Window { max_groups: subjects.len(), subjects, period, node, ..Window::default() };
    let waits = replay.waits.into_groups().into_iter().flat_map(|group| group.waits).collect();
    let is_whole = (start, end) == (coverage.start, coverage.end);
    let notes = Vec::from_iter(coverage.note());
    Ok(Replayed {
        evidence: Evidence { period, window, waits, notes, ..Evidence::default() },
        path: command.into_path().filter(|_| is_whole),
        is_whole,
        coverage,
    })
}

fn describe(moment: Moment) -> String {
    let local =
        |wall: Timestamp| wall.to_zoned(TimeZone::system()).strftime("%F %T %Z").to_string();
    moment.wall().map_or_else(|| moment.to_string(), local)
}

fn thread_id(identity: &TaskIdentity) -> ThreadId {
    match identity.tid {
        0 => ThreadId::NONE,
        tid => ThreadId::new(tid, identity.serial << 14),
    }
}

impl Replayer<'_> {
    /// The place of a thread's group.
    #[inline]
    fn place(&mut self, task: &Task) -> usize {
        match &task.data.borrow().placed {
            Some((known, place)) if Rc::ptr_eq(known, &task.identity) => return *place,
            _ => {}
        }
        self.place_anew(task)
    }

    #[cold]
    fn place_anew(&mut self, task: &Task) -> usize {
        let TaskIdentity { task: named, process, workload, selected, .. } = &*task.identity;
        let name = process.as_ref().unwrap_or(&named.name);
        let is_kernel = task.parent == Some(KTHREADD)
            || KERNEL_THREADS.iter().any(|prefix| name.starts_with(prefix));
        let mut labels = Labels::of_process(name, is_kernel, workload.as_deref());
        if *selected {
            labels = labels.selected(&self.selection);
        }
        let place = self.replay.place(labels, workload.as_deref(), is_kernel);
        let name = ThreadName {
            task: named.clone(),
            process: process.clone(),
            workload: workload.clone(),
        };
        self.replay.name(thread_id(&task.identity), name);
        task.data.borrow_mut().placed = Some((task.identity.clone(), place));
        place
    }

    #[inline]
    fn hash(&mut self, task: &Task) -> GroupHash {
        if task.identity.is_idle() {
            return GroupHash::IDLE;
        }
        let place = self.place(task);
        self.replay.groups[place].hash
    }

    #[inline]
    fn add_time(&mut self, task: &Task, interval: Interval) {
        let (start, end) = (interval.start.max(self.span.start), interval.end().min(self.span.end));
        if start < end {
            let (place, is_low) = (self.place(task), task.priority == Some(PRIO_OF_NICE_19));
            self.replay.add_time(
                place,
                Interval { start, length: end - start, ..interval },
                is_low,
            );
        }
    }

    /// Counts the task's last sleep, now that its kind is sure, and gives it.
    #[inline]
    fn settle_sleep(&mut self, task: &Task) -> Option<Interval> {
        let mut sleep = task.data.borrow_mut().sleep.take()?;
        if std::mem::take(&mut task.data.borrow_mut().is_for_io) && sleep.state == State::Blocked {
            sleep.state = State::IoWait;
        }
        self.add_time(task, sleep);
        Some(sleep)
    }

    /// A critical path must get past a switch-in that the kernel did not report. As in perf, the task
    /// is taken to have got its CPU at the earliest time that it could have.
    #[cold]
    fn guess_arrival(&self, task: &Task, found: Nanos) -> Option<LogRecord> {
        let data = &mut *task.data.borrow_mut();
        let ready = task.runnable_since.filter(|&it| it >= data.arrived)?;
        let last = self.replay.timeline().cpus.get(task.cpu as usize)?.last()?;
        let time = last.time().max(ready).saturating_add(1);
        if !self.command.is_following() || time >= found.min(Nanos::MAX >> 1) {
            return None;
        }
        let state = if task.wakeup.is_some() { State::Woken } else { State::Preempted };
        data.wait = Some(Ledger::new(state, ready).open(time));
        Some(LogRecord::at(time))
    }

    /// Fills in how the task came to run at the record's time.
    #[inline]
    fn describe_arrival(&mut self, task: &Task, record: &mut LogRecord) {
        let sleep = self.settle_sleep(task);
        let (data, mut since) = (&mut *task.data.borrow_mut(), record.time());
        // Intervals from before a gap do not lead here.
        let mut adjoining = |interval: Option<Interval>| {
            interval.filter(|it| it.end() == since).inspect(|it| since = it.start)
        };
        let (wait, throttled) = (adjoining(data.wait.take()), adjoining(data.throttled.take()));
        let (woken, sleep) = (throttled.or(wait).map(|it| it.start), adjoining(sleep));
        wait.inspect(|wait| record.set_wait(wait.state, Length::new(wait.length)));
        throttled.inspect(|throttled| record.set_throttled(Length::new(throttled.length)));
        if let Some(sleep) = sleep {
            record.set_sleep(sleep.state, Length::new(sleep.length));
            record.set_sleep_reason(sleep.reason);
        }
        if let Some((woken, wakeup)) = woken.zip(task.wakeup.as_ref()) {
            let is_new = task.switched_out.is_none() && task.parent == Some(wakeup.waker.tid);
            if is_new {
                self.command.on_first_wakeup(&task.identity);
            }
            let kind = match wakeup.interrupt {
                Some(Interrupt::Hard) => WakeKind::Interrupt,
                Some(Interrupt::Soft) => WakeKind::Softirq,
                None if wakeup.waker.is_idle() => WakeKind::Interrupt,
                None if is_new => WakeKind::Fork,
                None => WakeKind::Task,
            };
            let waker = LogRecord::pack_waker(thread_id(&wakeup.waker), wakeup.cpu);
            record.set_waker(waker, kind as u8, Length::new(woken.saturating_sub(wakeup.time)));
        }
        if std::mem::take(&mut data.has_migrated) {
            record.mark(Flag::Migrated);
        }
    }
}

impl Observer for Replayer<'_> {
    type TaskData = RefCell<TaskData>;

    fn begin(&mut self, time: Nanos) {
        if let Some((span_of, first)) = self.span_of.zip(self.clock.moved_to(time).wall()) {
            let own = |wall: Timestamp| {
                let own = i128::from(time) + wall.duration_since(first).as_nanos();
                own.clamp(0, i64::MAX.into()) as Nanos
            };
            let (from, to) = span_of(first);
            self.span = own(from)..own(to);
            self.replay.from = self.span.start * Nanos::from(self.span.start > time);
        }
    }

    #[inline]
    fn switch(&mut self, switch: &Switch, prev: &mut Task) -> Result<()> {
        self.now = switch.event.time;
        let mut record = LogRecord::at(self.now & (Nanos::MAX >> 1));
        let group = self.hash(prev);
        record.set_outgoing(group);
        // A short process runs its program in its first turn, and the path must name that.
        if self.command.is_following() {
            self.replay.regroup_turn(switch.event.cpu as usize, thread_id(&prev.identity), group);
        }
        self.draft = Some((record, switch.letter.state()));
        Ok(())
    }

    #[inline]
    fn run_began(&mut self, since: Nanos, task: &Task) {
        let cpu = task.cpu as usize;
        if cpu >= self.has_gap.len() {
            self.has_gap.resize(cpu + 1, false);
        }
        // With no draft, the task was found running and its switch-in is missing.
        let draft = self.draft.take().map(|(record, _)| record);
        let draft = draft.or_else(|| self.guess_arrival(task, since));
        let mut record = draft.unwrap_or_else(|| LogRecord::at(since & (Nanos::MAX >> 1)));
        if std::mem::take(&mut self.has_gap[cpu]) || draft.is_none() {
            record.mark(Flag::AfterGap);
        }
        task.data.borrow_mut().arrived = since;
        record.set_incoming(thread_id(&task.identity), self.hash(task));
        if !task.identity.is_idle() {
            self.describe_arrival(task, &mut record);
        }
        if since < self.span.end {
            self.replay.keeps_more = self.command.is_following();
            self.replay.push(cpu, record);
            self.command.walk_if_exited(self.replay.timeline());
        }
    }

    fn migration(&mut self, migration: &Migration, task: &mut Task) -> Result<()> {
        let time = migration.event.time;
        // One that is part of a wakeup comes before the task is in any queue.
        let is_waking = task.wakeup.as_ref().is_some_and(|wakeup| {
            wakeup.cpu == migration.event.cpu && time.saturating_sub(wakeup.time) < 50_000
        });
        let is_waiting = task.runnable_since.is_some() && !is_waking;
        if is_waiting && time < self.span.end {
            task.data.get_mut().has_migrated = true;
            let record = LogRecord::migration(time, thread_id(&task.identity), migration.from);
            self.replay.push(migration.event.cpu as usize, record);
        }
        Ok(())
    }

    #[inline]
    fn interval(&mut self, interval: Interval, open: bool, task: &mut Task) -> Result<()> {
        if let (State::Running, Some((record, into))) = (interval.state, &mut self.draft) {
            if task.identity.is_idle() {
                record.set_held(Length::new(interval.length));
            } else {
                record.set_run(State::Running, Length::new(interval.length), *into);
            }
        }
        if task.identity.is_idle() {
            return Ok(());
        }
        if interval.state.is_asleep() {
            if task.data.get_mut().sleep.is_some() {
                self.settle_sleep(task);
            }
            task.data.get_mut().sleep = Some(interval);
        } else {
            self.add_time(task, interval);
        }
        let data = task.data.get_mut();
        match interval.state {
            _ if open => data.open = Some(interval),
            State::Throttled => data.throttled = Some(interval),
            State::Woken | State::Preempted => data.wait = Some(interval),
            _ => {}
        }
        Ok(())
    }

    fn io_wait(&mut self, task: &mut Task) {
        task.data.get_mut().is_for_io = true;
    }

    fn other_record(&mut self, record: &Record) -> Result<()> {
        self.command.on_record(record);
        if let Record::Lost { cpu, .. } = *record {
            match self.has_gap.get_mut(cpu as usize) {
                Some(has_gap) => *has_gap = true,
                None => self.has_gap.fill(true),
            }
        }
        Ok(())
    }

    fn task_ended(&mut self, mut task: Task) -> Result<()> {
        self.settle_sleep(&task);
        if task.exited {
            self.command.on_exit(&task.identity);
        }
        let thread = thread_id(&task.identity);
        match task.data.get_mut().open.filter(|open| open.end() <= self.span.end) {
            Some(open) => {
                let place = self.place(&task);
                self.replay.add_open(place, thread, open);
            }
            None => self.replay.on_exit(thread, self.now),
        }
        Ok(())
    }
}
