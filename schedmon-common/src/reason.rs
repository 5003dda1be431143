//! Why a thread sleeps.

use crate::State;

/// What a `Sleeping`, `Blocked` or `IoWait` interval waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Reason {
    /// None of the rest, or not known. It is zero, so that empty memory claims nothing.
    #[default]
    Other,
    /// A lock, a condition or an idle pool in user space.
    Futex,
    /// Any of several events: `poll`, `select`, `epoll`, or an `io_uring`'s completions.
    Poll,
    Timer,
    Socket,
    Pipe,
    /// Reading, writing or looking up a file or a block device.
    File,
    /// `fsync` and its kin.
    Sync,
    /// A page fault that is not `Memory`.
    Fault,
    /// Reclaim, swap-in, or a refault of its own working set.
    Memory,
    /// A lock in the kernel.
    Lock,
    /// A child's exit, or its `exec` after a `vfork`.
    Child,
}

/// One value for each reason, indexed by `reason as usize`.
pub type PerReason<T> = [T; Reason::COUNT];

impl Reason {
    pub const COUNT: usize = 12;
    pub const ALL: PerReason<Self> = [
        Self::Other,
        Self::Futex,
        Self::Poll,
        Self::Timer,
        Self::Socket,
        Self::Pipe,
        Self::File,
        Self::Sync,
        Self::Fault,
        Self::Memory,
        Self::Lock,
        Self::Child,
    ];
    /// The states that have reasons.
    pub const STATES: [State; 3] = [State::Sleeping, State::Blocked, State::IoWait];

    /// The inverse of `reason as u8`. Any other number is `Other`.
    #[inline]
    pub const fn from_index(index: u8) -> Self {
        if index as usize >= Self::COUNT {
            return Self::Other;
        }
        // SAFETY: the discriminants are 0 to 11.
        unsafe { core::mem::transmute::<u8, Self>(index) }
    }

    /// The value of the `reason` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::Futex => "futex",
            Self::Poll => "poll",
            Self::Timer => "timer",
            Self::Socket => "socket",
            Self::Pipe => "pipe",
            Self::File => "file",
            Self::Sync => "sync",
            Self::Fault => "fault",
            Self::Memory => "memory",
            Self::Lock => "lock",
            Self::Child => "child",
        }
    }
}
