//! The programs of `task-state` and `stuck`. They keep a ledger for the selected threads, tally
//! its intervals, and send only the waits that are over the threshold.

#![no_std]
#![no_main]
#![expect(clippy::needless_pass_by_value, reason = "aya passes a program its context by value")]

/// A field of the [`Settings`](schedmon_common::waits::traced::Settings).
macro_rules! setting {
    ($field:ident) => {
        schedmon_ebpf::kernel::read_once(&$crate::maps::SETTINGS.$field)
    };
}

mod maps;
mod report;
mod selection;
mod sockets;
mod user_stack;

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use maps::{RECORDS, Record};
use schedmon_common::ledger::Interval;
use schedmon_common::waits::Waking;
use schedmon_common::waits::traced;
use schedmon_common::{Nanos, State};
use schedmon_ebpf::kernel::{self, Switch, Task};
use schedmon_ebpf::{reason, throttle, waits};

#[inline]
fn is_reported(state: State) -> bool {
    setting!(states) >> state as u32 & 1 != 0
}

/// Under the run-queue lock, with interrupts off.
#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) {
    let switch = Switch(&context);
    let (outgoing, incoming) = (switch.outgoing(), switch.incoming());
    throttle::note_run_queue_at_switch(incoming);
    // The clock costs as much as the rest, so it is not read for threads that are not traced.
    let mut now = 0;
    if let Some(record) = RECORDS.get(outgoing) {
        now = kernel::now();
        switch_out(outgoing, record, switch.outgoing_state().unwrap_or(State::Other), now);
        record.switch_out = seen(now, incoming);
    }
    if let Some(record) = RECORDS.get(incoming) {
        switch_in(incoming, record, outgoing, if now == 0 { kernel::now() } else { now });
    }
}

#[inline]
fn seen(now: Nanos, other: Task) -> traced::Switch {
    traced::Switch { time: now, cpu: kernel::this_cpu().into(), other: waits::describe(other) }
}

#[inline]
fn switch_out(task: Task, record: &mut Record, into: State, now: Nanos) {
    if record.ticket != 0 {
        user_stack::left_unsent(task, record, into);
    }
    if record.ledger.state() != State::Running {
        recover_switch_in(task, record, now);
    }
    let run = record.ledger.switch_out(now, into);
    report::finished(task, record, &run, None);
    if into == State::Preempted {
        join_queue(task, record, now);
    } else if is_reported(into) {
        reason::note(task, &mut record.ledger, &mut record.descriptor, now);
    }
}

#[expect(
    clippy::inline_always,
    reason = "older kernels allow eight frames, and this path has them"
)]
#[inline(always)]
fn recover_switch_in(task: Task, record: &mut Record, now: Nanos) {
    if let Some(wait) = task.arrival(now).and_then(|then| record.ledger.recover_switch_in(then)) {
        end_wait(task, record, &wait, None);
    }
}

#[inline]
fn end_wait(task: Task, record: &mut Record, wait: &Interval, previous: Option<Task>) {
    if wait.state.is_runqueue() && is_reported(State::Throttled) {
        record.throttled = throttle::so_far(task, &record.throttle, wait.start, wait.end());
    }
    report::finished(task, record, wait, previous);
}

#[inline]
fn switch_in(task: Task, record: &mut Record, previous: Task, now: Nanos) {
    let wait = record.ledger.switch_in(now);
    end_wait(task, record, &wait, Some(previous));
    record.switched_in = now;
}

#[inline]
fn join_queue(task: Task, record: &mut Record, now: Nanos) {
    if is_reported(State::Throttled) {
        throttle::begin_wait(task, &mut record.throttle, now);
    }
}

/// In the waker. It can run at the same time as the wakee's switch, so it only reads the record.
#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(context: BtfTracePointContext) {
    let wakee = Task::argument(&context, 0);
    let Some(record) = RECORDS.get(wakee) else { return };
    let now = kernel::now();
    let sleep = record.ledger.open(now);
    let wanted = if sleep.state.is_asleep() {
        (is_reported(sleep.state) || is_reported(State::Woken))
            && Waking::is_wanted(sleep.length, setting!(threshold))
    } else {
        // It may be on its way off the CPU, into the shortest of sleeps.
        setting!(threshold) == 0
    };
    if wanted && !selection::is_rejected(wakee, record) {
        waits::note_waking(&context, wakee, now, sockets::direction(wakee));
        if setting!(stacks) != 0 {
            user_stack::send_waker_s(&context, record.id, now);
        }
    }
}

#[btf_tracepoint(function = "sched_wakeup")]
fn sched_wakeup(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    let Some(record) = RECORDS.get(task) else { return };
    let now = kernel::now();
    reason::confirm(task, &mut record.ledger, now);
    if let Some(sleep) = record.ledger.wake(now) {
        report::finished(task, record, &sleep, None);
        join_queue(task, record, now);
    }
}

/// Attached only when run-queue waits are reported: a quota's clock is per CPU.
#[btf_tracepoint(function = "sched_migrate_task")]
fn sched_migrate_task(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if let Some(record) = RECORDS.get(task).filter(|record| record.ledger.state().is_runqueue()) {
        let now = kernel::now();
        let start = record.ledger.open(now).start;
        throttle::follow_to_cpu(task, &mut record.throttle, context.arg(1), start, now);
    }
}

/// Attached with it, as a quota is per cgroup too.
#[btf_tracepoint(function = "cgroup_attach_task")]
fn cgroup_attach_task(context: BtfTracePointContext) {
    throttle::note_move(Task::argument(&context, 2), kernel::now());
}
