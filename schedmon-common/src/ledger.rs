//! The ledger: one thread's life, cut into intervals that neither overlap nor leave gaps.
//!
//! ```text
//!              wake                switch_in
//!   asleep ──────────► woken ───────────────────► running ──┐
//!     ▲                preempted ───────────────►           │ switch_out
//!     └────────────────────┴────────────────────────────────┘
//! ```
//!
//! Each event closes the open interval, hands it to the caller and opens the next. The ledger
//! reads no clock and keeps no totals, so the eBPF programs and the reports on recordings share it.
//!
//! Every source misses an event now and then. These are the rules, for all of them:
//!
//! 1. A wakeup of a thread that is not asleep changes nothing. The kernel sends those too.
//! 2. A thread that leaves a CPU which it was not seen to get has missed its switch-in. A source
//!    that knows when that was says so with [`Ledger::recover_switch_in`], and nothing is in doubt.
//! 3. After any other gap, the time stays with the state that was last known, and the interval is
//!    marked [`Interval::missed_event`].
//! 4. A marked interval counts in sums that must add up to a lifetime. It is never shown as a wait
//!    of its own, as its length may be far off. Whoever meets one counts it as a loss.

use bytemuck::{Pod, Zeroable};

use crate::{Nanos, Reason, State};

/// A finished stretch of one state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub state: State,
    /// It is `Other` in a state that has no reasons, and where the source knows none.
    pub reason: Reason,
    pub start: Nanos,
    pub length: Nanos,
    /// The event that ended it cannot follow this state, so another one went missing.
    pub missed_event: bool,
}

impl Interval {
    #[inline]
    pub const fn end(&self) -> Nanos {
        self.start + self.length
    }

    /// Cuts a run-queue wait into the part that a quota caused and the rest, in that order. A part
    /// that the other one leaves no time for is left out. Where in the wait the throttling fell is
    /// not known, so it is put first.
    #[inline]
    pub fn split_throttled(self, throttled: Nanos) -> [Option<Self>; 2] {
        let length = if self.state.is_runqueue() { throttled.min(self.length) } else { 0 };
        if length == 0 {
            return [None, Some(self)];
        }
        let rest = Self { start: self.start + length, length: self.length - length, ..self };
        [Some(Self { state: State::Throttled, length, ..self }), (rest.length > 0).then_some(rest)]
    }
}

/// The state that a thread is in, and since when.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ledger {
    since: Nanos,
    /// The state in the first byte, the reason in the second, and then [`Self::PROVISIONAL`]. They
    /// share a word, so that a reader without the lock never takes one sleep's reason for another's.
    state: u64,
}

impl Ledger {
    const PROVISIONAL: u64 = 1 << 16;

    /// A thread first seen in `state`. A new thread starts as `Woken`.
    #[inline]
    pub const fn new(state: State, now: Nanos) -> Self {
        Self { since: now, state: state as u64 }
    }

    #[inline]
    pub const fn since(&self) -> Nanos {
        self.since
    }

    #[inline]
    pub const fn state(&self) -> State {
        State::from_index(self.state as u8)
    }

    #[inline]
    pub const fn reason(&self) -> Reason {
        Reason::from_index((self.state >> 8) as u8)
    }

    /// The state's index, and the reason's a byte above it.
    #[inline]
    pub const fn state_and_reason(&self) -> u64 {
        self.state & 0x0f07
    }

    /// Says why the thread has entered the open sleep.
    #[inline]
    pub const fn set_reason(&mut self, reason: Reason) {
        self.state = self.state & 0xff | (reason as u64) << 8;
    }

    /// The same for a [`KnownDescriptor`](crate::calls::KnownDescriptor)'s answer.
    #[inline]
    pub const fn set_provisional_reason(&mut self, reason: Reason) {
        self.set_reason(reason);
        self.state |= Self::PROVISIONAL;
    }

    #[inline]
    pub const fn is_provisional(&self) -> bool {
        self.state & Self::PROVISIONAL != 0
    }

    /// The unfinished interval, as it would be if it ended `now`.
    #[inline]
    pub fn open(&self, now: Nanos) -> Interval {
        Interval {
            state: self.state(),
            reason: self.reason(),
            start: self.since,
            length: crate::elapsed(self.since, now),
            missed_event: false,
        }
    }

    /// Ends a sleep. The kernel also wakes threads that never left the CPU or the run queue, and
    /// that changes nothing.
    #[inline]
    pub fn wake(&mut self, now: Nanos) -> Option<Interval> {
        self.state().is_asleep().then(|| self.enter(State::Woken, now, true))
    }

    #[inline]
    pub fn switch_in(&mut self, now: Nanos) -> Interval {
        self.enter(State::Running, now, self.state().is_runqueue())
    }

    /// Supplies a missed switch-in, before the switch-out that shows it. It gives the wait that
    /// ended at `arrival`, or `None` when nothing was missed.
    #[inline]
    pub fn recover_switch_in(&mut self, arrival: Nanos) -> Option<Interval> {
        (self.state() != State::Running).then(|| self.switch_in(arrival))
    }

    #[inline]
    pub fn switch_out(&mut self, now: Nanos, into: State) -> Interval {
        self.enter(into, now, self.state() == State::Running)
    }

    #[inline]
    fn enter(&mut self, state: State, now: Nanos, expected: bool) -> Interval {
        let closed = Interval { missed_event: !expected, ..self.open(now) };
        *self = Self::new(state, closed.end());
        closed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[derive(Clone, Copy, Debug)]
    enum Event {
        Wake,
        In,
        Out(State),
    }

    fn events() -> impl Strategy<Value = Vec<(Event, i64)>> {
        let off_cpu = prop::sample::select(vec![
            State::Preempted,
            State::Sleeping,
            State::Blocked,
            State::IoWait,
            State::Other,
        ]);
        let event = prop_oneof![Just(Event::Wake), Just(Event::In), off_cpu.prop_map(Event::Out)];
        prop::collection::vec((event, prop_oneof![-50..50_i64, 0..10_000_000_000_i64]), 0..200)
    }

    fn apply(ledger: &mut Ledger, event: Event, now: Nanos) -> Option<Interval> {
        match event {
            Event::Wake => ledger.wake(now),
            Event::In => Some(ledger.switch_in(now)),
            Event::Out(state) => Some(ledger.switch_out(now, state)),
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn intervals_tile_the_lifetime_whatever_the_order_of_events(events in events()) {
            let birth: Nanos = 1_000_000;
            let mut ledger = Ledger::new(State::Woken, birth);
            let (mut now, mut latest, mut covered) = (birth, birth, birth);
            for (event, step) in events {
                now = now.strict_add_signed(step);
                latest = latest.max(now);
                if let Some(interval) = apply(&mut ledger, event, now) {
                    prop_assert_eq!(interval.start, covered);
                    covered += interval.length;
                }
            }
            prop_assert_eq!(covered + ledger.open(latest).length, latest);
        }

        #[test]
        fn a_possible_history_is_booked_exactly(events in events()) {
            let mut ledger = Ledger::new(State::Woken, 0);
            let (mut truth, mut now) = (State::Woken, 0);
            let (mut expected, mut booked) = ([0; State::COUNT], [0; State::COUNT]);
            for (event, step) in events {
                let next = match (truth, event) {
                    (State::Running, Event::Out(state)) => state,
                    (State::Woken | State::Preempted, Event::In) => State::Running,
                    (State::Running | State::Woken | State::Preempted, Event::Wake) => truth,
                    (_, Event::Wake) => State::Woken,
                    _ => continue,
                };
                now += step.unsigned_abs();
                expected[truth as usize] += step.unsigned_abs();
                truth = next;
                if let Some(interval) = apply(&mut ledger, event, now) {
                    prop_assert!(!interval.missed_event);
                    booked[interval.state as usize] += interval.length;
                }
            }
            booked[ledger.state() as usize] += ledger.open(now).length;
            prop_assert_eq!(booked, expected);
        }

        #[test]
        fn a_split_keeps_the_wait_whole(length in 0..1_u64 << 50, throttled in 0..1_u64 << 50) {
            let wait = Ledger::new(State::Preempted, 7).open(7 + length);
            let (mut covered, mut held) = (7, 0);
            for part in wait.split_throttled(throttled).into_iter().flatten() {
                prop_assert!(part.start == covered && (part.length > 0 || length == 0));
                covered = part.end();
                held += if part.state == State::Throttled { part.length } else { 0 };
            }
            prop_assert_eq!((covered, held), (wait.end(), throttled.min(length)));
        }
    }

    #[test]
    fn a_wakeup_of_a_running_thread_starts_no_wait() {
        let mut ledger = Ledger::new(State::Running, 0);
        assert_eq!(ledger.wake(10), None);
        let run = ledger.switch_out(30, State::Sleeping);
        assert_eq!((run.state, run.length), (State::Running, 30));
    }

    #[test]
    fn a_recovered_switch_in_leaves_no_doubt() {
        let mut ledger = Ledger::new(State::Woken, 0);
        let wait = ledger.recover_switch_in(20).unwrap();
        assert_eq!(ledger.recover_switch_in(25), None);
        let run = ledger.switch_out(30, State::Sleeping);
        assert_eq!([wait, run].map(|it| (it.length, it.missed_event)), [(20, false), (10, false)]);
    }

    #[test]
    fn a_lost_wakeup_leaves_the_time_asleep_and_says_so() {
        let sleep = Ledger::new(State::Sleeping, 0).switch_in(50);
        assert_eq!((sleep.state, sleep.length, sleep.missed_event), (State::Sleeping, 50, true));
    }
}
