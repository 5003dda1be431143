//! The tracer's maps. User space sizes those with one entry.

use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::macros::btf_map;
use schedmon_common::calls::KnownDescriptor;
use schedmon_common::ledger::Ledger;
use schedmon_common::slot::ThrottleMark;
use schedmon_common::waits::tally::Tally;
use schedmon_common::waits::traced::{Identity, Loss, OpenWait, Settings, Span, Switch, Wait};
use schedmon_common::{Nanos, State, ThreadId};
use schedmon_ebpf::storage::TaskStorage;
use schedmon_ebpf::sync::atomic_add;
use schedmon_ebpf::waits::value;

#[unsafe(no_mangle)]
// SAFETY: it is all integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Its run queue's lock guards this.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C)]
pub struct Record {
    pub ledger: Ledger,
    /// [`Span::PREDATES`] until its first event.
    pub flags: u32,
    /// 1 once `last_identity` is final.
    pub exiting: u32,
    pub switched_in: Nanos,
    pub descriptor: KnownDescriptor,
    pub switch_out: Switch,
    /// Not zero while user space waits for its user stack.
    pub ticket: u64,
    /// A hash of its user registers when it got the ticket.
    pub asked_at: u64,
    pub id: ThreadId,
    pub throttle: ThrottleMark,
    /// The throttled part of the run-queue wait that ended last.
    pub throttled: Nanos,
    /// By a thread's last switch its leader and its cgroup may be gone.
    pub last_identity: Identity,
    /// So may its tid and pid in a pid namespace.
    pub last_ids: [u32; 2],
}

#[btf_map]
pub static RECORDS: TaskStorage<Record> = TaskStorage::new();

/// The ids that were selected.
#[btf_map]
pub static ROOTS: HashMap<u32, u32, 1> = HashMap::new();

/// 1 for selected, 0 for rejected.
#[btf_map]
pub static VERDICTS: HashMap<Identity, u32, { Identity::CAPACITY }> = HashMap::new();

/// Waits and user stacks.
#[btf_map]
pub static WAITS: RingBuf<Wait, 1> = RingBuf::new();

/// Apart from the waits, which a flood of these must not crowd out.
#[btf_map]
pub static SPANS: RingBuf<Span, 1> = RingBuf::new();

/// Two sets. User space reads and clears one while the other fills.
#[btf_map]
static TALLIES: PerCpuArray<Tally, { 2 * State::COUNT }> = PerCpuArray::new();

/// The index of the first tally in the set that fills.
#[btf_map]
static FILLING: Array<u32, 1> = Array::new();

#[btf_map]
static LOSSES: PerCpuArray<u64, { Loss::COUNT }> = PerCpuArray::new();

/// Too large for the stack.
#[btf_map]
static OPEN_WAIT: Array<OpenWait, 1> = Array::new();

#[inline]
pub fn tally(state: State) -> Option<&'static mut Tally> {
    value(TALLIES.get_ptr_mut(FILLING.get(0)? + state as u32))
}

#[inline]
pub fn count(loss: Loss) {
    if let Some(count) = value(LOSSES.get_ptr_mut(loss as u32)) {
        atomic_add(count, 1);
    }
}

#[inline]
pub fn open_wait() -> Option<&'static mut OpenWait> {
    value(OPEN_WAIT.get_ptr_mut(0))
}
