//! A thread's birth, its adoption if it is older than the daemon, and its death.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use schedmon_common::ledger::Ledger;
use schedmon_common::loss::Loss;
use schedmon_common::slot::{Slot, StateAndReason};
use schedmon_common::{Nanos, Reason, State, ThreadId};
use schedmon_ebpf::cgroup::Cgroup;
use schedmon_ebpf::kernel::{self, Task, read_once};
use schedmon_ebpf::sync::barrier;
use schedmon_ebpf::{global, reason, throttle};

use crate::{entitlement, identity, log, losses, report, slots, wakers};

/// In the parent, with no lock held: the place to allocate.
#[btf_tracepoint(function = "task_newtask")]
fn task_newtask(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if task.is_outside() {
        return;
    }
    let Some(slot) = slots::claim_for_new(task) else {
        losses::count(Loss::Allocation);
        debug!(&context, "no memory for the slot of thread {}", task.host_tid());
        return;
    };
    identity::inherit(slot);
    begin(task, slot, State::Woken, kernel::now());
    slots::publish(slot, task.stack());
}

/// Only now does the thread have its CPU, and only now can it run. That CPU's lock is held.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    let Some(slot) = slots::find(task) else { return };
    let now = log::cpu(task.cpu()).map_or_else(kernel::now, |cpu| log::now(cpu, task.run_queue()));
    (slot.born, slot.ledger) = (now, Ledger::new(State::Woken, now));
    throttle::begin_wait(task, &mut slot.throttle, now);
    wakers::on_fork(slot);
}

/// The thread can still run and sleep after this, but its leader and its cgroup may be gone by
/// its last switch.
#[btf_tracepoint(function = "sched_process_exit")]
fn sched_process_exit(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(slot) = slots::find(task) {
        identity::update(task, slot, Cgroup::of(task).publish(), kernel::now());
        entitlement::note_priority(task, slot);
        slot.exiting = 1;
    }
}

/// Starts an empty slot.
#[inline]
fn begin(task: Task, slot: &mut Slot, state: State, now: Nanos) {
    reason::prepare();
    (slot.born, slot.ledger) = (now, Ledger::new(state, now));
    (slot.identity.id, slot.marks.generation) =
        (ThreadId::new(task.tid(), now), identity::generation());
    throttle::begin_wait(task, &mut slot.throttle, now);
    identity::update(task, slot, Cgroup::of(task).publish(), now);
    entitlement::note_priority(task, slot);
}

/// For a thread that predates the daemon, or got no memory at its birth.
#[inline]
pub fn adopt(task: Task) -> Option<&'static mut Slot> {
    throttle::note_run_queue(task);
    // In this order, the stack is that of a thread that was still alive.
    let (stack, state) = (task.stack(), task.present_state()?);
    let Some(slot) = slots::claim(task, stack) else {
        losses::count(Loss::Allocation);
        return None;
    };
    begin(task, slot, state, kernel::now());
    // Its first event takes the state that was found into the ledger. A poll never writes there.
    (slot.adopted, slot.awaits_first_event) = (1, 1);
    slot.found_in = StateAndReason::new(state, Reason::Other);
    slot.marks.generation = slot.marks.generation.wrapping_sub(1);
    slots::publish(slot, stack);
    look_again(task, slot);
    Some(slot)
}

/// The look at an adopted thread may have fallen between an event that the programs could not see
/// yet and its effect. A sleeper ends its sleep only with an event, so that finding is final. One
/// that seemed to run or to be queued is looked at in each poll, until its first event.
#[inline]
pub fn confirm_first_state(task: Task, slot: &mut Slot) {
    if slot.awaits_first_event != 0 && !slot.found_in.state().is_asleep() {
        look_again(task, slot);
    }
}

#[inline(never)]
fn look_again(task: Task, slot: &mut Slot) {
    let Some(state) = task.present_state() else { return };
    let found = StateAndReason::new(state, reason::of(task, state));
    barrier();
    // An event that led to this state has taken the last finding by now.
    if read_once(&slot.awaits_first_event) != 0 {
        slot.found_in = found;
    }
}

/// Before an event, for a slot whose generation is not the machine's.
#[cold]
#[inline(never)]
pub fn catch_up(task: Task, slot: &mut Slot, now: Nanos) {
    slot.marks.generation = identity::generation();
    if slot.awaits_first_event != 0 {
        slot.ledger = slot.present_ledger();
        barrier();
        slot.awaits_first_event = 0;
    }
    identity::update(task, slot, Cgroup::of(task).owner(), now);
}

#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn on_last_switch(slot: *mut Slot, now: Nanos) -> u32 {
    if let Some(slot) = global::argument(slot) {
        report::send_last(kernel::current(), slot, now);
        slots::release(slot);
    }
    global::no_result()
}
