//! CPU quotas and weights, as a poll reads them.

use bytemuck::{Pod, Zeroable};

use crate::Nanos;
use crate::cgroup::CgroupId;

/// Quotas are looked for in this many cgroups, from a thread's own upwards.
pub const MOST_LEVELS: usize = 16;

/// One cgroup's setting in the `cpu` controller.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Bandwidth {
    pub cgroup: CgroupId,
    /// The CPU time that it and the cgroups below it may use in each period.
    pub quota: Nanos,
    pub period: Nanos,
    /// `nr_throttled` of its `cpu.stat`. It wraps.
    pub throttled_periods: u32,
    /// It is 1 when its parent is the root.
    pub is_topmost: u32,
    /// Its weight, on the scale of `cpu.shares`.
    pub shares: u32,
    /// It is 0 for cgroup v2.
    pub hierarchy: u32,
    /// The last part of its path. It ends at a NUL.
    pub name: [u8; 256],
}

impl Bandwidth {
    /// The kernel's `RUNTIME_INF`.
    pub const UNLIMITED: Nanos = Nanos::MAX;
    /// The task groups that the kernel makes for sessions have no cgroup, so all have this id.
    pub const AUTOGROUP: CgroupId = CgroupId::new(0, 0, 0);
}

/// What a poll says of one thread's quotas.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TaskGroup {
    /// Its cgroup in the `cpu` controller, or `NONE` in the root and for a real-time thread.
    pub id: CgroupId,
    /// So many [`Bandwidth`]s follow: that cgroup's, and then its ancestors'. They come with its
    /// first thread in each poll.
    pub levels: u64,
}
