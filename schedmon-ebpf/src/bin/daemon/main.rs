//! The always-on programs: they keep the ledger of every thread.

#![no_std]
#![no_main]
#![expect(clippy::needless_pass_by_value, reason = "aya passes a program its context by value")]

mod culprits;
mod lifetime;
mod maps;
mod poll;
mod slow;

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use maps::{Cpu, RECORDS};
use schedmon_common::culprit::Holder;
use schedmon_common::layout::ABSENT;
use schedmon_common::ledger::Interval;
use schedmon_common::record::{Loss, Record};
use schedmon_common::{Nanos, State};
use schedmon_ebpf::kernel::{self, Switch, Task};
use schedmon_ebpf::sync::barrier;
use schedmon_ebpf::{layout, throttle};

/// Under the run-queue lock, with interrupts off.
#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) {
    let (switch, number) = (Switch(&context), kernel::this_cpu());
    let Some(cpu) = maps::cpu(number) else { return };
    let now = match throttle::run_queue_of(switch.incoming()) {
        Some(run_queue) => cpu.clock.now(run_queue.field(layout!(rq_clock)), kernel::now),
        None => kernel::now(),
    };
    cpu.history.current = with_record(switch.outgoing(), |task, record| {
        if record.ledger.state() != State::Running {
            make_up_switch_in(task, record, cpu, number, now);
        }
        switch_out(task, record, switch.outgoing_state(), now);
    });
    let incoming =
        with_record(switch.incoming(), |task, record| switch_in(task, record, cpu, number, now));
    cpu.history.switch(now, incoming);
}

/// Under the lock of the run queue that the thread joins. The current task is somebody else.
#[btf_tracepoint(function = "sched_wakeup")]
fn sched_wakeup(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    // A thread that wakes itself holds no lock, but it is not asleep either.
    let Some(record) = RECORDS.get(task).filter(|record| record.ledger.state().is_asleep()) else {
        return;
    };
    let now = if let Some(run_queue) = throttle::run_queue_of(task)
        && let Some(cpu) = maps::cpu(run_queue.field(layout!(rq_cpu)))
    {
        cpu.clock.now(run_queue.field(layout!(rq_clock)), kernel::now)
    } else {
        kernel::now()
    };
    change(record, |record| {
        if let Some(sleep) = record.ledger.wake(now) {
            book(record, &sleep);
            slow::notice(task, record, &sleep);
            throttle::begin_wait(task, &mut record.wait, sleep.end());
        }
    });
}

/// Before the move. For a queued thread, the lock of the run queue that it leaves is held.
#[btf_tracepoint(function = "sched_migrate_task")]
fn sched_migrate_task(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if task.is_queued()
        && let Some(record) = RECORDS.get(task)
        && record.ledger.state().is_runqueue()
        && let Some(from) = throttle::cpu_of(task).and_then(maps::cpu)
        && let Some(to) = maps::cpu(context.arg(1))
    {
        let now = kernel::now();
        change(record, |record| {
            slow::notice_migration(task, record, now);
            end_leg(task, record, from, now);
            throttle::begin_leg_after_migration(
                task,
                &mut record.wait,
                from.run_queue,
                (context.arg(1), to.run_queue),
                now,
            );
        });
    }
}

#[inline]
fn switch_out(task: Task, record: &mut Record, into: Option<State>, now: Nanos) {
    let run = record.ledger.switch_out(now, into.unwrap_or(State::Other));
    book(record, &run);
    match into {
        Some(State::Preempted) => throttle::begin_wait(task, &mut record.wait, run.end()),
        Some(_) => {}
        None => lifetime::send_last(record),
    }
}

#[expect(clippy::inline_always, reason = "it runs at every switch, and has two callers")]
#[inline(always)]
fn switch_in(task: Task, record: &mut Record, cpu: &mut Cpu, number: u32, now: Nanos) {
    if record.last_cpu != number + 1 {
        record.totals.migrations =
            record.totals.migrations.wrapping_add((record.last_cpu != 0).into());
        record.last_cpu = number + 1;
    }
    let mut wait = record.ledger.switch_in(now);
    if wait.state.is_runqueue() {
        end_leg(task, record, cpu, wait.end());
        if record.wait.throttled > 0 {
            let throttled;
            (throttled, wait) = wait.split_throttled(record.wait.throttled);
            book(record, &throttled);
            slow::notice(task, record, &throttled);
            if wait.length == 0 {
                return;
            }
        }
    }
    book(record, &wait);
    slow::notice(task, record, &wait);
}

/// For a thread whose switch-in went missing. The kernel's own statistics say when that was.
#[inline(never)]
fn make_up_switch_in(task: Task, record: &mut Record, cpu: &mut Cpu, number: u32, now: Nanos) {
    let arrival = layout!(task_last_arrival);
    if let Some(run_queue) = throttle::run_queue_of(task).filter(|_| arrival != ABSENT) {
        let ran = run_queue.field::<Nanos>(layout!(rq_clock)).saturating_sub(task.field(arrival));
        maps::count(Loss::MissedEvent);
        switch_in(task, record, cpu, number, now.saturating_sub(ran));
    }
}

/// Settles the part of a run-queue wait that was spent on `cpu`: first the quota, then whoever
/// held the CPU.
#[inline]
fn end_leg(task: Task, record: &mut Record, cpu: &mut Cpu, now: Nanos) {
    let throttled = throttle::in_leg(task, &record.wait, now);
    record.wait.throttled += throttled;
    culprits::blame(record, cpu, now, now.saturating_sub(record.wait.leg_start) - throttled);
}

#[inline]
fn book(record: &mut Record, interval: &Interval) {
    if interval.missed_event {
        maps::count(Loss::MissedEvent);
    }
    record.totals.book(interval);
}

/// Changes the record of a task that has one, and tells what that task is to those who wait.
#[inline]
fn with_record(task: Task, update: impl FnOnce(Task, &mut Record)) -> Holder {
    // Nothing ever gives an idle task a record.
    let Some(record) = RECORDS.get(task) else {
        return if task.tid() == 0 { Holder::IDLE } else { Holder::UNKNOWN };
    };
    change(record, |record| update(task, record));
    record.holder
}

/// The writer's side of a sequence count; `poll` is the reader.
#[inline]
fn change(record: &mut Record, update: impl FnOnce(&mut Record)) {
    let version = record.version | 1;
    record.version = version;
    barrier();
    update(record);
    barrier();
    record.version = version.wrapping_add(1);
}
