//! Histogram buckets: those of a Prometheus native histogram of schema 3, eight to a power of two.
//!
//! A bucket is 9 % wide, so its middle is within 4.5 % of all that it holds. Bucket 0 holds
//! everything up to 2⁻²⁴ s (60 ns), the last but one ends at 2²⁰ s (12 days), and the last one
//! holds the rest. A bucket includes its upper bound.

use crate::Nanos;

/// Prometheus's name for a factor of 2^(2^-3).
pub const SCHEMA: i32 = 3;
pub const PER_OCTAVE: usize = 1 << SCHEMA;
const FIRST_POWER: i32 = -24;
pub const COUNT: usize = ending_at(20) + 2;
/// Prometheus's index of bucket 0.
pub const FIRST_INDEX: i32 = FIRST_POWER << SCHEMA;

/// The bucket whose bound is 2 to this power, in seconds.
pub const fn ending_at(power: i32) -> usize {
    (power - FIRST_POWER) as usize * PER_OCTAVE
}

/// 2^(step / 8) for each step of an octave, with 62 bits after the point.
const ROOTS: [u128; PER_OCTAVE] = {
    let mut roots = [1_u128 << 62; PER_OCTAVE];
    let mut round = 0;
    while round < PER_OCTAVE * SCHEMA as usize {
        // Each bit of the step, the lowest first, doubles or not before a square root halves it.
        let (step, bit) = (round % PER_OCTAVE, round / PER_OCTAVE);
        roots[step] = (roots[step] << (62 + (step >> bit & 1))).isqrt();
        round += 1;
    }
    roots
};

/// The longest length in each bucket: its bound in nanoseconds, rounded down. It is padded so that
/// a mask proves an index to be in range.
static LONGEST: [Nanos; 512] = {
    let mut longest = [Nanos::MAX; 512];
    let mut bucket = 0;
    while bucket < COUNT - 1 {
        let shift = 62 - FIRST_POWER - (bucket / PER_OCTAVE) as i32;
        longest[bucket] = ((1_000_000_000 * ROOTS[bucket % PER_OCTAVE]) >> shift) as Nanos;
        bucket += 1;
    }
    longest
};

/// A length's highest bit and the four after it pick a step, which spans at most one bound.
const STEP_BITS: u32 = 4;
#[cfg(not(target_arch = "bpf"))]
const STEPS: usize = 1 << STEP_BITS;

/// The bucket in which each step begins.
static FIRST_BUCKET: [u16; 64 << STEP_BITS] = {
    let mut table = [0; 64 << STEP_BITS];
    let (mut step, mut bucket) = (2 << STEP_BITS, 0);
    while step < (65 - STEP_BITS as usize) << STEP_BITS {
        let shift = (step >> STEP_BITS) - 1;
        while ((step - (shift << STEP_BITS)) as Nanos) << shift > LONGEST[bucket] {
            bucket += 1;
        }
        table[step] = bucket as u16;
        step += 1;
    }
    table
};

/// The same for lengths of up to 32 bits, by the low bits of their exponent as a float. Each entry
/// has its first bucket on top, and below it what makes a length past that bucket carry into it.
#[cfg(not(target_arch = "bpf"))]
static CARRIES: [u64; 32 * STEPS] = {
    let mut table = [0; 32 * STEPS];
    let (mut step, mut bucket) = (0, 0);
    while step < table.len() {
        let least = ((STEPS + step % STEPS) << (step / STEPS)) as Nanos;
        while least >> STEP_BITS > LONGEST[bucket] {
            bucket += 1;
        }
        let room = (u32::MAX as u64).saturating_sub(LONGEST[bucket]);
        table[(step + 1023 * STEPS) % table.len()] = (bucket as u64) << 32 | room;
        step += 1;
    }
    table
};

/// The bucket of `length`, exactly.
#[inline]
pub fn index(length: Nanos) -> usize {
    // The log's reader comes here three times a switch, and this way takes five instructions.
    #[cfg(not(target_arch = "bpf"))]
    if let Ok(short) = u32::try_from(length) {
        let step = (f64::from(short).to_bits() >> (52 - STEP_BITS)) as usize;
        return ((CARRIES[step % CARRIES.len()] + length) >> 32) as usize;
    }
    index_without_floats(length)
}

#[inline]
fn index_without_floats(length: Nanos) -> usize {
    let shift = (length | 1 << STEP_BITS).ilog2() - STEP_BITS;
    let step = ((shift as usize) << STEP_BITS) + (length >> shift) as usize;
    let first = usize::from(FIRST_BUCKET[step % FIRST_BUCKET.len()]) % LONGEST.len();
    first + usize::from(length > LONGEST[first])
}

/// A bucket's upper bound in seconds.
pub fn bound(bucket: usize) -> f64 {
    if bucket >= COUNT - 1 {
        return f64::INFINITY;
    }
    let root = ROOTS[bucket % PER_OCTAVE] as f64 / (1_u64 << 62) as f64;
    root * (1_u64 << (bucket / PER_OCTAVE)) as f64 / f64::from(1 << -FIRST_POWER)
}

/// The length that stands for all those in a bucket: as near to its least as to its greatest.
pub fn middle(bucket: usize) -> Nanos {
    match bucket {
        0 => LONGEST[0] / 2,
        _ if bucket >= COUNT - 1 => LONGEST[COUNT - 2],
        _ => {
            let (least, most) = (u128::from(LONGEST[bucket - 1] + 1), u128::from(LONGEST[bucket]));
            (2 * least * most).div_ceil(least + most) as Nanos
        }
    }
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
            prop_assert_eq!(bucket, index_without_floats(length));
            prop_assert!(bucket == 0 || seconds > bound(bucket - 1));
        }
    }

    #[test]
    fn each_bound_is_prometheus_s_and_belongs_to_the_lower_bucket() {
        assert_eq!([0, 1, 2].map(index), [0; 3]);
        for (bucket, &longest) in LONGEST[..COUNT - 1].iter().enumerate() {
            let expected = 2_f64.powf(f64::from(FIRST_INDEX + bucket as i32) / 8.0);
            assert!((bound(bucket) / expected - 1.0).abs() < 1e-15);
            assert!(longest.abs_diff((expected * 1e9) as Nanos) <= 1);
            assert_eq!((index(longest), index(longest + 1)), (bucket, bucket + 1));
        }
    }

    #[test]
    fn a_middle_is_within_five_percent_of_all_that_its_bucket_holds() {
        for bucket in 1..COUNT - 1 {
            for length in [LONGEST[bucket - 1] + 1, LONGEST[bucket]] {
                assert!(middle(bucket).abs_diff(length) * 20 <= length, "{length}");
            }
        }
    }
}
