//! The always-on programs, and the records that they keep.

use std::io::{BufRead, Read};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray, RingBuf};
use bytemuck::Zeroable;
use schedmon_common::culprit::Pair;
use schedmon_common::record::{Record, Sample, Spill, Totals};
use schedmon_common::waits::slow::Settings;
use schedmon_common::{Nanos, Tagging};

use super::CgroupPaths;
use super::object::{Object, Plain, possible_cpus};
use super::pairs::Pairs;
use super::waits::SlowProbe;

/// Births come last: no record exists before the programs that keep it are attached.
const TRACEPOINTS: [&str; 8] = [
    "sched_switch",
    "sched_wakeup",
    "sched_wakeup_new",
    "sched_migrate_task",
    "sched_process_exit",
    "task_rename",
    "cgroup_attach_task",
    "task_newtask",
];

/// More than the ring holds, so a drain ends even while a fork storm refills it.
const EXITS_PER_DRAIN: usize = MOST_EXIT_BYTES as usize / size_of::<Record>();
const MOST_EXIT_BYTES: u32 = 32 << 20;

/// The ring holds the exits during a poll. With more CPUs, both come in greater numbers.
fn exit_ring_bytes(cpus: usize) -> u32 {
    (cpus << 17).next_power_of_two().clamp(4 << 20, MOST_EXIT_BYTES as usize) as u32
}

pub struct ThreadProbe {
    object: Object,
    exits: RingBuf<MapData>,
    spill: PerCpuArray<MapData, Plain<Spill>>,
    pairs: Pairs,
}

impl ThreadProbe {
    /// Threads that exist already get their records at the first [`Self::poll`].
    pub fn attach(tagging: &Tagging) -> Result<(Self, CgroupPaths)> {
        Self::attach_with_slow_waits(tagging, &Settings::OFF)
            .map(|(probe, paths, _)| (probe, paths))
    }

    pub fn attach_with_slow_waits(
        tagging: &Tagging,
        slow: &Settings,
    ) -> Result<(Self, CgroupPaths, SlowProbe)> {
        let online = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let mut object = Object::open(
            aya::include_bytes_aligned!("../../bpf/daemon.o"),
            &[("TAGGING", bytemuck::bytes_of(tagging)), ("SLOW", bytemuck::bytes_of(slow))],
            &[("CPUS", possible_cpus()?), ("EXITS", exit_ring_bytes(online.len()))],
        )?;
        object.load_iterator("poll")?;
        object.attach(&TRACEPOINTS)?;
        let slow = SlowProbe::attach(&mut object, slow)?;
        object.done_loading();
        let paths = CgroupPaths::take_from(&mut object)?;
        let (exits, spill) = (object.take_map("EXITS")?, object.take_map("SPILL")?);
        let pairs = Pairs::new(object.take_untyped("PAIRS")?)?;
        Ok((Self { object, exits, spill, pairs }, paths, slow))
    }

    /// Visits every live thread, with its totals when they have changed since the last poll.
    pub fn poll(&mut self, mut visit: impl FnMut(&Sample, Option<&Totals>)) -> Result<()> {
        let mut threads = self.object.iterate("poll").context("cannot list the threads")?;
        let (mut sample, mut totals) = (Sample::zeroed(), Totals::zeroed());
        while !threads.fill_buf()?.is_empty() {
            threads.read_exact(bytemuck::bytes_of_mut(&mut sample))?;
            let changed = sample.flags & Sample::CHANGED != 0;
            if changed {
                threads.read_exact(bytemuck::bytes_of_mut(&mut totals))?;
            }
            visit(&sample, changed.then_some(&totals));
        }
        self.object.flush_log();
        Ok(())
    }

    /// Visits the last records of the threads that have died.
    pub fn drain_exits(&mut self, mut visit: impl FnMut(&Record)) {
        for _ in 0..EXITS_PER_DRAIN {
            let Some(item) = self.exits.next() else { return };
            visit(bytemuck::from_bytes(&item));
        }
    }

    /// Wakes a `poll(2)` when the exits are piling up.
    pub fn exit_signal(&self) -> Result<OwnedFd> {
        Ok(self.exits.as_fd().try_clone_to_owned()?)
    }

    /// Each CPU's.
    pub fn spills(&self) -> Result<Vec<Spill>> {
        Ok(self.spill.get(&0, 0)?.iter().map(|spill| spill.0).collect())
    }

    pub fn drain_pairs(&mut self) -> Result<impl Iterator<Item = (Pair, Nanos)>> {
        self.pairs.drain()
    }
}
