//! The writer's side of the log. [`schedmon_common::log`] has the protocol.
//!
//! Only programs that run with interrupts off write here, so a CPU never has two writers at once.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::log::{Cpu, Flag, Record};
use schedmon_common::loss::Loss;
use schedmon_common::{Nanos, unlikely};
use schedmon_ebpf::kernel::{self, Object, read_once};
use schedmon_ebpf::sync::write_once;
use schedmon_ebpf::waits::value;
use schedmon_ebpf::{global, offset};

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

/// The time by the clock of a CPU whose run-queue lock the caller holds.
#[inline(always)]
pub fn now(cpu: &mut Cpu, run_queue: Option<Object>) -> Nanos {
    match run_queue {
        Some(run_queue) => cpu.clock.now(run_queue.field(offset!(rq_clock)), kernel::now),
        None => kernel::now(),
    }
}

/// Starts a record on this CPU, in the place of the one before.
#[inline(always)]
pub fn draft(cpu: &mut Cpu, time: Nanos) -> &mut Record {
    cpu.draft = Record::at(time);
    &mut cpu.draft
}

/// Where the next record goes, if that is within the room that was last found.
#[inline(always)]
pub fn next_place(cpu: &Cpu) -> Option<&'static mut Record> {
    if unlikely!(cpu.written, >=, cpu.room.until) {
        return None;
    }
    value(LOGS.get_ptr_mut(cpu.room.place(cpu.written)))
}

/// Writes the draft together with the fields of `rest`.
#[inline(always)]
pub fn write(cpu: &mut Cpu, place: &mut Record, rest: &Record) {
    let lap = cpu.room.lap;
    for ((word, drafted), rest) in place.0.iter_mut().zip(&cpu.draft.0).zip(rest.0) {
        write_once(word, read_once(drafted) | lap | rest);
    }
    cpu.written += 1;
}

/// Appends to the log of the CPU that this runs on. It is false when the log has no room, and the
/// record's intervals are then counted here instead.
#[inline(always)]
pub fn append_draft(cpu: &mut Cpu) -> bool {
    let Some(place) = next_place(cpu) else { return append_past_room(cpu) != 0 };
    write(cpu, place, &Record::at(0));
    true
}

#[cold]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn append_past_room(cpu: *mut Cpu) -> u32 {
    let Some(cpu) = global::argument(cpu) else { return 0 };
    let read = read_once(&cpu.read);
    let sixteenths = (cpu.written.wrapping_sub(read) << 4) >> (cpu.capacity_log2 % 32);
    if sixteenths > 15 || sixteenths == 15 && cpu.draft.delay() < LONG_WAIT {
        count_refused(cpu);
        return 0;
    }
    if cpu.has_gap != 0 && !cpu.draft.has(Flag::Migration) {
        cpu.has_gap = 0;
        cpu.draft.mark(Flag::AfterGap);
    }
    cpu.room = cpu.find_room(read);
    if let Some(place) = value(LOGS.get_ptr_mut(cpu.room.place(cpu.written))) {
        write(cpu, place, &Record::at(0));
    }
    1
}

#[inline(always)]
fn count_refused(cpu: &mut Cpu) {
    cpu.has_gap |= u64::from(!cpu.draft.has(Flag::Migration));
    if let Some(unlogged) = losses::unlogged() {
        unlogged.add(&cpu.draft);
    }
    losses::count(Loss::LogFull);
}
