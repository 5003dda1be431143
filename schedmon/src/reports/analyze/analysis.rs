//! The finished analysis, and the orders in which its tasks are listed.

use std::cmp::Reverse;

use schedmon_common::{Nanos, State};

use super::stats::{CpuStats, Lost, TaskStats};
use super::worst::LongestWaits;

/// The states that a recording can show apart from running, with their headings.
pub const ROWS: [(State, &str); 7] = [
    (State::Woken, "Wakeup"),
    (State::Preempted, "Preempted"),
    (State::Throttled, "Throttled"),
    (State::Blocked, "Blocked"),
    (State::IoWait, "I/O wait"),
    (State::Sleeping, "Sleeping"),
    (State::Other, "Other"),
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sort {
    Runtime,
    /// Wakeup and preempted together
    Runqueue,
    Wakeup,
    Preempted,
    Throttled,
    /// Blocked and I/O wait together
    Blocked,
    Sleeping,
    /// The longest single wait, sleeps aside
    Longest,
    Migrations,
    Tid,
}

#[derive(Default)]
pub struct Analysis {
    pub start: Nanos,
    pub end: Nanos,
    pub cpus: Vec<(u32, CpuStats)>,
    pub tasks: Vec<TaskStats>,
    /// How many tasks there was no room for, and their run time.
    pub unlisted: (u64, Nanos),
    pub worst_runqueue: LongestWaits,
    pub worst_blocked: LongestWaits,
    pub lost: Lost,
    pub missing_switches: u64,
    pub discarded: u64,
    pub has_wakeups: bool,
    /// How much of the machine the recording did not see.
    pub note: Option<String>,
}

impl Analysis {
    pub fn elapsed(&self) -> Nanos {
        self.end.saturating_sub(self.start)
    }

    pub fn sorted(&self, sort: Sort) -> Vec<&TaskStats> {
        use State::{Blocked, IoWait, Preempted, Running, Sleeping, Throttled, Woken};
        let rank = |TaskStats { stats, .. }: &TaskStats| {
            let total = |states: &[State]| {
                states.iter().map(|&state| stats.of(state).total_ns).fold(0, Nanos::saturating_add)
            };
            let longest = [Woken, Preempted, Throttled, Blocked, IoWait]
                .map(|state| stats.of(state).longest_ns);
            match sort {
                Sort::Runtime => total(&[Running]),
                Sort::Runqueue => total(&[Woken, Preempted]),
                Sort::Wakeup => total(&[Woken]),
                Sort::Preempted => total(&[Preempted]),
                Sort::Throttled => total(&[Throttled]),
                Sort::Blocked => total(&[Blocked, IoWait]),
                Sort::Sleeping => total(&[Sleeping]),
                Sort::Longest => longest.into_iter().fold(0, Nanos::max),
                Sort::Migrations => stats.migrations,
                Sort::Tid => 0,
            }
        };
        let mut tasks: Vec<_> = self.tasks.iter().collect();
        tasks.sort_by_cached_key(|task| {
            (Reverse(rank(task)), task.identity.tid, task.identity.serial)
        });
        tasks
    }

    /// The tasks that ran on `cpu` with their time there, the longest first.
    pub fn tasks_on(&self, cpu: u32) -> Vec<(&TaskStats, Nanos)> {
        let mut tasks: Vec<_> = self
            .tasks
            .iter()
            .filter_map(|task| Some((task, task.stats.run_time_on(cpu)?)))
            .collect();
        tasks.sort_by_key(|(task, time)| (Reverse(*time), task.identity.serial));
        tasks
    }
}
