//! Task storage: a value that the kernel keeps with each thread and frees with it.

use core::ptr;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_LOCAL_STORAGE_GET_F_CREATE};
use aya_ebpf::helpers::generated::bpf_task_storage_get;

use crate::kernel::Task;

/// A BTF map definition, where each number is the length of an array that a field points to.
#[repr(C)]
pub struct TaskStorage<T> {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    key: *const i32,
    value: *const T,
    max_entries: *const [i32; 0],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
}

// SAFETY: the pointers are never read; only their types matter.
unsafe impl<T> Sync for TaskStorage<T> {}

impl<T> TaskStorage<T> {
    #[expect(clippy::new_without_default, reason = "it is only ever a static")]
    pub const fn new() -> Self {
        Self {
            r#type: ptr::null(),
            key: ptr::null(),
            value: ptr::null(),
            max_entries: ptr::null(),
            map_flags: ptr::null(),
        }
    }

    /// Before Linux 6.2 this fails while another use of task storage is under way on this CPU.
    #[inline]
    pub fn get(&self, task: Task) -> Option<&'static mut T> {
        self.look_up(task, ptr::null(), 0)
    }

    /// Allocates, so never call it under the run-queue lock. A new value is `initial`, or zeroes.
    #[inline]
    pub fn get_or_create(&self, task: Task, initial: Option<&T>) -> Option<&'static mut T> {
        self.look_up(
            task,
            initial.map_or(ptr::null(), ptr::from_ref),
            BPF_LOCAL_STORAGE_GET_F_CREATE.into(),
        )
    }

    #[inline]
    fn look_up(&self, task: Task, initial: *const T, flags: u64) -> Option<&'static mut T> {
        let map = ptr::from_ref(self).cast_mut().cast();
        // SAFETY: the value is null, or lives for as long as this run of the program.
        unsafe {
            bpf_task_storage_get(map, task.as_ptr(), initial.cast_mut().cast(), flags)
                .cast::<T>()
                .as_mut()
        }
    }
}
