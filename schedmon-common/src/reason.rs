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

/// The pairs of state and reason that have a sum of their own. A state's `Other` is the rest.
///
/// A futex, a poll, a timer, a socket and a pipe are waited for in S. A thread that is in D in such
/// a call waits for something else: a lock, or a page. And no lock or child is I/O.
pub struct Pair;

impl Pair {
    pub const COUNT: usize = 21;

    /// The pair's place among the sums, if it has one.
    #[inline]
    pub const fn index(state: State, reason: Reason) -> Option<usize> {
        let (start, first, last) = match state {
            State::Sleeping => (0, Reason::Futex, Reason::Child),
            State::Blocked => (11, Reason::File, Reason::Child),
            State::IoWait => (17, Reason::File, Reason::Memory),
            _ => return None,
        };
        if (reason as u8) < first as u8 || reason as u8 > last as u8 {
            return None;
        }
        Some(start + reason as usize - first as usize)
    }

    /// The reasons of `state` that have a sum, each with its place.
    pub fn of(state: State) -> impl Iterator<Item = (Reason, usize)> {
        Reason::ALL
            .into_iter()
            .filter_map(move |reason| Some((reason, Self::index(state, reason)?)))
    }
}

/// One value for each [`Pair`].
pub type PerPair<T> = [T; Pair::COUNT];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pair_has_a_place_of_its_own() {
        let places = State::ALL.into_iter().flat_map(Pair::of).map(|(_, place)| place);
        assert!(places.eq(0..Pair::COUNT));
    }

    #[test]
    fn an_index_gives_its_reason_back() {
        assert_eq!(Reason::ALL.map(|reason| Reason::from_index(reason as u8)), Reason::ALL);
        assert_eq!(Reason::from_index(12), Reason::Other);
    }
}
