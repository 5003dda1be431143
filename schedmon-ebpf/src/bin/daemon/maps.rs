//! The daemon's maps. All but the records are allocated when it starts.

use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::macros::btf_map;
use schedmon_common::Nanos;
use schedmon_common::clock::Clock;
use schedmon_common::culprit::{History, Pair};
use schedmon_common::record::{Loss, Record, Spill};
use schedmon_ebpf::storage::TaskStorage;
use schedmon_ebpf::sync::atomic_add;
pub use schedmon_ebpf::waits::value;

/// The least. User space makes the ring larger on a machine with many CPUs.
pub const EXITS_BYTES: usize = 4 << 20;

#[btf_map]
pub static RECORDS: TaskStorage<Record> = TaskStorage::new();

/// The last records of dead threads.
#[btf_map]
pub static EXITS: RingBuf<Record, EXITS_BYTES> = RingBuf::new();

/// Each group's wait for each neighbor. A poll empties it.
#[btf_map]
pub static PAIRS: HashMap<Pair, Nanos, { Pair::CAPACITY }> = HashMap::new();

#[btf_map]
static SPILL: PerCpuArray<Spill, 1> = PerCpuArray::new();

/// Room to build or copy a record, which is too large for the stack. Only a poll uses it.
#[btf_map]
static SCRATCH: Array<Record, 1> = Array::new();

/// Indexed by CPU, because a migration reads another CPU's. User space sizes it.
#[btf_map]
static CPUS: Array<Cpu, 1> = Array::new();

/// The CPU's run-queue lock guards this.
#[repr(C)]
pub struct Cpu {
    /// Keeps the previous CPU's entry out of this one's cache lines.
    padding: [u64; 8],
    /// The address of its `struct rq`.
    pub run_queue: u64,
    /// When a wait was last shared out in full.
    pub shared_at: Nanos,
    pub clock: Clock,
    pub history: History,
}

#[inline]
pub fn cpu(number: u32) -> Option<&'static mut Cpu> {
    value(CPUS.get_ptr_mut(number))
}

#[inline]
pub fn spill() -> Option<&'static mut Spill> {
    value(SPILL.get_ptr_mut(0))
}

#[inline]
pub fn scratch() -> Option<&'static mut Record> {
    value(SCRATCH.get_ptr_mut(0))
}

#[inline]
pub fn count(loss: Loss) {
    if let Some(spill) = spill() {
        atomic_add(&mut spill.losses[loss as usize], 1);
    }
}
