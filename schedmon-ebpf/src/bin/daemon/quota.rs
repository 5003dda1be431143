//! The CPU quotas and weights above each thread. A poll reads them once for each cgroup, and no switch does.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use aya_ebpf::macros::btf_map;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::layout::ABSENT;
use schedmon_common::quota::{Bandwidth, MOST_LEVELS, TaskGroup};
use schedmon_ebpf::iter::TaskIter;
use schedmon_ebpf::kernel::{Task, read_word};
use schedmon_ebpf::layout;
use schedmon_ebpf::waits::value;

const VISITS_LOG2: u32 = 10;
/// A 64-bit kernel keeps weights with this many more bits than users see.
const WEIGHT_FRACTION_BITS: u32 = 10;

/// By a hash of the cgroup. Two that share a place are merely read more often.
#[btf_map]
static QUOTA_VISITS: Array<Visit, { 1 << VISITS_LOG2 }> = Array::new();

/// They are too large for the stack. Only one poll runs at a time.
#[btf_map]
static BANDWIDTHS: Array<[Bandwidth; MOST_LEVELS], 1> = Array::new();

/// The last poll that has told user space of a cgroup's quotas.
#[derive(PartialEq, Eq)]
#[repr(C)]
struct Visit {
    cgroup: CgroupId,
    poll: u64,
}

/// Before the thread is written.
#[inline]
pub fn read(iter: &TaskIter, task: Task, found: &mut TaskGroup) {
    *found = TaskGroup { id: CgroupId::NONE, levels: 0 };
    if layout!(tg_shares) == ABSENT || task.is_real_time() {
        return;
    }
    // A global function takes only numbers, so this pointer is read as one.
    let place = (task.as_ptr() as u64).wrapping_add(layout!(task_cfs_rq).into());
    // SAFETY: the helper fails on a bad address, and any bits are a `u64`.
    let cfs_rq = unsafe { bpf_probe_read_kernel(place as *const u64) }.unwrap_or(0);
    let group = word(cfs_rq, layout!(cfs_rq_tg));
    found.id = CgroupId(task_group_id(group));
    found.levels = read_bandwidths(group, found.id.0, iter.session());
}

/// After the thread is written. It is false when the buffer is full, and the thread will come again.
#[inline]
pub fn write(iter: &TaskIter, found: &TaskGroup) -> bool {
    if found.levels != 0 {
        // The verifier must see a bound.
        let last = (found.levels as usize - 1) % MOST_LEVELS;
        if !value(BANDWIDTHS.get_ptr_mut(0)).is_some_and(|all| iter.write_all(&all[..=last])) {
            return false;
        }
    }
    if let Some(last) = last_visit(found.id) {
        *last = Visit { cgroup: found.id, poll: iter.session() };
    }
    true
}

#[inline]
fn last_visit(cgroup: CgroupId) -> Option<&'static mut Visit> {
    let hash = cgroup.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - VISITS_LOG2);
    value(QUOTA_VISITS.get_ptr_mut(hash as u32))
}

#[inline]
fn word(address: u64, offset: u32) -> u64 {
    read_word(address.wrapping_add(offset.into()))
}

/// A `task_group` begins with its `cgroup_subsys_state`.
#[inline]
fn directory(group: u64) -> u64 {
    word(word(group, layout!(css_cgroup)), layout!(cgroup_kn))
}

/// It is zero for the root, which can have no quota. All task groups are in one hierarchy, and they
/// keep their ids when they are renamed.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn task_group_id(group: u64) -> u64 {
    if word(group, layout!(tg_parent)) == 0 {
        return CgroupId::NONE.0;
    }
    CgroupId::new(0, word(directory(group), layout!(kn_id)), 0).0
}

/// Fills `BANDWIDTHS` and says how far. It gives zero when this poll has told of them already.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_bandwidths(mut group: u64, id: u64, poll: u64) -> u64 {
    let visit = Visit { cgroup: CgroupId(id), poll };
    let is_new = id != 0 && last_visit(visit.cgroup).is_some_and(|last| *last != visit);
    let Some(all) = value(BANDWIDTHS.get_ptr_mut(0)).filter(|_| is_new) else { return 0 };
    let mut levels = 0;
    for bandwidth in all {
        levels += 1;
        bandwidth.cgroup = CgroupId(task_group_id(group));
        bandwidth.quota = Bandwidth::UNLIMITED;
        if layout!(tg_quota) != ABSENT {
            bandwidth.quota = word(group, layout!(tg_quota));
            bandwidth.period = word(group, layout!(tg_period));
            bandwidth.throttled_periods = word(group, layout!(tg_throttled_periods)) as u32;
        }
        bandwidth.shares = (word(group, layout!(tg_shares)) >> WEIGHT_FRACTION_BITS) as u32;
        let root = word(word(group, layout!(css_cgroup)), layout!(cgroup_root));
        bandwidth.hierarchy = word(root, layout!(root_hierarchy_id)) as u32;
        let name = word(directory(group), layout!(kn_name)) as *const _;
        // SAFETY: it writes no more than the buffer's size.
        unsafe { bpf_probe_read_kernel_str(bandwidth.name.as_mut_ptr().cast(), 256, name) };
        group = word(group, layout!(tg_parent));
        bandwidth.is_topmost = (word(group, layout!(tg_parent)) == 0).into();
        if bandwidth.is_topmost != 0 {
            break;
        }
    }
    levels
}
