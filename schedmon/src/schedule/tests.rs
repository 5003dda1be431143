//! One generated schedule, with gaps, goes to each user of the ledger. They must agree.

use bytemuck::Zeroable;
use proptest::prelude::*;
use schedmon_common::slot::Slot;
use schedmon_common::waits::traced::Span;
use schedmon_common::{Reason, Tid, log};

use super::decode::StateLetter;
use super::*;
use crate::events::language::sample::Sample;

/// Tid 0 is each CPU's idle task, which is left out of the comparison.
const TIDS: usize = 5;
const CPUS: usize = 2;
const START: Nanos = 1000;
const OFF_CPU: [(State, u8); 4] = [
    (State::Preempted, b'R'),
    (State::Sleeping, b'S'),
    (State::Blocked, b'D'),
    (State::Other, b'T'),
];

#[derive(Clone, Copy)]
enum Kind {
    Wake {
        waker: usize,
        wakee: usize,
    },
    /// `prev` got the CPU at `arrival`, which the eBPF programs can ask the kernel.
    Switch {
        prev: usize,
        into: (State, u8),
        arrival: Nanos,
        next: usize,
    },
}

struct Step {
    time: Nanos,
    cpu: usize,
    kind: Kind,
}

/// What really happened to a thread.
#[derive(Default)]
struct Truth {
    intervals: Vec<Interval>,
    /// These have no gap in them, nor between them and the last switch that was seen before them.
    certain: Vec<Interval>,
    gaps: usize,
}

/// The delay, the thread, the CPU, the state that a task leaves in, and whether the event is lost.
type Choice = (Nanos, usize, usize, usize, bool);

/// Plays a possible schedule, and returns the events that were not lost.
fn play(choices: &[Choice]) -> (Vec<Step>, [Truth; TIDS]) {
    let (mut steps, mut truths) = (Vec::new(), <[Truth; TIDS]>::default());
    let (mut running, mut threads) = ([0; CPUS], [(State::Sleeping, START, false); TIDS]);
    // Every thread is first woken, so that each user of the ledger knows it from then on.
    let first_wakeups = (1..TIDS).map(|tid| (EARLY_WAKEUP, tid, 0, 0, false));
    let mut time = START;
    for (delay, tid, cpu, into, is_lost) in first_wakeups.chain(choices.iter().copied()) {
        time += delay;
        let own_cpu = running.iter().position(|&other| other == tid);
        let (cpu, prev) = own_cpu.map_or((cpu, running[cpu]), |cpu| (cpu, tid));
        let into = OFF_CPU[into];
        let (state, arrival) = (threads[tid].0, threads[prev].1);
        let mut enter = |tid: usize, state: State, is_switch: bool| {
            let (before, start, is_known) = threads[tid];
            let interval = Interval {
                state: before,
                reason: Reason::Other,
                start,
                length: time - start,
                missed_event: false,
            };
            let truth = &mut truths[tid];
            truth.intervals.push(interval);
            truth.certain.extend((is_known && !is_lost).then_some(interval));
            truth.gaps += usize::from(is_lost);
            threads[tid] = (state, time, !is_lost && (is_known || is_switch || start == START));
        };
        let kind = if state.is_asleep() {
            enter(tid, State::Woken, false);
            Kind::Wake { waker: prev, wakee: tid }
        } else if state != State::Woken && into.0 == State::Other && delay % 2 == 0 {
            // The kernel also wakes a thread that was preempted, or has not left its CPU yet.
            Kind::Wake { waker: prev, wakee: tid }
        } else {
            let next = if prev == tid { 0 } else { tid };
            enter(prev, into.0, true);
            enter(next, State::Running, true);
            running[cpu] = next;
            Kind::Switch { prev, into, arrival, next }
        };
        steps.extend((!is_lost).then_some(Step { time, cpu, kind }));
    }
    (steps, truths)
}

/// The intervals that a user of the ledger shows for each thread.
#[derive(Default)]
struct Shown([Vec<Interval>; TIDS]);

impl Observer for Shown {
    type TaskData = ();

    fn interval(
        &mut self,
        interval: Interval,
        open: bool,
        task: &mut TrackedTask<()>,
    ) -> Result<()> {
        self.0[task.identity.tid as usize].extend((!open).then_some(interval));
        Ok(())
    }
}

fn shown_by_a_recording(steps: &[Step]) -> Shown {
    let (mut shown, sample) = (Shown::default(), Sample::typical());
    let mut schedule = Schedule::new(TaskScope::everybody(), &mut shown);
    (0..CPUS as u32).for_each(|cpu| schedule.cpus.show(cpu));
    let task = |tid: usize| EventTask { tid: tid as Tid, comm: b"task" };
    for &Step { time, cpu, kind } in steps {
        let (running, decoded) = match kind {
            Kind::Wake { waker, wakee } => {
                let kind = WakeKind::Waking;
                (waker, Decoded::Wake { kind, task: task(wakee), target: None, interrupt: None })
            }
            Kind::Switch { prev, into: (_, letter), next, .. } => {
                let (letter, priorities) = (StateLetter(letter), [Some(120); 2]);
                (prev, Decoded::Switch { prev: task(prev), next: task(next), letter, priorities })
            }
        };
        let event = Event { time, cpu: cpu as u32, pid: UNKNOWN, tid: UNKNOWN, ..sample.event() };
        schedule.event(&event, Key::new(running as Tid, event.cpu), &decoded).unwrap();
    }
    shown
}

#[test]
fn a_loss_visits_only_the_tasks_that_had_events_since_the_last() {
    let mut tasks = TaskTracker::<()>::new(TaskScope::everybody());
    let visits = |tasks: &mut TaskTracker<()>| {
        let mut count = 0;
        tasks.retain_informed(|task| {
            count += 1;
            task.identity.tid == 1
        });
        count
    };
    for tid in 1..=1000 {
        tasks.informed(Key::new(tid, 0));
    }
    assert_eq!(visits(&mut tasks), 1000);
    tasks.informed(Key::new(7, 0));
    tasks.informed(Key::new(8, 0));
    tasks.remove(Key::new(8, 0));
    assert_eq!([visits(&mut tasks), visits(&mut tasks)], [2, 1]);
}

/// A quota causes a third of each wait.
fn throttled(wait: Interval) -> Nanos {
    if wait.state.is_runqueue() { wait.length / 3 } else { 0 }
}

/// What an eBPF program keeps for a thread, and the calls that it makes on that.
trait Program {
    fn new(ledger: Ledger) -> Self;
    fn wake(&mut self, now: Nanos) -> Option<Interval>;
    fn switch_in(&mut self, now: Nanos) -> Interval;
    fn switch_out(
        &mut self,
        now: Nanos,
        into: State,
        arrival: Option<Nanos>,
    ) -> [Option<Interval>; 2];
}

/// The daemon keeps a slot.
impl Program for Slot {
    fn new(ledger: Ledger) -> Self {
        let mut slot = Self::zeroed();
        slot.ledger = ledger;
        slot
    }

    fn wake(&mut self, now: Nanos) -> Option<Interval> {
        self.wake(now)
    }

    fn switch_in(&mut self, now: Nanos) -> Interval {
        self.switch_in(0, throttled(self.ledger.open(now)), &mut log::Record::at(now))
    }

    fn switch_out(
        &mut self,
        now: Nanos,
        into: State,
        arrival: Option<Nanos>,
    ) -> [Option<Interval>; 2] {
        let missed = arrival.filter(|_| self.ledger.state() != State::Running);
        let wait = missed.map(|arrival| Program::switch_in(self, arrival));
        [wait, Some(self.switch_out(Some(into), &mut log::Record::at(now)))]
    }
}

/// The tracer keeps a bare ledger.
impl Program for Ledger {
    fn new(ledger: Ledger) -> Self {
        ledger
    }

    fn wake(&mut self, now: Nanos) -> Option<Interval> {
        self.wake(now)
    }

    fn switch_in(&mut self, now: Nanos) -> Interval {
        self.switch_in(now)
    }

    fn switch_out(
        &mut self,
        now: Nanos,
        into: State,
        arrival: Option<Nanos>,
    ) -> [Option<Interval>; 2] {
        [arrival.and_then(|then| self.recover_switch_in(then)), Some(self.switch_out(now, into))]
    }
}

/// Also returns what was kept for each thread.
fn shown_by<P: Program>(steps: &[Step], knows_arrivals: bool) -> (Shown, [P; TIDS]) {
    let mut threads = [(); TIDS].map(|()| P::new(Ledger::new(State::Sleeping, START)));
    let mut shown = Shown::default();
    for &Step { time, kind, .. } in steps {
        match kind {
            Kind::Wake { wakee, .. } => shown.0[wakee].extend(threads[wakee].wake(time)),
            Kind::Switch { prev, into, arrival, next } => {
                let ended =
                    threads[prev].switch_out(time, into.0, knows_arrivals.then_some(arrival));
                shown.0[prev].extend(ended.into_iter().flatten());
                shown.0[next].push(threads[next].switch_in(time));
            }
        }
    }
    for intervals in &mut shown.0 {
        intervals.retain(|interval| !interval.missed_event);
    }
    (shown, threads)
}

fn choices() -> impl Strategy<Value = Vec<Choice>> {
    // Events are far enough apart that no wakeup can have raced with a switch-out.
    let delay = EARLY_WAKEUP..10 * EARLY_WAKEUP;
    prop::sample::select(vec![0.0, 0.02, 0.2]).prop_flat_map(move |loss| {
        let choice =
            (delay.clone(), 1..TIDS, 0..CPUS, 0..OFF_CPU.len(), prop::bool::weighted(loss));
        prop::collection::vec(choice, 0..100)
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_user_of_the_ledger_shows_the_same_intervals_where_gaps_leave_no_doubt(
        choices in choices(),
        knows_arrivals: bool,
    ) {
        let (steps, truths) = play(&choices);
        let (daemon, slots) = shown_by::<Slot>(&steps, knows_arrivals);
        let (tracer, _) = shown_by::<Ledger>(&steps, knows_arrivals);
        let recording = shown_by_a_recording(&steps);
        for (tid, truth) in truths.iter().enumerate().skip(1) {
            prop_assert_eq!(&daemon.0[tid], &tracer.0[tid]);
            for (user, shown) in [("the daemon", &daemon.0[tid]), ("a recording", &recording.0[tid])] {
                let is_certain = |shown: &&Interval| {
                    truth.certain.iter().any(|it| it.start < shown.end() && shown.start < it.end())
                };
                let certain: Vec<_> = shown.iter().filter(is_certain).copied().collect();
                prop_assert_eq!(&certain, &truth.certain, "{} of thread {}", user, tid);
                // Two gaps can hide each other, but a single one never stretches an interval. A
                // thread that it left unknown is next known at a wakeup, even if it was preempted.
                let is_end_of = |it: &Interval, shown: &Interval| {
                    (it.state, shown.state) == (State::Preempted, State::Woken)
                        && it.start < shown.start
                        && it.end() == shown.end()
                };
                let is_true = |shown| truth.intervals.iter().any(|it| it == shown || is_end_of(it, shown));
                prop_assert!(truth.gaps > 1 || shown.iter().all(is_true), "{user}: {shown:?}");
            }
            if truth.gaps == 0 {
                let throttled_part = |wait: &Interval| {
                    let (length, throttled) = (wait.length, throttled(*wait));
                    let span = Span { length, throttled, state: wait.state as u16, ..Span::zeroed() };
                    span.parts()[0].map_or(0, |part| part.length)
                };
                let traced: Nanos = tracer.0[tid].iter().map(throttled_part).sum();
                prop_assert_eq!(slots[tid].totals.states[State::Throttled as usize].sum, traced);
            }
        }
    }
}
