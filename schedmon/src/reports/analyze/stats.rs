//! What is added up for each task and each CPU.

use std::rc::Rc;

use schedmon_common::ledger::Interval;
use schedmon_common::{Nanos, PerState, State};
use serde::Serialize;

use crate::schedule::TaskIdentity;

/// The intervals of one state.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Stat {
    pub total_ns: Nanos,
    pub count: u64,
    pub longest_ns: Nanos,
    /// When the longest began.
    pub where_ns: Nanos,
}

impl Stat {
    #[inline]
    pub fn add(&mut self, interval: Interval) {
        if interval.length > self.longest_ns || self.count == 0 {
            (self.longest_ns, self.where_ns) = (interval.length, interval.start);
        }
        self.total_ns = self.total_ns.saturating_add(interval.length);
        self.count += 1;
    }

    pub fn average(&self) -> Nanos {
        self.total_ns / self.count.max(1)
    }
}

#[derive(Default)]
pub struct Stats {
    states: PerState<Stat>,
    /// Its run time on each CPU that it ran on, sorted by CPU.
    by_cpu: Vec<(u32, Nanos)>,
    /// This counts the runs on another CPU than the run before.
    pub migrations: u64,
    last_cpu: Option<u32>,
}

impl Stats {
    pub fn of(&self, state: State) -> &Stat {
        &self.states[state as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.states.iter().all(|stat| stat.count == 0)
    }

    pub fn run_time_on(&self, cpu: u32) -> Option<Nanos> {
        Some(self.by_cpu[self.place(cpu).ok()?].1)
    }

    /// Call this for every run, even one on a CPU that is not shown.
    #[inline]
    pub fn ran_on(&mut self, cpu: u32) {
        self.migrations += u64::from(self.last_cpu.replace(cpu).is_some_and(|last| last != cpu));
    }

    #[inline]
    pub fn add(&mut self, interval: Interval, cpu: u32) {
        self.states[interval.state as usize].add(interval);
        if interval.state != State::Running {
            return;
        }
        match self.place(cpu) {
            Ok(place) => {
                self.by_cpu[place].1 = self.by_cpu[place].1.saturating_add(interval.length);
            }
            Err(place) => self.by_cpu.insert(place, (cpu, interval.length)),
        }
    }

    fn place(&self, cpu: u32) -> Result<usize, usize> {
        self.by_cpu.binary_search_by_key(&cpu, |&(cpu, _)| cpu)
    }
}

pub struct TaskStats {
    pub identity: Rc<TaskIdentity>,
    pub stats: Stats,
    pub exited: bool,
    /// This many intervals were left out because events went missing.
    pub discarded: u64,
}

#[derive(Clone, Default)]
pub struct CpuStats {
    pub has_events: bool,
    /// The time for which it is not known what ran here.
    pub unseen: Nanos,
    pub idle: Stat,
    pub lost: Lost,
}

#[derive(Clone, Copy, Default)]
pub struct Lost {
    /// This is a lower bound, since a trace.dat does not always say how many were lost.
    pub events: u64,
    /// How many separate times events were lost.
    pub gaps: u64,
}

impl Lost {
    pub fn add(&mut self, count: u64) {
        self.events = self.events.saturating_add(count.max(1));
        self.gaps += 1;
    }
}
