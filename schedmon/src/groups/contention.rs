//! Under which circumstances each group waited for a CPU.
//!
//! They change over time, so they are noted at each poll and kept as counters. A window, an alert
//! and the history then all tell the same harmless waits from the others.

use std::fs::File;
use std::io::{Read, Seek};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use schedmon_common::cpus::CpuSet;
use schedmon_common::{GroupHash, Nanos, State};

use super::counters::{Counters, Delta};

/// A shorter run-queue wait is brief.
const LONG: Nanos = 2_000_000;
/// CPUs are full when they have less than this share of their time to spare.
const FULL: f64 = 0.1;
/// `/proc/stat` counts in steps of 10 ms, so it says little of a shorter time than this.
const SHORTEST_MEASURE: Nanos = 250_000_000;

/// A wait has the first of these that applies, or none when it was long although CPUs had room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Circumstance {
    /// Its thread had asked to come last.
    LowPriority,
    /// The CPUs that its thread may use were full.
    CpusFull,
    Brief,
}

impl Circumstance {
    pub const COUNT: usize = 3;
    pub const ALL: [Self; Self::COUNT] = [Self::LowPriority, Self::CpusFull, Self::Brief];
    /// Each with the value of its `reason` label.
    pub const HARMLESS: [(Self, &str); 2] =
        [(Self::LowPriority, "low_priority"), (Self::Brief, "brief")];
}

/// How much room each CPU has, and the waits that have yet to be compared with that.
pub struct CpuRoom {
    /// It stays open, so that polls go on when descriptors run out.
    stat: File,
    measured_at: Nanos,
    idle: FxHashMap<usize, Nanos>,
    /// Each online CPU's share of time to spare.
    spare: Vec<(usize, f64)>,
    /// The time that threads ran since the last measure, by whether they asked to come last and by
    /// the CPUs that they may use.
    runs: FxHashMap<(bool, CpuSet), Nanos>,
    waits: FxHashMap<(GroupHash, CpuSet), Nanos>,
}

impl CpuRoom {
    pub fn new() -> Result<Self> {
        Ok(Self {
            stat: File::open("/proc/stat").context("cannot open /proc/stat")?,
            measured_at: 0,
            idle: FxHashMap::default(),
            spare: Vec::new(),
            runs: FxHashMap::default(),
            waits: FxHashMap::default(),
        })
    }

    /// Takes the growth of a thread that may use `cpus`.
    pub fn add(&mut self, group: GroupHash, delta: &Delta, cpus: &CpuSet) {
        let ran = delta.time[State::Running as usize];
        if ran > 0 {
            *self.runs.entry((delta.is_low_priority, *cpus)).or_default() += ran;
        }
        if !delta.is_low_priority && delta.runqueue() > 0 {
            *self.waits.entry((group, *cpus)).or_default() += delta.runqueue();
        }
    }

    /// Call it once every thread of a poll has been added.
    pub fn measure(&mut self, now: Nanos) -> Result<()> {
        if now - self.measured_at >= SHORTEST_MEASURE {
            let mut text = String::new();
            let read = self.stat.rewind().and_then(|()| self.stat.read_to_string(&mut text));
            read.context("cannot read /proc/stat")?;
            self.update(&text, now);
        }
        Ok(())
    }

    fn update(&mut self, stat: &str, now: Nanos) {
        let elapsed = (now - std::mem::replace(&mut self.measured_at, now)) as f64;
        let before =
            std::mem::replace(&mut self.idle, stat.lines().filter_map(idle_time).collect());
        // A CPU that has just come online counts as free.
        let share = |cpu, idle: Nanos| {
            before.get(&cpu).map_or(1.0, |&before| idle.saturating_sub(before) as f64 / elapsed)
        };
        self.spare = self.idle.iter().map(|(&cpu, &idle)| (cpu, share(cpu, idle))).collect();
        let runs = std::mem::take(&mut self.runs);
        if runs.keys().any(|&(is_low_priority, _)| is_low_priority) {
            self.add_low_priority_runs(&runs, elapsed);
        }
    }

    /// Work that comes last gives way at once, so the time that it ran is to spare too. Where it ran
    /// is not known. It is put into the busy time that the other work leaves unexplained.
    fn add_low_priority_runs(&mut self, runs: &FxHashMap<(bool, CpuSet), Nanos>, elapsed: f64) {
        let allowed = |spare: &[(usize, f64)], cpus: &CpuSet| -> Vec<usize> {
            (0..spare.len()).filter(|&at| cpus.contains(spare[at].0)).collect()
        };
        let mut unexplained: Vec<f64> = self.spare.iter().map(|(_, spare)| 1.0 - spare).collect();
        for ((_, cpus), &ran) in runs.iter().filter(|((is_low_priority, _), _)| !is_low_priority) {
            let allowed = allowed(&self.spare, cpus);
            for &at in &allowed {
                unexplained[at] -= ran as f64 / elapsed / allowed.len() as f64;
            }
        }
        for ((_, cpus), &ran) in runs.iter().filter(|((is_low_priority, _), _)| *is_low_priority) {
            let (allowed, weight) =
                (allowed(&self.spare, cpus), |at: usize| unexplained[at].max(1e-3));
            let whole: f64 = allowed.iter().map(|&at| weight(at)).sum();
            for at in allowed {
                self.spare[at].1 += ran as f64 / elapsed * weight(at) / whole;
            }
        }
    }

    /// Forgets the waits that were added, and gives those whose CPUs are full.
    pub fn take_waits_on_full_cpus(&mut self) -> Vec<(GroupHash, Nanos)> {
        let is_full = |cpus: &CpuSet| {
            let allowed = self.spare.iter().filter(|(cpu, _)| cpus.contains(*cpu));
            allowed.map(|(_, spare)| spare - FULL).sum::<f64>() < 0.0
        };
        let mut known = FxHashMap::default();
        let waits = std::mem::take(&mut self.waits).into_iter();
        waits
            .filter(|((_, cpus), _)| *known.entry(*cpus).or_insert_with(|| is_full(cpus)))
            .map(|((group, _), wait)| (group, wait))
            .collect()
    }
}

/// A CPU's number and its idle time, from its line of `/proc/stat`.
fn idle_time(line: &str) -> Option<(usize, Nanos)> {
    let mut fields = line.strip_prefix("cpu")?.split(' ');
    let cpu = fields.next()?.parse().ok()?;
    let [idle, iowait] = [fields.nth(3)?, fields.next()?].map(str::parse::<u64>);
    Some((cpu, (idle.ok()? + iowait.ok()?) * (1_000_000_000 / procfs::ticks_per_second())))
}

/// Where one group's run-queue waits stood at the last poll.
#[derive(Clone, Copy, Debug, Default)]
pub struct BriefWaits {
    waited: u128,
    with_circumstance: u128,
    short: u128,
}

impl BriefWaits {
    fn of(counters: &Counters) -> Self {
        let histograms =
            [State::Woken, State::Preempted].map(|it| &counters.histograms[it as usize]);
        let long: u128 = histograms.iter().map(|histogram| histogram.sum_from(LONG)).sum();
        Self {
            waited: counters.time[State::Woken as usize] + counters.time[State::Preempted as usize],
            with_circumstance: counters.circumstances.iter().sum(),
            // The causes also hold the waits that a full log refused, which are the short ones.
            short: counters.causes.iter().sum::<u128>().saturating_sub(long),
        }
    }

    /// Books the brief part of the waits since the last poll that have no circumstance yet. Lengths
    /// are kept by group and not by thread, so those waits are taken to be like the rest.
    pub fn book(&mut self, counters: &mut Counters) {
        let now = Self::of(counters);
        let waited = now.waited - self.waited;
        let rest = waited.saturating_sub(now.with_circumstance - self.with_circumstance);
        let short = now.short.saturating_sub(self.short).min(waited);
        let brief = (rest * short).checked_div(waited).unwrap_or(0);
        counters.circumstances[Circumstance::Brief as usize] += brief;
        *self = Self { with_circumstance: now.with_circumstance + brief, ..now };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    fn only(cpu: usize) -> CpuSet {
        let mut cpus = CpuSet([0; _]);
        cpus.0[cpu / 64] = 1 << (cpu % 64);
        cpus
    }

    /// Whether a thread on `cpus` finds them full, after a second in which CPUs 0 and 70 were busy
    /// and CPU 2 was idle.
    fn is_full(cpus: CpuSet, low_priority_on: Option<CpuSet>) -> bool {
        let stat = |idle| {
            format!("cpu  9 9 9 9 9\ncpu0 9 0 0 5 5\ncpu2 1 0 0 {idle} 40\ncpu70 9 0 0 7 0\n")
        };
        let mut room = CpuRoom::new().unwrap();
        room.update(&stat(100), SECOND);
        let mut delta = Delta::default();
        (delta.time[State::Running as usize], delta.time[State::Woken as usize]) = (SECOND, 7);
        room.add(GroupHash::UNKNOWN, &delta, &cpus);
        if let Some(cpus) = low_priority_on {
            room.add(GroupHash::UNKNOWN, &Delta { is_low_priority: true, ..delta }, &cpus);
        }
        room.update(&stat(200), 2 * SECOND);
        room.take_waits_on_full_cpus() == [(GroupHash::UNKNOWN, 7)]
    }

    #[test]
    fn only_the_cpus_that_a_thread_may_use_count() {
        let found = [only(0), only(70), only(2), CpuSet::ALL].map(|cpus| is_full(cpus, None));
        assert_eq!(found, [true, true, false, false]);
    }

    #[test]
    fn work_that_comes_last_does_not_fill_a_cpu() {
        // The thread itself explains all of CPU 0's time, so work that may run anywhere ran on 70.
        let found = [only(0), only(70), CpuSet::ALL].map(|cpus| is_full(only(0), Some(cpus)));
        assert_eq!(found, [false, true, true]);
    }

    #[test]
    fn a_wait_is_brief_only_when_it_is_short_and_has_no_other_circumstance() {
        let (mut counters, mut marks) = (Counters::default(), BriefWaits::default());
        let mut poll = |length: Nanos, on_full_cpus: u128| {
            counters.histograms[State::Woken as usize].record(length);
            counters.time[State::Woken as usize] += u128::from(length);
            counters.causes[0] += u128::from(length);
            counters.circumstances[Circumstance::CpusFull as usize] += on_full_cpus;
            marks.book(&mut counters);
            counters.circumstances[Circumstance::Brief as usize]
        };
        assert_eq!([poll(1000, 0), poll(1000, 1000), poll(1000, 250)], [1000, 1000, 1750]);
        assert!(poll(SECOND, 0) < u128::from(SECOND / 20));
    }
}
