//! A summary of values of any sign and size, in bounded memory. Every percentile comes from here.
//!
//! The count, sum, least and greatest are exact. A percentile is a value that was recorded: the
//! greatest in its bucket. Buckets are 0.4 % wide, and double whenever too many are in use.
//!
//! There may be a summary for each of 100,000 keys or threads, so only the buckets in use take
//! memory. That rules out `hdrhistogram` and `sketches-ddsketch`, which keep every bucket between
//! the least value and the greatest.

use schedmon_common::Nanos;
use schedmon_common::waits::tally::{self, Tally};

const DEFAULT_BUCKETS: u16 = 512;
/// This many cover 40 powers of two, from 1 ns to 18 minutes, with buckets 1.6 % wide.
const PRECISE_BUCKETS: u16 = 40 * 64;
/// The low bits of an `f64` that do not tell buckets apart, at first. That leaves 8 of the mantissa.
const FINEST: u32 = 44;

#[derive(Clone)]
pub struct Distribution {
    pub count: u64,
    pub sum: i128,
    pub min: i128,
    pub max: i128,
    /// The buckets are in ascending order.
    buckets: Vec<Bucket>,
    max_buckets: u16,
    doublings: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    /// The greatest value in the bucket, as [`in_order`] gives it.
    greatest: i64,
    count: u64,
}

/// Turns the bits of an `f64` into an integer that sorts the same way, and back.
fn in_order(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Default for Distribution {
    fn default() -> Self {
        let max_buckets = DEFAULT_BUCKETS;
        Self { count: 0, sum: 0, min: 0, max: 0, buckets: Vec::new(), max_buckets, doublings: 0 }
    }
}

impl Distribution {
    /// The most memory that a default distribution takes.
    pub const MAX_BYTES: usize = size_of::<Self>() + DEFAULT_BUCKETS as usize * size_of::<Bucket>();

    /// A distribution that may take five times the memory, to stay precise over a wider range.
    pub fn precise() -> Self {
        Self { max_buckets: PRECISE_BUCKETS, ..Self::default() }
    }

    /// Takes over lengths that were counted elsewhere. Each bucket is the length that stands for it
    /// and its count. `extremes` are the shortest and the longest length, if they are known, and no
    /// percentile lies outside them.
    pub fn from_buckets(
        buckets: impl IntoIterator<Item = (Nanos, u64)>,
        sum: u128,
        extremes: Option<(Nanos, Nanos)>,
    ) -> Self {
        let mut all = Self::precise();
        for (length, count) in buckets.into_iter().filter(|&(_, count)| count > 0) {
            let length = extremes.map_or(length, |(min, max)| length.max(min).min(max));
            all.record_many(length.into(), count);
        }
        if let Some((min, max)) = extremes {
            (all.min, all.max) = (min.into(), max.into());
        }
        Self { sum: sum as i128, ..all }
    }

    /// `value` must fit a `long` or an `unsigned long`.
    pub fn record(&mut self, value: i128) {
        self.sum += value;
        self.record_many(value, 1);
    }

    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.sum += other.sum;
            self.count_in(other.count, other.min, other.max);
            other.buckets.iter().for_each(|&bucket| self.insert(bucket));
        }
    }

    #[inline]
    fn record_many(&mut self, value: i128, count: u64) {
        self.count_in(count, value, value);
        let float = i64::try_from(value).map_or_else(|_| value as u64 as f64, |value| value as f64);
        self.insert(Bucket { greatest: in_order(float.to_bits() as i64), count });
    }

    #[inline]
    fn count_in(&mut self, count: u64, min: i128, max: i128) {
        let first = self.count == 0;
        self.min = if first { min } else { self.min.min(min) };
        self.max = if first { max } else { self.max.max(max) };
        self.count += count;
    }

    fn insert(&mut self, new: Bucket) {
        let shift = FINEST + self.doublings;
        let index = new.greatest >> shift;
        let at = self.buckets.partition_point(|bucket| bucket.greatest >> shift < index);
        if let Some(bucket) = self.buckets.get_mut(at)
            && bucket.greatest >> shift == index
        {
            bucket.greatest = bucket.greatest.max(new.greatest);
            bucket.count += new.count;
        } else if self.buckets.len() < self.max_buckets.into() {
            self.buckets.insert(at, new);
        } else {
            self.widen_buckets();
            self.insert(new);
        }
    }

    fn widen_buckets(&mut self) {
        self.doublings += 1;
        let shift = FINEST + self.doublings;
        self.buckets.dedup_by(|higher, lower| {
            let same = higher.greatest >> shift == lower.greatest >> shift;
            if same {
                *lower = Bucket { greatest: higher.greatest, count: lower.count + higher.count };
            }
            same
        });
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count as f64
    }

    /// At least `percent` of the values are no greater than this. It is `None` without any values.
    pub fn percentile(&self, percent: u64) -> Option<i128> {
        self.quantile(percent, 100)
    }

    /// The same for `parts` in `whole`.
    pub fn quantile(&self, parts: u64, whole: u64) -> Option<i128> {
        let rank = (u128::from(self.count) * u128::from(parts)).div_ceil(whole.into()) as u64;
        let mut seen = 0;
        let bucket = self.buckets.iter().find(|bucket| {
            seen += bucket.count;
            seen >= rank
        })?;
        let value = f64::from_bits(in_order(bucket.greatest) as u64) as i128;
        Some(if rank == self.count { self.max } else { value.max(self.min).min(self.max) })
    }
}

impl From<&Tally> for Distribution {
    fn from(counted: &Tally) -> Self {
        let buckets = counted.counts.iter().enumerate();
        let buckets = buckets.map(|(bucket, &count)| (tally::middle(bucket), count.into()));
        Self::from_buckets(buckets, counted.total.into(), Some((counted.min, counted.max)))
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn summary(values: &[i128]) -> Distribution {
        let mut distribution = Distribution::default();
        for &value in values {
            distribution.record(value);
        }
        distribution
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_percentile_occurred_and_is_at_most_a_bucket_too_high(
            values in prop::collection::vec((any::<i32>(), 0..32), 1..1500),
            percent in 1..=100_u64,
        ) {
            let mut values: Vec<i128> = values.iter().map(|&(n, shift): &(i32, i32)| (n >> shift).into()).collect();
            let distribution = summary(&values);
            values.sort_unstable();
            let exact = values[(values.len() * percent as usize).div_ceil(100) - 1];
            let given = distribution.percentile(percent).unwrap();
            let width = exact.abs() << distribution.doublings >> 8;
            prop_assert!(values.contains(&given) && (exact..=exact + width).contains(&given));
            prop_assert_eq!([distribution.min, distribution.max], [values[0], values[values.len() - 1]]);
            prop_assert!(distribution.buckets.capacity() <= DEFAULT_BUCKETS.into());
        }
    }

    #[test]
    fn the_extremes_of_both_longs_are_exact() {
        let extremes = [i64::MIN.into(), u64::MAX.into()];
        assert_eq!(
            [50, 100].map(|percent| summary(&extremes).percentile(percent)),
            extremes.map(Some)
        );
    }

    #[test]
    fn counted_and_recorded_lengths_merge_into_percentiles_near_the_exact_ones() {
        let lengths: Vec<Nanos> = (1..=1000).map(|step| step * step * step).collect();
        let (mut counted, mut whole) = (Tally::zeroed(), Distribution::precise());
        for pair in lengths.chunks(2) {
            whole.record(pair[0].into());
            counted.add(pair[1]);
        }
        whole.merge(&(&counted).into());
        whole.merge(&(&Tally::zeroed()).into());
        let sum = lengths.iter().sum::<Nanos>().into();
        assert_eq!((whole.count, whole.sum, whole.min, whole.max), (1000, sum, 1, 1_000_000_000));
        for percent in 1..=100 {
            let exact = i128::from(lengths[percent as usize * 10 - 1]);
            assert!((whole.percentile(percent).unwrap() - exact).abs() <= exact / 50, "p{percent}");
        }
    }

    #[test]
    fn no_percentile_lies_outside_the_known_extremes() {
        let buckets = [(90, 1), (150, 0), (200, 200)];
        let of = |extremes| {
            let all = Distribution::from_buckets(buckets, 0, extremes);
            [0, 50, 99, 100].map(|percent| all.percentile(percent).unwrap())
        };
        assert_eq!(of(None), [90, 200, 200, 200]);
        assert_eq!(of(Some((100, 180))), [100, 180, 180, 180]);
        assert_eq!(of(Some((80, 210))), [90, 200, 200, 210]);
        assert_eq!(Distribution::from_buckets([(1, 0)], 0, None).percentile(50), None);
    }

    #[test]
    fn values_over_two_decades_stay_within_two_percent_and_over_six_within_seven() {
        for (octaves, doublings) in [(7, 2), (20, 4)] {
            let spread =
                (0..octaves * 1000).map(|step| (1e6 * (f64::from(step) / 1e3).exp2()) as i128);
            assert_eq!(summary(&spread.collect::<Vec<_>>()).doublings, doublings);
        }
    }
}
