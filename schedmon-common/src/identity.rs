//! A thread's identity, as the kernel side sees it.

use bytemuck::{Pod, Zeroable};

use crate::cgroup::CgroupId;
use crate::culprit::Cause;
use crate::{Comm, Nanos, Pid, Tid};

/// Names one thread for its whole life, unlike a tid, which is reused and changes on `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ThreadId(pub u64);

impl ThreadId {
    /// An idle task, or a thread that has no slot.
    pub const NONE: Self = Self(0);
    pub const BITS: u32 = 51;

    /// A tid has 22 bits, and cannot come round again within the 16 µs that the time resolves.
    #[inline]
    pub const fn new(first_tid: Tid, first_seen: Nanos) -> Self {
        Self(((first_seen >> 14) << 22 | first_tid as u64) & ((1 << Self::BITS) - 1))
    }

    pub const fn first_tid(self) -> Tid {
        self.0 as Tid & ((1 << 22) - 1)
    }
}

/// A hash of all that decides a thread's group. Threads with one hash are in one group, so the log
/// can name a group without the kernel knowing what groups are.
///
/// Its upper bits are a hash of the thread's pod or cgroup alone, so two hashes tell what one
/// thread is to the other. The top bit is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct GroupHash(pub u64);

const OWNER_SHIFT: u32 = 39;
const KERNEL_OWNER: u64 = 2;
const OF_COMMAND: u64 = 1 << (OWNER_SHIFT - 1);

impl GroupHash {
    /// A thread that has no slot, or a time for which the log has no record.
    pub const UNKNOWN: Self = Self(0);
    pub const IDLE: Self = Self(1 << OWNER_SHIFT);
    /// The kernel's threads, and all other tasks, when schedmon's pid namespace hides them.
    pub const KERNEL_OUTSIDE: Self = Self(KERNEL_OWNER << OWNER_SHIFT);
    pub const OUTSIDE: Self = Self(3 << OWNER_SHIFT);

    /// It is the same for all threads of one pod, or of one cgroup outside a pod.
    #[inline]
    pub const fn owner(self) -> u64 {
        self.0 >> OWNER_SHIFT
    }

    #[inline]
    pub const fn is_thread(self) -> bool {
        self.owner() >= KERNEL_OWNER
    }

    #[inline]
    pub const fn is_kernel_thread(self) -> bool {
        self.owner() == KERNEL_OWNER
    }

    /// The thread is of [`GroupHasher::command`], or descends from it.
    #[inline]
    pub const fn is_of_command(self) -> bool {
        self.0 & OF_COMMAND != 0
    }

    /// What a thread of this group, holding a CPU, is to one that waits for it.
    #[inline]
    pub const fn cause_for(self, waiter: Self) -> Cause {
        match self.owner() {
            0 => Cause::Unattributed,
            1 => Cause::Idle,
            KERNEL_OWNER => Cause::Kernel,
            owner if owner == waiter.owner() => Cause::Own,
            _ => Cause::Neighbor,
        }
    }
}

/// The two fields that a switch reads come last, next to the rest of what it reads in a slot.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadIdentity {
    pub cgroup: CgroupId,
    pub tid: Tid,
    pub pid: Pid,
    pub thread: Comm,
    /// The name of the thread-group leader.
    pub process: Comm,
    pub id: ThreadId,
    pub group: GroupHash,
}

/// What goes into a [`GroupHash`] besides the cgroup and the process's name. Each mask is 0 or all
/// ones.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct GroupHasher {
    /// It is random, so that nobody can choose a name that collides with another's.
    pub seed: u64,
    pub thread_mask: u64,
    pub pid_mask: u32,
    pub tid_mask: u32,
    /// The pid of a process that is told apart with all its descendants, or 0.
    pub command: u64,
}

impl GroupHasher {
    /// `owner` is the thread's pod or cgroup, and `None` for a kernel thread. The identity has the
    /// thread's earlier hash, or its parent's.
    #[inline]
    pub fn hash(&self, identity: &ThreadIdentity, owner: Option<CgroupId>) -> GroupHash {
        // One bit that is always set keeps a hashed owner apart from the reserved ones.
        let owner = owner.map_or(KERNEL_OWNER, |owner| self.mix(self.seed, owner.0) >> 40 | 4);
        let is_of_command =
            identity.group.is_of_command() || self.command == u64::from(identity.pid);
        let of_command = if is_of_command && self.command != 0 { OF_COMMAND } else { 0 };
        self.rehash(identity, GroupHash(owner << OWNER_SHIFT | of_command))
    }

    /// The hash of `identity`, with the owner and the descent of an earlier hash.
    #[inline]
    pub fn rehash(&self, identity: &ThreadIdentity, earlier: GroupHash) -> GroupHash {
        let [thread, process]: [[u64; 2]; 2] =
            [bytemuck::cast(identity.thread), bytemuck::cast(identity.process)];
        let ids =
            u64::from(identity.pid & self.pid_mask) << 32 | u64::from(identity.tid & self.tid_mask);
        let hash = self.mix(self.mix(self.seed, identity.cgroup.0), ids);
        let hash = self.mix(self.mix(hash, process[0]), process[1]);
        let hash = self.mix(hash, thread[0] & self.thread_mask);
        let hash = self.mix(hash, thread[1] & self.thread_mask);
        GroupHash(earlier.0 & !(OF_COMMAND - 1) | hash & (OF_COMMAND - 1))
    }

    #[inline]
    const fn mix(&self, hash: u64, word: u64) -> u64 {
        let product = (hash ^ word).wrapping_mul(self.seed | 1);
        (product ^ product >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_hashes_tell_the_cause() {
        let hasher = GroupHasher { seed: 0x1234_5678_9abc_def0, ..GroupHasher::zeroed() };
        let hash = |name: u8, owner: Option<u64>| {
            let identity = ThreadIdentity { process: [name; 16], ..ThreadIdentity::zeroed() };
            hasher.hash(&identity, owner.map(CgroupId))
        };
        let waiter = hash(b'a', Some(7));
        let holders = [
            hash(b'b', Some(7)),
            hash(b'a', Some(8)),
            hash(b'a', None),
            GroupHash::IDLE,
            GroupHash::UNKNOWN,
        ];
        assert_eq!(holders.map(|holder| holder.cause_for(waiter)), Cause::ALL);
        assert!(holders.iter().all(|&holder| holder != waiter && holder.0 >> 63 == 0));
    }
}
