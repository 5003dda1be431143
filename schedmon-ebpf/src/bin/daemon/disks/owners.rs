//! Whose request a bio is.
//!
//! It is its submitter's, unless that is a kernel thread that works for someone else. Writeback
//! belongs to the group that last dirtied a page of the file. That is noted here, because the kernel
//! knows it only on cgroup v2, and only as finely as the `io` controller is enabled.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::GroupHash;
use schedmon_common::slot::Slot;
use schedmon_ebpf::kernel::{self, Object};
use schedmon_ebpf::waits::value;

use super::block::{Bio, Inode};
use crate::slots;

/// A note has one place in its table, and is lost when another takes that.
#[repr(C)]
struct Note {
    key: u64,
    owner: GroupHash,
}

/// The owners of the bios under way.
#[btf_map]
static BIO_OWNERS: Array<Note, 4096> = Array::new();

/// Who last dirtied each file, and who last submitted in each `io` cgroup.
#[btf_map]
static LAST_WRITERS: Array<Note, 2048> = Array::new();

/// For each kernel thread that writes files back, whom it works for now.
#[btf_map]
static FLUSHERS: Array<Note, 256> = Array::new();

#[inline(always)]
fn place<const SIZE: usize>(table: &Array<Note, SIZE>, key: u64) -> Option<&'static mut Note> {
    let hash = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u32;
    value(table.get_ptr_mut(hash % SIZE as u32))
}

#[inline(always)]
fn remember<const SIZE: usize>(table: &Array<Note, SIZE>, key: u64, owner: GroupHash) {
    if let Some(note) = place(table, key).filter(|note| note.key != key || note.owner != owner) {
        *note = Note { key, owner };
    }
}

#[inline(always)]
fn recall<const SIZE: usize>(table: &Array<Note, SIZE>, key: u64) -> Option<GroupHash> {
    place(table, key).filter(|note| note.key == key).map(|note| note.owner)
}

/// When the thread with this slot submits the bio.
#[inline(always)]
pub fn note(bio: Bio, slot: &Slot) {
    let mut owner = slot.identity.group;
    if owner.is_kernel_thread() {
        owner = recall(&FLUSHERS, slot.identity.id.0).unwrap_or(owner);
    }
    // A bio keeps its cgroup when a worker takes it over, as for encryption or an I/O limit.
    if let Some(cgroup) = bio.cgroup() {
        if owner.is_kernel_thread() {
            owner = recall(&LAST_WRITERS, cgroup).unwrap_or(owner);
        } else {
            remember(&LAST_WRITERS, cgroup, owner);
        }
    }
    remember(&BIO_OWNERS, bio.key(), owner);
}

/// When a thread without a slot submits the bio. A kernel thread may do so for anyone.
#[inline(always)]
pub fn note_outside(bio: Bio, task: kernel::Task) {
    if schedmon_ebpf::pids::are_namespaced() {
        let owner = if task.is_kernel_thread() { GroupHash::UNKNOWN } else { GroupHash::OUTSIDE };
        remember(&BIO_OWNERS, bio.key(), owner);
    }
}

#[inline(always)]
pub fn of(bio: Bio) -> GroupHash {
    recall(&BIO_OWNERS, bio.key())
        .or_else(|| recall(&BIO_OWNERS, bio.parent_key()))
        .unwrap_or(GroupHash::UNKNOWN)
}

#[btf_tracepoint(function = "writeback_dirty_folio")]
fn writeback_dirty_folio(context: BtfTracePointContext) {
    note_dirtier(&context);
}

/// Its name before Linux 5.16.
#[btf_tracepoint(function = "writeback_dirty_page")]
fn writeback_dirty_page(context: BtfTracePointContext) {
    note_dirtier(&context);
}

#[inline(always)]
fn note_dirtier(context: &BtfTracePointContext) {
    let Some(inode) = Inode::of_mapping(Object::argument(context, 1)) else { return };
    // A flusher dirties pages again when it cannot write them yet.
    let is_user = |slot: &&mut Slot| !slot.identity.group.is_kernel_thread();
    let Some(slot) = slots::find(kernel::current()).filter(is_user) else { return };
    remember(&LAST_WRITERS, inode.key(), slot.identity.group);
    if let Some(disk) = inode.disk() {
        slot.disks.disk = disk.number();
    }
}

#[btf_tracepoint(function = "writeback_single_inode_start")]
fn writeback_single_inode_start(context: BtfTracePointContext) {
    if let Some(inode) = Inode::new(Object::argument(&context, 0))
        && let Some(slot) = slots::find(kernel::current())
        && slot.identity.group.is_kernel_thread()
    {
        let dirtier = recall(&LAST_WRITERS, inode.key()).unwrap_or(slot.identity.group);
        remember(&FLUSHERS, slot.identity.id.0, dirtier);
    }
}

/// When the file's turn is over.
#[btf_tracepoint(function = "writeback_single_inode")]
fn writeback_single_inode(_context: BtfTracePointContext) {
    if let Some(slot) = slots::find(kernel::current())
        && slot.identity.group.is_kernel_thread()
    {
        remember(&FLUSHERS, slot.identity.id.0, slot.identity.group);
    }
}
