//! A slow turn in a TCP conversation between two tasks of this machine.
//!
//! An event loop never sleeps for long, however slow one of its back ends is. So what needs
//! explaining is the time from a request to its reply, on one connection.

use bytemuck::{Pod, Zeroable};

use crate::wakeup::WakeKind;
use crate::{GroupHash, Nanos, ThreadId};

/// A wait that is shorter than this is never followed.
pub const SHORTEST_WAIT: Nanos = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Exchange {
    /// When the receiving side last sent data.
    pub start: Nanos,
    /// When the packet arrived.
    pub end: Nanos,
    /// The thread that sent at `start`. It is `NONE` when the packet only made room for more data.
    pub receiver: ThreadId,
    pub receiver_group: GroupHash,
    /// The thread that sent the packet, and its CPU.
    pub sender: ThreadId,
    pub cpu: u32,
    /// The number of `Request` or of `Reply`.
    pub kind: u32,
}

impl Exchange {
    pub const fn kind(&self) -> WakeKind {
        WakeKind::from_index(self.kind as u8)
    }
}
