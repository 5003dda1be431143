//! Who ended a sleep.

use crate::{Nanos, ThreadId};

/// What the waker's CPU was doing at `sched_waking`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum WakeKind {
    /// The event was missed, or this kernel does not show its `preempt_count`.
    Unknown,
    /// The task itself did it, and no more is known.
    Task,
    /// An interrupt handler did it, such as a timer's. The task only happened to be running.
    Interrupt,
    /// A softirq did it. That is the task's doing only when it has just sent a packet.
    Softirq,
    /// The task made the thread.
    Fork,
    /// The task sent a request to a socket that the thread's side had accepted.
    Request,
    /// The task replied on a socket that the thread's side had connected, or made room for its write.
    Reply,
    /// The task sent a signal.
    Signal,
}

impl WakeKind {
    #[inline]
    pub const fn from_index(index: u8) -> Self {
        match index {
            1 => Self::Task,
            2 => Self::Interrupt,
            3 => Self::Softirq,
            4 => Self::Fork,
            5 => Self::Request,
            6 => Self::Reply,
            7 => Self::Signal,
            _ => Self::Unknown,
        }
    }

    /// Whether the task that was running is the waker.
    pub const fn is_by_task(self) -> bool {
        !matches!(self, Self::Unknown | Self::Interrupt | Self::Softirq)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Task => "task",
            Self::Interrupt => "interrupt",
            Self::Softirq => "softirq",
            Self::Fork => "fork",
            Self::Request => "request",
            Self::Reply => "reply",
            Self::Signal => "signal",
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
