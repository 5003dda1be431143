//! The task iterator. It reports every thread, and adopts those that have no slot.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::State;
use schedmon_common::slot::Listed;
use schedmon_ebpf::cgroup::Cgroup;
use schedmon_ebpf::iter::TaskIter;
use schedmon_ebpf::kernel::{self, Task};
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{layout, reason};

use crate::{entitlement, identity, interrupts, lifetime, memory, quota, report, slots, slow};

/// A report is too large for the stack. Only one poll runs at a time.
#[btf_map]
static SCRATCH: Array<Listed, 1> = Array::new();

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn poll(iter: &TaskIter) -> i32 {
    match iter.task() {
        // A zombie is still listed after its last report.
        Some(task) if is_alive(task) => visit(iter, task),
        Some(_) => {}
        None => slow::on_end_of_poll(),
    }
    0
}

#[inline]
fn is_alive(task: Task) -> bool {
    State::is_alive(task.state_bits())
}

#[inline]
fn visit(iter: &TaskIter, task: Task) {
    let Some(listed) = value(SCRATCH.get_ptr_mut(0)) else { return };
    let Some(slot) = slots::find_if_alive(task).or_else(|| lifetime::adopt(task)) else { return };
    lifetime::confirm_first_state(task, slot);
    let (owner, now) = (Cgroup::of(task).publish(), kernel::now());
    // A poll can be preempted, and a dead thread's slot may be another's by then.
    if !is_alive(task) {
        return;
    }
    identity::update(task, slot, owner, now);
    entitlement::note_priority(task, slot);
    entitlement::allowed_cpus(task, &mut listed.cpus);
    entitlement::cpuset_cpus(task, &mut listed.cpuset);
    (listed.cpu, listed.priority) = (task.cpu(), task.field(layout!(task_prio)));
    quota::read(iter, task, &mut listed.task_group);
    report::fill(task, slot, now, &mut listed.report);
    if listed.report.state == State::Running as u8 {
        interrupts::add_open_run(task, &mut listed.report.totals.lost);
    }
    memory::add_open_reclaim(task, slot, now, &mut listed.report.totals.lost);
    if let Some(reason) = reason::corrected(task, &slot.present_ledger(), now) {
        listed.report.reason = reason as u8;
    }
    if is_alive(task) && iter.write(listed) && quota::write(iter, &listed.task_group) {
        if slot.reported == 0 {
            slot.reported = 1;
        }
        slow::on_poll(task, slot);
    }
}
