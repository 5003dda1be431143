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

/// Has large blocks go back to the kernel as soon as they are freed. Once glibc has seen one
/// scrape's body freed, it would otherwise keep room for several in each thread's arena.
pub fn unmap_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a threshold of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Has all threads allocate from one heap. They take turns at large jobs, and with a heap each, every
/// one of them would keep room for its largest. It must come before the second thread.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a limit of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Where transparent huge pages are always on, each stack and arena would grow 2 MB at a time.
pub fn use_small_pages() {
    // A seccomp profile may refuse it, which costs only memory.
    let _ = nix::sys::prctl::set_thp_disable(true);
}
