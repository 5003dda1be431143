//! One wait of one thread. The daemon, the tracer and recordings all give this type, and each
//! fills in what it knows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, Reason, State};
use serde::{Serialize, Serializer};

use super::{Chain, ChainEnd, Link, Moment, Stacks, Task, Workload, seconds};

#[derive(Clone, Debug)]
pub struct Wait {
    pub task: Task,
    /// The name of the task's main thread.
    pub process: Option<String>,
    pub workload: Option<Arc<Workload>>,
    /// The id of the task's group in the daemon.
    pub group: Option<u64>,
    pub state: State,
    /// Only a sleep has one, and a recording of the scheduler's events does not know it.
    pub reason: Option<Reason>,
    pub start: Moment,
    pub length: Nanos,
    /// The wait began before anything watched it, so it was longer than `length`.
    pub lower_bound: bool,
    /// The wait had not ended at `start + length`.
    pub open: bool,
    /// The CPU that the task waited for, or left to sleep.
    pub cpu: Option<u32>,
    /// Who ended this sleep, or the sleep before this wait for a CPU.
    pub waker: Option<Waker>,
    /// Who held the CPU during a wait for it, the longest first.
    pub culprits: Vec<Culprit>,
    /// The tasks that a sleep was for. See [`Self::chain`].
    pub chain: Option<Chain>,
    pub timeline: Option<Timeline>,
    pub stacks: Stacks,
    /// The id of a flight recording that has it.
    pub recording: Option<u64>,
}

/// The events that began and ended a wait. Only the tracer keeps them.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub switch_out: Option<Switch>,
    pub wakeup: Option<Moment>,
    pub switch_in: Option<Switch>,
    /// The part of a wait for a CPU that a quota caused.
    pub throttled: Nanos,
}

#[derive(Clone, Debug, Serialize)]
pub struct Switch {
    pub time: Moment,
    pub cpu: u32,
    /// Who got the CPU at a switch-out, or who had it before a switch-in.
    pub other: Task,
}

#[derive(Clone, Debug, Serialize)]
pub struct Waker {
    #[serde(flatten)]
    pub context: WakerContext,
    pub cpu: u32,
    #[serde(flatten)]
    pub stacks: Stacks,
}

/// A handler is known only where the wakeup has a stack.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "context", rename_all = "lowercase")]
pub enum WakerContext {
    Task(Task),
    Interrupt { handler: Option<String> },
    Softirq { handler: Option<String> },
}

/// A holder of the CPU. The daemon names a group by its labels, and a recording names a task.
#[derive(Clone, Debug, Serialize)]
pub struct Culprit {
    /// A recording has no cgroups, so it cannot tell a neighbor from the waiter's own tasks.
    #[serde(serialize_with = "cause_name")]
    pub cause: Option<Cause>,
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub length: Nanos,
    #[serde(flatten)]
    pub task: Option<Task>,
    #[serde(flatten)]
    pub labels: BTreeMap<&'static str, String>,
}

impl Wait {
    /// A finished wait of which nothing else is known.
    pub fn new(task: Task, state: State, start: Moment, length: Nanos) -> Self {
        Self {
            task,
            process: None,
            workload: None,
            group: None,
            state,
            reason: None,
            start,
            length,
            lower_bound: false,
            open: false,
            cpu: None,
            waker: None,
            culprits: Vec::new(),
            chain: None,
            timeline: None,
            stacks: Stacks::default(),
            recording: None,
        }
    }

    /// When the wait ended, or was last seen open.
    pub fn end(&self) -> Moment {
        self.start.moved_to(self.start.monotonic.saturating_add(self.length))
    }

    /// A wait for a CPU, a quota or I/O explains itself, so it is the only link of its chain.
    pub fn chain(&self) -> Option<Cow<'_, Chain>> {
        let explains_itself =
            self.state.is_runqueue() || matches!(self.state, State::Throttled | State::IoWait);
        let itself = || {
            let link = Link {
                reason: self.reason,
                culprits: self.culprits.clone(),
                ..Link::new(self.task.clone(), self.state, self.start, self.length)
            };
            Cow::Owned(Chain { links: vec![link], end: ChainEnd::Root, may_be_idle: false })
        };
        self.chain.as_ref().map(Cow::Borrowed).or_else(|| explains_itself.then(itself))
    }

    pub fn has_root(&self) -> bool {
        self.chain().is_some_and(|chain| chain.root().is_some())
    }

    /// Whether it is a sleep that may have been for lack of work.
    pub fn may_be_idle(&self) -> bool {
        self.chain.as_ref().is_some_and(|chain| chain.may_be_idle)
    }

    /// The names of the thread, its process and its workload, as far as they are known.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let workload = self.workload.as_deref().into_iter().flat_map(|workload| {
            let Workload { cgroup, namespace, pod, container, unit } = workload;
            [cgroup, namespace, pod, container, unit]
        });
        [&self.task.name].into_iter().chain(&self.process).chain(workload).map(String::as_str)
    }
}

impl Waker {
    pub fn task(&self) -> Option<&Task> {
        if let WakerContext::Task(task) = &self.context { Some(task) } else { None }
    }

    /// The name without a thread's id, so that equal wakers fold together in a flame graph.
    pub fn name(&self) -> &str {
        match &self.context {
            WakerContext::Task(task) => &task.name,
            WakerContext::Interrupt { .. } => "[interrupt]",
            WakerContext::Softirq { .. } => "[softirq]",
        }
    }
}

impl fmt::Display for Waker {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (kind, handler) = match &self.context {
            WakerContext::Task(task) => return task.fmt(out),
            WakerContext::Interrupt { handler } => ("an interrupt", handler),
            WakerContext::Softirq { handler } => ("a softirq", handler),
        };
        out.write_str(kind)?;
        handler.iter().try_for_each(|handler| write!(out, " ({handler})"))
    }
}

/// A wait as every command, log and route writes it.
#[derive(Serialize)]
#[serde(tag = "type", rename = "wait")]
struct WaitJson<'a> {
    time: Moment,
    start: Moment,
    start_clock_seconds: f64,
    #[serde(flatten)]
    task: &'a Task,
    process: &'a Option<String>,
    #[serde(flatten)]
    workload: &'a Option<Arc<Workload>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<u64>,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    duration_seconds: f64,
    open: bool,
    lower_bound: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waker: Option<&'a Waker>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    culprits: &'a [Culprit],
    #[serde(flatten)]
    chain: Option<Cow<'a, Chain>>,
    #[serde(flatten)]
    timeline: Option<TimelineJson<'a>>,
    #[serde(flatten)]
    stacks: &'a Stacks,
    #[serde(skip_serializing_if = "Option::is_none")]
    recording: Option<u64>,
}

#[derive(Serialize)]
struct TimelineJson<'a> {
    throttled_seconds: f64,
    switch_out: &'a Option<Switch>,
    wakeup: Option<WakeupJson<'a>>,
    switch_in: &'a Option<Switch>,
}

#[derive(Serialize)]
struct WakeupJson<'a> {
    time: Moment,
    waker: Option<&'a Waker>,
}

impl Serialize for Wait {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let waker = self.waker.as_ref();
        let json = WaitJson {
            time: self.end(),
            start: self.start,
            start_clock_seconds: seconds(self.start.monotonic),
            task: &self.task,
            process: &self.process,
            workload: &self.workload,
            group: self.group,
            state: self.state.name(),
            reason: self.reason.map(Reason::name),
            duration_seconds: seconds(self.length),
            open: self.open,
            lower_bound: self.lower_bound,
            cpu: self.cpu,
            waker,
            culprits: &self.culprits,
            chain: self.chain(),
            timeline: self.timeline.as_ref().map(|timeline| TimelineJson {
                throttled_seconds: seconds(timeline.throttled),
                switch_out: &timeline.switch_out,
                wakeup: timeline.wakeup.map(|time| WakeupJson { time, waker }),
                switch_in: &timeline.switch_in,
            }),
            stacks: &self.stacks,
            recording: self.recording,
        };
        json.serialize(serializer)
    }
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn as_seconds<S: Serializer>(nanos: &Nanos, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(seconds(*nanos))
}

#[expect(clippy::trivially_copy_pass_by_ref, clippy::ref_option, reason = "serde's signature")]
fn cause_name<S: Serializer>(cause: &Option<Cause>, serializer: S) -> Result<S::Ok, S::Error> {
    cause.map(Cause::name).serialize(serializer)
}
