//! What every source offers a report.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Format, Record};

/// How often a live source ticks.
pub(super) const TICK: Duration = Duration::from_millis(50);
/// The most CPUs that a kernel can be built for.
pub const MAX_CPUS: u32 = 8192;

/// Records in the order of their times.
///
/// Stepping and looking are separate calls so that an adapter can skip records in a loop, which
/// the borrow checker forbids with `next` alone.
pub trait Source {
    /// The tracepoints that events can have, known before the first step.
    fn formats(&self) -> &[Arc<Format>];

    fn machine(&self) -> &Machine;

    /// Steps to the next record, waiting for it if need be; `false` at the end. The first step
    /// turns tracing on. An error comes after everything that could be read, so a report prints
    /// what it has before it passes the error on.
    fn advance(&mut self) -> Result<bool>;

    /// The record that the last successful `advance` stepped to.
    fn current(&self) -> Record<'_>;

    /// The current record's [`Event::index`](super::Event::index), if it is an event. An adapter that
    /// needs no more than this saves the building of a record.
    #[inline]
    fn event_index(&self) -> Option<usize> {
        if let Record::Event(event) = &self.current() { Some(event.index) } else { None }
    }

    /// Takes in nothing new from now on. Returns whether records that were already on their way
    /// may follow, so that the caller should go on to the end.
    fn finish(&mut self) -> bool {
        false
    }

    /// Says, before the first step, that nobody wants the events of this format. They may still come.
    fn skip(&mut self, _format: usize) {}

    #[inline]
    fn next(&mut self) -> Result<Option<Record<'_>>> {
        Ok(self.advance()?.then(|| self.current()))
    }
}

impl<S: Source + ?Sized> Source for Box<S> {
    fn formats(&self) -> &[Arc<Format>] {
        (**self).formats()
    }

    fn machine(&self) -> &Machine {
        (**self).machine()
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        (**self).advance()
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        (**self).current()
    }

    fn finish(&mut self) -> bool {
        (**self).finish()
    }
}

/// Keeps a source's times from running backwards, and warns at the end if it had to.
#[derive(Default)]
pub(super) struct MonotonicTime {
    latest: u64,
    late: u64,
}

impl MonotonicTime {
    /// Gives `time`, or the latest time so far if that is later.
    #[inline]
    pub fn pass(&mut self, time: u64) -> u64 {
        self.latest = self.latest.max(time);
        self.latest
    }

    #[inline]
    pub fn pass_event(&mut self, time: u64) -> u64 {
        self.late += u64::from(time < self.latest);
        self.pass(time)
    }
}

impl Drop for MonotonicTime {
    fn drop(&mut self) {
        if self.late > 0 {
            tracing::warn!(
                "{} events came too late to be put in order; each got the time of the one before",
                self.late
            );
        }
    }
}

/// Where the events happened. What a recording does not say is empty or zero.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// Whether it is this machine, now, so that `/proc` describes the events' tasks.
    pub live: bool,
    /// The kernel's release, as `uname -r` prints it.
    pub release: String,
    /// One more than the highest CPU number.
    pub cpus: u32,
    /// Added to an event's time, this gives nanoseconds since 1970.
    pub wall_clock_offset: Option<i64>,
    /// The kernel's constant strings by address, which some events point to for `%s`.
    pub strings: FxHashMap<u64, String>,
    /// A copy of `/proc/kallsyms`, which a `trace.dat` carries.
    pub kallsyms: Vec<u8>,
    /// The binaries whose build ids `perf record` has kept.
    pub builds: Vec<crate::symbols::Build>,
    /// A recording may say this only with its first event.
    pub extent: Extent,
}

/// What a recording says that it covers. Most say nothing, and leave it to their events to show.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// These CPUs were watched, even if they have no events.
    pub cpus: Vec<u32>,
    /// Some other CPU was online.
    pub lacks_cpus: bool,
    pub tasks: Tasks,
}

impl Extent {
    /// All tasks on all of these CPUs.
    pub fn whole(cpus: Vec<u32>) -> Self {
        Self { cpus, lacks_cpus: false, tasks: Tasks::All }
    }
}

/// Whose events were recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tasks {
    #[default]
    Unknown,
    All,
    /// The recorder had a filter, which may or may not have left switches out.
    Filtered,
    /// Events were recorded only while one of some tasks was running.
    Some,
}

impl Machine {
    /// Takes in a `printk_formats` file, whose lines read `0xffffffff82a0 : "text"`.
    pub fn learn_strings(&mut self, printk_formats: &[u8]) {
        self.strings.extend(String::from_utf8_lossy(printk_formats).lines().filter_map(|line| {
            let (address, text) = line.strip_prefix("0x")?.split_once(" : ")?;
            let text = text.strip_prefix('"')?.strip_suffix('"')?;
            Some((u64::from_str_radix(address, 16).ok()?, text.to_owned()))
        }));
    }
}
