//! The little that is shared between CPUs.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

/// The only atomic operation that arm64 has in eBPF before Linux 5.18.
#[inline]
pub fn atomic_add(counter: &mut u64, amount: u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// A store that the compiler can neither split nor drop, of a word that another CPU reads.
#[inline]
pub fn write_once<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::write_volatile(place, value) }
}

/// Keeps the compiler from moving memory accesses across it. On x86 the CPU keeps their order too.
#[inline]
pub fn barrier() {
    // SAFETY: it emits nothing.
    unsafe { core::arch::asm!("", options(nostack)) }
}
