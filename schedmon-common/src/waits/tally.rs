//! The lengths of one state's intervals, in buckets fine enough to print percentiles from.

use bytemuck::{Pod, Zeroable};

use crate::Nanos;

/// Each power of two has 2⁵ buckets, so a bucket's middle is within 1.6 % of all that it holds.
const FINENESS: u32 = 5;
/// The last one starts at 4.8 hours.
pub const BUCKETS: usize = 40 << FINENESS;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub calls: u64,
    pub total: Nanos,
    pub min: Nanos,
    pub max: Nanos,
    pub counts: [u32; BUCKETS],
}

impl Tally {
    #[inline]
    pub fn add(&mut self, length: Nanos) {
        if self.calls == 0 || length < self.min {
            self.min = length;
        }
        self.max = self.max.max(length);
        self.calls += 1;
        self.total += length;
        self.counts[bucket(length)] += 1;
    }
}

#[inline]
pub fn bucket(length: Nanos) -> usize {
    let shift = (length | 1 << FINENESS).ilog2() - FINENESS;
    (((u64::from(shift) << FINENESS) + (length >> shift)) as usize).min(BUCKETS - 1)
}

pub fn middle(bucket: usize) -> Nanos {
    let shift = (bucket >> FINENESS).saturating_sub(1);
    let lowest = ((bucket - (shift << FINENESS)) as Nanos) << shift;
    lowest + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_bucket_s_middle_is_near_its_lengths(mantissa: u64, shift in 20..64) {
            let length = mantissa >> shift;
            prop_assert!(middle(bucket(length)).abs_diff(length) <= length / 64);
            prop_assert!(bucket(length) <= bucket(length + 1));
        }
    }
}
