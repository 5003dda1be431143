//! What explains one wait: its kernel stack and its waker.
//!
//! Stacks are taken only for waits known to be long, and stay addresses while a lock is held.

use aya_ebpf::EbpfContext;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::generated::{
    bpf_get_stack, bpf_get_task_stack, bpf_probe_read_kernel, bpf_snprintf,
};
use aya_ebpf::macros::{btf_map, raw_tracepoint};
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Pod;
use schedmon_common::waits::{self, Chain, FrameText, KERNEL_DEPTH, Waking};
use schedmon_common::{Nanos, Tid};

use crate::kernel::{self, Task, current};
use crate::wakeup;

const SLOTS: usize = 256;

/// By the wakee's tid. A note is needed only for the microseconds until `sched_wakeup`, so slots
/// are shared; one that was taken over names another wakee, and is ignored.
#[btf_map]
static WAKINGS: Array<Waking, SLOTS> = Array::new();

#[btf_map]
static FRAME_TEXT: Array<FrameText, 1> = Array::new();

#[inline]
pub fn describe(task: Task) -> waits::Task {
    if task.is_outside() {
        return waits::Task { tid: 0, pid: 0, name: *b"(outside)\0\0\0\0\0\0\0" };
    }
    waits::Task { tid: task.tid(), pid: task.pid(), name: task.name() }
}

/// At `sched_waking`, where the waker is running.
#[inline]
pub fn note_waking(context: &impl EbpfContext, wakee: Task, now: Nanos, direction: u8) {
    let Some(waking) = slot(wakee.host_tid()) else { return };
    (waking.time, waking.wakee, waking.cpu) = (now, wakee.host_tid(), kernel::this_cpu());
    (waking.waker, waking.kind) = (describe(current()), wakeup::kind(current()) as u32);
    waking.direction = direction.into();
    own_stack(context, &mut waking.stack, 0);
}

/// Copies the note on `wakee`'s waker, if one was made since `not_before`.
#[inline]
pub fn recall_waking(wakee: Task, not_before: Nanos, waking: &mut Waking) {
    waking.time = 0;
    let Some(noted) = slot(wakee.host_tid()) else { return };
    copy(waking, noted);
    if kernel::read_once(&noted.wakee) != wakee.host_tid()
        || kernel::read_once(&noted.time) != waking.time
        || waking.time < not_before
    {
        waking.time = 0;
    }
}

#[inline]
fn slot(wakee: Tid) -> Option<&'static mut Waking> {
    value(WAKINGS.get_ptr_mut(wakee % SLOTS as Tid))
}

/// The running thread's stack, or on failure an empty one.
#[inline]
pub fn own_stack<const DEPTH: usize>(
    context: &impl EbpfContext,
    stack: &mut Chain<DEPTH>,
    flags: u32,
) {
    let (buffer, size) = (stack.0.as_mut_ptr().cast(), size_of_val(stack) as u32);
    // SAFETY: it writes no more than the buffer's size.
    unsafe { bpf_get_stack(context.as_ptr(), buffer, size, flags.into()) };
}

/// The stack of a thread that is off the CPU, without the scheduler's own frames.
#[inline]
pub fn kernel_stack(task: Task, stack: &mut Chain<KERNEL_DEPTH>) {
    stack.0[0] = 0;
    let (buffer, size) = (stack.0.as_mut_ptr().cast(), size_of_val(stack) as u32);
    // SAFETY: it writes no more than the buffer's size.
    unsafe { bpf_get_task_stack(task.as_ptr(), buffer, size, 0) };
}

/// The kernel's `memcpy`, which is far faster than a loop in eBPF. A null `from` gives zeroes.
#[inline]
pub fn copy<T: Pod>(to: &mut T, from: *const T) {
    let buffer = core::ptr::from_mut(to).cast();
    // SAFETY: it writes exactly the size of `to`, and any bits are valid there.
    unsafe { bpf_probe_read_kernel(buffer, size_of::<T>() as u32, from.cast()) };
}

#[inline]
pub fn value<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a preallocated map's values outlive every run of a program.
    found.map(|value| unsafe { &mut *value })
}

/// Attached to nothing: user space runs it to have the kernel name a return address, since
/// `/proc/kallsyms` hides addresses from a process with only BPF and PERFMON.
#[raw_tracepoint]
fn name_frame(context: RawTracePointContext) -> i32 {
    static FORMAT: [u8; 4] = *b"%pB\0";
    let Some(text) = value(FRAME_TEXT.get_ptr_mut(0)) else { return 0 };
    let mut address: u64 = context.arg(0);
    let (buffer, size) = (text.as_mut_ptr().cast(), text.len() as u32);
    // SAFETY: it writes no more than the buffer's size, and the format takes one argument.
    unsafe { bpf_snprintf(buffer, size, FORMAT.as_ptr().cast(), &raw mut address, 8) as i32 }
}

/// A reserved record, to be written in place. It holds whatever the ring held before.
#[inline]
pub fn fill<T: Pod>(entry: &mut core::mem::MaybeUninit<T>) -> &mut T {
    // SAFETY: the kernel zeroed the ring when it made it, and any bits are a `T`.
    unsafe { entry.assume_init_mut() }
}
