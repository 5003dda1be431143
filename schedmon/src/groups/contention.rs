//! Under which circumstances each group waited for a CPU.
//!
//! They change over time, so they are noted at each poll and kept as counters. A window, an alert
//! and the history then all tell the same harmless waits from the others.

use std::fs::File;
use std::io::{Read, Seek};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use schedmon_common::cpus::CpuSet;
use schedmon_common::slot::Listed;
use schedmon_common::{GroupHash, Nanos, State};

use super::counters::{Counters, Delta};
use super::cpus::{Pinning, Restriction};

/// A shorter run-queue wait is brief.
const LONG: Nanos = 2_000_000;
/// Among many brief waits, a few last for a time slice or two. Waits up to this length count as
/// that tail for as long as the brief ones outweigh them.
const LONGEST_IN_TAIL: Nanos = 10_000_000;
/// CPUs are full when they have less than this share of their time to spare.
pub(super) const FULL: f64 = 0.1;
/// A CPU is free when it has this share to spare, and so much more than those that a thread may use.
const FREE: (f64, f64) = (0.6, 0.3);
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

/// The time between two readings of `/proc/stat`.
pub struct Measure {
    pub length: Nanos,
    /// The idle time of each CPU that was online at both.
    pub idle: Vec<(usize, Nanos)>,
    /// The time that threads which asked to come last ran.
    pub low_priority: Nanos,
}

/// How the CPUs stood for a thread that waited.
#[derive(Clone)]
pub struct Room {
    pub is_full: bool,
    pub pinning: Option<Pinning>,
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
    /// By the CPUs that the threads may use, and those of their cpuset.
    waits: FxHashMap<(GroupHash, [CpuSet; 2]), Nanos>,
    /// In ascending order.
    pub online: Vec<usize>,
    pub latest: Option<Measure>,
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
            online: Vec::new(),
            latest: None,
        })
    }

    /// Takes the growth of a thread. One that no poll has `listed` may have used any CPU.
    pub fn add(&mut self, group: GroupHash, delta: &Delta, listed: Option<&Listed>) {
        let (cpus, cpuset) =
            listed.map_or((&CpuSet::ALL, &CpuSet::ALL), |it| (&it.cpus, &it.cpuset));
        let ran = delta.time[State::Running as usize];
        if ran > 0 {
            *self.runs.entry((delta.is_low_priority, *cpus)).or_default() += ran;
        }
        if !delta.is_low_priority && delta.runqueue() > 0 {
            *self.waits.entry((group, [*cpus, *cpuset])).or_default() += delta.runqueue();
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
        let length = now - std::mem::replace(&mut self.measured_at, now);
        let elapsed = length as f64;
        let before =
            std::mem::replace(&mut self.idle, stat.lines().filter_map(idle_time).collect());
        // A CPU that has just come online counts as free.
        let share = |cpu, idle: Nanos| {
            before.get(&cpu).map_or(1.0, |&before| idle.saturating_sub(before) as f64 / elapsed)
        };
        self.spare = self.idle.iter().map(|(&cpu, &idle)| (cpu, share(cpu, idle))).collect();
        self.spare.sort_unstable_by_key(|&(cpu, _)| cpu);
        self.online = self.spare.iter().map(|&(cpu, _)| cpu).collect();
        let runs = std::mem::take(&mut self.runs);
        let growth = |(&cpu, before): (&usize, &Nanos)| {
            Some((cpu, self.idle.get(&cpu)?.saturating_sub(*before)))
        };
        self.latest = (!before.is_empty()).then(|| Measure {
            length,
            idle: before.iter().filter_map(growth).collect(),
            low_priority: runs.iter().filter(|(key, _)| key.0).map(|(_, ran)| ran).sum(),
        });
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

    /// Forgets the waits that were added, and gives each with the room that its CPUs had.
    pub fn take_waits(&mut self) -> Vec<(GroupHash, Nanos, Room)> {
        let mut known = FxHashMap::default();
        let waits = std::mem::take(&mut self.waits).into_iter();
        let judge = |((group, sets), wait)| {
            (group, wait, known.entry(sets).or_insert_with(|| self.room(&sets)).clone())
        };
        waits.map(judge).collect()
    }

    fn room(&self, [cpus, cpuset]: &[CpuSet; 2]) -> Room {
        let (allowed, others): (Vec<_>, Vec<_>) =
            self.spare.iter().copied().partition(|&(cpu, _)| cpus.contains(cpu));
        let spare = allowed.iter().map(|(_, spare)| spare).sum::<f64>() / allowed.len() as f64;
        let is_free = |&(_, theirs): &(usize, f64)| theirs >= FREE.0 && theirs >= spare + FREE.1;
        let free = others.iter().copied().filter(is_free).map(|(cpu, _)| cpu);
        let (in_cpuset, outside): (Vec<_>, Vec<_>) = free.partition(|&cpu| cpuset.contains(cpu));
        let (by, free) = if !in_cpuset.is_empty() {
            (Restriction::Affinity, in_cpuset)
        } else if others.iter().any(|&(cpu, _)| cpuset.contains(cpu)) {
            (Restriction::Both, outside)
        } else {
            (Restriction::Cpuset, outside)
        };
        let pinning = (!free.is_empty()).then(|| Pinning {
            cpus: allowed.iter().map(|&(cpu, _)| cpu).collect(),
            by,
            free: free.into_iter().collect(),
        });
        Room { is_full: spare < FULL, pinning }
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
    tail: u128,
}

impl BriefWaits {
    fn of(counters: &Counters) -> Self {
        let histograms =
            [State::Woken, State::Preempted].map(|it| &counters.histograms[it as usize]);
        let [long, past_tail] = [LONG, LONGEST_IN_TAIL]
            .map(|length| histograms.iter().map(|it| it.sum_from(length)).sum::<u128>());
        Self {
            waited: counters.time[State::Woken as usize] + counters.time[State::Preempted as usize],
            with_circumstance: counters.circumstances.iter().sum(),
            // The causes also hold the waits that a full log refused, which are the short ones.
            short: counters.causes.iter().sum::<u128>().saturating_sub(long),
            tail: long - past_tail,
        }
    }

    /// Books the brief part of the waits since the last poll that have no circumstance yet. Lengths
    /// are kept by group and not by thread, so those waits are taken to be like the rest.
    pub fn book(&mut self, counters: &mut Counters) {
        let now = Self::of(counters);
        let waited = now.waited - self.waited;
        let rest = waited.saturating_sub(now.with_circumstance - self.with_circumstance);
        let short = now.short.saturating_sub(self.short);
        let ordinary = (short + (now.tail - self.tail).min(short)).min(waited);
        let brief = (rest * ordinary).checked_div(waited).unwrap_or(0);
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

    fn is_full(cpus: CpuSet, low_priority_on: Option<CpuSet>) -> bool {
        room(cpus, CpuSet::ALL, low_priority_on).is_full
    }

    /// How a thread on `cpus` finds them, after a second in which CPUs 0 and 70 were busy and CPU 2
    /// was idle.
    fn room(cpus: CpuSet, cpuset: CpuSet, low_priority_on: Option<CpuSet>) -> Room {
        let listed = |cpus| Listed { cpus, cpuset, ..bytemuck::Zeroable::zeroed() };
        let stat = |idle| {
            format!("cpu  9 9 9 9 9\ncpu0 9 0 0 5 5\ncpu2 1 0 0 {idle} 40\ncpu70 9 0 0 7 0\n")
        };
        let mut room = CpuRoom::new().unwrap();
        room.update(&stat(100), SECOND);
        let mut delta = Delta::default();
        (delta.time[State::Running as usize], delta.time[State::Woken as usize]) = (SECOND, 7);
        room.add(GroupHash::UNKNOWN, &delta, Some(&listed(cpus)));
        if let Some(cpus) = low_priority_on {
            room.add(
                GroupHash::UNKNOWN,
                &Delta { is_low_priority: true, ..delta },
                Some(&listed(cpus)),
            );
        }
        room.update(&stat(200), 2 * SECOND);
        let [(_, 7, room)] = &room.take_waits()[..] else { panic!("one wait was added") };
        room.clone()
    }

    #[test]
    fn a_pinning_is_put_down_to_what_keeps_the_thread_off_the_free_cpu() {
        let (all, busy) = (CpuSet::ALL, only(0).union(&only(70)));
        let found = [(only(0), all), (busy, busy), (only(0), busy), (only(2), all), (all, all)]
            .map(|(cpus, cpuset)| room(cpus, cpuset, None).pinning)
            .map(|it| {
                it.map_or_else(String::new, |it| format!("{} {:?} {}", it.cpus, it.by, it.free))
            });
        assert_eq!(found, ["0 Affinity 2", "0,70 Cpuset 2", "0 Both 2", "", ""]);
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

    #[test]
    fn waits_of_a_time_slice_are_a_tail_only_while_brief_ones_outweigh_them() {
        let harmful_millis = |waits: &[(u64, Nanos)]| {
            let mut counters = Counters::default();
            for &(count, micros) in waits {
                for _ in 0..count {
                    counters.histograms[State::Woken as usize].record(micros * 1000);
                }
            }
            let waited = counters.histograms[State::Woken as usize].sum;
            (counters.time[State::Woken as usize], counters.causes[0]) = (waited, waited);
            BriefWaits::default().book(&mut counters);
            (waited - counters.circumstances[Circumstance::Brief as usize]) / 1_000_000
        };
        assert_eq!(harmful_millis(&[(10_000, 10), (20, 3000)]), 0);
        // A bucket's 5 % of the 300 ms counts twice.
        assert!((170..230).contains(&harmful_millis(&[(10_000, 10), (100, 3000)])));
        assert!((55..65).contains(&harmful_millis(&[(10_000, 10), (2, 30_000)])));
    }
}
