//! What a wait was for: the task that ended it, what that one waited for, and so on to the root.

use std::collections::BTreeMap;
use std::fmt;

use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Nanos, Reason, State};
use serde::{Serialize, Serializer};

use super::{Culprit, Moment, Task, seconds};

#[derive(Clone, Debug)]
pub struct Chain {
    /// The path that explains most of the wait. The waiter comes first, and each link's task ended
    /// the sleep of the one before.
    pub links: Vec<Link>,
    pub end: ChainEnd,
    /// The links are facts, but the waiter may only have had nothing to do.
    pub may_be_idle: bool,
}

/// Why a chain goes no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChainEnd {
    /// Its last link explains itself.
    Root,
    /// Its last link waited for work, so it did not hold the waiter up.
    Idle,
    /// An event or a waker is missing.
    Unknown,
    /// The rest is older than the retained log.
    LeftLog,
    /// The walk reached its limit of depth or of work.
    TooLong,
}

/// What one task did during a wait.
#[derive(Clone, Debug)]
pub struct Link {
    pub task: Task,
    /// Those of its group.
    pub labels: BTreeMap<&'static str, String>,
    pub state: State,
    pub reason: Option<Reason>,
    pub start: Moment,
    pub end: Moment,
    /// A root adds up all such intervals of its group within the wait, so it may not fill its span.
    pub length: Nanos,
    pub depth: u32,
    /// When and how its sleep was ended.
    pub wakeup: Option<(Moment, WakeKind)>,
    /// Who held the CPU during a wait for it, the longest first.
    pub culprits: Vec<Culprit>,
}

impl Chain {
    pub fn root(&self) -> Option<&Link> {
        self.links.last().filter(|_| self.end == ChainEnd::Root)
    }
}

impl Link {
    /// One interval, of which nothing else is known.
    pub fn new(task: Task, state: State, start: Moment, length: Nanos) -> Self {
        Self {
            task,
            labels: BTreeMap::new(),
            state,
            reason: None,
            start,
            end: start.moved_to(start.monotonic.saturating_add(length)),
            length,
            depth: 0,
            wakeup: None,
            culprits: Vec::new(),
        }
    }

    /// It follows the task's name in a sentence.
    fn deed(&self) -> &'static str {
        match (self.state, self.reason) {
            (State::Running, _) => "ran",
            (State::Woken | State::Preempted, _) => "waited for a CPU",
            (State::Throttled, _) => "was throttled",
            (State::IoWait, _) => "waited for I/O",
            (State::Blocked, _) => "was blocked in the kernel",
            (State::Sleeping, Some(Reason::Timer)) => "slept on a timer",
            (State::Sleeping, _) => "slept",
            (State::Other, _) => "was stopped or idle",
        }
    }
}

/// One sentence, which states only facts.
impl fmt::Display for Chain {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Some(first), Some(last)) = (self.links.first(), self.links.last()) else {
            return Ok(());
        };
        let (name, millis) = (&last.task.name, seconds(last.length) * 1e3);
        let decimals = usize::from(millis < 10.0);
        match self.end {
            ChainEnd::Root => write!(out, "{name} {} for {millis:.decimals$} ms", last.deed()),
            ChainEnd::Idle => write!(out, "{name} was waiting for other work, so no root is known"),
            ChainEnd::Unknown => write!(out, "The log does not show what {name} waited for"),
            ChainEnd::LeftLog => write!(out, "The chain leaves the retained log at {name}"),
            ChainEnd::TooLong => write!(out, "The chain is too long to follow past {name}"),
        }?;
        match (self.links.get(1), first.wakeup) {
            (Some(next), Some((_, WakeKind::Reply))) => {
                write!(out, "; {} waited until {} answered.", first.task.name, next.task.name)
            }
            (Some(next), _) => {
                write!(out, "; {} slept until {} woke it.", first.task.name, next.task.name)
            }
            (None, _) => out.write_str("."),
        }
    }
}

/// These are fields of a wait.
#[derive(Serialize)]
struct ChainJson<'a> {
    chain: &'a [Link],
    root: Option<&'a Link>,
    chain_end: ChainEnd,
    chain_text: String,
    may_be_idle: bool,
}

impl Serialize for Chain {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = ChainJson {
            chain: &self.links,
            root: self.root(),
            chain_end: self.end,
            chain_text: self.to_string(),
            may_be_idle: self.may_be_idle,
        };
        json.serialize(serializer)
    }
}

#[derive(Serialize)]
struct LinkJson<'a> {
    #[serde(flatten)]
    task: &'a Task,
    labels: &'a BTreeMap<&'static str, String>,
    state: &'static str,
    reason: Option<&'static str>,
    start: Moment,
    end: Moment,
    duration_seconds: f64,
    depth: u32,
    wakeup: Option<WakeupJson>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    culprits: &'a [Culprit],
}

#[derive(Serialize)]
struct WakeupJson {
    time: Moment,
    kind: &'static str,
}

impl Serialize for Link {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let json = LinkJson {
            task: &self.task,
            labels: &self.labels,
            state: self.state.name(),
            reason: self.reason.map(Reason::name),
            start: self.start,
            end: self.end,
            duration_seconds: seconds(self.length),
            depth: self.depth,
            wakeup: self.wakeup.map(|(time, kind)| WakeupJson { time, kind: kind.name() }),
            culprits: &self.culprits,
        };
        json.serialize(serializer)
    }
}
