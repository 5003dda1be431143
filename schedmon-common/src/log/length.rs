//! How a record holds a length of time.

use bytemuck::{Pod, Zeroable};

use crate::{Nanos, unlikely};

/// A length of time in 31 bits. It is exact up to 268 ms. Beyond that, three bits count how often
/// it was divided by 16, which keeps seven digits and the order, for up to two years.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Length(pub(super) u32);

impl Length {
    pub(super) const EXACT_BITS: u32 = 28;

    #[inline]
    pub fn new(nanos: Nanos) -> Self {
        if nanos >> Self::EXACT_BITS == 0 { Self(nanos as u32) } else { Self::rounded(nanos) }
    }

    /// It is `None` for a length that would be rounded, and so for one that has wrapped below zero.
    #[inline]
    pub fn if_exact(nanos: Nanos) -> Option<Self> {
        const { assert!(1 << Self::EXACT_BITS == 0x1000_0000) };
        (!unlikely!(nanos, >=, 0x1000_0000)).then_some(Self(nanos as u32))
    }

    /// They are in the order of the lengths.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }

    #[cold]
    #[inline(never)]
    fn rounded(nanos: Nanos) -> Self {
        let nanos = nanos.min((1 << 56) - 1);
        let exponent = ((nanos >> Self::EXACT_BITS) | 1).ilog2() / 4 + 1;
        Self(exponent << Self::EXACT_BITS | (nanos >> (4 * exponent)) as u32)
    }

    #[inline]
    pub const fn nanos(self) -> Nanos {
        (self.0 as Nanos & ((1 << Self::EXACT_BITS) - 1)) << (4 * (self.0 >> Self::EXACT_BITS & 7))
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
        fn a_length_keeps_seven_digits_and_its_order(bits: [u64; 2], shifts in [8..64, 8..64]) {
            let [one, other] = [bits[0] >> shifts[0], bits[1] >> shifts[1]];
            let length = Length::new(one);
            prop_assert!(one - length.nanos() <= one >> 24 && length.0 >> 31 == 0);
            prop_assert!(one >= 1 << 28 || length.nanos() == one);
            prop_assert!(one > other || length <= Length::new(other));
        }
    }

    #[test]
    fn the_longest_length_is_cut() {
        assert_eq!(Length::new(Nanos::MAX).0, u32::MAX >> 1);
    }
}
