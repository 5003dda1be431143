//! A thread's birth, its changes of name and cgroup, and its death.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_probe_read_kernel_str, bpf_ringbuf_query};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use schedmon_common::culprit::Holder;
use schedmon_common::ledger::Ledger;
use schedmon_common::record::{Loss, Record};
use schedmon_common::{Comm, Nanos, State, Tagging, ThreadId, Who};
use schedmon_ebpf::cgroup::Cgroup;
use schedmon_ebpf::kernel::{self, Task};
use schedmon_ebpf::throttle;

use crate::change;
use crate::maps::{self, EXITS, EXITS_BYTES, RECORDS};

#[unsafe(no_mangle)]
static TAGGING: Tagging = Tagging { seed: 0, thread_mask: 0, pid_mask: 0, tid_mask: 0 };

/// In the parent, with no lock held: the place to allocate.
#[btf_tracepoint(function = "task_newtask")]
fn task_newtask(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    let Some(record) = RECORDS.get_or_create(task, None) else {
        maps::count(Loss::Allocation);
        debug!(&context, "no memory for the record of thread {}", task.tid());
        return;
    };
    begin(task, record, State::Woken, kernel::now());
    identify(task, record, task.name());
}

/// Only now does the thread have its CPU, and only now can it run.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(record) = RECORDS.get(task) {
        change(record, |record| enter(task, record, State::Woken, kernel::now()));
    }
}

/// Before the name changes, on `exec` too.
#[btf_tracepoint(function = "task_rename")]
fn task_rename(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(record) = RECORDS.get(task) {
        let mut name = [0_u64; 2];
        // SAFETY: it writes no more than the buffer's size.
        unsafe { bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), 16, context.arg(1)) };
        identify(task, record, bytemuck::cast(name));
    }
}

/// After a move. Of a whole process it names only the leader; the next poll finds the others.
#[btf_tracepoint(function = "cgroup_attach_task")]
fn cgroup_attach_task(context: BtfTracePointContext) {
    let task = Task::argument(&context, 2);
    if let Some(record) = RECORDS.get(task) {
        identify(task, record, task.name());
        if record.ledger.state().is_runqueue() {
            throttle::follow_to_cgroup(task, &mut record.wait, kernel::now());
        }
    }
}

/// The thread can still run and sleep after this, but its leader and its cgroup may be gone by
/// its last switch.
#[btf_tracepoint(function = "sched_process_exit")]
fn sched_process_exit(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(record) = RECORDS.get(task) {
        identify(task, record, task.name());
        record.exiting = 1;
    }
}

/// Starts a record whose totals are zero.
#[inline]
pub fn begin(task: Task, record: &mut Record, state: State, now: Nanos) {
    record.sent = Record::NEVER_SENT;
    record.who.id = ThreadId::new(task.tid(), now);
    enter(task, record, state, now);
}

/// Puts a thread that has no past into `state`.
#[inline]
pub fn enter(task: Task, record: &mut Record, state: State, now: Nanos) {
    record.ledger = Ledger::new(state, now);
    throttle::begin_wait(task, &mut record.wait, now);
}

/// Brings the record's identity up to date, and gives a copy that no other CPU can change.
#[inline]
pub fn identify(task: Task, record: &mut Record, thread: Comm) -> Who {
    if record.exiting != 0 {
        return record.who;
    }
    let (tid, pid, cgroup) = (task.tid(), task.pid(), Cgroup::of(task));
    let owner = cgroup.publish();
    let process = if tid == pid { thread } else { task.leader().name() };
    let kernel = task.is_kernel_thread();
    let mut who =
        Who { cgroup: cgroup.id(), tid, pid, thread, process, kernel: kernel.into(), ..record.who };
    who.tag = kernel::read_once(&TAGGING).tag(&who);
    let holder = Holder { tag: who.tag, owner: if kernel { Holder::KERNEL_OWNER } else { owner } };
    // A poll should not take a busy thread's hot cache line away for nothing.
    if record.holder != holder {
        record.holder = holder;
    }
    record.who = who;
    who
}

/// At a thread's last switch, so that one that lived between two polls is counted too.
#[inline(never)]
pub fn send_last(record: &Record) {
    // SAFETY: `EXITS` is a ring buffer.
    let waiting = unsafe {
        bpf_ringbuf_query((&raw const EXITS).cast_mut().cast(), BPF_RB_AVAIL_DATA.into())
    };
    // The next poll takes a few exits along; only many are worth waking the daemon for.
    let wakeup =
        if waiting >= EXITS_BYTES as u64 / 16 { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    if EXITS.output(record, wakeup.into()).is_err()
        && let Some(spill) = maps::spill()
    {
        spill.totals.absorb(&record.totals);
        maps::count(Loss::ExitRingFull);
    }
}
