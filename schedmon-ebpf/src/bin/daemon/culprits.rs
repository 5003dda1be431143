//! Blames run-queue waits on whoever held the CPU.

use aya_ebpf::bindings::BPF_NOEXIST;
use schedmon_common::culprit::{Cause, Holder, Pair};
use schedmon_common::record::{Loss, Record};
use schedmon_common::{Nanos, Tag};
use schedmon_ebpf::sync::atomic_add;

use crate::maps::{self, Cpu, PAIRS};

/// A thread's wait for neighbors gathers to this much, and then all goes to the neighbor of that
/// moment. Over time each gets its true share, and most switches touch no shared table.
const PAIR_QUANTUM: Nanos = 100_000;

/// A CPU shares a wait out in eight parts at most this often. In between, one instant stands for
/// the whole wait, which is just as unbiased.
const FULL_SHARE_EVERY: Nanos = 200_000;

/// Blames the last `length` ns before `now`.
#[inline]
pub fn blame(record: &mut Record, cpu: &mut Cpu, now: Nanos, length: Nanos) {
    if cpu.history.is_shared(now, length) {
        share(record, cpu, now, length);
    } else {
        charge(record, cpu.history.current, length);
    }
}

#[inline(never)]
fn share(record: &mut Record, cpu: &mut Cpu, now: Nanos, length: Nanos) {
    let mut parts_log2 = 0;
    if now.wrapping_sub(cpu.shared_at) >= FULL_SHARE_EVERY {
        (parts_log2, cpu.shared_at) = (3, now);
    }
    cpu.history.share(now, length, parts_log2, |holder, part| charge(record, holder, part));
}

#[inline]
fn charge(record: &mut Record, holder: Holder, length: Nanos) {
    let cause = holder.cause_for(&record.holder);
    record.totals.causes[cause as usize] += length;
    if cause == Cause::Neighbor {
        record.unpaired += length;
        if record.unpaired >= PAIR_QUANTUM {
            charge_pair(record.holder.tag, holder.tag, core::mem::take(&mut record.unpaired));
        }
    }
}

#[inline(never)]
fn charge_pair(victim: Tag, culprit: Tag, length: Nanos) {
    let pair = Pair { victim, culprit };
    let sum = PAIRS.get_ptr_mut(pair).or_else(|| {
        // Another CPU may insert it first; the second look finds either.
        let _ = PAIRS.insert(pair, 0, BPF_NOEXIST.into());
        PAIRS.get_ptr_mut(pair)
    });
    match maps::value(sum) {
        Some(sum) => atomic_add(sum, length),
        None => maps::count(Loss::PairTableFull),
    }
}
