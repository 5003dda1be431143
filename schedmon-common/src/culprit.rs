//! What held a CPU while a thread waited for it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A task of the same cgroup or pod.
    Own,
    Neighbor,
    Kernel,
    Idle,
    Unattributed,
}

impl Cause {
    pub const COUNT: usize = 5;
    pub const ALL: [Self; Self::COUNT] =
        [Self::Own, Self::Neighbor, Self::Kernel, Self::Idle, Self::Unattributed];

    /// The value of the `cause` label.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Neighbor => "neighbor",
            Self::Kernel => "kernel",
            Self::Idle => "idle",
            Self::Unattributed => "unattributed",
        }
    }
}
