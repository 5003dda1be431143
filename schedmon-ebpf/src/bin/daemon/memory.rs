//! Whether a thread is stalled on memory, and what had no room for it.
//!
//! The kernel's own flags for this need PSI or delay accounting, which are often off. So reclaim
//! comes from its tracepoints. A swap-in and a refault are told by the first page of a read: it is
//! backed by swap, or reclaim has lately taken pages from that part of its file. The kernel's own
//! count of refaults would not do. It has no owner, and includes a file last read a week ago.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::{btf_map, btf_tracepoint};
use aya_ebpf::programs::BtfTracePointContext;
use schedmon_common::layout::ABSENT;
use schedmon_common::lost::{Coarse, Lost, LostTo, MemoryLimit, Shortage, coarse, growth};
use schedmon_common::slot::Slot;
use schedmon_common::{Nanos, Reason, State};
use schedmon_ebpf::kernel::{self, Object, Task, read_once, read_word};
use schedmon_ebpf::sync::write_once;
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{global, layout};

use crate::slots;

/// A page that is wanted again within this many seconds was part of a working set.
const RECENT_SECONDS: u32 = 60;
/// For this many milliseconds after a read, a wait for I/O is a wait for that read. Readahead is
/// asked for well before it is waited for.
const READ_TAKES_MILLIS: u32 = 2000;
/// The penalty for exceeding `memory.high` follows a reclaim within this much time on a CPU.
const PENALTY_FOLLOWS: Coarse = coarse(1_000_000);
/// A limit is looked for in this many cgroups, from the thread's own upwards.
const MOST_LEVELS: u32 = 10;
const EVICTIONS_LOG2: u32 = 14;

/// By a hash of a file and a 2 MiB part of it. A newer eviction replaces an older one. Each word
/// has more of the hash in its upper half, then the second, and the [`Shortage`] in two bits.
#[btf_map]
static EVICTIONS: Array<u64, { 1 << EVICTIONS_LOG2 }> = Array::new();

/// The last second in which the machine had to evict a page.
static mut MACHINE_EVICTED_AT: u64 = 0;

/// At a switch-out into D, once the sleep has a reason. One inside reclaim already has `Memory`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_memory_stall(slot: *mut Slot, now: Nanos) -> u32 {
    if let Some(slot) = global::argument(slot)
        && is_stalled(slot, now)
    {
        slot.ledger.set_reason(Reason::Memory);
    }
    global::no_result()
}

#[inline]
fn is_stalled(slot: &mut Slot, now: Nanos) -> bool {
    if slot.ledger.state() == State::IoWait {
        let read_at = slot.stall.read_back_at;
        return read_at != 0
            && growth(read_at, millis(now)) < READ_TAKES_MILLIS
            && slot.ledger.reason() != Reason::Sync;
    }
    core::mem::take(&mut slot.stall.over_high) != 0
        && growth(slot.totals.lost.reclaim_mark, time_on_cpu(slot, now)) < PENALTY_FOLLOWS
}

/// Adds a reclaim that is under way to a copy of the thread's sums.
#[inline]
pub fn add_open_reclaim(task: Task, slot: &Slot, at: Nanos, lost: &mut Lost) {
    if slot.stall.reclaiming != 0 && is_in_reclaim(task) {
        lost.add(LostTo::Reclaim, growth(lost.reclaim_mark, time_on_cpu(slot, at)));
    }
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_begin")]
fn mm_vmscan_direct_reclaim_begin(_context: BtfTracePointContext) {
    if let Some(slot) = slots::find(kernel::current()) {
        begin_reclaim(slot, Shortage::Machine);
    }
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_end")]
fn mm_vmscan_direct_reclaim_end(_context: BtfTracePointContext) {
    if let Some(slot) = slots::find(kernel::current()) {
        end_reclaim(slot);
    }
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_begin")]
fn mm_vmscan_memcg_reclaim_begin(_context: BtfTracePointContext) {
    let task = kernel::current();
    if let Some(slot) = slots::find(task) {
        let shortage = if note_limit(task, slot) { Shortage::Limit } else { Shortage::Unknown };
        begin_reclaim(slot, shortage);
    }
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_end")]
fn mm_vmscan_memcg_reclaim_end(_context: BtfTracePointContext) {
    let task = kernel::current();
    if let Some(slot) = slots::find(task) {
        end_reclaim(slot);
        let is_over = slot.totals.lost.limit.is_high() && limit_within(task, 0).is_high();
        slot.stall.over_high = is_over.into();
    }
}

#[inline]
fn begin_reclaim(slot: &mut Slot, shortage: Shortage) {
    slot.totals.lost.reclaim_mark = time_on_cpu(slot, kernel::now());
    slot.totals.lost.count(shortage);
    (slot.stall.reclaiming, slot.stall.shortage) = (1, shortage as u8);
}

#[inline]
fn end_reclaim(slot: &mut Slot) {
    if core::mem::take(&mut slot.stall.reclaiming) != 0 {
        let time = time_on_cpu(slot, kernel::now());
        let began = core::mem::replace(&mut slot.totals.lost.reclaim_mark, time);
        slot.totals.lost.add(LostTo::Reclaim, growth(began, time));
    }
}

/// A truncated or invalidated page comes by here too, but not from reclaim.
#[btf_tracepoint(function = "mm_filemap_delete_from_page_cache")]
fn mm_filemap_delete_from_page_cache(context: BtfTracePointContext) {
    let task = kernel::current();
    if layout!(reads_pages) == 0 || !is_in_reclaim(task) {
        return;
    }
    // `kswapd` has no beginning and end of its own.
    let direct = slots::find(task).filter(|slot| slot.stall.reclaiming != 0);
    let shortage = direct.map_or(Shortage::Machine as u8, |slot| slot.stall.shortage);
    let (hash, now) = (hash_of_part(Object::argument(&context, 0)), seconds(kernel::now()));
    if let Some(eviction) = eviction(hash) {
        write_if_changed(eviction, hash << 32 | u64::from(now << 2 | u32::from(shortage)));
    }
    if shortage == Shortage::Machine as u8 {
        write_if_changed(machine_evicted_at(), now.into());
    }
}

/// For each request that a thread submits.
#[inline]
pub fn on_bio(task: Task, slot: &mut Slot, bio: Object) {
    const OPERATION: u32 = 0xff;
    const READ: u32 = 0;
    if layout!(reads_pages) == 0 {
        return;
    }
    if bio.field::<u32>(layout!(bio_operation)) & OPERATION == READ {
        let page = bio.field::<Object>(layout!(bio_pages)).field(layout!(bio_vec_page));
        slot.stall.read_back_at = read_back_at(task, slot, page);
    } else if slot.stall.read_back_at != 0 && !is_in_reclaim(task) {
        slot.stall.read_back_at = 0;
    }
}

/// The present time if reclaim had taken this page, and otherwise zero.
#[inline(never)]
fn read_back_at(task: Task, slot: &mut Slot, page: Object) -> u32 {
    const LOCKED: u64 = 1;
    let flags: u64 = page.field(layout!(page_flags));
    // The buffer of a direct read is backed by swap too, but it is not locked.
    if flags & LOCKED == 0 {
        return 0;
    }
    if flags & u64::from(layout!(page_swap_backed)) != 0 {
        let now = kernel::now();
        if note_limit(task, slot) {
            slot.totals.lost.count(Shortage::Limit);
        } else if is_recent(read_once(machine_evicted_at()) as u32, now) {
            slot.totals.lost.count(Shortage::Machine);
        }
        return millis(now);
    }
    let hash = hash_of_part(page);
    let Some(eviction) = eviction(hash).map(|word| read_once(word)) else { return 0 };
    if eviction >> 32 != hash & 0xffff_ffff {
        return 0;
    }
    let now = kernel::now();
    if !is_recent(eviction as u32 >> 2, now) {
        return 0;
    }
    if eviction & 3 == Shortage::Limit as u64 {
        slot.totals.lost.count(Shortage::Limit);
    } else if eviction & 3 == Shortage::Machine as u64 {
        slot.totals.lost.count(Shortage::Machine);
    }
    millis(now)
}

/// A folio starts with a page. An inode's address would not do: the next file gets it.
#[inline]
fn hash_of_part(page: Object) -> u64 {
    let inode: Object = page.field::<Object>(layout!(page_mapping)).field(layout!(mapping_inode));
    let file_system: Object = inode.field(layout!(inode_file_system));
    let words = [
        file_system.field::<u32>(layout!(file_system_device)).into(),
        inode.field::<u64>(layout!(inode_number)),
        inode.field::<u32>(layout!(inode_generation)).into(),
        page.field::<u64>(layout!(page_index)) >> layout!(pages_in_2_mib_log2),
    ];
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    words.into_iter().fold(1, mix)
}

#[inline]
fn eviction(hash: u64) -> Option<&'static mut u64> {
    value(EVICTIONS.get_ptr_mut((hash >> (64 - EVICTIONS_LOG2)) as u32))
}

#[inline]
fn machine_evicted_at() -> &'static mut u64 {
    // SAFETY: it is an aligned word that is only read and written whole.
    unsafe { &mut *core::ptr::addr_of_mut!(MACHINE_EVICTED_AT) }
}

/// Several CPUs reclaim at once, and should not take a cache line from each other for nothing.
#[inline]
fn write_if_changed(place: &mut u64, word: u64) {
    if read_once(place) != word {
        write_once(place, word);
    }
}

/// Whether the thread is at a limit, which it then remembers.
#[inline]
fn note_limit(task: Task, slot: &mut Slot) -> bool {
    let limit = limit_within(task, 1);
    if limit != MemoryLimit::NONE {
        slot.totals.lost.limit = limit;
    }
    limit != MemoryLimit::NONE
}

/// Of the limits above a thread that have at most so many eighths of room, the one with the least.
#[inline(never)]
fn limit_within(task: Task, eighths: u64) -> MemoryLimit {
    let mut found = MemoryLimit::NONE;
    if layout!(css_set_memory) == ABSENT {
        return found;
    }
    let css = word(word(task.address(), layout!(task_cgroups)), layout!(css_set_memory));
    let (mut counter, mut least) = (css + u64::from(layout!(memcg_counter)), i64::MAX);
    for level in 0..MOST_LEVELS {
        let (high, max) =
            (word(counter, layout!(counter_high)), word(counter, layout!(counter_max)));
        let limit = high.min(max);
        let room = limit.wrapping_sub(word(counter, layout!(counter_usage))).cast_signed();
        if room < least && room <= (limit / 8 * eighths).cast_signed() {
            (found, least) = (MemoryLimit::new(limit, high < max, level > 0), room);
        }
        counter = word(counter, layout!(counter_parent));
        if counter == 0 {
            break;
        }
    }
    found
}

#[inline]
fn word(address: u64, offset: u32) -> u64 {
    read_word(address.wrapping_add(offset.into()))
}

#[inline]
fn is_in_reclaim(task: Task) -> bool {
    task.field::<Object>(layout!(task_reclaim_state)).address() != 0
}

#[inline]
fn time_on_cpu(slot: &Slot, now: Nanos) -> Coarse {
    let (finished, open) =
        (slot.totals.states[State::Running as usize].sum, slot.present_ledger().open(now));
    coarse(finished + if open.state == State::Running { open.length } else { 0 })
}

/// Roughly, and never zero.
#[inline]
fn millis(time: Nanos) -> u32 {
    (time >> 20) as u32 | 1
}

/// Roughly, and never zero.
#[inline]
fn seconds(time: Nanos) -> u32 {
    (time >> 30) as u32 + 1
}

#[inline]
fn is_recent(second: u32, now: Nanos) -> bool {
    second != 0 && growth(second, seconds(now)) < RECENT_SECONDS
}
