//! What is summed for a group and for the node.

use schedmon_common::culprit::Cause;
use schedmon_common::record::HISTOGRAMS;
use schedmon_common::{Nanos, PerState, State, buckets};

use crate::model::Distribution;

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

    /// The lengths in nanoseconds, for percentiles. A bucket's geometric middle stands for it, and
    /// for the last bucket, which has no end, its start does.
    pub fn distribution(&self) -> Distribution {
        let length = |bucket| match buckets::bound(bucket) {
            f64::INFINITY => buckets::bound(bucket - 1),
            bound => bound / std::f64::consts::SQRT_2.sqrt(),
        };
        let buckets = self.counts.iter().enumerate();
        let buckets = buckets.map(|(bucket, &count)| ((length(bucket) * 1e9) as Nanos, count));
        Distribution::from_buckets(buckets, self.sum, None)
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

    /// The finished waits for a CPU, after a wakeup or a preemption.
    pub fn runqueue(&self) -> Histogram {
        let [woken, preempted] =
            [State::Woken, State::Preempted].map(|state| &self.histograms[state as usize]);
        let counts = std::array::from_fn(|bucket| woken.counts[bucket] + preempted.counts[bucket]);
        Histogram { sum: woken.sum + preempted.sum, counts }
    }

    pub fn histogram(&self, state: State) -> Option<&Histogram> {
        self.histograms.get(state as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_queue_percentile_lies_in_the_bucket_of_its_rank_among_both_kinds_of_wait() {
        let mut counters = Counters::default();
        counters.histograms[State::Throttled as usize].counts[50] = 1000;
        assert_eq!(counters.runqueue().distribution().percentile(99), None);
        counters.histograms[State::Woken as usize].counts[4] = 99;
        for (slow, bucket) in [(1, 4), (2, 30)] {
            counters.histograms[State::Preempted as usize].counts[30] = slow;
            let p99 = counters.runqueue().distribution().percentile(99).unwrap();
            assert_eq!(buckets::index(p99 as Nanos), bucket);
        }
    }
}
