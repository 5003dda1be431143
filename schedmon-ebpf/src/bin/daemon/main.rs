//! The always-on programs. They keep a slot for each thread, and log each switch.
//!
//! This file is the path that nearly every sleep and switch takes. It does bounded work, in a
//! straight line. Each of its three steps checks that all is as usual, and otherwise gives false and
//! leaves the event to [`general`].

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya passes a program its context by value")]
#![expect(clippy::inline_always, reason = "a call on this path costs as much as its body")]

mod disks;
mod entitlement;
mod exchanges;
mod general;
mod identity;
mod interrupts;
mod lifetime;
mod log;
mod losses;
mod memory;
mod poll;
mod quota;
mod report;
mod slots;
mod slow;
mod wakers;

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::ledger::Ledger;
use schedmon_common::log::{Cpu, Record};
use schedmon_common::lost::LostTo;
use schedmon_common::slot::Slot;
use schedmon_common::{GroupHash, Nanos, State, ThreadId, unlikely};
use schedmon_ebpf::kernel::{self, Switch, Task};
use schedmon_ebpf::sync::reload;
use schedmon_ebpf::{reason, throttle};

/// In the waker, or in an interrupt. The wakee may still be leaving another CPU.
#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(context: BtfTracePointContext) {
    let wakee = Task::argument(&context, 0);
    wakers::on_waking(wakee);
    slow::on_waking(&context, wakee);
}

/// Under the lock of the run queue that the thread joins.
#[btf_tracepoint(function = "sched_wakeup")]
fn sched_wakeup(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    let Some(cpu) = log::cpu(task.cpu()) else { return };
    let Some(slot) = slots::find_thread(task) else { return wakers::forget(task, cpu) };
    if !wake(task, slot, cpu) {
        general::wake(task, slot, cpu);
    }
}

/// Under the run-queue lock, with interrupts off.
#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) {
    let switch = Switch(&context);
    let Some(cpu) = log::cpu(kernel::this_cpu()) else { return };
    let incoming = switch.incoming();
    throttle::note_run_queue_at_switch(incoming);
    let run_queue = incoming.run_queue();
    let now = log::now(cpu, run_queue);
    let stolen = interrupts::on_switch(run_queue, &mut cpu.lost, now);

    let outgoing = switch.outgoing();
    if outgoing.is_idle() {
        log::draft(cpu, now).set_outgoing(GroupHash::IDLE);
    } else if let Some(slot) = slots::find_thread(outgoing) {
        if unlikely!(stolen, !=, 0) {
            slot.totals.lost.add(LostTo::Steal, stolen);
        }
        if !switch_out(&switch, slot, cpu, now) {
            general::switch_out(outgoing, slot, switch.outgoing_state(), cpu, now);
        }
    } else {
        log::draft(cpu, now).set_outgoing(identity::group_without_slot(outgoing));
    }
    reload(cpu);

    let incoming = switch.incoming();
    let group = if incoming.is_idle() {
        GroupHash::IDLE
    } else if let Some(slot) = slots::find_thread(incoming) {
        if !switch_in(incoming, slot, cpu, now) {
            general::switch_in(incoming, slot, cpu);
        }
        return;
    } else {
        identity::group_without_slot(incoming)
    };
    cpu.draft.set_incoming(ThreadId::NONE, group);
    log::append_draft(cpu);
}

#[inline(always)]
fn wake(task: Task, slot: &mut Slot, cpu: &mut Cpu) -> bool {
    if !slot.is_in_usual_sleep(identity::generation()) {
        return false;
    }
    let now = log::now(cpu, task.run_queue());
    let Some(sleep) = slot.usual_sleep(now) else { return false };
    if slow::is_slow(&sleep.interval) {
        return false;
    }
    slot.end_sleep(sleep);
    throttle::begin_wait(task, &mut slot.throttle, now);
    wakers::on_wakeup(task, slot, cpu, sleep.interval.length);
    true
}

/// Starts the CPU's draft.
#[inline(always)]
fn switch_out(switch: &Switch, slot: &mut Slot, cpu: &mut Cpu, now: Nanos) -> bool {
    let Some(run) = slot.usual_run(identity::generation(), now) else { return false };
    let mut next = Ledger::new(State::Sleeping, now);
    if switch.is_plain_sleep() {
        reason::note(switch.outgoing(), &mut next, &mut slot.descriptor, now);
    } else if switch.is_preemption() {
        next = Ledger::new(State::Preempted, now);
        throttle::begin_wait(switch.outgoing(), &mut slot.throttle, now);
    } else {
        return false;
    }
    cpu.draft = slot.end_run(run, next);
    true
}

/// Finishes the draft and appends it.
#[inline(always)]
fn switch_in(task: Task, slot: &mut Slot, cpu: &mut Cpu, now: Nanos) -> bool {
    wakers::on_switch_in(task, slot, &mut cpu.draft);
    let Some(place) = log::next_place(cpu) else { return false };
    let Some(wait) = slot.usual_wait(identity::generation(), now) else { return false };
    if throttle::has_changed(task, &slot.throttle)
        || slow::is_slow(&wait.interval) && !slow::is_past_limit(slot, &wait.interval)
    {
        return false;
    }
    log::write(cpu, place, &slot.end_wait(wait, task.cpu()));
    true
}

/// Before the move: of a thread that is being woken, in its waker, or of a queued one, under the
/// lock of the run queue that it leaves.
#[btf_tracepoint(function = "sched_migrate_task")]
fn sched_migrate_task(context: BtfTracePointContext) {
    let task = Task::argument(&context, 0);
    if State::is_waking(task.state_bits()) {
        wakers::on_migration(task);
    } else if task.is_queued()
        && let Some(slot) = slots::find(task)
        && slot.present_ledger().state().is_runqueue()
        && let Some(cpu) = log::cpu(kernel::this_cpu())
    {
        let now = kernel::now();
        general::catch_up(task, slot, now);
        let start = slot.ledger.open(now).start;
        throttle::follow_to_cpu(task, &mut slot.throttle, context.arg(1), start, now);
        slot.marks.migrated = 1;
        cpu.draft = Record::migration(now, slot.identity.id, task.cpu());
        log::append_draft(cpu);
    }
}
