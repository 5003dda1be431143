//! The running kernel's events, from a perf ring per CPU.
//!
//! Rings are emptied whenever one is a quarter full, and a round ends at every tick. A record is
//! therefore delivered one or two ticks after it happened, by when every CPU has had its say.

mod cgroups;
mod counter;
mod cpu;
pub mod host;
mod hotplug;
mod open;
mod ring;
mod tracefs;

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub use self::cgroups::CgroupFollower;
use self::cpu::{Cpu, lost_count};
use self::hotplug::Hotplug;
pub use self::open::{Options, Target};
use self::ring::Ring;
pub use self::tracefs::Tracefs;
use super::perf::{Decoder, Encoder, kind};
use super::source::TICK;
use super::{Endian, Format, Machine, Record, Request, Source};
use crate::os::clock::monotonic;

/// While a round is being delivered, the rings are emptied after this many records.
const RECORDS_PER_DRAIN: u32 = 1024;
/// Past this a round takes in no more, so a slow report makes the kernel drop events and count them.
const MAX_ROUND: usize = 16 << 20;

pub struct Live {
    machine: Machine,
    decoder: Decoder,
    task_rings: Vec<Ring>,
    cpus: Vec<Cpu>,
    hotplug: Hotplug,
    /// Whether the kernel turns the counters on itself, at an exec.
    starts_at_exec: bool,
    /// One CPU's counters tell when the traced threads have all exited. This is that CPU,
    /// and how many of its first counters may still have a task.
    watched: Option<(usize, usize)>,
    phase: Phase,
    next_round: u64,
    /// The tick that follows the records now being delivered.
    tick: Option<u64>,
    delivered: u32,
    lost_task_records: u64,
}

#[derive(PartialEq)]
enum Phase {
    Opened,
    Tracing,
    Finishing,
    Ended,
}

impl Live {
    /// `requests` have been through [`Tracefs::resolve`].
    pub fn open(tracefs: &Tracefs, requests: &[Request], options: &Options) -> Result<Self> {
        let format =
            |request: &Request| tracefs.format(&request.system, &request.name).map(Arc::new);
        let formats = requests.iter().map(format).collect::<Result<_>>()?;
        let online = host::online_cpus()?;
        let stacks = requests.iter().any(|request| request.max_stack > 0);
        let task_cpus = if options.without_tasks { &[] } else { &online[..] };
        let mut live = Self::new(&online, task_cpus, formats, stacks)?;
        live.cpus =
            open::tracepoints(Some(tracefs), requests, options, &online, &mut live.decoder)?;
        live.hotplug.trace(requests, options, &live.cpus);
        live.machine.learn_strings(&tracefs.printk_formats());
        live.starts_at_exec = matches!(options.target, Target::Command(_));
        if matches!(options.target, Target::Threads(_)) {
            let counts = live.cpus.iter().map(|cpu| cpu.thread_counters.len());
            live.watched = counts.enumerate().find(|&(_, count)| count > 0);
        }
        Ok(live)
    }

    /// Opens a source of only names, forks, exits and new code, from now on. It needs no tracefs.
    pub fn task_records() -> Result<Self> {
        let online = host::online_cpus()?;
        let mut live = Self::new(&online, &online, Vec::new(), true)?;
        live.task_rings.iter().try_for_each(|ring| ring.owner.set_enabled(true))?;
        live.phase = Phase::Tracing;
        Ok(live)
    }

    fn new(
        online: &[u32],
        task_cpus: &[u32],
        formats: Vec<Arc<Format>>,
        maps: bool,
    ) -> Result<Self> {
        let mut decoder = Decoder::new(Endian::NATIVE, formats);
        Ok(Self {
            machine: host::machine(online)?,
            task_rings: open::task_rings(task_cpus, maps, &mut decoder)?,
            decoder,
            cpus: Vec::new(),
            hotplug: Hotplug::new(online, maps),
            starts_at_exec: false,
            watched: None,
            phase: Phase::Opened,
            next_round: 0,
            tick: None,
            delivered: 0,
            lost_task_records: 0,
        })
    }

    /// The next record that is in the rings now, without waiting for it or for late ones.
    pub fn ready(&mut self) -> Option<Record<'_>> {
        let found = self.decoder.advance() || {
            self.drain();
            self.decoder.queue.release_all();
            self.decoder.advance()
        };
        found.then(|| self.decoder.current())
    }

    fn start(&mut self) -> Result<()> {
        // These come first, so that a task that is renamed during the scan is not missed.
        self.task_rings.iter().try_for_each(|ring| ring.owner.set_enabled(true))?;
        if !self.task_rings.is_empty() {
            host::describe_tasks(|name| inject(&mut self.decoder, name));
        }
        self.decoder.queue.release_all();
        self.next_round = monotonic();
        self.tick = Some(self.next_round);
        self.phase = Phase::Tracing;
        self.set_enabled(true).context("cannot turn tracing on")
    }

    fn set_enabled(&self, enabled: bool) -> std::io::Result<()> {
        let threads_too = !(enabled && self.starts_at_exec);
        self.cpus.iter().try_for_each(|cpu| {
            let threads = cpu.thread_counters.iter().filter(|_| threads_too);
            cpu.counters.iter().chain(threads).try_for_each(|counter| counter.set_enabled(enabled))
        })
    }

    fn drain(&mut self) {
        for ring in &mut self.task_rings {
            ring.drain(|record_kind, record| match record_kind {
                kind::LOST => self.lost_task_records += lost_count(record),
                _ => self.decoder.accept(record_kind, record),
            });
        }
        for cpu in &mut self.cpus {
            cpu.drain(&mut self.decoder);
        }
    }

    fn collect_losses(&mut self) {
        for cpu in &mut self.cpus {
            cpu.collect_losses(&mut self.decoder);
        }
    }

    /// Empties the rings as they fill, until the next tick is due, and ends the round.
    fn gather_round(&mut self) -> Result<()> {
        let mut now = monotonic();
        loop {
            self.drain();
            if now >= self.next_round || self.decoder.queue.round_size() >= MAX_ROUND {
                break;
            }
            let rings = self.task_rings.iter().chain(self.cpus.iter().map(|cpu| &cpu.ring));
            let mut rings: Vec<_> =
                rings.map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)).collect();
            match poll(&mut rings, (self.next_round - now).div_ceil(1_000_000) as u16) {
                Ok(_) | Err(Errno::EINTR) => now = monotonic(),
                Err(errno) => return Err(errno).context("cannot wait for events"),
            }
        }
        self.collect_losses();
        self.follow_hotplug();
        self.next_round = now + TICK.as_nanos() as u64;
        self.tick = Some(self.decoder.queue.end_round(now));
        if self.targets_have_exited() {
            self.finish();
        }
        Ok(())
    }

    /// A counter hangs up when its thread, and all that inherited from it, are gone.
    fn targets_have_exited(&mut self) -> bool {
        let Some((cpu, watched)) = &mut self.watched else { return false };
        while let Some(counter) = self.cpus[*cpu].thread_counters[..*watched].last() {
            let mut counter = [PollFd::new(counter.as_fd(), PollFlags::empty())];
            if poll(&mut counter, PollTimeout::ZERO) != Ok(1) {
                return false;
            }
            *watched -= 1;
        }
        true
    }

    fn last_round(&mut self) {
        self.drain();
        self.collect_losses();
        self.decoder.queue.release_all();
        self.tick = Some(monotonic());
        self.phase = Phase::Ended;
    }
}

/// Queues a record as if the kernel had written it. The encoder ends all but samples as the
/// kernel ends ours.
fn inject(decoder: &mut Decoder, record: Record) {
    let mut encoder = Encoder::new(Vec::new()).expect("no formats, so none clash");
    encoder.record(&record);
    let bytes = &encoder.out.bytes;
    decoder.accept(Endian::NATIVE.u32(bytes, 0).unwrap_or_default(), bytes);
}

impl Source for Live {
    fn formats(&self) -> &[Arc<Format>] {
        &self.decoder.formats
    }

    fn machine(&self) -> &Machine {
        &self.machine
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        self.delivered = (self.delivered + 1) % RECORDS_PER_DRAIN;
        if self.delivered == 0 && self.decoder.queue.round_size() < MAX_ROUND {
            self.drain();
        }
        while !self.decoder.advance() {
            if let Some(time) = self.tick.take() {
                self.decoder.tick(time);
                break;
            }
            match self.phase {
                Phase::Opened => self.start()?,
                Phase::Tracing => self.gather_round()?,
                Phase::Finishing => self.last_round(),
                Phase::Ended => return Ok(false),
            }
        }
        Ok(true)
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        self.decoder.current()
    }

    fn finish(&mut self) -> bool {
        if self.phase != Phase::Ended {
            self.phase = Phase::Finishing;
            if let Err(error) = self.set_enabled(false) {
                tracing::debug!("cannot turn tracing off: {error}");
            }
        }
        true
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if self.lost_task_records > 0 {
            tracing::warn!(
                "{} records of forks, names and code were lost, so some names may be missing",
                self.lost_task_records
            );
        }
    }
}
