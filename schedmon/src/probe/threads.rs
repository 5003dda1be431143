//! The always-on programs, and the reports of threads that they give.

use std::io::{BufRead, Read};
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::{MapData, PerCpuArray, RingBuf};
use bytemuck::Zeroable;
use schedmon_common::GroupHasher;
use schedmon_common::loss::{Spill, Unlogged};
use schedmon_common::lost::LostTo;
use schedmon_common::quota::{Bandwidth, MOST_LEVELS};
use schedmon_common::slot::{Listed, Report};
use schedmon_common::waits::slow;

use super::layout::possible_cpus;
use super::object::{Object, Plain};
use super::waits::SlowProbe;
use super::{CgroupPaths, CpuLog, DiskProbe, ExchangeProbe, log, lost};

/// Births come last: no slot exists before the programs that keep it are attached.
const TRACEPOINTS: [&str; 9] = [
    "sched_switch",
    "sched_waking",
    "sched_wakeup",
    "sched_wakeup_new",
    "sched_migrate_task",
    "sched_process_exit",
    "task_rename",
    "cgroup_attach_task",
    "task_newtask",
];

const MOST_REPORT_BYTES: usize = 8 << 20;

/// The ring holds the exits during a poll. With more CPUs, both come in greater numbers.
fn report_ring_bytes(cpus: usize) -> u32 {
    (cpus << 16).next_power_of_two().clamp(1 << 20, MOST_REPORT_BYTES) as u32
}

/// Threads past this number still have slots, but slower ones.
fn slot_count(cpus: usize) -> u32 {
    (cpus * 384).clamp(12_288, 98_304) as u32
}

pub struct Settings {
    pub hasher: GroupHasher,
    pub slow: slow::Settings,
    /// By default it follows the size of the machine.
    pub slots: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { hasher: GroupHasher::zeroed(), slow: slow::Settings::OFF, slots: None }
    }
}

pub struct Attached {
    pub threads: ThreadProbe,
    pub logs: Vec<CpuLog>,
    pub paths: CgroupPaths,
    pub slow: SlowProbe,
    pub disks: DiskProbe,
    pub exchanges: ExchangeProbe,
}

pub struct ThreadProbe {
    object: Object,
    reports: RingBuf<MapData>,
    ring_bytes: usize,
    spill: PerCpuArray<MapData, Plain<Spill>>,
    unlogged: PerCpuArray<MapData, Plain<Unlogged>>,
}

impl ThreadProbe {
    /// Threads that exist already get their slots at the first [`Self::poll`].
    pub fn attach(settings: &Settings) -> Result<Attached> {
        let online = aya::util::online_cpus().map_err(|(_, error)| error)?;
        let capacities = log::capacities_log2(possible_cpus()?, &online);
        let slots = settings.slots.unwrap_or(slot_count(online.len()));
        let mut object = Object::open(
            aya::include_bytes_aligned!("../../bpf/daemon.o"),
            &[
                ("HASHER", bytemuck::bytes_of(&settings.hasher)),
                ("SLOW", bytemuck::bytes_of(&settings.slow)),
            ],
            &[
                ("SLOTS", slots),
                ("POSTED", slots),
                ("CPUS", capacities.len() as u32),
                ("LOGS", log::total_records(&capacities)),
                ("REPORTS", report_ring_bytes(online.len())),
            ],
        )?;
        let logs = CpuLog::map_all(&mut object, &capacities)?;
        object.load_iterator("poll")?;
        object.attach_if_present(&lost::TRACEPOINTS)?;
        object.attach(&TRACEPOINTS)?;
        let disks = DiskProbe::attach(&mut object)?;
        let exchanges = ExchangeProbe::attach(&mut object)?;
        let slow = SlowProbe::take_from(&mut object)?;
        object.done_loading();
        let paths = CgroupPaths::take_from(&mut object)?;
        let (reports, spill) = (object.take_map("REPORTS")?, object.take_map("SPILL")?);
        let threads = Self {
            reports,
            ring_bytes: report_ring_bytes(online.len()) as usize,
            spill,
            unlogged: object.take_map("UNLOGGED")?,
            object,
        };
        Ok(Attached { threads, logs, paths, slow, disks, exchanges })
    }

    /// Which losses of running time this kernel shows.
    pub fn measures_lost(&self) -> [bool; LostTo::COUNT] {
        lost::measured(&self.object.layout)
    }

    /// Visits every live thread. The first of each cgroup of the `cpu` controller comes with its
    /// bandwidth and those of its ancestors.
    pub fn poll(&mut self, mut visit: impl FnMut(&Listed, &[Bandwidth])) -> Result<()> {
        let mut threads = self.object.iterate("poll").context("cannot list the threads")?;
        let (mut listed, mut bandwidths) = (Listed::zeroed(), [Bandwidth::zeroed(); MOST_LEVELS]);
        while !threads.fill_buf()?.is_empty() {
            threads.read_exact(bytemuck::bytes_of_mut(&mut listed))?;
            let bandwidths = &mut bandwidths[..listed.task_group.levels as usize];
            threads.read_exact(bytemuck::cast_slice_mut(bandwidths))?;
            visit(&listed, bandwidths);
        }
        self.object.flush_log();
        Ok(())
    }

    /// Visits the reports of the threads that have died or changed their group, oldest first.
    pub fn drain_reports(&mut self, mut visit: impl FnMut(&Report)) {
        // That is all that the ring can hold, so a drain ends even while a fork storm refills it.
        for _ in 0..self.ring_bytes / size_of::<Report>() {
            let Some(item) = self.reports.next() else { return };
            visit(bytemuck::from_bytes(&item));
        }
    }

    /// Wakes a `poll(2)` when those reports are piling up.
    pub fn report_signal(&self) -> Result<OwnedFd> {
        Ok(self.reports.as_fd().try_clone_to_owned()?)
    }

    /// One for each CPU.
    pub fn spills(&self) -> Result<Vec<Spill>> {
        Ok(self.spill.get(&0, 0)?.iter().map(|spill| spill.0).collect())
    }

    /// Visits what each CPU's log has ever refused.
    pub fn unlogged(&self, mut visit: impl FnMut(usize, &Unlogged)) -> Result<()> {
        self.unlogged.get(&0, 0)?.iter().enumerate().for_each(|(cpu, it)| visit(cpu, &it.0));
        Ok(())
    }
}
