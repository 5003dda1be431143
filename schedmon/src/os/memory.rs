//! Keeps the resident set near what is in use.

/// Gives freed pages back to the kernel. glibc keeps them otherwise, and loading parses the
/// kernel's whole BTF.
pub fn release_free() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
