//! The little that is shared between CPUs.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

#[inline]
pub fn atomic_add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// Keeps the compiler from moving memory accesses across it. On x86 the CPU keeps their order too.
#[inline]
pub fn barrier() {
    // SAFETY: it emits nothing.
    unsafe { core::arch::asm!("", options(nostack)) }
}
