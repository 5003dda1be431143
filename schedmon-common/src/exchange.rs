//! A slow turn in a TCP conversation between two tasks of this machine.
//!
//! An event loop never sleeps for long, however slow one of its back ends is. So what needs
//! explaining is the time from a request to its reply, on one connection.

use bytemuck::{Pod, Zeroable};

use crate::calls::CALLS;
use crate::wakeup::WakeKind;
use crate::{GroupHash, Nanos, ThreadId};

/// A wait that is shorter than this is never followed.
pub const SHORTEST_WAIT: Nanos = 100_000;
/// The ring holds 9,000 exchanges.
pub const RING_BYTES: usize = 512 << 10;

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

/// What a system call does to a thread that it wakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Act(u8);

impl Act {
    pub const NONE: Self = Self(0);
    pub const SEND: Self = Self(1);
    pub const RECEIVE: Self = Self(2);
    pub const CONNECT: Self = Self(3);
    pub const SIGNAL: Self = Self(4);
}

/// By the number of the native call.
pub type ActTable = [Act; CALLS];

/// Offsets in bytes, or [`ABSENT`](crate::layout::ABSENT).
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SocketLayout {
    pub file_private: u32,
    pub socket_file: u32,
    pub socket_sock: u32,
    pub sock_family: u32,
    pub sock_port: u32,
    pub sock_peer_port: u32,
    pub sock_backlog: u32,
    /// TCP keeps a packet's first sequence number there, and then the one after its last.
    pub packet_control: u32,
    pub tcp_receive_next: u32,
    pub tcp_send_next: u32,
    pub tcp_unacknowledged: u32,
    /// The sequence number after all that the task has written.
    pub tcp_written: u32,
    /// When it last sent data, in jiffies, and when it sent the last that was acknowledged or the
    /// first that is not, in microseconds on the monotonic clock.
    pub tcp_sent_at_tick: u32,
    pub tcp_sent_at_micros: u32,
    pub unix_address: u32,
    pub unix_peer: u32,
}
