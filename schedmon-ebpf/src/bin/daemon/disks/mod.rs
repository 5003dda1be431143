//! Divides each wait for a disk among those whose requests the disk served meanwhile.
//!
//! A request's owner is noted when it is submitted, and goes into its disk's spans when it completes.
//! Only the disk at the bottom of a stack of volumes completes requests, so each counts once.

mod block;
mod owners;
mod table;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::btf_maps::HashMap;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::culprit::Cause;
use schedmon_common::disk::{DiskNumber, MOST_WAITS, Served, WaitKey};
use schedmon_common::ledger::Interval;
use schedmon_common::loss::Loss;
use schedmon_common::slot::Slot;
use schedmon_common::{GroupHash, Nanos, Reason, State};
use schedmon_ebpf::kernel::{self, Address, Object, Task};
use schedmon_ebpf::sync::atomic_add;
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{global, reason};

use self::block::{Bio, Request, Storage};
use crate::{losses, memory, slots};

/// The sums only grow. User space removes those that have stopped.
#[btf_map]
static DISK_WAITS: HashMap<WaitKey, Nanos, MOST_WAITS> = HashMap::new();

/// In the submitter, once for each volume that the bio passes, and before it waits for its turn.
#[btf_tracepoint(function = "block_bio_queue")]
fn block_bio_queue(context: BtfTracePointContext) {
    let (bio, task) = (Bio::argument(&context), kernel::current());
    let Some(slot) = slots::find(task) else { return owners::note_outside(bio, task) };
    memory::on_bio(task, slot, Object::argument(&context, 0));
    (slot.disks.disk, slot.has_submitted) = (bio.disk().number(), 1);
    owners::note(bio, slot);
}

/// A volume passes a bio on. A thread that submits to a volume may never see the disk below it.
#[btf_tracepoint(function = "block_bio_remap")]
fn block_bio_remap(context: BtfTracePointContext) {
    let (bio, from) = (Bio::argument(&context), DiskNumber(context.arg(1)));
    // A partition maps a bio to its own disk.
    if from != bio.device_number() {
        table::link(from, bio.disk().number());
    }
}

/// Often in an interrupt, so the current task has nothing to do with it. The waiter is woken after.
#[btf_tracepoint(function = "block_rq_complete")]
fn block_rq_complete(context: BtfTracePointContext) {
    let request = Request::argument(&context);
    // A flush has no bio. The requests that asked for it complete right after it.
    let Some(bio) = request.bio() else { return };
    let end = kernel::now();
    let Some(disk) = table::find_or_add(bio.disk(), end) else { return };
    disk.record(&Served {
        owner: owners::of(bio),
        start: request.start(),
        end,
        sectors: u64::from(context.arg::<u32>(2) >> 9),
        is_write: bio.is_write(),
        flushes_cache: bio.flushes_cache(),
    });
}

/// For each sleep that ends.
#[inline(always)]
pub fn on_wakeup(task: Task, slot: &mut Slot, sleep: &Interval) {
    if sleep.state == State::IoWait
        || sleep.state == State::Blocked && matches!(sleep.reason, Reason::Sync | Reason::File)
    {
        // Such a wait can be for a journal, but also for a lock or a server.
        let is_doubtful = sleep.state == State::Blocked && sleep.reason == Reason::File;
        let has_submitted = core::mem::take(&mut slot.has_submitted) != 0;
        let waited = slot.totals.states[State::IoWait as usize].sum;
        if has_submitted && !is_doubtful && slot.disks.defer(sleep.length, waited) {
            return;
        }
        let inode = if has_submitted { 0 } else { reason::named_inode(task).unwrap_or(0) };
        let how = u32::from(is_doubtful) * DOUBTFUL + u32::from(has_submitted) * SUBMITTED;
        divide_disk_wait(slot, inode, sleep.start, sleep.end(), how);
    }
}

// These share an argument, since a function takes at most five.
const DOUBTFUL: u32 = 1;
const SUBMITTED: u32 = 2;

/// `inode` is that of the file that the thread's system call names, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn divide_disk_wait(
    slot: *mut Slot,
    inode: u64,
    start: Nanos,
    end: Nanos,
    how: u32,
) -> u32 {
    let is_doubtful = how & DOUBTFUL != 0;
    if let Some(slot) = global::argument(slot) {
        let last = slot.disks.disk.0;
        let number =
            if how & SUBMITTED == 0 { disk_of_file(inode, last, is_doubtful) } else { last };
        let deferred = if how == SUBMITTED { slot.disks.take_deferred() } else { 0 };
        if let Some((index, disk)) = table::bottom(DiskNumber(number)) {
            let waiter = slot.identity.group;
            disk.divide(waiter, (start, end), deferred, |holder, part| {
                if !is_doubtful || holder != GroupHash::UNKNOWN {
                    book_disk_wait(waiter.0, holder.0, index, part);
                }
            });
        }
    }
    global::no_result()
}

/// The disk of a thread that has submitted nothing itself.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn disk_of_file(inode: u64, last_used: u32, is_doubtful: bool) -> u32 {
    match (inode != 0).then(|| Storage::of(Address(inode))) {
        Some(Storage::Disk(disk)) => disk.0,
        Some(Storage::Unnamed) => last_used,
        Some(Storage::Memory) | None if !is_doubtful => last_used,
        _ => DiskNumber::NONE.0,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn book_disk_wait(waiter: u64, holder: u64, disk: u32, wait: Nanos) -> u32 {
    let (waiter, holder) = (GroupHash(waiter), GroupHash(holder));
    let cause = holder.cause_for(waiter);
    let neighbor = if cause == Cause::Neighbor { holder } else { GroupHash::UNKNOWN };
    let key = &WaitKey { waiter, neighbor, disk, cause: cause as u32 };
    let sum = DISK_WAITS.get_ptr_mut(key).or_else(|| {
        // It fails when another CPU was first, too.
        let _ = DISK_WAITS.insert(key, 0, BPF_NOEXIST.into());
        DISK_WAITS.get_ptr_mut(key)
    });
    match value(sum) {
        Some(sum) => atomic_add(sum, wait),
        None => losses::count(Loss::DiskTableFull),
    }
    global::no_result()
}
