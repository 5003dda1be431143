//! The lengths of one state's finished intervals.

use schedmon_common::{Nanos, buckets};

use crate::model::Distribution;

/// It keeps only the buckets from the first in use to the last, which is a fifth of them or less.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub sum: u128,
    /// It counts only where it lies in the last bucket in use: see [`Self::longest`].
    pub longest: Nanos,
    first: usize,
    counts: Vec<u64>,
}

impl Histogram {
    /// `counts` are those of the buckets from `first` on.
    pub fn from_counts(sum: u128, longest: Nanos, first: usize, counts: Vec<u64>) -> Self {
        Self { sum, longest, first, counts }
    }

    /// It is true when no earlier length was as long.
    #[inline]
    pub fn record(&mut self, length: Nanos) -> bool {
        self.sum += u128::from(length);
        self.add(buckets::index(length), 1);
        let is_longest = length > self.longest;
        if is_longest {
            self.longest = length;
        }
        is_longest
    }

    /// It is exact, or the middle of its bucket where only that is known.
    pub fn longest(&self) -> Option<Nanos> {
        let (last, _) = self.buckets().next_back()?;
        let is_known = self.longest > 0 && buckets::index(self.longest) == last;
        Some(if is_known { self.longest } else { buckets::middle(last) })
    }

    /// Tells a difference of two histograms of its longest length, which it may not know.
    pub fn set_longest(&mut self, length: Nanos) {
        if self.buckets().next_back().is_some_and(|(last, _)| last == buckets::index(length)) {
            self.longest = length;
        }
    }

    /// Adds to a bucket, and leaves the sum to the caller.
    #[inline]
    pub fn add(&mut self, bucket: usize, count: u64) {
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(known) => *known += count,
            None => self.add_outside(bucket, count),
        }
    }

    #[cold]
    fn add_outside(&mut self, bucket: usize, count: u64) {
        if count > 0 {
            self.widen(bucket, bucket + 1);
            self.counts[bucket - self.first] += count;
        }
    }

    fn widen(&mut self, first: usize, end: usize) {
        if self.counts.is_empty() {
            self.first = first;
        }
        let (first, end) = (first.min(self.first), end.max(self.first + self.counts.len()));
        if end - first > self.counts.len() {
            let mut wider = vec![0; end - first];
            wider[self.first - first..][..self.counts.len()].copy_from_slice(&self.counts);
            (self.first, self.counts) = (first, wider);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        self.longest = self.longest.max(other.longest);
        if !other.counts.is_empty() {
            self.widen(other.first, other.first + other.counts.len());
            let mine = &mut self.counts[other.first - self.first..];
            mine.iter_mut().zip(&other.counts).for_each(|(mine, theirs)| *mine += theirs);
        }
    }

    /// It stops at zero.
    pub fn subtract(&mut self, other: &Self) {
        self.sum = self.sum.saturating_sub(other.sum);
        for (bucket, count) in other.buckets() {
            if let Some(mine) = self.counts.get_mut(bucket.wrapping_sub(self.first)) {
                *mine = mine.saturating_sub(count);
            }
        }
        if self.longest <= other.longest {
            // The longest of all is not in the difference, and only bounds it.
            let last = self.buckets().next_back().map_or(0, |(last, _)| buckets::middle(last));
            self.longest = self.longest.min(last);
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the intervals from about `length` up, within 5 %.
    pub fn sum_from(&self, length: Nanos) -> u128 {
        let first = buckets::index(length);
        let long = self.buckets().rev().take_while(|&(bucket, _)| bucket >= first);
        long.map(|(bucket, count)| u128::from(buckets::middle(bucket)) * u128::from(count)).sum()
    }

    /// The number of some bucket, and the counts from there on. All others are empty.
    pub fn counts(&self) -> (usize, &[u64]) {
        (self.first, &self.counts)
    }

    /// The buckets in use, with their counts.
    pub fn buckets(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        let all = (self.first..self.first + self.counts.len()).zip(self.counts.iter().copied());
        all.filter(|&(_, count)| count > 0)
    }

    /// The bounds and counts of wider buckets that end where these do, and of one for the rest.
    pub fn coarser(&self, ends: impl Iterator<Item = usize>) -> impl Iterator<Item = (f64, u64)> {
        let mut from = 0;
        ends.chain([buckets::COUNT - 1]).map(move |end| {
            let to = (end + 1).saturating_sub(self.first).min(self.counts.len());
            (buckets::bound(end), self.counts[std::mem::replace(&mut from, to)..to].iter().sum())
        })
    }

    /// The lengths in nanoseconds, for percentiles.
    pub fn distribution(&self) -> Distribution {
        let buckets = self.buckets().map(|(bucket, count)| (buckets::middle(bucket), count));
        Distribution::from_buckets(buckets, self.sum, self.longest().map(|longest| (0, longest)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn of(lengths: &[Nanos]) -> Histogram {
        let mut histogram = Histogram::default();
        for &length in lengths {
            histogram.record(length);
        }
        histogram
    }

    fn lengths() -> impl Strategy<Value = Vec<Nanos>> {
        let length = (any::<u64>(), 16..56).prop_map(|(bits, shift)| (bits | 1 << 63) >> shift);
        prop::collection::vec(length, 0..100)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_percentile_is_within_five_percent(mut lengths in lengths(), percent in 1..=100_usize) {
            let given = of(&lengths).distribution().percentile(percent as u64);
            lengths.sort_unstable();
            let exact = lengths.get((lengths.len() * percent).div_ceil(100).wrapping_sub(1));
            prop_assert_eq!(given.is_some(), exact.is_some());
            if let Some((given, &exact)) = given.zip(exact) {
                prop_assert!((given as u64).abs_diff(exact) * 20 <= exact);
            }
        }

        #[test]
        fn merging_subtracting_and_coarsening_lose_nothing(one in lengths(), other in lengths()) {
            let mut both = of(&one);
            both.merge(&of(&other));
            let all = [&one[..], &other].concat();
            prop_assert!(both.buckets().eq(of(&all).buckets()));
            let short = all.iter().filter(|&&length| length <= 1_000_000_000).count() as u64;
            let coarse: Vec<_> = both.coarser([buckets::ending_at(0)].into_iter()).collect();
            prop_assert_eq!(coarse, [(1.0, short), (f64::INFINITY, all.len() as u64 - short)]);
            both.subtract(&of(&one));
            prop_assert!(both.buckets().eq(of(&other).buckets()) && both.sum == of(&other).sum);
        }
    }
}
