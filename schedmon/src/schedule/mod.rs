//! What `timehist` and `analyze` share: following each task through a stream of scheduler events.
//!
//! Every task has a [`Ledger`], whose rules say what becomes of an interval with a gap in it. This
//! room only finds the gaps that one task's events do not show: a record of lost events, a switch
//! from another task than the CPU last got, a second `sched_waking` with no run between, and a stay
//! on a CPU that is hidden. After such a gap, as before its first event, a task has no ledger until
//! an event shows its state.

mod annotations;
mod coverage;
mod cpus;
mod decode;
mod observer;
mod tasks;
#[cfg(test)]
mod tests;
mod tid_map;
pub mod timeline;

use std::rc::Rc;

use anyhow::{Result, ensure};
use schedmon_common::ledger::{Interval, Ledger};
use schedmon_common::{Nanos, State};

use self::annotations::{Annotations, report_parts};
pub use self::coverage::Coverage;
use self::cpus::Cpus;
use self::decode::{Decoded, Decoder, EventTask, WakeKind};
pub use self::decode::{Interrupt, TID_LIMIT, requests};
pub use self::observer::{Migration, Observer, Switch};
use self::tasks::TaskTracker;
pub use self::tasks::{TaskIdentity, TaskScope, TrackedTask, Wakeup};
use self::tid_map::Key;
use crate::events::own::AnnotationReader;
use crate::events::{Event, MAX_CPUS, Record, Source, Tasks, UNKNOWN};

/// How many finished tasks a report keeps to list. Later ones count only in its totals.
pub const MAX_LISTED: usize = 100_000;
/// A waker can begin while its target is still leaving another CPU, but not this long before.
const EARLY_WAKEUP: Nanos = 1_000_000;

const NO_SWITCHES: &str = "the recording has no sched:sched_switch events; make one with \
     `perf sched record -- sleep 5` or `trace-cmd record -e sched sleep 5`";

struct Schedule<'a, O: Observer> {
    observer: &'a mut O,
    tasks: TaskTracker<O::TaskData>,
    cpus: Cpus,
    coverage: Coverage,
    has_waking: bool,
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
    let (needs_pids, mut is_first) = (!scope.filter.selection.pids.is_empty(), true);
    let mut schedule = Schedule::new(scope, observer);
    let (mut malformed, mut has_pids) = (0_u64, false);
    let failure = loop {
        match source.advance() {
            Ok(true) => {}
            end => break end.err(),
        }
        match source.current() {
            Record::Event(ref event) => {
                if std::mem::take(&mut is_first) {
                    schedule.cpus.learn(source.machine());
                }
                has_pids |= event.pid != UNKNOWN;
                let Some(decoder) = &decoders[event.index] else {
                    if let Some(reader) = &annotations[event.index] {
                        reader.read(event.payload).into_iter().for_each(|it| schedule.annotate(it));
                    }
                    continue;
                };
                match decoder.decode(event.payload).filter(|_| event.cpu < MAX_CPUS) {
                    Some((running, decoded)) => {
                        schedule.event(event, Key::new(running, event.cpu), &decoded)?;
                    }
                    None => malformed += 1,
                }
            }
            ref record => schedule.other_record(record)?,
        }
    };
    if malformed > 0 {
        tracing::warn!("{malformed} scheduler events were malformed, and are left out");
    }
    if schedule.cpus.switches == 0 {
        return Err(failure.unwrap_or_else(|| anyhow::anyhow!(NO_SWITCHES)));
    }
    if needs_pids && !has_pids {
        tracing::warn!("the recording has no pids, so -p finds only main threads; use -t");
    }
    schedule.finish()?;
    Ok(Coverage { failure, has_selected: schedule.tasks.has_selected, ..schedule.coverage })
}

impl<'a, O: Observer> Schedule<'a, O> {
    fn new(scope: TaskScope, observer: &'a mut O) -> Self {
        Self {
            observer,
            tasks: TaskTracker::new(scope),
            cpus: Cpus::new(),
            coverage: Coverage { start: Nanos::MAX, ..Coverage::default() },
            has_waking: false,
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
            Record::GapBegins { cpu, .. } => self.cpus.begin_gap(cpu),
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
        self.tasks.running(running, event);
        let current = self.cpus[event.cpu].current;
        if current.is_none()
            || current != Some(running) && matches!(decoded, Decoded::Switch { .. })
        {
            self.find_running(running, event);
        }
        match *decoded {
            Decoded::Switch { prev, next, letter, priorities: [priority, next_priority] } => {
                let mut since = self.cpus[event.cpu].last_switch.replace(event.time);
                self.cpus.switches += 1;
                if self.cpus.tasks != Tasks::All {
                    self.find_recorded(running, Key::new(next.tid, event.cpu));
                    let is_known = !is_unrecorded(&self.cpus, self.tasks.get(running));
                    since = since.filter(|_| is_known && current == Some(running));
                }
                self.switch_out(prev, &Switch { event, since, letter, priority, next })?;
                self.switch_in(next, event, next_priority)
            }
            // Some recordings have both events for each wakeup.
            Decoded::Wake { kind: WakeKind::Wakeup, .. } if self.has_waking => Ok(()),
            Decoded::Wake { kind, task, target, interrupt } => {
                let waker = Rc::clone(&self.tasks.get(running).identity);
                let wakeup = Wakeup { time: event.time, cpu: event.cpu, waker, interrupt };
                self.wake(kind, task, target.unwrap_or(event.cpu), wakeup)
            }
            Decoded::Migrate { task, from, to } if let Some(key) = Key::of_thread(task.tid) => {
                let identity = Rc::clone(&self.tasks.get(running).identity);
                let task = self.tasks.named(key, task, false);
                // A waker that picks another CPU moves the task before it has waited anywhere.
                let is_placed = task.wakeup.as_ref().is_some_and(|wakeup| {
                    wakeup.cpu == event.cpu && event.time.saturating_sub(wakeup.time) < EARLY_WAKEUP
                });
                if self.cpus.is_hidden(from) && !is_placed {
                    forget(task, event.time);
                }
                self.cpus.expect_events(to);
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
        self.cpus.show(event.cpu);
        let cpu = &mut self.cpus[event.cpu];
        let (displaced, has_switched) = (cpu.current.replace(key), cpu.last_switch.is_some());
        if let Some(displaced) = displaced {
            // Other events may have been turned on before switches were.
            self.coverage.missing_switches += u64::from(has_switched);
            (cpu.gap_end, cpu.has_gaps) = (event.time, cpu.has_gaps || has_switched);
            // The last switch was not recorded for the sake of a task that then left unseen.
            if let Some(task) = cpu.previous.take().and_then(|key| self.tasks.table.get_mut(key)) {
                task.is_recorded = true;
            }
            self.cpus.unseen_departures += u64::from(has_switched && displaced.tid() != 0);
            if let Some(task) =
                self.tasks.table.get_mut(displaced).filter(|task| runs_on(task, event.cpu))
            {
                discard(task, event.time);
            }
        }
        let task = self.tasks.informed(key);
        task.cpu = event.cpu;
        if displaced.is_some() || task.ledger.is_some() || self.cpus.show_some_tasks() {
            // Its switch-in is missing, and a recording cannot say when that was.
            if has_switched {
                task.ledger.get_or_insert(Ledger::new(State::Running, event.time));
            }
            self.observer.run_began(event.time, task);
            return discard(task, event.time);
        }
        // With no switch since the CPU's events began, it has been running all that time.
        let gap_end = self.cpus[event.cpu].gap_end.max(self.cpus.common_gap_end);
        let since = self.coverage.start.max(gap_end).max(task.unknown_since);
        task.ledger = Some(Ledger::new(State::Running, since));
        self.observer.run_began(since, task);
    }

    /// Where only some tasks are recorded, a switch is there for the sake of one of its two tasks.
    /// That is never the idle task, and in perf's recordings it is the outgoing one.
    #[inline]
    fn find_recorded(&mut self, prev: Key, next: Key) {
        if prev.tid() == 0 {
            self.tasks.get(next).is_recorded = true;
        } else if next.tid() == 0 || self.cpus.tasks == Tasks::Some {
            self.tasks.get(prev).is_recorded = true;
        }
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
        if let Some(run) = run {
            report_interval(self.observer, &mut self.cpus, task, run)?;
        }
        task.switched_out = Some((now, into));
        task.runnable_since = (state == Some(State::Preempted)).then_some(now);
        let early = run.map_or(now, |run| run.start).max(now.saturating_sub(EARLY_WAKEUP));
        task.wakeup
            .take_if(|wakeup| wakeup.time <= early || wakeup.cpu == cpu || !into.is_asleep());
        if state.is_none() && prev.tid != 0 {
            task.exited = true;
            self.tasks.remove(key).map_or(Ok(()), |task| self.observer.task_ended(task))?;
        }
        Ok(())
    }

    #[inline]
    fn switch_in(&mut self, next: EventTask, event: &Event, priority: Option<i32>) -> Result<()> {
        let (now, key) = (event.time, Key::new(next.tid, event.cpu));
        let task = self.tasks.named(key, next, true);
        let may_have_left = |ledger: Ledger| {
            self.cpus.idled_during(task.cpu, ledger.open(now)) && task.annotations.throttled == 0
        };
        if task.cpu != event.cpu && self.cpus.is_hidden(task.cpu) && task.ledger.is_some()
            || self.cpus.hide_work() && next.tid != 0 && task.ledger.is_some_and(may_have_left)
        {
            forget(task, now);
        }
        let cpu = &mut self.cpus[event.cpu];
        cpu.previous = cpu.current.replace(key);
        if next.tid == 0 {
            cpu.went_idle = now;
        }
        let mut wait = None;
        if let Some(mut ledger) = task.ledger {
            // A wakeup that began before the switch-out ended the sleep at once.
            if task.wakeup.is_some()
                && let Some(sleep) = ledger.wake(ledger.open(now).start)
            {
                report_interval(self.observer, &mut self.cpus, task, sleep)?;
            }
            wait = Some(ledger.switch_in(now));
        }
        task.ledger = Some(Ledger::new(State::Running, now));
        (task.cpu, task.priority) = (event.cpu, priority);
        if let Some(mut wait) = wait {
            // A recording with no wakeups cannot tell a sleep from the wait that follows it.
            wait.missed_event &= self.coverage.has_wakeups || !wait.state.is_asleep();
            report_interval(self.observer, &mut self.cpus, task, wait)?;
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
        // The target of a `sched_waking` is the CPU on which the task last ran.
        let last_cpu = if kind == WakeKind::Waking { target } else { task.cpu };
        if self.cpus.is_hidden(last_cpu) && task.ledger.is_some() {
            self.cpus.expect_events(last_cpu);
            forget(task, now);
        }
        // The kernel wakes a task again only after it has run, so that run went unseen.
        if kind == WakeKind::Waking && task.ledger.is_some_and(|it| it.state() == State::Woken) {
            discard(task, now);
        }
        self.observer.wakeup(&wakeup, &task.identity)?;
        match task.ledger.as_mut().map(|ledger| (ledger.wake(now), ledger.state())) {
            None => {
                task.ledger = Some(Ledger::new(State::Woken, now));
                (task.wakeup, task.runnable_since, task.cpu) = (Some(wakeup), Some(now), target);
            }
            Some((Some(sleep), _)) => {
                task.wakeup = Some(wakeup);
                report_interval(self.observer, &mut self.cpus, task, sleep)?;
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
        self.coverage.has_losses = true;
        self.tasks.retain_informed(|task| {
            let is_hit = task.cpu == lost_on || lost_on >= MAX_CPUS;
            let is_spared = !is_hit && (runs_on(task, task.cpu) || task.identity.is_idle());
            if !is_spared {
                forget(task, now);
            }
            is_spared
        });
        self.cpus.end_gap(lost_on, now);
    }

    /// Whether an interval that is open at the end may have ended unseen.
    fn is_in_doubt(&self, task: &TrackedTask<O::TaskData>, open: Interval) -> bool {
        let cpus = &self.cpus;
        if is_unrecorded(cpus, task) {
            return true;
        }
        if open.state == State::Running || task.identity.is_idle() {
            return cpus.is_hidden(task.cpu);
        }
        // A recording that does not say whose events it holds may lack the switch-in.
        let is_idle = cpus[task.cpu].current.is_some_and(|key| key.tid() == 0);
        let is_left_behind = cpus.tasks != Tasks::All
            && task.annotations.throttled == 0
            && open.length > EARLY_WAKEUP
            && (is_idle
                || cpus.idled_during(task.cpu, open)
                || cpus[task.cpu].gap_end > open.start);
        cpus.hide_work()
            || cpus.tasks == Tasks::Some
            || open.state.is_runqueue() && (is_left_behind || cpus.show_some_tasks())
    }

    fn finish(&mut self) -> Result<()> {
        let end = self.coverage.end;
        for task in self.tasks.table.values_mut() {
            let wait = task.ledger.map(|ledger| ledger.open(end));
            if wait.is_some_and(|wait| wait.state.is_runqueue() && wait.length > EARLY_WAKEUP) {
                self.cpus.expect_events(task.cpu);
            }
        }
        for key in self.tasks.table.keys() {
            let mut task = self.tasks.remove(key).expect("it was just listed");
            if task.ledger.is_some_and(|ledger| self.is_in_doubt(&task, ledger.open(end))) {
                discard(&mut task, end);
            }
            if let Some(open) = task.ledger.map(|ledger| ledger.open(end))
                && open.length > 0
                // A sleep that an early wakeup may have ended is neither one thing nor the other.
                && !(open.state.is_asleep() && task.wakeup.is_some())
            {
                count_seen(&mut self.cpus, task.cpu, open);
                report_parts(self.observer, &mut task, open, true)?;
            }
            self.observer.task_ended(task)?;
        }
        self.cpus.describe(&mut self.coverage);
        Ok(())
    }
}

/// Whether only other tasks' switches were recorded, so that this one is seen only in passing.
#[inline]
fn is_unrecorded<TaskData>(cpus: &Cpus, task: &TrackedTask<TaskData>) -> bool {
    cpus.show_some_tasks() && !task.is_recorded
}

#[inline]
fn count_seen(cpus: &mut Cpus, cpu: u32, interval: Interval) {
    if interval.state == State::Running {
        cpus[cpu].seen = cpus[cpu].seen.saturating_add(interval.length);
    }
}

/// By the ledger's rules, an interval with a gap is counted as a loss and not shown.
#[inline]
fn report_interval<O: Observer>(
    observer: &mut O,
    cpus: &mut Cpus,
    task: &mut TrackedTask<O::TaskData>,
    closed: Interval,
) -> Result<()> {
    if closed.missed_event || is_unrecorded(cpus, task) {
        task.discarded += 1;
        return Ok(());
    }
    count_seen(cpus, task.cpu, closed);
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
