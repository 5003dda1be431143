//! Reports of a thread's sums, and the ring that carries those that cannot wait for a poll.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::RingBuf;
use aya_ebpf::helpers::generated::bpf_ringbuf_query;
use aya_ebpf::macros::btf_map;
use schedmon_common::Nanos;
use schedmon_common::loss::Loss;
use schedmon_common::slot::{Report, Slot};
use schedmon_ebpf::kernel::Task;
use schedmon_ebpf::sync::barrier;
use schedmon_ebpf::{throttle, waits};

use crate::{identity, losses, slots};

/// The next poll takes a few reports along. Only this many bytes are worth waking the daemon for.
const WAKE_AT_BYTES: u64 = 128 << 10;

/// User space sizes it.
#[btf_map]
static REPORTS: RingBuf<Report, 1> = RingBuf::new();

/// Describes the thread as it was at `at`, which is no earlier than its last event. It needs no
/// lock: see [`Report::open`].
#[inline(never)]
pub fn fill(task: Task, slot: &Slot, at: Nanos, report: &mut Report) {
    report.identity = slot.identity;
    report.identity.group = identity::rehash(&report.identity);
    barrier();
    let open = slot.present_ledger().open(at);
    report.reason = open.reason as u8;
    (report.epoch, report.age) = (slot.epoch, at.saturating_sub(slot.born));
    (report.state, report.open, report.open_throttled) = (open.state as u8, open.length, 0);
    report.flags = if slot.reported == 0 { 0 } else { Report::REPORTED };
    report.flags |= u32::from(slot.low_priority) * Report::LOW_PRIORITY;
    if slots::has_collided(slot) {
        report.flags |= Report::COLLIDED;
    }
    if open.state.is_runqueue() {
        report.open_throttled = throttle::so_far(task, &slot.throttle, open.start, at);
        report.flags |= if throttle::is_throttled(task) { Report::THROTTLED } else { 0 };
    }
    barrier();
    waits::copy(&mut report.totals, &raw const slot.totals);
    // Reasons are booked before their states, so they must be read after them.
    waits::copy(&mut report.totals.reversed_reasons, &raw const slot.totals.reversed_reasons);
}

#[inline]
pub fn send_regrouped(task: Task, slot: &mut Slot, at: Nanos) {
    if !send(task, slot, at, Report::REGROUPED) {
        losses::count(Loss::RenameRingFull);
    }
}

/// At a thread's last switch, so that one that lived between two polls is counted too.
#[inline]
pub fn send_last(task: Task, slot: &mut Slot, now: Nanos) {
    if !send(task, slot, now, Report::DEAD)
        && let Some(spill) = losses::spill()
    {
        for (sum, finished) in spill.exited.iter_mut().zip(&slot.totals.states) {
            *sum = sum.wrapping_add(finished.sum);
        }
        losses::count(Loss::ExitRingFull);
    }
}

#[inline(never)]
fn send(task: Task, slot: &mut Slot, at: Nanos, flag: u32) -> bool {
    let Some(mut entry) = REPORTS.reserve(0) else { return false };
    let report = waits::fill(&mut entry);
    fill(task, slot, at, report);
    report.flags |= flag;
    slot.reported = 1;
    // SAFETY: `REPORTS` is a ring buffer.
    let waiting = unsafe {
        bpf_ringbuf_query((&raw const REPORTS).cast_mut().cast(), BPF_RB_AVAIL_DATA.into())
    };
    entry.submit(
        if waiting >= WAKE_AT_BYTES { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into(),
    );
    true
}
