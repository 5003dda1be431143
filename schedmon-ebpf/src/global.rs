//! Global functions, which keep the programs small enough for older verifiers.
//!
//! An ordinary function is verified again on each path that calls it. Before Linux 6.5, a program
//! with calls also has nearly every number tracked exactly, so paths seldom merge, and their count
//! multiplies with each branch. Linux 6.12 searches all of BTF at each load of a pointer from a task.
//!
//! A function that is `#[unsafe(no_mangle)]` and `extern "C"` is global: it is verified once, on its
//! own. So whatever is rare and has branches should be one. It takes only numbers and pointers to
//! our own structures, and must return a number that it has really set.
//!
//! A chain of calls has at most eight frames. They share 512 bytes, and Linux 6.1 rounds each up to
//! a multiple of 32.

/// A global function's pointer argument, which the verifier takes for possibly null.
#[inline]
#[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the verifier checks the pointer")]
pub fn argument<T>(pointer: *mut T) -> Option<&'static mut T> {
    // SAFETY: the verifier checks at each call that the pointer is null or has room for a `T`.
    unsafe { pointer.as_mut() }
}

/// Ends a global function that has no result. The compiler would drop a constant that no caller
/// uses, and the verifier refuses a function that returns nothing.
#[inline]
pub fn no_result() -> u32 {
    crate::layout!(possible_cpus)
}
