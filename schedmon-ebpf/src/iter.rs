//! The context of an `iter/task` program, which runs for each thread when user space reads it.

use aya_ebpf::bindings::seq_file;
use aya_ebpf::helpers::generated::bpf_seq_write;
use bytemuck::Pod;

use crate::kernel::Task;

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct TaskIter {
    /// `bpf_iter_meta`, which begins with the file.
    meta: *const *mut seq_file,
    task: Option<Task>,
}

impl TaskIter {
    /// `None` in one last run after all threads.
    #[inline]
    pub fn task(&self) -> Option<Task> {
        self.task
    }

    /// False when the buffer is full. The kernel then drops all that this run wrote, and runs the
    /// program on this thread again.
    #[inline]
    #[must_use]
    pub fn write<T: Pod>(&self, value: &T) -> bool {
        // SAFETY: `meta` is the kernel's, and `value` has no padding.
        unsafe {
            bpf_seq_write(*self.meta, core::ptr::from_ref(value).cast(), size_of::<T>() as u32) == 0
        }
    }
}
