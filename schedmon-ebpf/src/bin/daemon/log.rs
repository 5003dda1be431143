//! The writer's side of the log. [`schedmon_common::log`] has the protocol.
//!
//! Only programs that run with interrupts off write here, so a CPU never has two writers at once.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::hint::end_of_rare_code;
use schedmon_common::log::{Cpu, Flag, Record};
use schedmon_common::loss::Loss;
use schedmon_common::{Nanos, unlikely};
use schedmon_ebpf::global;
use schedmon_ebpf::kernel::read_once;
use schedmon_ebpf::sync::{reload, write_once};
use schedmon_ebpf::waits::value;

use crate::losses;

/// The last sixteenth of a log is kept for waits of at least this length.
const LONG_WAIT: Nanos = 1_000_000;

/// Every CPU's log, end to end. User space sizes it.
#[btf_map]
static LOGS: Array<Record, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

/// User space sizes it. It is indexed by CPU, because a wakeup uses another CPU's clock.
#[btf_map]
static CPUS: Array<Cpu, 1, { BPF_F_MMAPABLE as usize }> = Array::new();

#[inline]
pub fn cpu(number: u32) -> Option<&'static mut Cpu> {
    value(CPUS.get_ptr_mut(number))
}

/// Starts a record on this CPU, in the place of the one before.
#[inline(always)]
pub fn draft(cpu: &mut Cpu, time: Nanos) -> &'static mut Record {
    cpu.draft = Record::at(time);
    // SAFETY: it is in a map, and nothing else uses that field of the entry.
    unsafe { &mut *core::ptr::addr_of_mut!(cpu.draft) }
}

/// Appends to the log of the CPU that this runs on. It is false when the log has no room, and the
/// record's intervals are then counted here instead.
#[inline(always)]
pub fn append(cpu: &mut Cpu, record: &mut Record) -> bool {
    reload(record);
    let capacity_log2 = cpu.capacity_log2 % 32;
    let sixteenths = (cpu.written.wrapping_sub(read_once(&cpu.read)) << 4) >> capacity_log2;
    if unlikely!(sixteenths, >=, 15) && (sixteenths > 15 || record.delay() < LONG_WAIT) {
        refuse(cpu, record);
        return false;
    }
    if unlikely!(cpu.has_gap, !=, 0) {
        if !record.has(Flag::Migration) {
            cpu.has_gap = 0;
            record.mark(Flag::AfterGap);
        }
        end_of_rare_code();
    }
    let index = cpu.start + (cpu.written as u32 & ((1 << capacity_log2) - 1));
    if let Some(place) = value(LOGS.get_ptr_mut(index)) {
        let lap = Record::lap(cpu.written, capacity_log2);
        for (word, value) in place.0.iter_mut().zip(record.0) {
            write_once(word, value | lap);
        }
        cpu.written += 1;
    }
    true
}

#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn refuse(cpu: *mut Cpu, record: *mut Record) -> u32 {
    if let (Some(cpu), Some(record)) = (global::argument(cpu), global::argument(record)) {
        count_refused(cpu, record);
    }
    global::no_result()
}

#[inline(always)]
fn count_refused(cpu: &mut Cpu, record: &Record) {
    cpu.has_gap |= u64::from(!record.has(Flag::Migration));
    if let Some(unlogged) = losses::unlogged() {
        unlogged.add(record);
    }
    losses::count(Loss::LogFull);
}
