//! The always-on programs. They keep a slot for each thread, and log each switch.
//!
//! This file is the path that every sleep and every switch takes. It does bounded work, and all
//! that is rare is behind [`unlikely!`] or a `#[cold]` call.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(clippy::needless_pass_by_value, reason = "aya passes a program its context by value")]
#![expect(clippy::inline_always, reason = "a call on this path costs as much as its body")]

mod disks;
mod entitlement;
mod exchanges;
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
use schedmon_common::hint::end_of_rare_code;
use schedmon_common::log::{Cpu, Length, Record};
use schedmon_common::loss::Loss;
use schedmon_common::lost::LostTo;
use schedmon_common::slot::Slot;
use schedmon_common::{GroupHash, Nanos, State, ThreadId, unlikely};
use schedmon_ebpf::kernel::{self, Object, Switch, Task};
use schedmon_ebpf::sync::reload;
use schedmon_ebpf::{global, offset, pids, reason, throttle};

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
    let is_local = wakers::is_local(task, cpu);
    let Some(slot) = slots::find(task) else { return };
    // Which sum grows depends on the ledger. Guessing it lets both cache misses overlap.
    kernel::read_once(&slot.totals.states[State::Sleeping as usize].sum);
    // A thread that wakes itself holds no lock, but it is not asleep either.
    if unlikely!(slot.ledger.state(), <, State::Sleeping) {
        if !slot.present_ledger().state().is_asleep() {
            return;
        }
        end_of_rare_code();
    }
    let now = now_on(cpu, task.run_queue());
    catch_up(task, slot, now);
    wakers::on_wakeup(task, slot, is_local, now);
    reason::confirm(task, &mut slot.ledger, now);
    if let Some(sleep) = slot.wake(now) {
        throttle::begin_wait(task, &mut slot.throttle, sleep.end());
        slow::on_wakeup(task, slot, &sleep);
        if unlikely!(sleep.state, !=, State::Sleeping) {
            disks::on_wakeup(task, slot, &sleep);
        }
    }
}

/// Under the run-queue lock, with interrupts off.
#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(context: BtfTracePointContext) {
    let (switch, number) = (Switch(&context), kernel::this_cpu());
    let (outgoing, incoming) = (switch.outgoing(), switch.incoming());
    let Some(cpu) = log::cpu(number) else { return };
    throttle::note_run_queue_at_switch(incoming);
    let run_queue = incoming.run_queue();
    let now = now_on(cpu, run_queue);
    // What is rare comes first, where the verifier reaches it on only a few paths.
    let stolen = interrupts::on_switch(run_queue, &mut cpu.lost, now);
    let mut incoming_slot = slots::find(incoming);
    if let Some(slot) = &mut incoming_slot {
        catch_up(incoming, slot, now);
    }
    let mut outgoing_slot = slots::find(outgoing);
    if let Some(slot) = &mut outgoing_slot {
        if unlikely!(stolen, !=, 0) {
            slot.totals.lost.add(LostTo::Steal, stolen);
        }
        catch_up(outgoing, slot, now);
        if unlikely!(slot.ledger.state() as u8 | slot.regrouped, !=, 0) {
            prepare_switch_out(*slot, now);
        }
    }
    let record = log::draft(cpu, now);
    match outgoing_slot {
        // The commonest switch gets a copy of its own, in which the state is a constant.
        Some(slot) if switch.is_plain_sleep() => {
            switch_out(outgoing, slot, Some(State::Sleeping), record);
        }
        Some(slot) => switch_out(outgoing, slot, switch.outgoing_state(), record),
        None => record.set_outgoing(group_without_slot(outgoing)),
    }
    reload(record);
    if let Some(slot) = incoming_slot {
        switch_in(incoming, slot, (number, cpu), record);
    } else {
        record.set_incoming(ThreadId::NONE, group_without_slot(incoming));
        log::append(cpu, record);
    }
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
        catch_up(task, slot, now);
        let start = slot.ledger.open(now).start;
        throttle::follow_to_cpu(task, &mut slot.throttle, context.arg(1), start, now);
        slot.migrated = 1;
        log::append(cpu, &mut Record::migration(now, slot.identity.id, task.cpu()));
    }
}

#[inline(always)]
fn switch_out(task: Task, slot: &mut Slot, into: Option<State>, record: &mut Record) {
    let run = slot.switch_out(into, record);
    match into {
        Some(State::Preempted) => throttle::begin_wait(task, &mut slot.throttle, run.end()),
        Some(_) => {
            reason::note(task, &mut slot.ledger, &mut slot.descriptor, run.end());
            if into != Some(State::Sleeping) && slot.ledger.state().is_uninterruptible() {
                memory::note_memory_stall(slot, run.end());
            }
            reload(&mut slot.ledger);
            record.set_outgoing_reason(slot.ledger.reason());
        }
        None => _ = lifetime::on_last_switch(slot, run.end()),
    }
}

/// Finishes the record and appends it.
#[inline(always)]
fn switch_in(task: Task, slot: &mut Slot, (number, cpu): (u32, &mut Cpu), record: &mut Record) {
    let throttled = if unlikely!((slot.ledger.state() as u32).wrapping_sub(1), >, 1) {
        losses::count(Loss::MissedEvent);
        0
    } else if throttle::has_changed(task, &slot.throttle) {
        let open = slot.ledger.open(record.time());
        throttle::so_far(task, &slot.throttle, open.start, open.end())
    } else {
        0
    };
    wakers::on_switch_in(task, slot);
    let wait = slot.switch_in(number, throttled, record);
    reload(record);
    slow::on_switch_in(task, slot, &wait, record);
    if !log::append(cpu, record) && !wait.missed_event {
        slot.totals.unlogged_wait += wait.length - throttled;
    }
}

/// At a switch, the current thread is the outgoing one.
#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn prepare_switch_out(slot: *mut Slot, now: Nanos) -> u32 {
    if let Some(slot) = global::argument(slot) {
        complete_the_log(kernel::current(), slot, now);
    }
    global::no_result()
}

/// Before a switch-out, logs what happened during the run and has no record yet: a switch-in that
/// was missed, and a part of the run that belongs to another group.
#[inline(always)]
fn complete_the_log(task: Task, slot: &mut Slot, now: Nanos) {
    let number = kernel::this_cpu();
    let Some(cpu) = log::cpu(number) else { return };
    if slot.ledger.state() != State::Running {
        let arrival = task.arrival(now);
        // A switch-in that follows no wait counts itself.
        if arrival.is_none() || slot.ledger.state().is_runqueue() {
            losses::count(Loss::MissedEvent);
        }
        if let Some(arrival) = arrival {
            let record = log::draft(cpu, slot.ledger.open(arrival).end());
            switch_in(task, slot, (number, cpu), record);
        }
    }
    let (run, former) = (slot.ledger.open(now), slot.former);
    if core::mem::take(&mut slot.regrouped) != 0 && (run.start..now).contains(&former.until) {
        let record = log::draft(cpu, former.until);
        record.set_outgoing(former.group);
        record.set_held(Length::new(former.until.saturating_sub(former.from.max(run.start))));
        record.set_incoming(slot.identity.id, slot.identity.group);
        log::append(cpu, record);
    }
}

#[inline(always)]
fn catch_up(task: Task, slot: &mut Slot, now: Nanos) {
    if unlikely!(slot.generation, !=, identity::generation()) {
        lifetime::catch_up(task, slot, now);
    }
}

#[inline(always)]
fn group_without_slot(task: Task) -> GroupHash {
    if task.is_idle() {
        GroupHash::IDLE
    } else if !pids::are_namespaced() {
        GroupHash::UNKNOWN
    } else if task.is_kernel_thread() {
        GroupHash::KERNEL_OUTSIDE
    } else {
        GroupHash::OUTSIDE
    }
}

/// The time by the clock of a CPU whose run-queue lock the caller holds.
#[inline(always)]
fn now_on(cpu: &mut Cpu, run_queue: Option<Object>) -> Nanos {
    match run_queue {
        Some(run_queue) => cpu.clock.now(run_queue.field(offset!(rq_clock)), kernel::now),
        None => kernel::now(),
    }
}
