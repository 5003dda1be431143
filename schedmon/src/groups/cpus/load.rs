//! How busy each CPU was, how long its queue, and who held it.

use std::sync::Arc;

use schedmon_common::slot::Listed;
use schedmon_common::{Nanos, State};

use crate::groups::contention::CpuRoom;
use crate::groups::culprits::Culprits;
use crate::groups::labels::Labels;
use crate::groups::log::CpuSums;
use crate::groups::placement::Placements;
use crate::model::Moment;

/// So many of a CPU's holders are named at a time, and a sum of steps keeps so many.
const MOST_HOLDERS: (usize, usize) = (5, 16);

/// One CPU in a stretch of time.
#[derive(Clone, Debug, Default)]
pub struct OneCpu {
    pub number: u32,
    /// For how long it was online and measured, and the part of that in which it stood idle.
    pub measured: Nanos,
    pub idle: Nanos,
    /// The time that threads waited for it, unfinished waits included.
    pub waited: u128,
    pub holders: Vec<(Arc<Labels>, u128)>,
}

/// The step in which the fewest CPUs stood idle.
#[derive(Clone, Copy, Debug)]
pub struct Peak {
    pub start: Moment,
    pub length: Nanos,
    pub idle_cpus: f64,
}

/// The node's CPUs in a stretch of time.
#[derive(Clone, Debug, Default)]
pub struct Load {
    /// The time that `waited` and `holders` cover.
    pub span: Nanos,
    /// Idle time is measured less often, so it covers a little more or less.
    pub measured: Nanos,
    /// The CPU time within `measured` that went to threads which asked to come last.
    pub low_priority: u128,
    /// In the order of their numbers.
    pub cpus: Vec<OneCpu>,
    pub peak: Option<Peak>,
}

impl Load {
    /// How many CPUs stood idle on average.
    pub fn idle_cpus(&self) -> Option<f64> {
        let idle: f64 = self.cpus.iter().map(|cpu| cpu.idle.min(cpu.measured) as f64).sum();
        (self.measured > 0).then(|| idle / self.measured as f64)
    }

    pub fn merge(&mut self, later: &Self) {
        self.span += later.span;
        self.measured += later.measured;
        self.low_priority += later.low_priority;
        let peaks = self.peak.into_iter().chain(later.peak);
        self.peak = peaks.min_by(|a, b| a.idle_cpus.total_cmp(&b.idle_cpus));
        for theirs in &later.cpus {
            match self.cpus.binary_search_by_key(&theirs.number, |cpu| cpu.number) {
                Ok(at) => self.cpus[at].merge(theirs),
                Err(at) => self.cpus.insert(at, theirs.clone()),
            }
        }
    }
}

impl OneCpu {
    /// The share of its time in which it was not idle.
    pub fn busy(&self) -> Option<f64> {
        let busy = self.measured.saturating_sub(self.idle);
        (self.measured > 0).then(|| busy as f64 / self.measured as f64)
    }

    /// How many threads waited for it on average, in a load of this `span`.
    pub fn queue(&self, span: Nanos) -> f64 {
        self.waited as f64 / span.max(1) as f64
    }

    fn merge(&mut self, later: &Self) {
        self.measured += later.measured;
        self.idle += later.idle;
        self.waited += later.waited;
        // Room is made first, so that a newcomer can grow over several steps.
        if self.holders.len() > MOST_HOLDERS.1 {
            self.holders.sort_by_key(|&(_, held)| std::cmp::Reverse(held));
            self.holders.truncate(MOST_HOLDERS.1 / 2);
        }
        for (labels, held) in &later.holders {
            match self.holders.iter_mut().find(|(known, _)| known == labels) {
                Some((_, sum)) => *sum += held,
                None => self.holders.push((labels.clone(), *held)),
            }
        }
    }
}

#[derive(Clone, Default)]
struct CpuCounters {
    is_online: bool,
    measured: Nanos,
    idle: Nanos,
    waited: u128,
    holders: Culprits,
}

/// Sums since the start, which only grow.
#[derive(Clone, Default)]
pub struct LoadCounters {
    started: Nanos,
    at: Nanos,
    measured: Nanos,
    low_priority: u128,
    /// Every possible CPU, by its number.
    cpus: Vec<CpuCounters>,
}

impl LoadCounters {
    /// The time waited for each CPU that is online.
    pub fn waited(&self) -> impl Iterator<Item = (usize, u128)> {
        self.cpus.iter().enumerate().filter(|(_, it)| it.is_online).map(|(at, it)| (at, it.waited))
    }

    /// One step since `earlier`, or else all the time since the start.
    pub fn since(&self, earlier: Option<&Self>) -> Load {
        let (nothing, no_cpu) = (Self { at: self.started, ..Self::default() }, <_>::default());
        let before = earlier.unwrap_or(&nothing);
        let growth = |(number, now): (usize, &CpuCounters)| {
            let then = before.cpus.get(number).unwrap_or(&no_cpu);
            (now.is_online || now.measured > then.measured).then(|| OneCpu {
                number: number as u32,
                measured: now.measured - then.measured,
                idle: now.idle - then.idle,
                waited: now.waited - then.waited,
                holders: now.holders.since(Some(&then.holders)).collect(),
            })
        };
        let mut load = Load {
            span: self.at - before.at,
            measured: self.measured - before.measured,
            low_priority: self.low_priority - before.low_priority,
            cpus: self.cpus.iter().enumerate().filter_map(growth).collect(),
            peak: None,
        };
        load.peak = load.idle_cpus().filter(|_| earlier.is_some()).map(|idle_cpus| {
            let start = Moment::at(self.at.saturating_sub(load.measured));
            Peak { start, length: load.measured, idle_cpus }
        });
        load
    }
}

/// Keeps the counters, from the parts of each poll.
pub struct LoadMeter {
    pub counters: LoadCounters,
    /// For each CPU, the waits that its log has refused, and those that are open in this poll.
    refused: Vec<Nanos>,
    open: Vec<u128>,
}

impl LoadMeter {
    pub fn new(cpus: usize) -> Self {
        let counters = LoadCounters { cpus: vec![<_>::default(); cpus], ..<_>::default() };
        Self { counters, refused: vec![0; cpus], open: vec![0; cpus] }
    }

    /// `sums` is all that the CPU's log has ever refused, by state.
    pub fn set_refused(&mut self, cpu: usize, sums: &[Nanos]) {
        if let Some(refused) = self.refused.get_mut(cpu) {
            *refused = sums[State::Woken as usize].wrapping_add(sums[State::Preempted as usize]);
        }
    }

    pub fn add_listed(&mut self, Listed { report, cpu, .. }: &Listed) {
        if report.open().state.is_runqueue()
            && let Some(open) = self.open.get_mut(*cpu as usize)
        {
            *open += u128::from(report.open.saturating_sub(report.open_throttled));
        }
    }

    /// Call it once the poll's hashes have their placements. A holder that has not mattered since
    /// `stale` is forgotten.
    pub fn end_poll(
        &mut self,
        logged: Vec<CpuSums>,
        room: &mut CpuRoom,
        placements: &Placements,
        (now, stale): (Nanos, Nanos),
    ) {
        let counters = &mut self.counters;
        if std::mem::replace(&mut counters.at, now) == 0 {
            counters.started = now;
        }
        for (number, (cpu, logged)) in counters.cpus.iter_mut().zip(logged).enumerate() {
            let open = std::mem::take(&mut self.open[number]);
            // An open wait may end on another CPU. What was counted for this one then stands.
            cpu.waited = cpu.waited.max(logged.waited + u128::from(self.refused[number]) + open);
            cpu.is_online = room.online.binary_search(&number).is_ok();
            let named = |(hash, held)| Some((placements.of_hash(hash)?.labels.clone(), held));
            let holders = logged.holders.into_iter().filter_map(named).collect();
            cpu.holders.add(holders, MOST_HOLDERS.0, now);
            cpu.holders.balance(0, stale);
        }
        if let Some(measure) = room.latest.take() {
            counters.measured += measure.length;
            counters.low_priority += u128::from(measure.low_priority);
            for (number, idle) in measure.idle {
                if let Some(cpu) = counters.cpus.get_mut(number) {
                    cpu.measured += measure.length;
                    cpu.idle += idle;
                }
            }
        }
    }
}
