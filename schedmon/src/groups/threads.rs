//! What has been counted for each thread, so that no interval is counted twice.
//!
//! A thread leaves the kernel's list before its last switch, so absence from a poll is not death.
//! Death is its last report in the ring or, when the ring was full, in a CPU's spill. The spill is
//! an anonymous sum that includes what earlier polls have counted, so it is released to the node's
//! totals only as far as no absent thread could account for it.

use rustc_hash::FxHashMap;
use schedmon_common::reason::PerPair;
use schedmon_common::slot::{self, Report};
use schedmon_common::{Nanos, PerState, Reason, State, ThreadId, ThreadIdentity};

use super::counters::Delta;
use super::lost::{Counted, LostSums};
use super::reasons;
use super::table::GroupId;

/// This long after a poll first missed a thread, its last report is taken to be in the spill.
const FORGET_AFTER: Nanos = 30_000_000_000;

pub struct Thread {
    pub identity: ThreadIdentity,
    /// `None` while it is not selected, or its cgroup awaits its name.
    pub group: Option<GroupId>,
    /// `Throttled` when a quota holds it back right now.
    pub state: State,
    /// Why, if `state` has reasons.
    pub reason: Reason,
    /// How long it has been in `state`.
    pub open: Nanos,
    /// How often its group is known to have changed.
    epoch: u16,
    /// When polls began to miss it.
    missing_since: Option<Nanos>,
    /// Whether the poll under way has listed it.
    seen: bool,
    /// Whether any poll has. A change of group makes a thread known before that.
    was_listed: bool,
    highest: Highest,
    /// What has been counted, with open intervals.
    time: PerState<Nanos>,
    counts: PerState<u64>,
    lost: Counted,
}

/// A state's finished intervals.
pub struct Finished {
    pub count: u64,
    pub longest: Nanos,
    pub longest_start: Nanos,
}

/// The most that a thread's reports have shown.
#[derive(Default)]
struct Highest {
    migrations: u64,
    unlogged_wait: Nanos,
    states: PerState<slot::Finished>,
    longest_starts: PerState<Nanos>,
    reasons: PerPair<Nanos>,
}

impl Thread {
    fn new(identity: ThreadIdentity) -> Self {
        Self {
            identity,
            group: None,
            state: State::Other,
            reason: Reason::Other,
            open: 0,
            epoch: 0,
            missing_since: None,
            seen: false,
            was_listed: false,
            highest: Highest::default(),
            time: [0; _],
            counts: [0; _],
            lost: Counted::default(),
        }
    }

    fn advance(&mut self, report: &Report) -> Delta {
        let (interval, mut open) = (report.open(), [0; State::COUNT]);
        for part in interval.split_throttled(report.open_throttled).into_iter().flatten() {
            open[part.state as usize] = part.length;
        }
        let (before, totals) = (&mut self.highest, &report.totals);
        let mut delta = Delta {
            time: [0; _],
            reasons: [0; _],
            migrations: raise(&mut before.migrations, totals.migrations),
            unlogged_wait: raise(&mut before.unlogged_wait, totals.unlogged_wait),
            lost: LostSums::default(),
            is_low_priority: report.has(Report::LOW_PRIORITY),
        };
        for (state, finished) in totals.states.iter().enumerate() {
            // An open wait can turn out shorter, or more throttled, than it looked. What was
            // reported then stands, and the state has to grow past it.
            delta.time[state] =
                raise(&mut self.time[state], finished.sum.saturating_add(open[state]));
            if finished.sum >= before.states[state].sum {
                self.counts[state] +=
                    u64::from(finished.count.wrapping_sub(before.states[state].count));
                (before.states[state], before.longest_starts[state]) =
                    (*finished, totals.longest_starts[state]);
            }
        }
        delta.lost = self.lost.advance(&totals.lost, delta.time[State::Running as usize]);
        delta.reasons = reasons::advance(&mut before.reasons, report, &delta.time);
        self.reason = interval.reason;
        self.state = if report.has(Report::THROTTLED) { State::Throttled } else { interval.state };
        (self.identity, self.open) = (report.identity, open[self.state as usize]);
        self.epoch = report.epoch.wrapping_add(report.has(Report::REGROUPED).into());
        delta
    }

    /// Its time in `state`, the open interval included.
    pub fn time(&self, state: State) -> Nanos {
        self.time[state as usize]
    }

    pub fn finished(&self, state: State) -> Finished {
        Finished {
            count: self.counts[state as usize],
            longest: self.highest.states[state as usize].longest.nanos(),
            longest_start: self.highest.longest_starts[state as usize],
        }
    }
}

fn raise(mark: &mut u64, value: u64) -> u64 {
    let growth = value.saturating_sub(*mark);
    *mark += growth;
    growth
}

#[derive(Default)]
pub struct Threads {
    by_id: FxHashMap<ThreadId, Box<Thread>>,
    /// What has been read of the CPUs' spills together.
    spills_read: PerState<Nanos>,
    /// The part of that which is not yet released.
    spilled: PerState<u128>,
}

impl Threads {
    /// Starts a poll. The spills' sums must have been read before any of its reports.
    pub fn begin_poll(&mut self, spills: impl Iterator<Item = PerState<Nanos>>) {
        let sums = spills.fold([0; State::COUNT], |sums: PerState<Nanos>, spill| {
            std::array::from_fn(|state| sums[state].wrapping_add(spill[state]))
        });
        for (state, read) in std::mem::replace(&mut self.spills_read, sums).iter().enumerate() {
            self.spilled[state] += u128::from(sums[state].wrapping_sub(*read));
        }
    }

    /// Whether the thread changed its group before this report, and the ring has yet to say so.
    pub fn is_ahead(&self, report: &Report) -> bool {
        report.epoch != self.by_id.get(&report.identity.id).map_or(0, |thread| thread.epoch)
    }

    /// Takes the report of a thread that lives on, and gives its growth.
    pub fn observe(&mut self, report: &Report) -> (&Thread, Delta) {
        let mut is_new = false;
        let thread = self.by_id.entry(report.identity.id).or_insert_with(|| {
            is_new = true;
            Box::new(Thread::new(report.identity))
        });
        let delta = thread.advance(report);
        if !report.has(Report::REGROUPED) {
            (thread.seen, thread.was_listed, thread.missing_since) = (true, true, None);
        }
        // Such a thread was given up for dead, and what it had then was counted.
        let was_forgotten = is_new && report.has(Report::REPORTED);
        (thread, if was_forgotten { Delta::default() } else { delta })
    }

    /// A dead thread's last growth. `None` when it comes so late that the thread was forgotten.
    pub fn on_exit(&mut self, report: &Report) -> Option<Delta> {
        match self.by_id.remove(&report.identity.id) {
            Some(mut thread) => Some(thread.advance(report)),
            None if report.has(Report::REPORTED) => None,
            None => Some(Thread::new(report.identity).advance(report)),
        }
    }

    /// Ends a poll, once the ring is drained. It gives the spilled time that is surely uncounted.
    pub fn end_poll(&mut self, now: Nanos) -> PerState<u128> {
        let (mut absent, mut forgotten) = ([0; State::COUNT], [0; State::COUNT]);
        self.by_id.retain(|_, thread| {
            if std::mem::take(&mut thread.seen) {
                return true;
            }
            let keep = now - *thread.missing_since.get_or_insert(now) < FORGET_AFTER;
            let sums: &mut PerState<u128> = if keep { &mut absent } else { &mut forgotten };
            sums.iter_mut().zip(thread.time).for_each(|(sum, time)| *sum += u128::from(time));
            keep
        });
        if self.by_id.capacity() > 4 * self.by_id.len() {
            self.by_id.shrink_to_fit();
        }
        std::array::from_fn(|state| {
            let spilled = self.spilled[state].saturating_sub(forgotten[state]);
            self.spilled[state] = spilled.min(absent[state]);
            spilled - self.spilled[state]
        })
    }

    pub fn get(&self, id: ThreadId) -> Option<&Thread> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    /// Those that the last poll saw, and that have not died since.
    pub fn live(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.by_id
            .values_mut()
            .map(Box::as_mut)
            .filter(|thread| thread.was_listed && thread.missing_since.is_none())
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use schedmon_common::ledger::Ledger;

    use super::*;

    const SECOND: Nanos = 1_000_000_000;
    const SLEEPING: usize = State::Sleeping as usize;

    fn report(slept: &[Nanos], state: State, open: Nanos, open_throttled: Nanos) -> Report {
        let age = slept.iter().sum::<Nanos>() + open;
        let mut report =
            Report { state: state as u8, age, open, open_throttled, ..Report::zeroed() };
        for &length in slept {
            report.totals.book(&Ledger::new(State::Sleeping, 0).open(length));
        }
        report
    }

    #[test]
    fn an_interval_seen_open_is_not_counted_again_when_it_ends() {
        let mut threads = Threads::default();
        assert_eq!(threads.observe(&report(&[], State::Sleeping, 30, 0)).1.time[SLEEPING], 30);
        assert_eq!(threads.observe(&report(&[], State::Sleeping, 70, 0)).1.time[SLEEPING], 40);
        let last = Report { flags: Report::REPORTED, ..report(&[100], State::Other, 0, 0) };
        assert_eq!(threads.on_exit(&last).unwrap().time[SLEEPING], 30);
        assert!(threads.on_exit(&last).is_none());
    }

    #[test]
    fn a_wait_that_turns_out_throttled_takes_nothing_back() {
        let mut threads = Threads::default();
        let growth = [(50, 0), (60, 20), (90, 20)].map(|(open, throttled)| {
            let report = report(&[], State::Preempted, open, throttled);
            threads.observe(&report).1.time[State::Preempted as usize]
        });
        assert_eq!(growth, [50, 0, 20]);
    }

    #[test]
    fn a_count_that_wraps_keeps_counting() {
        let (mut threads, mut report) = (Threads::default(), report(&[], State::Running, 0, 0));
        for count in [u32::MAX - 1, 0, 0, 5] {
            report.totals.states[SLEEPING].count = count;
            threads.observe(&report);
        }
        assert_eq!(threads.live().next().unwrap().finished(State::Sleeping).count, (1 << 32) + 5);
    }

    #[test]
    fn a_poll_s_report_waits_for_the_change_of_group_before_it() {
        let mut threads = Threads::default();
        let polled = Report { epoch: 1, ..report(&[], State::Sleeping, 70, 0) };
        assert!(threads.is_ahead(&polled));
        threads
            .observe(&Report { flags: Report::REGROUPED, ..report(&[], State::Sleeping, 30, 0) });
        assert!(!threads.is_ahead(&polled));
        assert_eq!(threads.observe(&polled).1.time[SLEEPING], 40);
    }

    #[test]
    fn a_spilled_thread_adds_only_what_no_poll_had_seen() {
        let mut threads = Threads::default();
        let mut node =
            u128::from(threads.observe(&report(&[100], State::Sleeping, 5, 0)).1.time[SLEEPING]);
        node += threads.end_poll(SECOND)[SLEEPING];
        // It dies after one more sleep, beside a thread that no poll saw.
        let mut spill = [0; _];
        spill[SLEEPING] = 100 + 20 + 7;
        for seconds in [2, 3, 100, 200, 300] {
            threads.begin_poll([spill].into_iter());
            node += threads.end_poll(seconds * SECOND)[SLEEPING];
            assert_eq!(node, 127);
        }
        assert!(threads.by_id.is_empty());
    }
}
