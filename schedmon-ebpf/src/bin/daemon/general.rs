//! A wakeup and the two halves of a switch, whatever is unusual about them.

use schedmon_common::log::{Cpu, Length};
use schedmon_common::loss::Loss;
use schedmon_common::slot::Slot;
use schedmon_common::{Nanos, State};
use schedmon_ebpf::kernel::{self, Task};
use schedmon_ebpf::sync::reload;
use schedmon_ebpf::{global, reason, throttle};

use crate::{disks, identity, lifetime, log, losses, memory, slow, wakers};

#[cold]
#[inline(never)]
pub fn wake(task: Task, slot: &mut Slot, cpu: &mut Cpu) {
    // A thread that wakes itself holds no lock, but it is not asleep either.
    if !slot.present_ledger().state().is_asleep() {
        return wakers::forget(task, cpu);
    }
    let now = log::now(cpu, task.run_queue());
    catch_up(task, slot, now);
    reason::confirm(task, &mut slot.ledger, now);
    if let Some(sleep) = slot.wake(now) {
        throttle::begin_wait(task, &mut slot.throttle, sleep.end());
        wakers::on_wakeup(task, slot, cpu, sleep.length);
        slow::on_wakeup(task, slot, &sleep);
        if sleep.state != State::Sleeping {
            disks::on_wakeup(task, slot, &sleep);
        }
    }
}

/// Starts the CPU's draft. `into` is `None` at the thread's last switch.
#[inline(always)]
pub fn switch_out(task: Task, slot: &mut Slot, into: Option<State>, cpu: &mut Cpu, now: Nanos) {
    catch_up(task, slot, now);
    if slot.ledger.state() != State::Running || slot.marks.regrouped != 0 {
        prepare_switch_out(slot, now);
    }
    let record = log::draft(cpu, now);
    let run = slot.switch_out(into, record);
    match into {
        Some(State::Preempted) => throttle::begin_wait(task, &mut slot.throttle, run.end()),
        Some(_) => {
            reason::note(task, &mut slot.ledger, &mut slot.descriptor, run.end());
            if slot.ledger.state().is_uninterruptible() {
                memory::note_memory_stall(slot, run.end());
            }
            reload(&mut slot.ledger);
            record.set_outgoing_reason(slot.ledger.reason());
        }
        None => _ = lifetime::on_last_switch(slot, run.end()),
    }
}

/// Finishes the draft and appends it.
#[inline(always)]
pub fn switch_in(task: Task, slot: &mut Slot, cpu: &mut Cpu) {
    catch_up(task, slot, cpu.draft.time());
    end_wait(task, slot, cpu);
}

#[cold]
#[inline(never)]
fn end_wait(task: Task, slot: &mut Slot, cpu: &mut Cpu) {
    let record = &mut cpu.draft;
    let throttled = if !slot.ledger.state().is_runqueue() {
        losses::count(Loss::MissedEvent);
        0
    } else if throttle::has_changed(task, &slot.throttle) {
        let open = slot.ledger.open(record.time());
        throttle::so_far(task, &slot.throttle, open.start, open.end())
    } else {
        0
    };
    wakers::on_switch_in(task, slot, record);
    let wait = slot.switch_in(kernel::this_cpu(), throttled, record);
    reload(record);
    slow::on_switch_in(task, slot, &wait, record);
    if !log::append_draft(cpu) && !wait.missed_event {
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
    let Some(cpu) = log::cpu(kernel::this_cpu()) else { return };
    if slot.ledger.state() != State::Running {
        let arrival = task.arrival(now);
        // A switch-in that follows no wait counts itself.
        if arrival.is_none() || slot.ledger.state().is_runqueue() {
            losses::count(Loss::MissedEvent);
        }
        if let Some(arrival) = arrival {
            log::draft(cpu, slot.ledger.open(arrival).end());
            end_wait(task, slot, cpu);
        }
    }
    let (run, former) = (slot.ledger.open(now), slot.former);
    if core::mem::take(&mut slot.marks.regrouped) != 0 && (run.start..now).contains(&former.until) {
        let record = log::draft(cpu, former.until);
        record.set_outgoing(former.group);
        record.set_held(Length::new(former.until.saturating_sub(former.from.max(run.start))));
        record.set_incoming(slot.identity.id, slot.identity.group);
        log::append_draft(cpu);
    }
}

#[inline(always)]
pub fn catch_up(task: Task, slot: &mut Slot, now: Nanos) {
    if slot.marks.generation != identity::generation() {
        lifetime::catch_up(task, slot, now);
    }
}
