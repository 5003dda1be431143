//! Which threads are traced.
//!
//! Ids decide who gets a ledger. Names and cgroups can change, so they are checked at each
//! interval, against verdicts that user space keeps here. Until it has given one, the intervals go
//! to user space to be judged, so nothing is missed and no glob is matched in the kernel.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use schedmon_common::ledger::Ledger;
use schedmon_common::waits::traced::{Identity, Loss, ROOT_PROCESS, Span};
use schedmon_common::{State, ThreadId};
use schedmon_ebpf::cgroup::Cgroup;
use schedmon_ebpf::iter::TaskIter;
use schedmon_ebpf::kernel::{self, Task, current};
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{reason, throttle};

use crate::join_queue;
use crate::maps::{self, RECORDS, ROOTS, Record, VERDICTS};

/// Starts the ledgers of the threads that are already there.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn adopt_tasks(iter: &TaskIter) -> i32 {
    let Some(task) = iter.task() else { return 0 };
    throttle::note_run_queue(task);
    if State::is_alive(task.state_bits())
        && is_chosen(task, false)
        && let Some(state) = task.present_state()
        && let Some(record) = begin(task, state, Span::PREDATES)
        // It may have switched before its record existed.
        && let Some(state) = task.present_state()
        && let reason = reason::of(task, state)
        && kernel::read_once(&record.flags) == Span::PREDATES
    {
        let mut ledger = Ledger::new(state, kernel::now());
        ledger.set_reason(reason);
        record.ledger = ledger;
    }
    0
}

/// In the parent, with no lock held: the place to allocate.
#[btf_tracepoint(function = "task_newtask")]
fn task_newtask(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if is_chosen(task, RECORDS.get(current()).is_some()) {
        begin(task, State::Woken, 0);
    }
}

/// Only now does the thread have its CPU, and only now can it run.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(record) = RECORDS.get(task) {
        let now = kernel::now();
        record.ledger = Ledger::new(State::Woken, now);
        join_queue(task, record, now);
    }
}

/// What the command's process did before this was `task-state`'s doing.
#[btf_tracepoint(function = "sched_process_exec")]
fn sched_process_exec(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if task.pid() == setting!(command) {
        begin(task, State::Running, 0);
    }
}

#[btf_tracepoint(function = "sched_process_exit")]
fn sched_process_exit(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(record) = RECORDS.get(task) {
        record.last_identity = identity(task, record);
        (record.last_ids, record.exiting) = ([task.tid(), task.pid()], 1);
        if setting!(by_identity) != 0 {
            Cgroup::of(task).publish();
        }
    }
}

#[inline]
fn is_chosen(task: Task, parent_is_traced: bool) -> bool {
    let (tid, pid) = (task.tid(), task.pid());
    // Printing its own waits would make more of them. Outside the pid namespace, a tid is 0.
    if pid == setting!(own_pid) || tid == 0 {
        return false;
    }
    setting!(by_id) == 0
        || parent_is_traced
        || ROOTS.get_ptr(tid).is_some()
        || value(ROOTS.get_ptr_mut(pid)).is_some_and(|root| *root == ROOT_PROCESS)
}

/// Leaves a ledger that has already begun as it is.
#[inline]
fn begin(task: Task, state: State, flags: u32) -> Option<&'static mut Record> {
    reason::prepare();
    let now = kernel::now();
    let mut first = Record {
        ledger: Ledger::new(state, now),
        flags,
        switched_in: now,
        id: ThreadId::new(task.tid(), now),
        ..Record::zeroed()
    };
    join_queue(task, &mut first, now);
    let record = RECORDS.get_or_create(task, Some(&first)).or_else(|| RECORDS.get(task));
    if record.is_none() {
        maps::count(Loss::Allocation);
    }
    record
}

#[inline]
pub fn identity(task: Task, record: &Record) -> Identity {
    if record.exiting != 0 {
        return record.last_identity;
    }
    Identity { cgroup: Cgroup::of(task).id(), thread: task.name(), process: task.leader().name() }
}

/// `None` until user space has judged.
#[inline]
pub fn verdict(task: Task, record: &Record) -> Option<bool> {
    if setting!(by_identity) == 0 { Some(true) } else { look_up(task, record) }
}

#[inline(never)]
fn look_up(task: Task, record: &Record) -> Option<bool> {
    value(VERDICTS.get_ptr_mut(identity(task, record))).map(|verdict| *verdict != 0)
}

#[inline]
pub fn is_rejected(task: Task, record: &Record) -> bool {
    verdict(task, record) == Some(false)
}
