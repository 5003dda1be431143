//! Where a thread's slot is.
//!
//! It is in a plain array, at the place of the thread's kernel stack. Stacks are packed into the
//! lowest free addresses of their area, so live threads seldom collide however their tids are
//! scattered. And a stack stays with its thread through an `exec`, which swaps two threads' tids
//! before any tracepoint says so. A thread whose place is taken gets its slot in task storage.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::hint::end_of_rare_code;
use schedmon_common::slot::Slot;
use schedmon_common::unlikely;
use schedmon_ebpf::apply_layout;
use schedmon_ebpf::kernel::{Task, read_once};
use schedmon_ebpf::storage::TaskStorage;
use schedmon_ebpf::sync::{atomic_add, barrier, write_once};
use schedmon_ebpf::waits::{copy, value};

/// Nothing maps it. The flag starts its values on a page, so that each starts on a cache line.
#[btf_map]
static SLOTS: Array<Slot, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

#[btf_map]
static COLLIDED: TaskStorage<Slot> = TaskStorage::new();

/// The stack's number modulo the table's size, by two multiplications in place of a division.
#[inline]
pub fn index(stack: u64) -> u32 {
    let number = apply_layout!(stack, >>=, stack_spacing_log2);
    let fraction = apply_layout!(number, *=, slot_count_inverse) as u32;
    (apply_layout!(fraction.into(), *=, slot_count) >> 32) as u32
}

#[inline]
fn place(stack: u64) -> Option<&'static mut Slot> {
    value(SLOTS.get_ptr_mut(index(stack)))
}

#[inline]
pub fn find(task: Task) -> Option<&'static mut Slot> {
    // Nothing ever gives an idle task a slot.
    if task.is_idle() { None } else { find_thread(task) }
}

/// The same for a task that is known not to be idle.
#[inline]
pub fn find_thread(task: Task) -> Option<&'static mut Slot> {
    let stack = task.stack();
    let slot = place(stack)?;
    if unlikely!(slot.stack, !=, stack) {
        let slot = COLLIDED.get(task).filter(|slot| slot.stack == stack)?;
        end_of_rare_code();
        return Some(slot);
    }
    Some(slot)
}

/// Starts to fetch a slot that the next event needs. A load would wait for memory, and a store does
/// not. It may hit another thread's slot, where it does no harm.
#[inline]
pub fn prefetch(task: Task) {
    if let Some(slot) = place(task.stack()) {
        write_once(&mut slot.touched, 0);
        write_once(&mut slot.totals.touched, 0);
    }
}

/// [`find`] for a task that may have died since it was looked up. A stack of zero fits a free slot.
#[inline]
pub fn find_if_alive(task: Task) -> Option<&'static mut Slot> {
    find(task).filter(|slot| slot.stack != 0)
}

#[inline]
pub fn has_collided(slot: &Slot) -> bool {
    slot.claims == 0
}

/// An empty slot, which [`find`] gives only after [`publish`]. It may allocate, so never call it
/// under the run-queue lock.
#[inline]
pub fn claim(task: Task, stack: u64) -> Option<&'static mut Slot> {
    let slot = place(stack)?;
    if read_once(&slot.claims) == 0 {
        // Of two threads that claim at once, the later one's count includes the earlier one's.
        atomic_add(&mut slot.claims, 1);
        if read_once(&slot.claims) == 1 {
            return Some(clear(slot));
        }
        atomic_add(&mut slot.claims, u64::MAX);
    }
    COLLIDED.get_or_create(task, None)
}

/// The same for a new thread. A slot that still has its stack's address belonged to a thread whose
/// last switch was missed.
#[inline]
pub fn claim_for_new(task: Task) -> Option<&'static mut Slot> {
    let stack = task.stack();
    match place(stack) {
        Some(slot) if slot.stack == stack => {
            atomic_add(&mut slot.stack, stack.wrapping_neg());
            Some(clear(slot))
        }
        _ => claim(task, stack),
    }
}

/// Zeroes all but the two words that other CPUs add to.
#[inline]
fn clear(slot: &mut Slot) -> &mut Slot {
    const FROM: usize = core::mem::offset_of!(Slot, ledger);
    // SAFETY: the bytes are the rest of the slot, and any bits are valid there.
    let rest =
        unsafe { &mut *(&raw mut *slot).byte_add(FROM).cast::<[u8; size_of::<Slot>() - FROM]>() };
    copy(rest, core::ptr::null());
    slot
}

/// Additions commute, so on any CPU this and the last holder's [`release`] can land in any order.
#[inline]
pub fn publish(slot: &mut Slot, stack: u64) {
    barrier();
    atomic_add(&mut slot.stack, stack);
}

/// At a thread's last switch. A slot in task storage goes with its task.
#[inline]
pub fn release(slot: &mut Slot) {
    let (stack, is_in_table) = (slot.stack, !has_collided(slot));
    barrier();
    atomic_add(&mut slot.stack, stack.wrapping_neg());
    if is_in_table {
        atomic_add(&mut slot.claims, u64::MAX);
    }
}
