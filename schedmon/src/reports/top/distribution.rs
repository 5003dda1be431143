//! A summary of values of any sign and size, in bounded memory.
//!
//! The count, sum, least and greatest are exact. A percentile is a value that did occur: the
//! greatest in its bucket. Buckets are 0.4 % wide, and double whenever too many are in use. Only
//! those in use take memory, since there may be a summary for each of thousands of keys.

const MAX_BUCKETS: usize = 512;
/// The low bits of an `f64` that do not tell buckets apart, at first. That leaves 8 of the mantissa.
const FINEST: u32 = 44;

#[derive(Clone, Default)]
pub struct Distribution {
    pub count: u64,
    pub sum: i128,
    pub min: i128,
    pub max: i128,
    /// Ascending.
    buckets: Vec<Bucket>,
    doublings: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    /// As given by [`in_order`].
    greatest: i64,
    count: u64,
}

/// Turns the bits of an `f64` into an integer that sorts the same way, and back.
fn in_order(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Distribution {
    pub const MAX_BYTES: usize = size_of::<Self>() + MAX_BUCKETS * size_of::<Bucket>();

    /// `value` is that of a `long` or an `unsigned long`.
    pub fn record(&mut self, value: i128) {
        let first = self.count == 0;
        self.min = if first { value } else { self.min.min(value) };
        self.max = if first { value } else { self.max.max(value) };
        self.count += 1;
        self.sum += value;
        let float = i64::try_from(value).map_or_else(|_| value as u64 as f64, |value| value as f64);
        self.insert(in_order(float.to_bits() as i64));
    }

    fn insert(&mut self, order: i64) {
        let shift = FINEST + self.doublings;
        let at = self.buckets.partition_point(|bucket| bucket.greatest >> shift < order >> shift);
        if let Some(bucket) = self.buckets.get_mut(at)
            && bucket.greatest >> shift == order >> shift
        {
            *bucket = Bucket { greatest: bucket.greatest.max(order), count: bucket.count + 1 };
        } else if self.buckets.len() < MAX_BUCKETS {
            self.buckets.insert(at, Bucket { greatest: order, count: 1 });
        } else {
            self.widen_buckets();
            self.insert(order);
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

    /// At least `percent` of the values are no greater than this.
    pub fn percentile(&self, percent: u64) -> i128 {
        let rank = (self.count * percent).div_ceil(100);
        let mut seen = 0;
        let bucket = self.buckets.iter().find(|bucket| {
            seen += bucket.count;
            seen >= rank
        });
        let value = |bucket: &Bucket| f64::from_bits(in_order(bucket.greatest) as u64) as i128;
        bucket.map_or(0, value).clamp(self.min, self.max)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::events::language::seeded;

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
            let given = distribution.percentile(percent);
            let width = exact.abs() << distribution.doublings >> 8;
            prop_assert!(values.contains(&given) && (exact..=exact + width).contains(&given));
            prop_assert_eq!([distribution.min, distribution.max], [values[0], values[values.len() - 1]]);
            prop_assert!(distribution.buckets.capacity() <= MAX_BUCKETS);
        }
    }

    #[test]
    fn the_extremes_of_both_longs_are_exact() {
        let extremes = [i64::MIN.into(), u64::MAX.into()];
        assert_eq!([50, 100].map(|percent| summary(&extremes).percentile(percent)), extremes);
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
