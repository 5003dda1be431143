//! A source of nothing but ticks, which drives the reports that read eBPF maps.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, ppoll};
use schedmon_common::Nanos;

use super::{Format, Machine, Record, Source};
use crate::model::Moment;
use crate::os::clock::monotonic;

/// Ticks are at most this far apart.
const MAX_PERIOD: Nanos = 20_000_000;

pub struct Timer {
    machine: Machine,
    period: Nanos,
    wake_on: Option<OwnedFd>,
    now: Nanos,
    /// When the next tick is due, or `None` before the first.
    due: Option<Nanos>,
}

impl Timer {
    /// A tick falls on the end of each `interval`. One also comes whenever `wake_on` is readable.
    pub fn new(interval: Option<Duration>, wake_on: Option<OwnedFd>) -> Self {
        let interval = interval.map_or(MAX_PERIOD, |interval| interval.as_nanos() as Nanos);
        let wall_clock_offset = Moment::now().wall_offset;
        Self {
            machine: Machine { live: true, wall_clock_offset, ..Machine::default() },
            period: interval.div_ceil(interval.div_ceil(MAX_PERIOD)),
            wake_on,
            now: 0,
            due: None,
        }
    }
}

impl Source for Timer {
    fn formats(&self) -> &[Arc<Format>] {
        &[]
    }

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn advance(&mut self) -> Result<bool> {
        if let Some(due) = self.due {
            let files =
                self.wake_on.iter().map(|file| PollFd::new(file.as_fd(), PollFlags::POLLIN));
            let left = Duration::from_nanos(due.saturating_sub(monotonic()));
            // A signal cuts the wait short, which only makes for an early tick.
            let _ = ppoll(&mut files.collect::<Vec<_>>(), Some(left.into()), None);
        }
        self.now = monotonic();
        let due = self.due.get_or_insert(self.now);
        if let Some(late) = self.now.checked_sub(*due) {
            *due = self.now - late % self.period + self.period;
        }
        Ok(true)
    }

    fn current(&self) -> Record<'_> {
        Record::Tick { time: self.now }
    }
}
