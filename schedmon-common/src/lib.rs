//! What schedmon's kernel side and user side share: the states, the ledger, the buckets, and the
//! records that cross between them.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch))]

pub mod buckets;
pub mod calls;
pub mod cgroup;
pub mod clock;
pub mod cpus;
pub mod culprit;
pub mod disk;
pub mod exchange;
pub mod hint;
mod identity;
pub mod layout;
pub mod ledger;
pub mod log;
pub mod loss;
pub mod lost;
pub mod quota;
pub mod reason;
pub mod slot;
mod state;
pub mod waits;
pub mod wakeup;

pub use identity::{GroupHash, GroupHasher, ThreadId, ThreadIdentity};
pub use reason::{PerReason, Reason};
pub use state::{PerState, State};

/// A length of time, or an instant on the monotonic clock.
pub type Nanos = u64;
/// A thread's id in the host's pid namespace. It is reused, and changes on `exec`.
pub type Tid = u32;
/// A process's id in the host's pid namespace.
pub type Pid = u32;
/// A task's name as the kernel keeps it: arbitrary bytes, padded with NULs.
pub type Comm = [u8; 16];

/// The time from one instant to another, or zero if they are out of order, as two CPUs' readings of
/// the clock can be. In eBPF this takes half the instructions of `saturating_sub`.
#[inline]
pub fn elapsed(from: Nanos, to: Nanos) -> Nanos {
    let difference = to.wrapping_sub(from);
    if unlikely!(difference >> 63, !=, 0) { 0 } else { difference }
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..proptest::test_runner::Config::default()
    }
}
