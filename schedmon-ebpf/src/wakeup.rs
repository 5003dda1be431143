//! Whether the current task is waking another, or an interrupt that landed on it is.
//!
//! Only `preempt_count` knows. The stack in use does not: on x86, an interrupt of user mode runs on
//! the task's own.

use schedmon_common::layout::ABSENT;
use schedmon_common::wakeup::WakeKind;

use crate::kernel::{Task, read_word};
use crate::layout;

/// The bit of `preempt_count` that is set while a softirq runs, and not while they are just off.
const SERVING_SOFTIRQ: u32 = 0x100;

/// While the kernel is waking a thread.
#[inline]
pub fn kind(current: Task) -> WakeKind {
    match preempt_count(current) {
        None => WakeKind::Unknown,
        Some(count) if count & layout!(hardirq_mask) != 0 => WakeKind::Interrupt,
        Some(count) if count & SERVING_SOFTIRQ != 0 => WakeKind::Softirq,
        Some(_) => WakeKind::Task,
    }
}

#[inline]
fn preempt_count(current: Task) -> Option<u32> {
    let (in_task, from_run_queue) = (layout!(task_preempt_count), layout!(rq_to_preempt_count));
    if in_task != ABSENT {
        return Some(current.field(in_task));
    }
    let run_queue = current.run_queue().filter(|_| from_run_queue != ABSENT)?;
    let address = run_queue.address().wrapping_add_signed((from_run_queue as i32).into());
    Some(read_word(address) as u32)
}
