//! What the summary adds up.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use schedmon_common::{Nanos, State, Tid};
use serde::Serialize;

use super::rows::Times;
use crate::schedule::{MAX_LISTED, TaskIdentity};

/// Stands for the tasks or the stacks that there was no room for.
pub const OTHER: &str = "(other)";
/// How many different stacks each CPU's idle time is split by.
const MAX_IDLE_STACKS: usize = 10_000;

/// The runs of one task, or the idle periods of one CPU.
#[derive(Clone, Default, Serialize)]
pub struct Runs {
    pub count: u64,
    pub total_ns: Nanos,
    pub min_ns: Nanos,
    pub max_ns: Nanos,
    pub avg_ns: f64,
    /// The sum of squared deviations, kept by Welford's method.
    #[serde(skip)]
    squares: f64,
}

impl Runs {
    #[inline]
    pub fn add(&mut self, length: Nanos) {
        self.min_ns = if self.count == 0 { length } else { self.min_ns.min(length) };
        self.max_ns = self.max_ns.max(length);
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(length);
        let deviation = length as f64 - self.avg_ns;
        self.avg_ns += deviation / self.count as f64;
        self.squares += deviation * (length as f64 - self.avg_ns);
    }

    /// What perf calls `stddev`: the standard error of the mean, as a percentage of the mean.
    pub fn error_percent(&self) -> f32 {
        if self.count < 2 || self.total_ns == 0 {
            return 0.0;
        }
        let variance = self.squares / (self.count - 1) as f64;
        (100.0 * (variance / self.count as f64).sqrt() / self.avg_ns) as f32
    }
}

#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "task")]
pub struct TaskTotals {
    /// `None` for the line that holds the tasks past [`MAX_LISTED`].
    pub task: Option<Rc<TaskIdentity>>,
    pub parent: Option<Tid>,
    pub exited: bool,
    #[serde(flatten)]
    pub runs: Runs,
    /// These three leave out what a quota caused.
    pub sleep_ns: Nanos,
    /// Any wait in D.
    pub iowait_ns: Nanos,
    pub preempt_ns: Nanos,
    /// The part of the delay that a quota caused.
    pub throttled_ns: Nanos,
    pub delay_ns: Nanos,
    pub migrations: u64,
}

impl TaskTotals {
    /// `waited_in` is the state in which the task left the CPU the time before.
    #[inline]
    pub fn add(&mut self, times: Times, waited_in: Option<State>) {
        self.runs.add(times.run.unwrap_or(0));
        self.delay_ns = self.delay_ns.saturating_add(times.delay.unwrap_or(0));
        let throttled = times.throttled.unwrap_or(0);
        self.throttled_ns = self.throttled_ns.saturating_add(throttled);
        let waited = match waited_in {
            Some(State::Preempted) => &mut self.preempt_ns,
            Some(State::Blocked | State::IoWait) => &mut self.iowait_ns,
            _ => &mut self.sleep_ns,
        };
        *waited = waited.saturating_add(times.wait.unwrap_or(0).saturating_sub(throttled));
    }
}

#[derive(Clone, Default)]
pub struct CpuTotals {
    pub has_switches: bool,
    pub idle: Runs,
    /// With `-I`, by the stack of the task that ran before.
    pub idle_by_stack: FxHashMap<String, Runs>,
}

impl CpuTotals {
    pub fn add_idle_after(&mut self, mut stack: String, length: Nanos) {
        if self.idle_by_stack.len() >= MAX_IDLE_STACKS && !self.idle_by_stack.contains_key(&stack) {
            stack = OTHER.into();
        }
        self.idle_by_stack.entry(stack).or_default().add(length);
    }
}

#[derive(Default)]
pub struct Totals {
    pub tasks: Vec<TaskTotals>,
    /// How many tasks share the last line, besides the first that came to it.
    pub folded: usize,
    pub cpus: Vec<CpuTotals>,
    /// The first and the last switch.
    pub span: Option<(Nanos, Nanos)>,
    pub has_stacks: bool,
}

impl Totals {
    /// The place in `tasks` for one more task.
    pub fn enroll(&mut self) -> usize {
        if self.tasks.len() > MAX_LISTED {
            self.folded += 1;
        } else {
            self.tasks.push(TaskTotals::default());
        }
        self.tasks.len() - 1
    }
}
