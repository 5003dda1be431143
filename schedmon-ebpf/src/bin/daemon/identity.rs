//! Keeps each slot's identity true, so that time goes to the group in which it was spent.
//!
//! When a thread's group changes, its sums so far are reported under the old one. A rename or a
//! move has one tracepoint for a whole process, and no program can walk its threads. So the task
//! that the tracepoint names is settled at once, and the machine's generation goes up. Every other
//! thread looks at itself before its next event, or in the next poll. It has done nothing since, so
//! it can still be settled as of the moment of the change.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::slot::{FormerGroup, Slot};
use schedmon_common::{Comm, GroupHash, GroupHasher, Nanos, State, ThreadIdentity};
use schedmon_ebpf::cgroup::Cgroup;
use schedmon_ebpf::kernel::{self, Task, read_once};
use schedmon_ebpf::sync::{atomic_add, barrier};
use schedmon_ebpf::{pids, throttle};

use crate::{report, slots};

/// `task_rename` comes before the name changes. For this long after it, the slot has the true name.
const RENAME_TAKES: Nanos = 1_000_000_000;

#[unsafe(no_mangle)]
static HASHER: GroupHasher =
    GroupHasher { seed: 0, thread_mask: 0, pid_mask: 0, tid_mask: 0, command: 0 };

/// How often a process of several threads has been moved or renamed.
static mut GENERATION: u64 = 0;

#[inline]
pub fn generation() -> u32 {
    // SAFETY: it is the low half of an aligned word that is only ever added to.
    unsafe { (&raw const GENERATION).cast::<u32>().read_volatile() }
}

#[btf_tracepoint(function = "task_rename")]
fn task_rename(context: BtfTracePointContext) {
    let (task, now) = (Task::argument(&context, 0), kernel::now());
    if let Some(slot) = slots::find_if_alive(task) {
        let mut name = [0_u64; 2];
        // SAFETY: it writes no more than the buffer's size.
        unsafe { bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), 16, context.arg(1)) };
        slot.renamed_at = now;
        update_as(task, slot, &bytemuck::cast(name), Cgroup::of(task).publish(), now);
    }
    if task.is_leader() {
        tell_siblings(task);
    }
}

/// After a move. Of a whole process it names only the leader.
#[btf_tracepoint(function = "cgroup_attach_task")]
fn cgroup_attach_task(context: BtfTracePointContext) {
    let (task, now) = (Task::argument(&context, 2), kernel::now());
    throttle::note_move(task, now);
    let owner = Cgroup::of(task).publish();
    if let Some(slot) = slots::find_if_alive(task) {
        update_as(task, slot, &name(task, slot, now), owner, now);
    }
    if context.arg::<u8>(3) != 0 {
        tell_siblings(task);
    }
}

#[inline]
fn tell_siblings(task: Task) {
    if task.has_siblings() {
        barrier();
        // SAFETY: the reference is used only for an atomic addition.
        atomic_add(unsafe { &mut *core::ptr::addr_of_mut!(GENERATION) }, 1);
    }
}

#[inline]
fn name(task: Task, slot: &Slot, now: Nanos) -> Comm {
    let is_fresh = slot.renamed_at != 0 && now.saturating_sub(slot.renamed_at) < RENAME_TAKES;
    if is_fresh { slot.identity.thread } else { task.name() }
}

/// Tells a new thread's slot whether its parent, the current task, is of the followed command.
#[inline]
pub fn inherit(slot: &mut Slot) {
    if read_once(&HASHER.command) != 0
        && let Some(parent) = slots::find(kernel::current())
    {
        slot.identity.group = parent.identity.group;
    }
}

/// Brings the slot's identity up to date. `owner` is the thread's pod or cgroup.
#[inline]
pub fn update(task: Task, slot: &mut Slot, owner: CgroupId, now: Nanos) {
    update_as(task, slot, &name(task, slot, now), owner, now);
}

#[inline(never)]
fn update_as(task: Task, slot: &mut Slot, thread: &Comm, owner: CgroupId, now: Nanos) {
    if slot.exiting != 0 {
        return;
    }
    let (tid, pid, cgroup) = (task.tid(), task.pid(), Cgroup::of(task).id());
    let mut identity =
        ThreadIdentity { cgroup, tid, pid, thread: *thread, process: *thread, ..slot.identity };
    let mut changed_at = now;
    if tid != pid {
        let leader = task.leader();
        identity.process = leader.name();
        if let Some(leader_slot) = slots::find_if_alive(leader) {
            identity.process = name(leader, leader_slot, now);
            if leader_slot.former.until > slot.former.until.max(slot.born)
                && is_of_process(&leader_slot.identity, &identity)
                && !is_of_process(&slot.identity, &identity)
            {
                changed_at = leader_slot.former.until;
            }
        }
    }
    let owner = (!task.is_kernel_thread()).then_some(owner);
    identity.group = read_once(&HASHER).hash(&identity, owner);
    if identity.group != slot.identity.group && slot.stack != 0 {
        settle(task, slot, changed_at);
    } else if slot.stack != 0 && is_named_alike(&slot.identity, &identity) {
        // A poll should not take a busy thread's cache line away for nothing.
        return;
    }
    slot.identity = identity;
}

#[inline]
fn words(name: Comm) -> [u64; 2] {
    bytemuck::cast(name)
}

#[inline]
fn is_same_name(one: Comm, other: Comm) -> bool {
    (words(one)[0] ^ words(other)[0]) | (words(one)[1] ^ words(other)[1]) == 0
}

#[inline]
fn is_of_process(one: &ThreadIdentity, other: &ThreadIdentity) -> bool {
    one.cgroup == other.cgroup && is_same_name(one.process, other.process)
}

#[inline]
fn is_named_alike(one: &ThreadIdentity, other: &ThreadIdentity) -> bool {
    one.tid == other.tid && is_same_name(one.thread, other.thread)
}

/// Closes the thread's account with the group that it leaves.
#[inline]
fn settle(task: Task, slot: &mut Slot, at: Nanos) {
    // A thread that has yet to be woken for the first time has nothing to settle.
    if State::is_alive(task.state_bits()) {
        report::send_regrouped(task, slot, at);
        slot.epoch = slot.epoch.wrapping_add(1);
        slot.former =
            FormerGroup { group: slot.identity.group, from: slot.former.until, until: at };
        slot.marks.regrouped = 1;
        // A poll that sees the new identity must see the new epoch too.
        barrier();
    }
}

/// For a task that is not idle.
#[inline(always)]
pub fn group_without_slot(task: Task) -> GroupHash {
    if !pids::are_namespaced() {
        GroupHash::UNKNOWN
    } else if task.is_kernel_thread() {
        GroupHash::KERNEL_OUTSIDE
    } else {
        GroupHash::OUTSIDE
    }
}

/// A copy may have been torn by a change. A hash of the copy itself never names it wrongly.
#[inline]
pub fn rehash(copy: &ThreadIdentity) -> GroupHash {
    read_once(&HASHER).rehash(copy, copy.group)
}
