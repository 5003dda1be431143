//! Carries a waker from `sched_waking`, where it runs, to the thread that it wakes.
//!
//! A wakeup on the waker's own CPU goes straight on to `sched_wakeup`, which takes the waker there
//! and needs no reading of the clock for it. Any other wakeup may be handed over to its CPU, so the
//! waker posts a note. It only stores: a load from the wakee's slot would wait for another CPU's
//! cache, and that cost more than all the rest of a wakeup.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::exchange::SHORTEST_WAIT;
use schedmon_common::log::{Cpu, Record, WakerNote};
use schedmon_common::slot::Slot;
use schedmon_common::wakeup::{WakeKind, Wakeup};
use schedmon_common::{Nanos, ThreadId};
use schedmon_ebpf::kernel::{self, Task};
use schedmon_ebpf::sync::write_once;
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{direction, wakeup};

use crate::{log, slots};

/// One for each place in the table of slots. User space sizes it.
#[btf_map]
static POSTED: Array<Posted, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

#[repr(C)]
struct Posted {
    note: WakerNote,
    /// The wakee's stack, as threads that collide share a place.
    wakee: u64,
    /// Nothing reads it.
    touched: u64,
}

#[inline(always)]
fn posted(task: Task) -> Option<&'static mut Posted> {
    value(POSTED.get_ptr_mut(slots::index(task.stack())))
}

#[inline(always)]
pub fn on_waking(wakee: Task) {
    let number = kernel::this_cpu();
    if wakee.cpu() != number {
        post(wakee);
    } else if let Some(cpu) = log::cpu(number) {
        cpu.local_wakee = wakee.stack();
        slots::prefetch(wakee);
    }
}

/// For a thread that is being woken, and for which the scheduler has chosen another CPU.
#[inline(always)]
pub fn on_migration(wakee: Task) {
    if log::cpu(kernel::this_cpu()).is_some_and(|cpu| is_local(wakee, cpu)) {
        post(wakee);
    }
}

/// For a wakeup that ends no known sleep.
#[inline(always)]
pub fn forget(wakee: Task, cpu: &mut Cpu) {
    is_local(wakee, cpu);
}

/// Whether `cpu` has begun to wake this thread itself. It says so only once.
#[inline(always)]
fn is_local(wakee: Task, cpu: &mut Cpu) -> bool {
    let is_local = cpu.local_wakee == wakee.stack();
    if is_local {
        cpu.local_wakee = 0;
    }
    is_local
}

#[inline(always)]
fn post(wakee: Task) {
    if let Some(posted) = posted(wakee) {
        let (time, current) = (kernel::now(), kernel::current());
        let (kind, waker) = (kind(current, wakee, true), id_of(current));
        posted.note = WakerNote::new(&Wakeup { waker, cpu: kernel::this_cpu(), kind, time });
        posted.wakee = wakee.stack();
    }
}

/// After the slot has booked a sleep of this length. `cpu` is the one that the thread joins.
#[inline(always)]
pub fn on_wakeup(task: Task, slot: &mut Slot, cpu: &mut Cpu, slept: Nanos) {
    if is_local(task, cpu) {
        let current = kernel::current();
        let kind = kind(current, task, slept >= SHORTEST_WAIT);
        slot.woken.set_waker(Record::pack_waker(id_of(current), task.cpu()), kind);
    } else {
        slot.woken.set_posted();
        // This starts to fetch the note, which the switch-in reads.
        if let Some(posted) = posted(task) {
            write_once(&mut posted.touched, 0);
        }
    }
}

#[inline]
pub fn on_fork(slot: &mut Slot) {
    let parent = Record::pack_waker(id_of(kernel::current()), kernel::this_cpu());
    slot.woken.set_waker(parent, WakeKind::Fork);
}

/// The wakeup's locks order the note's stores before this, on any CPU.
#[inline(always)]
pub fn on_switch_in(task: Task, slot: &mut Slot, record: &mut Record) {
    if slot.woken.take_posted()
        && let Some(posted) = posted(task).filter(|posted| posted.wakee == task.stack())
    {
        posted.note.copy_to(record, slot.ledger.since());
    }
}

/// Only a sleep that is `worth_following` needs its direction.
#[inline(always)]
fn kind(current: Task, wakee: Task, worth_following: bool) -> WakeKind {
    match wakeup::kind(current) {
        WakeKind::Task if worth_following => direction::of_waker(current, wakee),
        kind => kind,
    }
}

#[inline(always)]
fn id_of(task: Task) -> ThreadId {
    slots::find(task).map_or(ThreadId::NONE, |slot| slot.identity.id)
}
