//! The states of a thread, and how the kernel's state bits map onto them.

/// Every thread is in exactly one of these at every instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum State {
    /// On a CPU, interrupt and steal time included.
    Running,
    /// Woken or created, and waiting for a CPU.
    Woken,
    /// Switched out while still runnable, yields included.
    Preempted,
    /// The part of a `Woken` or `Preempted` wait during which a CPU quota held the thread back.
    Throttled,
    /// In interruptible sleep (S).
    Sleeping,
    /// In uninterruptible sleep (D), not for I/O.
    Blocked,
    /// In uninterruptible sleep (D) for I/O.
    IoWait,
    /// Stopped, traced, parked, frozen, or an idle kernel thread (I).
    Other,
}

/// One value for each state, indexed by `state as usize`.
pub type PerState<T> = [T; State::COUNT];

// The bits of `task_struct::__state`, from include/linux/sched.h.
const INTERRUPTIBLE: u32 = 0x1;
const UNINTERRUPTIBLE: u32 = 0x2;
const STOPPED: u32 = 0x4;
const TRACED: u32 = 0x8;
const PARKED: u32 = 0x40;
const DEAD: u32 = 0x80;
const WAKING: u32 = 0x200;
const NOLOAD: u32 = 0x400;
const NEW: u32 = 0x800;
const RTLOCK_WAIT: u32 = 0x1000;
const FREEZABLE: u32 = 0x2000;
const FROZEN: u32 = 0x8000;

// The bits that the `prev_state` field of a recorded `sched_switch` has instead.
const REPORTED_DEAD: u64 = 0x10 | 0x20;
const REPORTED_MASK: u64 = 0xff;

impl State {
    pub const COUNT: usize = 8;
    pub const ALL: PerState<Self> = [
        Self::Running,
        Self::Woken,
        Self::Preempted,
        Self::Throttled,
        Self::Sleeping,
        Self::Blocked,
        Self::IoWait,
        Self::Other,
    ];

    /// The inverse of `state as u8`. It is total, so the verifier sees every index in range.
    #[inline]
    pub const fn from_index(index: u8) -> Self {
        // SAFETY: the discriminants are 0 to 7, and so is the remainder.
        unsafe { core::mem::transmute::<u8, Self>(index % Self::COUNT as u8) }
    }

    /// The value of the `state` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Woken => "woken",
            Self::Preempted => "preempted",
            Self::Throttled => "throttled",
            Self::Sleeping => "sleeping",
            Self::Blocked => "blocked",
            Self::IoWait => "iowait",
            Self::Other => "other",
        }
    }

    /// Waiting for a CPU, with no quota in the way.
    #[inline]
    pub const fn is_runqueue(self) -> bool {
        matches!(self, Self::Woken | Self::Preempted)
    }

    /// In D.
    #[inline]
    pub const fn is_uninterruptible(self) -> bool {
        matches!(self, Self::Blocked | Self::IoWait)
    }

    /// Waiting for a wakeup.
    #[inline]
    pub const fn is_asleep(self) -> bool {
        self as u8 >= Self::Sleeping as u8
    }

    /// Whether its intervals have a [`Reason`](crate::Reason).
    #[inline]
    pub const fn has_reasons(self) -> bool {
        matches!(self, Self::Sleeping | Self::Blocked | Self::IoWait)
    }

    /// Whether these raw `__state` bits are those of a thread between its first wakeup and its
    /// last switch.
    #[inline]
    pub const fn is_alive(bits: u32) -> bool {
        bits & (NEW | DEAD) == 0
    }

    /// Whether they are those of a thread that a waker is finding a CPU for.
    #[inline]
    pub const fn is_waking(bits: u32) -> bool {
        bits == WAKING
    }

    /// How two readings of the raw `__state` bits differ from those of a plain sleep.
    #[inline]
    pub const fn beyond_sleep([one, other]: [u32; 2]) -> u32 {
        ((one ^ INTERRUPTIBLE) | (other ^ INTERRUPTIBLE)) & !FREEZABLE
    }

    /// The state of a thread that is off its CPU with these raw `__state` bits, or `None` when it
    /// is dead. The bits cannot tell `IoWait` from `Blocked`.
    #[inline]
    pub const fn off_cpu(bits: u32) -> Option<Self> {
        Some(if bits == 0 {
            Self::Preempted
        } else if bits & DEAD != 0 {
            return None;
        } else if bits & (STOPPED | TRACED | PARKED | NOLOAD | FROZEN) != 0 {
            Self::Other
        } else if bits & (UNINTERRUPTIBLE | RTLOCK_WAIT) != 0 {
            Self::Blocked
        } else if bits & (INTERRUPTIBLE | WAKING) != 0 {
            // A waker has already replaced the kind of sleep with WAKING, and its wakeup follows.
            Self::Sleeping
        } else {
            Self::Other
        })
    }

    /// A preempted thread stays queued whatever state it had set. So does one whose sleep a pending
    /// signal cancelled, which only its `live` state shows; no wakeup follows either.
    #[inline]
    pub const fn stays_queued(preempt: bool, live: u32) -> bool {
        preempt || live == 0
    }

    /// The state that a thread enters at the `sched_switch` tracepoint, or `None` at its last.
    ///
    /// `live` is its `__state` now. `decided` is the tracepoint's `prev_state` argument, what the
    /// scheduler saw; before Linux 5.18 there is none, and `live` stands in for it.
    #[inline]
    pub const fn at_switch(preempt: bool, decided: u32, live: u32) -> Option<Self> {
        if Self::stays_queued(preempt, live) {
            Some(Self::Preempted)
        } else {
            Self::off_cpu(decided)
        }
    }

    /// The same from a recorded event's `prev_state` field.
    pub const fn from_reported(prev_state: u64) -> Option<Self> {
        Some(match prev_state & REPORTED_MASK {
            0 => Self::Preempted,
            1 => Self::Sleeping,
            2 => Self::Blocked,
            bits if bits & REPORTED_DEAD != 0 => return None,
            _ => Self::Other,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::State::{self, *};

    #[test]
    fn raw_bits_give_the_states_that_the_kernel_reports() {
        let (killable, freezable) = (0x100, 0x2000);
        for (bits, expected) in [
            (0, Some(Preempted)),
            (1, Some(Sleeping)),
            (1 | freezable, Some(Sleeping)),
            (2, Some(Blocked)),
            (2 | killable, Some(Blocked)),
            (0x1000, Some(Blocked)),
            (0x402, Some(Other)),
            (0x402 | freezable, Some(Other)),
            (4 | killable, Some(Other)),
            (8, Some(Other)),
            (0x40, Some(Other)),
            (0x8000, Some(Other)),
            (0x80, None),
        ] {
            assert_eq!(State::at_switch(false, bits, bits), expected, "{bits:#x}");
        }
    }

    #[test]
    fn a_thread_that_set_a_sleep_state_but_stays_queued_is_preempted() {
        assert_eq!(State::at_switch(true, 1, 1), Some(Preempted));
        assert_eq!(State::at_switch(false, 1, 0), Some(Preempted));
    }

    #[test]
    fn a_racing_waker_does_not_hide_the_sleep() {
        assert_eq!(State::at_switch(false, 2, 0x200), Some(Blocked));
        assert_eq!(State::at_switch(false, 0x200, 0x200), Some(Sleeping));
    }

    #[test]
    fn recorded_idle_and_dead_threads_are_not_preempted() {
        let states = [0, 0x100, 1, 2, 4, 0x40, 0x80, 0x10, 0x20].map(State::from_reported);
        let alive = [Preempted, Preempted, Sleeping, Blocked, Other, Other, Other].map(Some);
        assert_eq!(states[..7], alive);
        assert_eq!(states[7..], [None, None]);
    }

    #[test]
    fn an_index_gives_its_state_back() {
        assert_eq!(State::ALL.map(|state| State::from_index(state as u8)), State::ALL);
    }
}
