//! The context of an `iter/task` program, which runs for each thread when user space reads it.

use aya_ebpf::bindings::seq_file;
use aya_ebpf::helpers::generated::bpf_seq_write;
use bytemuck::Pod;

use crate::kernel::Task;

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct TaskIter {
    meta: *const Meta,
    task: Option<Task>,
}

/// The start of the kernel's `bpf_iter_meta`.
#[repr(C)]
struct Meta {
    file: *mut seq_file,
    session: u64,
}

impl TaskIter {
    /// `None` in one last run after all threads.
    #[inline]
    pub fn task(&self) -> Option<Task> {
        self.task
    }

    /// It tells one walk over the threads from every other.
    #[inline]
    pub fn session(&self) -> u64 {
        // SAFETY: `meta` is the kernel's.
        unsafe { (*self.meta).session }
    }

    /// False when the buffer is full. The kernel then drops all that this run wrote, and runs the
    /// program on this thread again.
    #[inline]
    #[must_use]
    pub fn write<T: Pod>(&self, value: &T) -> bool {
        self.write_all(core::slice::from_ref(value))
    }

    #[inline]
    #[must_use]
    pub fn write_all<T: Pod>(&self, values: &[T]) -> bool {
        let (start, bytes) = (values.as_ptr().cast(), size_of_val(values) as u32);
        // SAFETY: `meta` is the kernel's, and the values have no padding.
        unsafe { bpf_seq_write((*self.meta).file, start, bytes) == 0 }
    }
}
