//! The CPUs that a thread may use.

use bytemuck::{Pod, Zeroable};

/// One bit for each of the first 512 CPUs. A later CPU counts as the one 512 before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct CpuSet(pub [u64; 8]);

impl CpuSet {
    pub const ALL: Self = Self([u64::MAX; _]);

    pub const fn contains(&self, cpu: usize) -> bool {
        self.0[cpu / 64 % self.0.len()] >> (cpu % 64) & 1 != 0
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self(core::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}
