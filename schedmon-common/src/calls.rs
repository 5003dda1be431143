//! What the kernel side needs to tell a sleep's [`Reason`] from the thread's system call.
//!
//! One eBPF object serves every architecture, so user space supplies the numbers and the places.

use bytemuck::{Pod, Zeroable};

use crate::{Nanos, Reason, State};

/// The tables cover the system calls below this number.
pub const CALLS: usize = 512;

/// How the reason of a sleep is found. It is a [`Reason`]'s number, or one of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u8);

impl Rule {
    /// By the type of the file that the first argument names.
    pub const DESCRIPTOR: Self = Self(12);
    /// The same, but the call has a pipe at its other end, so a file stands for that pipe.
    pub const SPLICE: Self = Self(13);
    /// By the call that a signal interrupted.
    pub const RESTART: Self = Self(14);
    /// `Child` when the new child has yet to `exec`, as after a `vfork`.
    pub const FORK: Self = Self(15);

    pub const fn always(reason: Reason) -> Self {
        Self(reason as u8)
    }
}

/// One system call's rule for each state that has reasons, in four bits each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rules(u16);

impl Rules {
    pub const fn new(sleeping: Rule, blocked: Rule, iowait: Rule) -> Self {
        Self(sleeping.0 as u16 | (blocked.0 as u16) << 4 | (iowait.0 as u16) << 8)
    }

    /// `state` is one of [`Reason::STATES`].
    #[inline]
    pub const fn of(self, state: State) -> Rule {
        Rule((self.0 >> (state as u8 % 4 * 4)) as u8 & 15)
    }
}

const _: () = assert!(State::Sleeping as u8 == 4 && State::IoWait as u8 == 6);

/// The native calls by number, and then the 32-bit ones.
pub type RuleTable = [Rules; 2 * CALLS];

/// Offsets in bytes, or [`ABSENT`](crate::layout::ABSENT).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CallLayout {
    /// In `pt_regs`. It is negative when the thread entered the kernel in another way. `ABSENT` on
    /// an architecture that has no tables.
    pub regs_number: u32,
    pub regs_argument: u32,
    pub regs_compat_argument: u32,
    /// The word of the task, and its bit, that marks a 32-bit call. It always exists.
    pub task_compat: u32,
    pub compat_mask: u32,

    pub task_restart_arguments: u32,
    pub task_youngest_child: u32,
    pub task_children: u32,
    pub task_sibling: u32,
    pub task_vfork_done: u32,
    /// Words that are not zero while it waits for a lock. Which of them exist depends on the kernel.
    pub task_blocker: u32,
    pub task_blocked_on: u32,
    pub task_pi_blocked_on: u32,

    pub task_files: u32,
    pub files_table: u32,
    pub table_length: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub dentry_name: u32,
    pub inode_mode: u32,
    pub inode_superblock: u32,
    pub inode_lock_count: u32,
    pub inode_lock_owner: u32,
    pub superblock_magic: u32,
}

/// The type of the descriptor that a thread last slept on.
///
/// Looking it up costs as much as the rest of a switch, so the answer is kept for a moment. The
/// number may name another file by then. So a reason that comes from here is only provisional, and
/// a sleep that outlasts the moment is looked at again.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct KnownDescriptor(u64);

impl KnownDescriptor {
    const TICK_BITS: u32 = 20;
    /// About a millisecond.
    pub const LIFETIME: Nanos = 1 << Self::TICK_BITS;

    #[inline]
    pub const fn new(descriptor: u32, now: Nanos, reason: Reason) -> Self {
        Self(Self::key(descriptor, now) << 4 | reason as u64)
    }

    #[inline]
    pub const fn recall(self, descriptor: u32, now: Nanos) -> Option<Reason> {
        if self.0 >> 4 == Self::key(descriptor, now) {
            Some(Reason::from_index(self.0 as u8 & 15))
        } else {
            None
        }
    }

    /// It has 60 bits. The time in it repeats after three days.
    #[inline]
    const fn key(descriptor: u32, now: Nanos) -> u64 {
        (now >> Self::TICK_BITS & 0xfff_ffff) << 32 | descriptor as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_holds_for_its_descriptor_and_its_moment_only() {
        let now = 77 << 40;
        let known = KnownDescriptor::new(3, now, Reason::Pipe);
        assert_eq!(known.recall(3, now + 1000), Some(Reason::Pipe));
        assert_eq!(known.recall(4, now + 1000), None);
        assert_eq!(known.recall(3, now + KnownDescriptor::LIFETIME), None);
    }

    #[test]
    fn each_state_gets_its_own_rule() {
        let rules = [Rule::RESTART, Rule::FORK, Rule::always(Reason::File)];
        let packed = Rules::new(rules[0], rules[1], rules[2]);
        assert_eq!(Reason::STATES.map(|state| packed.of(state)), rules);
    }
}
