//! What is summed for a group and for the node.

use schedmon_common::culprit::Cause;
use schedmon_common::reason::PerPair;
use schedmon_common::{Nanos, PerState, State};

use super::contention::Circumstance;
use super::disks::DiskWaits;
use super::histogram::Histogram;
use super::lost::LostSums;

/// Every state but `Other`, which comes last.
const HISTOGRAMS: usize = State::COUNT - 1;

/// One thread's growth since its last report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delta {
    pub time: PerState<Nanos>,
    pub reasons: PerPair<Nanos>,
    pub migrations: u64,
    /// The run-queue waits that the log has no record of.
    pub unlogged_wait: Nanos,
    pub lost: LostSums,
    /// The thread has asked to come last.
    pub is_low_priority: bool,
}

impl Delta {
    pub fn runqueue(&self) -> Nanos {
        self.time[State::Woken as usize] + self.time[State::Preempted as usize]
    }
}

/// They only grow. Time is in 128 bits, because 100,000 threads fill 64 in two days.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Time in each state, unfinished intervals included.
    pub time: PerState<u128>,
    /// Parts of that time. [`Self::by_reason`] reads them.
    pub reasons: PerPair<u128>,
    /// Finished intervals, for every state but `Other`.
    pub histograms: [Histogram; HISTOGRAMS],
    pub causes: [u128; Cause::COUNT],
    pub lost: LostSums,
    /// Only groups have these.
    pub disks: DiskWaits,
    /// Parts of the time in run queues. Only groups have them all.
    pub circumstances: [u128; Circumstance::COUNT],
    pub migrations: u64,
}

impl Counters {
    pub fn add(&mut self, delta: &Delta) {
        self.time.iter_mut().zip(delta.time).for_each(|(sum, more)| *sum += u128::from(more));
        self.reasons.iter_mut().zip(delta.reasons).for_each(|(sum, more)| *sum += u128::from(more));
        self.causes[Cause::Unattributed as usize] += u128::from(delta.unlogged_wait);
        if delta.is_low_priority {
            self.circumstances[Circumstance::LowPriority as usize] += u128::from(delta.runqueue());
        }
        self.lost.combine(&delta.lost, |mine, theirs| mine + theirs);
        self.lost.take_limit(&delta.lost);
        self.migrations += delta.migrations;
    }

    pub fn merge(&mut self, other: &Self) {
        self.combine(other, |mine, theirs| mine + theirs, Histogram::merge);
        self.lost.take_limit(&other.lost);
        self.disks.merge(&other.disks);
    }

    /// It stops at zero.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u128::saturating_sub, Histogram::subtract);
        self.disks.subtract(&other.disks);
    }

    fn combine(
        &mut self,
        other: &Self,
        numbers: impl Fn(u128, u128) -> u128,
        histograms: impl Fn(&mut Histogram, &Histogram),
    ) {
        let mine = self.time.iter_mut().chain(&mut self.causes).chain(&mut self.circumstances);
        let theirs = other.time.iter().chain(&other.causes).chain(&other.circumstances);
        for (mine, &theirs) in mine.zip(theirs) {
            *mine = numbers(*mine, theirs);
        }
        self.lost.combine(&other.lost, &numbers);
        for (mine, &theirs) in self.reasons.iter_mut().zip(&other.reasons) {
            *mine = numbers(*mine, theirs);
        }
        for (mine, theirs) in self.histograms.iter_mut().zip(&other.histograms) {
            histograms(mine, theirs);
        }
        self.migrations = numbers(self.migrations.into(), other.migrations.into()) as u64;
    }

    pub fn histogram(&self, state: State) -> Option<&Histogram> {
        self.histograms.get(state as usize)
    }

    /// The longest finished interval in any of these states.
    pub fn longest(&self, states: &[State]) -> Nanos {
        states.iter().filter_map(|&state| self.histogram(state)?.longest()).max().unwrap_or(0)
    }

    /// The finished waits for a CPU, of both kinds.
    pub fn runqueue(&self) -> Histogram {
        let mut both = self.histograms[State::Woken as usize].clone();
        both.merge(&self.histograms[State::Preempted as usize]);
        both
    }

    /// The time in which its threads ran, or were kept from running.
    pub fn awake(&self) -> u128 {
        let is_awake = |state: &State| !matches!(state, State::Sleeping | State::Other);
        State::ALL.into_iter().filter(is_awake).map(|state| self.time[state as usize]).sum()
    }
}
