//! What passes between `task-state` and its programs.

use bytemuck::{Pod, Zeroable};

use super::{Chain, KERNEL_DEPTH, Registers, Task, USER_DEPTH, Waking};
use crate::cgroup::CgroupId;
use crate::ledger::{Interval, Ledger};
use crate::{Comm, Nanos, Pid, Reason, State, ThreadId, Tid};

/// A read-only global, so that the verifier removes the code for whatever is off. Flags are 0 or 1.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub threshold: Nanos,
    /// A bit for each state to report.
    pub states: u32,
    /// Only the tasks in `ROOTS`, the command, and their descendants have a ledger.
    pub by_id: u32,
    /// The process to follow from its `exec` on, or 0.
    pub command: Pid,
    /// User space has a verdict on each [`Identity`].
    pub by_identity: u32,
    pub stacks: u32,
    /// Every [`Span`] is sent.
    pub per_thread: u32,
    pub own_pid: Pid,
    /// How much of `pt_regs` is copied into [`Registers`].
    pub registers_bytes: u32,
    /// Where `pt_regs` has the instruction pointer, and the stack pointer.
    pub ip_offset: u32,
    pub sp_offset: u32,
}

/// What an id in `ROOTS` selects.
pub const ROOT_THREAD: u32 = 0;
pub const ROOT_PROCESS: u32 = 1;

/// All that globs on names and workloads depend on.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    pub cgroup: CgroupId,
    pub thread: Comm,
    pub process: Comm,
}

impl Identity {
    /// How many verdicts the kernel holds.
    pub const CAPACITY: usize = 16_384;
}

/// One interval of one thread.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub identity: Identity,
    pub tid: Tid,
    pub pid: Pid,
    pub length: Nanos,
    /// The part of `length` that a quota caused.
    pub throttled: Nanos,
    pub state: u16,
    pub reason: u16,
    pub flags: u32,
}

impl Span {
    /// It began before tracing did, so it is in no table.
    pub const PREDATES: u32 = 1;
    /// The kernel had no verdict on its identity, so it is in no tally.
    pub const SELECTION_PENDING: u32 = 2;
    pub const KERNEL_THREAD: u32 = 4;
    /// It slept on a socket that listens or was accepted.
    pub const SERVING: u32 = 8;

    #[inline]
    pub const fn state(&self) -> State {
        State::from_index(self.state as u8)
    }

    #[inline]
    pub const fn reason(&self) -> Reason {
        Reason::from_index(self.reason as u8)
    }

    #[inline]
    pub const fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Its throttled part and the rest. Their start means nothing.
    #[inline]
    pub fn parts(&self) -> [Option<Interval>; 2] {
        Ledger::new(self.state(), 0).open(self.length).split_throttled(self.throttled)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Switch {
    /// Zero for a switch that was not seen.
    pub time: Nanos,
    pub cpu: u64,
    /// The thread on its other side.
    pub other: Task,
}

/// A wait over the threshold.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Wait {
    pub span: Span,
    pub thread: ThreadId,
    pub start: Nanos,
    pub switch_out: Switch,
    pub switch_in: Switch,
    pub waking: Waking,
    pub stack: Chain<KERNEL_DEPTH>,
    /// Of the [`UserStack`] that will follow once the thread runs, or zero.
    pub ticket: u64,
}

impl Wait {
    /// The same while it is open and once it has ended.
    pub const fn key(&self) -> (ThreadId, Nanos) {
        (self.thread, self.start)
    }
}

/// What the iterator gives for an unfinished wait.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct OpenWait {
    pub wait: Wait,
    pub registers: Registers,
}

/// A user stack can only be read by its own thread, so it travels apart from its wait.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct UserStack {
    pub head: StackHead,
    pub memory: [[u8; UserStack::PIECE_BYTES]; 32],
}

impl UserStack {
    /// The pieces are aligned, so that none fails for reaching past the top of the stack.
    pub const PIECE_BYTES: usize = 512;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StackHead {
    /// The thread that waited.
    pub thread: ThreadId,
    /// [`Wait::ticket`], or for a waker's stack [`Waking::time`].
    pub ticket: u64,
    pub of_waker: u32,
    pub pid: Pid,
    pub time: Nanos,
    /// All zero when there is no stack to be had.
    pub registers: Registers,
    pub chain: Chain<USER_DEPTH>,
    /// The address of `memory`, which is at or a little below the stack pointer.
    pub start: u64,
    /// How many bytes of `memory` were read.
    pub copied: u64,
}

#[derive(Clone, Copy)]
pub enum Loss {
    Wait,
    Span,
    /// A thread got no ledger.
    Allocation,
    /// A switch or a wakeup went missing.
    MissedEvent,
}

impl Loss {
    pub const COUNT: usize = 4;
}
