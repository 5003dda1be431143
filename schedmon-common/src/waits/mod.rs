//! The records of single waits: those that `task-state` traces, and the daemon's slow ones.

pub mod slow;
pub mod tally;
pub mod traced;

use bytemuck::{Pod, Zeroable};

use crate::{Comm, Nanos, Pid, Tid};

pub const KERNEL_DEPTH: usize = 64;
/// The kernel's default limit on a call chain.
pub const USER_DEPTH: usize = 127;
/// The kernel's longest symbol, with an offset and a module.
pub type FrameText = [u8; 640];

/// Return addresses, innermost first, up to the first zero.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Chain<const DEPTH: usize>(pub [u64; DEPTH]);

impl<const DEPTH: usize> Chain<DEPTH> {
    pub fn addresses(&self) -> &[u64] {
        self.0.split(|&address| address == 0).next().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Task {
    pub tid: Tid,
    pub pid: Pid,
    pub name: Comm,
}

/// A `sched_waking`, which unlike `sched_wakeup` runs in the waker.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Waking {
    /// Zero when the waker is not known.
    pub time: Nanos,
    /// In the host's pid namespace.
    pub wakee: Tid,
    pub cpu: u32,
    /// Or the task that an interrupt hit.
    pub waker: Task,
    /// A [`WakeKind`](crate::wakeup::WakeKind), which tells the two apart.
    pub kind: u32,
    /// Another, for what the wakeup was to the thread. Only the tracer sets it.
    pub direction: u32,
    pub stack: Chain<KERNEL_DEPTH>,
}

impl Waking {
    /// Whether a sleep of this age is worth a look at its waker. It grows a little more before
    /// the wakeup takes effect.
    #[inline]
    pub const fn is_wanted(age: Nanos, threshold: Nanos) -> bool {
        age >= threshold - threshold / 8
    }
}

/// What unwinding a user stack starts from: the first words of the kernel's `pt_regs`, which has
/// the general registers. Unwinding tables may refer to any of them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers(pub [u64; Registers::WORDS]);

impl Registers {
    /// arm64 has this many, and x86-64 fewer.
    pub const WORDS: usize = 33;
}
