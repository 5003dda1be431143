//! The clocks that the kernel side uses, read from user space.

use std::time::Duration;

use nix::time::ClockId;
use schedmon_common::Nanos;

/// The clock of the ledger. No step of the wall clock moves it.
pub fn monotonic() -> Nanos {
    read(ClockId::CLOCK_MONOTONIC)
}

/// The monotonic clock, and the time for which the machine was suspended.
pub fn since_boot() -> Nanos {
    read(ClockId::CLOCK_BOOTTIME)
}

pub fn thread_cpu_time() -> Nanos {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_time() -> Nanos {
    read(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

/// The time between two ticks of the kernel.
pub fn tick() -> Nanos {
    ClockId::CLOCK_MONOTONIC_COARSE.res().map_or(0, |time| Duration::from(time).as_nanos() as Nanos)
}

fn read(clock: ClockId) -> Nanos {
    // Linux always has these clocks.
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as Nanos)
}
