//! What `timehist` and `analyze` share: following each task through a stream of scheduler events.
//!
//! Every task has a [`Ledger`], whose rules say what becomes of an interval with a gap in it. This
//! room only finds the gaps that one task's events do not show: a record of lost events, a switch
//! from another task than the CPU last got, and a second `sched_waking` with no run between. After
//! such a gap, as before its first event, a task has no ledger until an event shows its state.

mod annotations;
mod decode;
mod observer;
mod tasks;
#[cfg(test)]
mod tests;
mod tid_map;
#[allow(dead_code)]
pub mod timeline;

use std::rc::Rc;

use anyhow::{Result, ensure};
use schedmon_common::ledger::{Interval, Ledger};
use schedmon_common::{Nanos, State};

use self::annotations::{Annotations, report_parts};
use self::decode::{Decoded, Decoder, EventTask, WakeKind};
pub use self::decode::{Interrupt, TID_LIMIT, requests};
pub use self::observer::{Coverage, Migration, Observer, Switch};
use self::tasks::TaskTracker;
pub use self::tasks::{TaskIdentity, TaskScope, TrackedTask, Wakeup};
use self::tid_map::Key;
use crate::events::own::AnnotationReader;
use crate::events::{Event, MAX_CPUS, Record, Source, UNKNOWN};

/// How many finished tasks a report keeps to list. Later ones count only in its totals.
pub const MAX_LISTED: usize = 100_000;
/// A waker can begin while its target is still leaving another CPU, but not this long before.
const EARLY_WAKEUP: Nanos = 1_000_000;

const NO_SWITCHES: &str = "the recording has no sched:sched_switch events; make one with \
     `perf sched record -- sleep 5` or `trace-cmd record -e sched sleep 5`";

#[derive(Clone, Copy, Default)]
struct Cpu {
    current: Option<Key>,
    last_switch: Option<Nanos>,
    /// When the last gap in this CPU's events ended.
    gap_end: Nanos,
    /// Its events are being lost, so a task that comes from it may have run there unseen.
    is_in_gap: bool,
}

struct Schedule<'a, O: Observer> {
    observer: &'a mut O,
    tasks: TaskTracker<O::TaskData>,
    cpus: Vec<Cpu>,
    coverage: Coverage,
    has_waking: bool,
    has_switches: bool,
}

/// Reads `source` to its end, and then ends every task.
pub fn follow(
    source: &mut dyn Source,
    scope: TaskScope,
    observer: &mut impl Observer,
) -> Result<Coverage> {
    let formats = source.formats();
    ensure!(formats.iter().any(|format| format.is("sched", "sched_switch")), NO_SWITCHES);
    let decoders = formats.iter().map(|format| Decoder::new(format)).collect::<Result<Vec<_>>>()?;
    let annotations: Vec<_> = formats.iter().map(|format| AnnotationReader::new(format)).collect();
    let mut needs_pids = !scope.filter.selection.pids.is_empty();
    let mut schedule = Schedule::new(scope, observer);
    let mut malformed = 0_u64;
    let failure = loop {
        match source.next() {
            Ok(Some(Record::Event(event))) => {
                if std::mem::take(&mut needs_pids) && event.pid == UNKNOWN {
                    tracing::warn!(
                        "the recording has no pids, so -p finds only main threads; use -t"
                    );
                }
                let Some(decoder) = &decoders[event.index] else {
                    if let Some(reader) = &annotations[event.index] {
                        reader.read(event.payload).into_iter().for_each(|it| schedule.annotate(it));
                    }
                    continue;
                };
                match decoder.decode(event.payload).filter(|_| event.cpu < MAX_CPUS) {
                    Some((running, decoded)) => {
                        schedule.event(&event, Key::new(running, event.cpu), &decoded)?;
                    }
                    None => malformed += 1,
                }
            }
            Ok(Some(record)) => schedule.other_record(&record)?,
            end => break end.err(),
        }
    };
    if malformed > 0 {
        tracing::warn!("{malformed} scheduler events were malformed, and are left out");
    }
    if !schedule.has_switches {
        return Err(failure.unwrap_or_else(|| anyhow::anyhow!(NO_SWITCHES)));
    }
    schedule.finish()?;
    Ok(Coverage { failure, ..schedule.coverage })
}

impl<'a, O: Observer> Schedule<'a, O> {
    fn new(scope: TaskScope, observer: &'a mut O) -> Self {
        Self {
            observer,
            tasks: TaskTracker::new(scope),
            cpus: vec![Cpu::default(); MAX_CPUS as usize],
            coverage: Coverage { start: Nanos::MAX, ..Coverage::default() },
            has_waking: false,
            has_switches: false,
        }
    }

    fn pass_time(&mut self, now: Nanos) {
        if self.coverage.start == Nanos::MAX {
            self.coverage.start = now;
            self.observer.begin(now);
        }
        self.coverage.end = self.coverage.end.max(now);
    }

    fn other_record(&mut self, record: &Record) -> Result<()> {
        let thread = |tid| Key::of_thread(tid).filter(|_| !self.tasks.in_namespace);
        match *record {
            Record::Lost { time, cpu, .. } => self.on_lost_events(time, cpu),
            Record::GapBegins { cpu, .. } if let Some(cpu) = self.cpus.get_mut(cpu as usize) => {
                cpu.is_in_gap = true;
            }
            // A pipe that is quiet before its first event has no time yet.
            Record::Tick { time: time @ 1.. } => self.pass_time(time),
            Record::Name { pid, tid, name, .. } if let Some(key) = thread(tid) => {
                self.tasks.rename(key, pid, name);
            }
            Record::Fork { pid, tid, parent_tid, .. } if let Some(key) = thread(tid) => {
                self.fork(key, pid, parent_tid)?;
            }
            Record::Exit { tid, .. } if let Some(key) = thread(tid) => {
                self.tasks.table.get_mut(key).into_iter().for_each(|task| task.exited = true);
            }
            _ => {}
        }
        self.observer.other_record(record)
    }

    #[inline]
    fn event(&mut self, event: &Event, running: Key, decoded: &Decoded) -> Result<()> {
        self.pass_time(event.time);
        let identity = Rc::clone(&self.tasks.running(running, event).identity);
        let current = self.cpus[event.cpu as usize].current;
        if current.is_none()
            || current != Some(running) && matches!(decoded, Decoded::Switch { .. })
        {
            self.find_running(running, event);
        }
        match *decoded {
            Decoded::Switch { prev, next, letter, priorities: [priority, next_priority] } => {
                let since = self.cpus[event.cpu as usize].last_switch.replace(event.time);
                self.has_switches = true;
                self.switch_out(prev, &Switch { event, since, letter, priority, next })?;
                self.switch_in(next, event, next_priority)
            }
            // Some recordings have both events for each wakeup.
            Decoded::Wake { kind: WakeKind::Wakeup, .. } if self.has_waking => Ok(()),
            Decoded::Wake { kind, task, target, interrupt } => {
                let wakeup =
                    Wakeup { time: event.time, cpu: event.cpu, waker: identity, interrupt };
                self.wake(kind, task, target.unwrap_or(event.cpu), wakeup)
            }
            Decoded::Migrate { task, from, to } if let Some(key) = Key::of_thread(task.tid) => {
                let task = self.tasks.named(key, task, false);
                if self.cpus[from as usize].is_in_gap {
                    forget(task, event.time);
                }
                // A task that seems to be running has left its CPU unseen.
                if !runs_on(task, task.cpu) {
                    task.cpu = to;
                }
                self.observer.migration(&Migration { event, mover: &identity, from, to }, task)
            }
            Decoded::Fork { parent, child } if let Some(key) = Key::of_thread(child.tid) => {
                self.fork(key, UNKNOWN, parent)?;
                self.tasks.named(key, child, true);
                Ok(())
            }
            Decoded::IoWait { tid, io: true } if let Some(key) = Key::of_thread(tid) => {
                self.observer.io_wait(self.tasks.get(key));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// An event shows a task on a CPU, and no switch put it there.
    #[cold]
    fn find_running(&mut self, key: Key, event: &Event) {
        let cpu = &mut self.cpus[event.cpu as usize];
        let displaced = cpu.current.replace(key);
        if let Some(displaced) = displaced {
            // Other events may have been turned on before switches were.
            self.coverage.missing_switches += u64::from(cpu.last_switch.is_some());
            cpu.gap_end = event.time;
            if let Some(task) =
                self.tasks.table.get_mut(displaced).filter(|task| runs_on(task, event.cpu))
            {
                discard(task, event.time);
            }
        }
        let task = self.tasks.get(key);
        task.cpu = event.cpu;
        if displaced.is_some() || task.ledger.is_some() {
            // Its switch-in is missing, and a recording cannot say when that was.
            if cpu.last_switch.is_some() {
                task.ledger.get_or_insert(Ledger::new(State::Running, event.time));
            }
            self.observer.run_began(event.time, task);
            return discard(task, event.time);
        }
        // With no switch since the CPU's events began, it has been running all that time.
        let since = self.coverage.start.max(cpu.gap_end).max(task.unknown_since);
        task.ledger = Some(Ledger::new(State::Running, since));
        self.observer.run_began(since, task);
    }

    #[inline]
    fn switch_out(&mut self, prev: EventTask, switch: &Switch) -> Result<()> {
        let Event { time: now, cpu, .. } = *switch.event;
        let key = Key::new(prev.tid, cpu);
        let task = self.tasks.named(key, prev, true);
        let state = switch.letter.state().filter(|_| prev.tid != 0);
        let sleep = task.annotations.next_sleep.filter(|_| state.is_some_and(State::has_reasons));
        let into = sleep.map(|(state, _)| state).or(state).unwrap_or(State::Preempted);
        task.cpu = cpu;
        self.observer.switch(switch, task)?;
        let run = task.ledger.as_mut().map(|ledger| ledger.switch_out(now, into));
        let ledger = task.ledger.get_or_insert(Ledger::new(into, now));
        sleep.inspect(|&(_, reason)| ledger.set_reason(reason));
        task.annotations = Annotations::default();
        run.map_or(Ok(()), |run| report_interval(self.observer, task, run))?;
        task.switched_out = Some((now, into));
        task.runnable_since = (state == Some(State::Preempted)).then_some(now);
        let early = run.map_or(now, |run| run.start).max(now.saturating_sub(EARLY_WAKEUP));
        task.wakeup
            .take_if(|wakeup| wakeup.time <= early || wakeup.cpu == cpu || !into.is_asleep());
        if state.is_none() && prev.tid != 0 {
            task.exited = true;
            self.tasks.table.remove(key).map_or(Ok(()), |task| self.observer.task_ended(task))?;
        }
        Ok(())
    }

    #[inline]
    fn switch_in(&mut self, next: EventTask, event: &Event, priority: Option<i32>) -> Result<()> {
        let (now, key) = (event.time, Key::new(next.tid, event.cpu));
        self.cpus[event.cpu as usize].current = Some(key);
        let task = self.tasks.named(key, next, true);
        if self.cpus[task.cpu as usize].is_in_gap && task.cpu != event.cpu {
            forget(task, now);
        }
        let mut wait = None;
        if let Some(mut ledger) = task.ledger {
            // A wakeup that began before the switch-out ended the sleep at once.
            if task.wakeup.is_some()
                && let Some(sleep) = ledger.wake(ledger.open(now).start)
            {
                report_interval(self.observer, task, sleep)?;
            }
            wait = Some(ledger.switch_in(now));
        }
        task.ledger = Some(Ledger::new(State::Running, now));
        (task.cpu, task.priority) = (event.cpu, priority);
        if let Some(mut wait) = wait {
            // A recording with no wakeups cannot tell a sleep from the wait that follows it.
            wait.missed_event &= self.coverage.has_wakeups || !wait.state.is_asleep();
            report_interval(self.observer, task, wait)?;
        }
        self.observer.run_began(now, task);
        Ok(())
    }

    #[inline]
    fn wake(
        &mut self,
        kind: WakeKind,
        wakee: EventTask,
        target: u32,
        wakeup: Wakeup,
    ) -> Result<()> {
        let (now, Some(key)) = (wakeup.time, Key::of_thread(wakee.tid)) else { return Ok(()) };
        self.has_waking |= kind == WakeKind::Waking;
        self.coverage.has_wakeups |= kind != WakeKind::New;
        if kind == WakeKind::New {
            self.fork(key, UNKNOWN, wakeup.waker.tid)?;
        }
        let task = self.tasks.named(key, wakee, false);
        // The kernel wakes a task again only after it has run, so that run went unseen.
        if kind == WakeKind::Waking && task.ledger.is_some_and(|it| it.state() == State::Woken) {
            discard(task, now);
        }
        // The target of a `sched_waking` is the CPU on which the task last ran.
        if self.cpus[target as usize].is_in_gap {
            forget(task, now);
        }
        self.observer.wakeup(&wakeup, &task.identity)?;
        match task.ledger.as_mut().map(|ledger| (ledger.wake(now), ledger.state())) {
            None => {
                task.ledger = Some(Ledger::new(State::Woken, now));
                (task.wakeup, task.runnable_since, task.cpu) = (Some(wakeup), Some(now), target);
            }
            Some((Some(sleep), _)) => {
                task.wakeup = Some(wakeup);
                report_interval(self.observer, task, sleep)?;
                (task.runnable_since, task.cpu) = (Some(now), target);
            }
            Some((None, State::Running)) if kind == WakeKind::Waking => task.wakeup = Some(wakeup),
            Some((None, _)) => {}
        }
        Ok(())
    }

    fn fork(&mut self, key: Key, pid: u32, parent: u32) -> Result<()> {
        let Some(mut former) = self.tasks.fork(key, pid, parent) else { return Ok(()) };
        // Its last switch never came.
        discard(&mut former, self.coverage.end);
        former.exited = true;
        self.observer.task_ended(former)
    }

    /// The lost events may have woken, run or moved any task that was not busy elsewhere.
    fn on_lost_events(&mut self, now: Nanos, lost_on: u32) {
        let is_hit = |cpu: u32| cpu == lost_on || lost_on == UNKNOWN;
        for task in self.tasks.table.values_mut() {
            if is_hit(task.cpu) || !(runs_on(task, task.cpu) || task.identity.is_idle()) {
                forget(task, now);
            }
        }
        for (_, cpu) in (0..).zip(&mut self.cpus).filter(|&(number, _)| is_hit(number)) {
            *cpu = Cpu { gap_end: now.max(1), ..Cpu::default() };
        }
    }

    fn finish(&mut self) -> Result<()> {
        for key in self.tasks.table.keys() {
            let mut task = self.tasks.table.remove(key).expect("it was just listed");
            let is_cut_short = |cpu: &Cpu| cpu.current.is_none() && cpu.gap_end > 0;
            if self.cpus.get(task.cpu as usize).is_some_and(is_cut_short) {
                discard(&mut task, self.coverage.end);
            }
            if let Some(open) = task.ledger.map(|ledger| ledger.open(self.coverage.end))
                && open.length > 0
                // A sleep that an early wakeup may have ended is neither one thing nor the other.
                && !(open.state.is_asleep() && task.wakeup.is_some())
            {
                report_parts(self.observer, &mut task, open, true)?;
            }
            self.observer.task_ended(task)?;
        }
        Ok(())
    }
}

/// By the ledger's rules, an interval with a gap is counted as a loss and not shown.
#[inline]
fn report_interval<O: Observer>(
    observer: &mut O,
    task: &mut TrackedTask<O::TaskData>,
    closed: Interval,
) -> Result<()> {
    if closed.missed_event {
        task.discarded += 1;
        return Ok(());
    }
    report_parts(observer, task, closed, false)
}

/// The task's open interval has a gap that its ledger cannot see. The same rules apply to it.
fn discard<TaskData>(task: &mut TrackedTask<TaskData>, now: Nanos) {
    if task.ledger.take().is_some() {
        task.discarded += 1;
        (task.unknown_since, task.wakeup) = (now.max(1), None);
    }
}

/// Lost events may have changed all that was known of the task.
fn forget<TaskData>(task: &mut TrackedTask<TaskData>, now: Nanos) {
    discard(task, now);
    (task.switched_out, task.runnable_since, task.priority) = (None, None, None);
}

fn runs_on<TaskData>(task: &TrackedTask<TaskData>, cpu: u32) -> bool {
    task.cpu == cpu && task.ledger.is_some_and(|ledger| ledger.state() == State::Running)
}
