//! Histogram buckets: those of a Prometheus native histogram of schema 1, a factor of √2 apart.
//!
//! Bucket 0 holds everything up to 2⁻²⁰ s (0.95 µs), bucket 52 ends at 64 s, and the last one holds
//! the rest. A bucket includes its upper bound.

use crate::Nanos;

pub const COUNT: usize = 54;
/// Prometheus's name for a factor of 2^(2^-1).
pub const SCHEMA: i32 = 1;
/// Prometheus's index of bucket 0, whose bound is √2 to this power, in seconds.
pub const FIRST_INDEX: i32 = -40;

/// The longest length in each bucket: its bound in nanoseconds, rounded down.
const LONGEST: [Nanos; COUNT] = {
    let mut longest = [Nanos::MAX; COUNT];
    let mut bucket = 0;
    while bucket < COUNT - 1 {
        let squared = (1_000_000_000_u128.pow(2) << bucket) >> -FIRST_INDEX;
        longest[bucket] = squared.isqrt() as Nanos;
        bucket += 1;
    }
    longest
};

/// The bucket of `length`. It is exact, and has no branch to mispredict at a context switch.
#[inline]
pub fn index(length: Nanos) -> usize {
    // A length of 2^k ns is never more than two bounds short of its bucket's.
    let length = length.clamp(1 << 9, 1 << 36);
    let lowest = (2 * log2(length)).saturating_sub(19) as usize;
    let passed = |bucket: usize| (LONGEST_OR_LAST[bucket & 63].wrapping_sub(length) >> 63) as usize;
    (lowest + passed(lowest) + passed(lowest + 1)).min(COUNT - 1)
}

/// `LONGEST`, padded so that a mask proves an index in range, and safe to subtract from.
static LONGEST_OR_LAST: [Nanos; 64] = {
    let mut padded = [1 << 62; 64];
    let mut bucket = 0;
    while bucket < COUNT - 1 {
        padded[bucket] = LONGEST[bucket];
        bucket += 1;
    }
    padded
};

#[inline]
fn log2(value: u64) -> u64 {
    u64::from((value | 1).ilog2())
}

/// A bucket's upper bound in seconds.
pub fn bound(bucket: usize) -> f64 {
    if bucket >= COUNT - 1 {
        return f64::INFINITY;
    }
    let whole = (1_u64 << (bucket / 2)) as f64 / f64::from(1 << (-FIRST_INDEX / 2));
    if bucket.is_multiple_of(2) { whole } else { whole * core::f64::consts::SQRT_2 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_length_lies_within_its_bucket(mantissa: u64, shift in 0..64) {
            let length = mantissa >> shift;
            let (seconds, bucket) = (length as f64 / 1e9, index(length));
            prop_assert!(seconds <= bound(bucket));
            prop_assert!(bucket == 0 || seconds > bound(bucket - 1));
        }
    }

    #[test]
    fn each_bound_is_prometheus_s_and_belongs_to_the_lower_bucket() {
        for bucket in 0..COUNT - 1 {
            let expected = 2_f64.powf(f64::from(FIRST_INDEX + bucket as i32) / 2.0);
            assert!((bound(bucket) / expected - 1.0).abs() < 1e-15);
            let longest = (expected * 1e9) as Nanos;
            assert_eq!((index(longest), index(longest + 1)), (bucket, bucket + 1));
        }
    }

    #[test]
    fn lengths_past_32_bits_keep_their_order() {
        let buckets = [0, 2, 3, 5, 64, 65].map(|seconds| index(seconds * 1_000_000_000));
        assert_eq!(buckets, [0, 42, 44, 45, 52, 53]);
    }
}
