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

/// Makes the compiler store what it holds of `place`, and load it again when it next needs it. The
/// verifier knows nothing of a value that has been through a map, so its paths merge here.
#[inline]
pub fn reload<T>(place: &mut T) {
    // SAFETY: it emits nothing.
    unsafe { core::arch::asm!("", in("r1") core::ptr::from_mut(place), options(nostack)) }
}

/// Keeps the compiler from moving memory accesses across it. On x86 the CPU keeps their order too.
#[inline]
pub fn barrier() {
    // SAFETY: it emits nothing.
    unsafe { core::arch::asm!("", options(nostack)) }
}
