//! CPU quotas, as a poll reads them.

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
    /// The last part of its path. It ends at a NUL.
    pub name: [u8; 256],
}

impl Bandwidth {
    /// The kernel's `RUNTIME_INF`.
    pub const UNLIMITED: Nanos = Nanos::MAX;
}

/// What a poll says of one thread's quotas.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TaskGroup {
    /// Its cgroup in the `cpu` controller, or `NONE` where no quota can apply to it.
    pub id: CgroupId,
    /// So many [`Bandwidth`]s follow: that cgroup's, and then its ancestors'. They come with its
    /// first thread in each poll, if any of them has a limit.
    pub levels: u64,
}
