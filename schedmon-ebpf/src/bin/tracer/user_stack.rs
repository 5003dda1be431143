//! User stacks, which only their own thread can read.
//!
//! At a wakeup or a switch-in another address space is loaded. So a long wait leaves a ticket, and
//! the thread sends its stack on its way out of the scheduler, before that can have changed.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use aya_ebpf::helpers::{
    bpf_probe_read_kernel, bpf_probe_read_kernel_buf, bpf_probe_read_user_buf,
};
use aya_ebpf::macros::{btf_tracepoint, fexit, kretprobe};
use aya_ebpf::programs::{BtfTracePointContext, FExitContext, RetProbeContext};
use schedmon_common::waits::Registers;
use schedmon_common::waits::traced::UserStack;
use schedmon_common::{Nanos, State, ThreadId};
use schedmon_ebpf::kernel::{self, Task, current};
use schedmon_ebpf::waits;

use crate::maps::{RECORDS, Record, WAITS};

/// The least that a thread's kernel stack has.
const KERNEL_STACK_BYTES: u64 = 16 << 10;

#[btf_tracepoint(function = "sched_exit_tp")]
fn sched_exit_tp(context: BtfTracePointContext) {
    resume(&context);
}

/// For kernels without that tracepoint. It misses threads that were preempted in the kernel.
#[fexit(function = "schedule")]
fn schedule(context: FExitContext) {
    resume(&context);
}

/// For kernels that have neither, as on arm64 before Linux 6.4. It costs two traps a switch.
#[kretprobe]
fn finish_task_switch(context: RetProbeContext) -> u32 {
    resume(&context);
    0
}

/// It looks at the record each time, as the kernel may not have reported the switch to this thread.
#[inline]
fn resume(context: &impl EbpfContext) {
    if let Some(record) = RECORDS.get(current()).filter(|record| record.ticket != 0) {
        let ticket = core::mem::take(&mut record.ticket);
        send(record.id, ticket, false, |stack| capture(context, stack));
    }
}

/// Asks for the thread's stack as it is now, unless that has been done.
#[inline]
pub fn ask(task: Task, record: &mut Record, now: Nanos) {
    if !task.is_kernel_thread() && record.ticket == 0 {
        (record.ticket, record.asked_at) = (now, place(task));
    }
}

/// At a switch-out with the ticket unused. It holds if the thread was preempted before it got back
/// to user mode; otherwise the stack is another by now.
#[inline(never)]
pub fn left_unsent(task: Task, record: &mut Record, into: State) {
    if into != State::Preempted || place(task) != record.asked_at {
        send(record.id, core::mem::take(&mut record.ticket), false, |_| {});
    }
}

#[inline(never)]
fn place(task: Task) -> u64 {
    register(task, setting!(ip_offset)) ^ register(task, setting!(sp_offset)).rotate_left(32)
}

#[inline]
pub fn send_waker_s(context: &impl EbpfContext, wakee: ThreadId, now: Nanos) {
    // A context on another stack than the task's is in an interrupt, which may have hit the holder
    // of a lock that reading user memory takes on some kernels.
    let depth = saved_registers(current()).wrapping_sub(context.as_ptr() as u64);
    if depth < KERNEL_STACK_BYTES && !current().is_kernel_thread() && !current().is_outside() {
        send(wakee, now, true, |stack| capture(context, stack));
    }
}

/// If the ring is full, user space counts a sleeper's stack as missing. It cannot tell a waker's
/// from one that was never taken.
#[inline]
fn send(thread: ThreadId, ticket: u64, of_waker: bool, fill: impl FnOnce(&mut UserStack)) {
    let Some(mut entry) = WAITS.reserve_untyped::<UserStack>(0) else { return };
    let stack = waits::fill(&mut entry);
    let head = &mut stack.head;
    (head.thread, head.ticket, head.of_waker) = (thread, ticket, of_waker.into());
    (head.time, head.copied) = (kernel::now(), 0);
    waits::copy(&mut head.registers, core::ptr::null());
    fill(stack);
    entry.submit(0);
}

#[inline]
fn capture(context: &impl EbpfContext, stack: &mut UserStack) {
    let head = &mut stack.head;
    head.pid = current().pid();
    head.start = register(current(), setting!(sp_offset)) & !(UserStack::PIECE_BYTES as u64 - 1);
    copy_registers(current(), &mut head.registers);
    waits::own_stack(context, &mut head.chain, BPF_F_USER_STACK);
    for piece in &mut stack.memory {
        let from = head.start.wrapping_add(head.copied) as *const u8;
        // SAFETY: it fails on memory that is not there, as past the top of the stack.
        if unsafe { bpf_probe_read_user_buf(from, piece) }.is_err() {
            break;
        }
        head.copied += piece.len() as u64;
    }
}

/// The address of the thread's `pt_regs`, at the top of its kernel stack.
#[inline]
fn saved_registers(task: Task) -> u64 {
    // SAFETY: the verifier has checked the task.
    unsafe { bpf_task_pt_regs(task.as_ptr()) as u64 }
}

/// As they were when the thread last left user mode.
#[inline]
pub fn copy_registers(task: Task, registers: &mut Registers) {
    let length = setting!(registers_bytes) as usize;
    if let Some(bytes) = bytemuck::bytes_of_mut(registers).get_mut(..length) {
        // SAFETY: the helper fails on a bad address, and then gives zeroes.
        let _ = unsafe { bpf_probe_read_kernel_buf(saved_registers(task) as *const u8, bytes) };
    }
}

#[inline]
fn register(task: Task, offset: u32) -> u64 {
    let place = (saved_registers(task) + u64::from(offset)) as *const u64;
    // SAFETY: the helper fails on a bad address, and any bits are a `u64`.
    unsafe { bpf_probe_read_kernel(place) }.unwrap_or(0)
}
