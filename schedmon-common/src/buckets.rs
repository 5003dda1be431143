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

/// The longest length in each bucket: its bound in nanoseconds, rounded down. It is padded so that
/// a mask proves an index to be in range.
static LONGEST: [Nanos; 64] = {
    let mut longest = [Nanos::MAX; 64];
    let mut bucket = 0;
    while bucket < COUNT - 1 {
        let squared = (1_000_000_000_u128.pow(2) << bucket) >> -FIRST_INDEX;
        longest[bucket] = squared.isqrt() as Nanos;
        bucket += 1;
    }
    longest
};

/// Lengths are looked up in steps of 2^SHIFT ns, with the first shift that keeps them in a table.
/// No step then spans more than one bound.
const SHIFTS: [u32; 4] = [8, 15, 22, 29];
const STEPS: usize = 512;

/// The bucket in which each step begins.
static FIRST_BUCKET: [[u8; STEPS]; SHIFTS.len()] = {
    let mut tables = [[0; STEPS]; SHIFTS.len()];
    let mut entry = 0;
    while entry < SHIFTS.len() * STEPS {
        let (table, step) = (entry / STEPS, entry % STEPS);
        while (step as Nanos) << SHIFTS[table] > LONGEST[tables[table][step] as usize] {
            tables[table][step] += 1;
        }
        entry += 1;
    }
    tables
};

/// The bucket of `length`, exactly. eBPF has no instruction for a logarithm, and two loads cost
/// less than working one out.
#[inline]
pub fn index(length: Nanos) -> usize {
    let entry =
        |table: usize| table * STEPS + (length >> SHIFTS[table]).min(STEPS as u64 - 1) as usize;
    let fits = |table: usize| length < (STEPS as u64) << SHIFTS[table];
    let entry = if fits(0) {
        entry(0)
    } else if fits(1) {
        entry(1)
    } else if fits(2) {
        entry(2)
    } else {
        entry(3)
    };
    // The compiler knows that the entry is in range. The verifier needs to see the remainder.
    let tables = FIRST_BUCKET.as_flattened();
    let first = usize::from(tables[core::hint::black_box(entry) % tables.len()]) % LONGEST.len();
    first + usize::from(length > LONGEST[first])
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
