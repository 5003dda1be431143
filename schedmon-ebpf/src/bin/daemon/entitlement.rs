//! What a thread has asked of the scheduler: its priority and its CPUs. No switch reads them.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use schedmon_common::cpus::CpuSet;
use schedmon_common::layout::ABSENT;
use schedmon_common::slot::Slot;
use schedmon_ebpf::kernel::{Object, Task, as_number, read_word};
use schedmon_ebpf::layout;

const SCHED_IDLE: u32 = 5;
const PRIO_OF_NICE_19: i32 = 139;
/// `cpu.idle` is looked for in this many cgroups, from the thread's own upwards.
const MOST_LEVELS: u32 = 16;

/// At a thread's birth, in each poll and at its exit. Its reports then carry the answer.
#[inline(never)]
pub fn note_priority(task: Task, slot: &mut Slot) {
    let is_low = u8::from(has_asked_to_come_last(task));
    // A poll should not take a busy thread's cache line away for nothing.
    if slot.low_priority != is_low {
        slot.low_priority = is_low;
    }
}

#[inline]
fn has_asked_to_come_last(task: Task) -> bool {
    task.field::<u32>(layout!(task_policy)) == SCHED_IDLE
        || task.field::<i32>(layout!(task_prio)) == PRIO_OF_NICE_19
        || !task.is_real_time() && is_in_idle_cgroup(task)
}

#[inline]
fn is_in_idle_cgroup(task: Task) -> bool {
    if layout!(tg_idle) == ABSENT || layout!(task_cfs_rq) == ABSENT {
        return false;
    }
    let mut group: Object = task.field::<Object>(layout!(task_cfs_rq)).field(layout!(cfs_rq_tg));
    for _ in 0..MOST_LEVELS {
        if group.field::<i32>(layout!(tg_idle)) > 0 {
            return true;
        }
        group = group.field(layout!(tg_parent));
        if group.address() == 0 {
            break;
        }
    }
    false
}

/// Its affinity, which its cpuset has already narrowed.
#[inline]
pub fn allowed_cpus(task: Task, cpus: &mut CpuSet) {
    for (word, first) in cpus.0.iter_mut().zip((0_u32..).step_by(64)) {
        let exists = first < layout!(possible_cpus);
        *word = if exists { task.field(layout!(task_cpus_mask) + first / 8) } else { 0 };
    }
}

/// The CPUs of its cpuset. Words past the machine's last CPU are left as they are.
#[inline]
pub fn cpuset_cpus(task: Task, cpus: &mut CpuSet) {
    if layout!(css_set_cpuset) == ABSENT {
        *cpus = CpuSet::ALL;
        return;
    }
    // The verifier knows only the state with which a cpuset begins.
    let state: Object = task.field::<Object>(layout!(task_cgroups)).field(layout!(css_set_cpuset));
    let mut mask = as_number(state.address()).wrapping_add(layout!(cpuset_cpus).into());
    if layout!(cpuset_cpus_is_pointer) != 0 {
        mask = read_word(mask);
    }
    let bytes = (layout!(possible_cpus).div_ceil(64) * 8).min(size_of::<CpuSet>() as u32);
    // SAFETY: it writes no more than the set's size, and fails on a bad address.
    unsafe { bpf_probe_read_kernel(cpus.0.as_mut_ptr().cast(), bytes, mask as *const _) };
}
