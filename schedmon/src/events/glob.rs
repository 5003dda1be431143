//! The kernel's globs: `*`, `?`, `[a-z]`, `[!a-z]` and the backslash.

use std::ffi::{CStr, CString};

/// Longer text is matched by its start, as the kernel's filters do with user strings.
const MAX_TEXT: usize = 1024;

pub struct Glob(CString);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(CString::new(pattern).unwrap_or_default())
    }

    pub fn matches(&self, text: &[u8]) -> bool {
        let mut terminated = [0; MAX_TEXT + 1];
        let length = text.len().min(MAX_TEXT);
        terminated[..length].copy_from_slice(&text[..length]);
        let text = CStr::from_bytes_until_nul(&terminated).unwrap_or_default();
        // SAFETY: both arguments are C strings.
        unsafe { libc::fnmatch(self.0.as_ptr(), text.as_ptr(), 0) == 0 }
    }
}
