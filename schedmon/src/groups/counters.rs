//! What is summed for a group and for the node.

use schedmon_common::culprit::Cause;
use schedmon_common::record::HISTOGRAMS;
use schedmon_common::{Nanos, PerState, State, buckets};

/// One thread's growth since it was last seen.
#[derive(Clone, Debug, Default)]
pub struct Delta {
    pub time: PerState<Nanos>,
    pub finished: PerState<Nanos>,
    pub causes: [Nanos; Cause::COUNT],
    pub migrations: u64,
    pub buckets: Vec<Bucket>,
}

/// A count in one of a thread's histograms, laid end to end. Most are empty, and left out.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub position: u16,
    pub count: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Histogram {
    pub sum: u128,
    pub counts: [u64; buckets::COUNT],
}

impl Histogram {
    pub const EMPTY: Self = Self { sum: 0, counts: [0; buckets::COUNT] };

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

/// They only grow. Time is in 128 bits, because 100,000 threads fill 64 in two days.
#[derive(Clone, Debug)]
pub struct Counters {
    /// Time in each state, unfinished intervals included.
    pub time: PerState<u128>,
    /// Finished intervals, for every state but `Other`.
    pub histograms: [Histogram; HISTOGRAMS],
    pub causes: [u128; Cause::COUNT],
    pub migrations: u64,
}

impl Default for Counters {
    fn default() -> Self {
        Self { time: [0; _], histograms: [Histogram::EMPTY; _], causes: [0; _], migrations: 0 }
    }
}

impl Counters {
    pub fn add(&mut self, delta: &Delta) {
        for (sum, &more) in
            self.time.iter_mut().zip(&delta.time).chain(self.causes.iter_mut().zip(&delta.causes))
        {
            *sum += u128::from(more);
        }
        for (histogram, &more) in self.histograms.iter_mut().zip(&delta.finished) {
            histogram.sum += u128::from(more);
        }
        for bucket in &delta.buckets {
            let position = usize::from(bucket.position);
            self.histograms[position / buckets::COUNT].counts[position % buckets::COUNT] +=
                u64::from(bucket.count);
        }
        self.migrations += delta.migrations;
    }

    pub fn merge(&mut self, other: &Self) {
        self.combine(other, |mine, theirs| mine + theirs);
    }

    /// Stops at zero.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, u128::saturating_sub);
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(u128, u128) -> u128) {
        let narrow = |mine: u64, theirs: u64| operation(mine.into(), theirs.into()) as u64;
        for (mine, &theirs) in
            self.time.iter_mut().zip(&other.time).chain(self.causes.iter_mut().zip(&other.causes))
        {
            *mine = operation(*mine, theirs);
        }
        for (mine, theirs) in self.histograms.iter_mut().zip(&other.histograms) {
            mine.sum = operation(mine.sum, theirs.sum);
            for (mine, &theirs) in mine.counts.iter_mut().zip(&theirs.counts) {
                *mine = narrow(*mine, theirs);
            }
        }
        self.migrations = narrow(self.migrations, other.migrations);
    }

    pub fn histogram(&self, state: State) -> Option<&Histogram> {
        self.histograms.get(state as usize)
    }
}
