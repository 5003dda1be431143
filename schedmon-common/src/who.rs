//! A thread's identity, as the kernel side sees it.

use bytemuck::{Pod, Zeroable};

use crate::cgroup::CgroupId;
use crate::{Comm, Nanos, Pid, Tid};

/// Names one thread for its whole life, unlike a tid, which is reused and changes on `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ThreadId(pub u64);

impl ThreadId {
    /// A tid has 22 bits, and cannot come round again within the 16 µs that the time resolves.
    #[inline]
    pub const fn new(first_tid: Tid, first_seen: Nanos) -> Self {
        Self((first_seen >> 14) << 22 | first_tid as u64)
    }
}

/// A hash of all that decides a thread's group. Threads with one tag are in one group, so the
/// kernel can name a culprit's group without knowing what groups are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(pub u64);

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Who {
    pub id: ThreadId,
    pub tag: Tag,
    pub cgroup: CgroupId,
    pub tid: Tid,
    pub pid: Pid,
    pub thread: Comm,
    /// The name of the thread-group leader.
    pub process: Comm,
    /// 1 for a kernel thread.
    pub kernel: u64,
}

/// What goes into a [`Tag`] besides the cgroup and the process's name. Each mask is 0 or all ones.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tagging {
    /// Random, so that nobody can choose a name that collides with another's.
    pub seed: u64,
    pub thread_mask: u64,
    pub pid_mask: u32,
    pub tid_mask: u32,
}

impl Tagging {
    #[inline]
    pub fn tag(&self, who: &Who) -> Tag {
        let [thread, process]: [[u64; 2]; 2] =
            [bytemuck::cast(who.thread), bytemuck::cast(who.process)];
        let ids = u64::from(who.pid & self.pid_mask) << 32 | u64::from(who.tid & self.tid_mask);
        let mix = |hash: u64, word: u64| {
            let product = (hash ^ word).wrapping_mul(self.seed | 1);
            (product ^ product >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
        };
        let hash = mix(mix(self.seed, who.cgroup.0), ids | who.kernel << 63);
        let hash = mix(mix(hash, process[0]), process[1]);
        Tag(mix(mix(hash, thread[0] & self.thread_mask), thread[1] & self.thread_mask))
    }
}
