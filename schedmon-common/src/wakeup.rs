//! Who ended a sleep.

use crate::{Nanos, ThreadId};

/// What the waker's CPU was doing at `sched_waking`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum WakeKind {
    /// The event was missed, or this kernel does not show its `preempt_count`.
    Unknown,
    /// The task itself did it.
    Task,
    /// An interrupt handler did it, such as a timer's. The task only happened to be running.
    Interrupt,
    /// A softirq did it. That is the task's doing only when it has just sent a packet.
    Softirq,
    /// The task made the thread.
    Fork,
}

impl WakeKind {
    #[inline]
    pub const fn from_index(index: u8) -> Self {
        match index {
            1 => Self::Task,
            2 => Self::Interrupt,
            3 => Self::Softirq,
            4 => Self::Fork,
            _ => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wakeup {
    /// The task that was running, or [`ThreadId::NONE`].
    pub waker: ThreadId,
    pub cpu: u32,
    pub kind: WakeKind,
    /// When the waker began. The wakeup takes effect later, often on another CPU.
    pub time: Nanos,
}
