//! What findings are made from.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::lost::LostTo;
use schedmon_common::{Nanos, PerState, State};

use crate::groups::quota::Limit;
use crate::groups::{Group, GroupId, Labels, Snapshot, Usage};
use crate::model::{Moment, Period, seconds};

/// The states in which a thread has work to do and cannot do it.
pub const WAITING: [State; 5] =
    [State::Woken, State::Preempted, State::Throttled, State::Blocked, State::IoWait];

/// What every group did in one stretch of time.
#[derive(Clone, Default)]
pub struct Window {
    pub subjects: Vec<Subject>,
    /// From its start to its end, which may have gaps between them.
    pub period: Period,
    /// Every thread of the machine, selected or not.
    pub node: Usage,
    pub max_groups: usize,
    /// The losses of running time that the kernel shows.
    pub lost_to: Vec<LostTo>,
    /// It is from a recording in which throttled time counts as a wait for a CPU.
    pub hides_throttling: bool,
}

/// One group in a window. Its methods give seconds.
#[derive(Clone, Default)]
pub struct Subject {
    pub id: GroupId,
    pub labels: Arc<Labels>,
    /// It is as long as the part of the window in which the group lived.
    pub usage: Usage,
    /// How many of its threads were in each state at the end.
    pub threads: PerState<u32>,
    /// The age of its oldest open interval in each state, at the end.
    pub longest_open: PerState<Nanos>,
    /// It has only had kernel threads.
    pub is_kernel: bool,
    /// The CPU limits above it at the end, or the last that it had, the tightest first.
    pub limits: Vec<Limit>,
    /// When it was last seen, if it had no thread left at the end.
    pub ended: Option<Moment>,
}

impl Window {
    /// What happened between two polls. A group that had ended before has no part in it.
    pub fn between(earlier: &Snapshot, later: &Snapshot) -> Self {
        let subject = |group: &Group| {
            Subject::new(group, Usage::of(group, earlier.earlier(group), earlier.at, later.at))
        };
        let subjects = later.groups.iter().filter(|group| group.used_at > earlier.at).map(subject);
        Self::new(later, Usage::of_node(later, Some(earlier), earlier.at), subjects.collect())
    }

    /// What each group did since it appeared, in a monitor that attached at `start`.
    pub fn since(start: Nanos, snapshot: &Snapshot) -> Self {
        let subject = |group: &Group| {
            Subject::new(group, Usage::of(group, None, group.born_at.max(start), snapshot.at))
        };
        let subjects = snapshot.groups.iter().map(subject).collect();
        Self::new(snapshot, Usage::of_node(snapshot, None, start), subjects)
    }

    fn new(snapshot: &Snapshot, node: Usage, subjects: Vec<Subject>) -> Self {
        let end = Moment::at(snapshot.at);
        let period = Period { start: end.moved_to(node.start), end };
        let (max_groups, lost_to) = (snapshot.max_groups, snapshot.lost_to.clone());
        Self { subjects, period, node, max_groups, lost_to, hides_throttling: false }
    }

    /// How long a time it covers, without its gaps.
    pub fn seconds(&self) -> f64 {
        seconds(self.node.end.saturating_sub(self.node.start))
    }

    /// Adds a later window.
    pub fn merge(&mut self, later: Self) {
        if self.node.end == self.node.start && self.subjects.is_empty() {
            return *self = later;
        }
        let Self { subjects, period, node, max_groups, lost_to, hides_throttling: _ } = later;
        let mut missing: FxHashMap<_, _> =
            self.subjects.iter().enumerate().map(|(at, subject)| (subject.id, at)).collect();
        for subject in subjects {
            match missing.remove(&subject.id) {
                Some(at) => self.subjects[at].merge(subject),
                None => self.subjects.push(subject),
            }
        }
        for at in missing.into_values() {
            let subject = &mut self.subjects[at];
            (subject.threads, subject.longest_open) = ([0; _], [0; _]);
            subject.ended.get_or_insert(self.period.end);
        }
        self.node.merge(&node);
        (self.period.end, self.max_groups, self.lost_to) = (period.end, max_groups, lost_to);
    }

    /// Past `most` subjects, those that have ended and were awake least are summed up as `(other)`.
    pub fn keep_busiest(&mut self, most: usize) {
        if self.subjects.len() <= most {
            return;
        }
        self.subjects.sort_by_cached_key(|it| {
            Reverse((it.id == GroupId::OTHER, it.ended.is_none(), it.usage.counters.awake()))
        });
        let rest = self.subjects.split_off(most * 3 / 4);
        if self.subjects[0].id != GroupId::OTHER {
            let labels = rest[0].labels.iter().map(|(by, _)| (by, "(other)".into()));
            let other = Subject {
                id: GroupId::OTHER,
                labels: Arc::new(labels.collect::<Vec<_>>().into()),
                usage: Usage { start: self.node.start, end: self.node.end, ..Usage::default() },
                threads: [0; _],
                limits: Vec::new(),
                ..rest[0].clone()
            };
            self.subjects.insert(0, other);
        }
        for subject in rest {
            self.subjects[0].usage.counters.merge(&subject.usage.counters);
        }
    }
}

/// A subject's longest interval in some states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Longest {
    pub seconds: f64,
    pub is_open: bool,
}

impl Subject {
    /// `usage` must end at the poll that `group` is from.
    pub fn new(group: &Group, usage: Usage) -> Self {
        let Group { id, threads, longest_open, is_kernel, .. } = *group;
        let (labels, limits) = (group.labels.clone(), group.quotas.limits.clone());
        let ended = (threads == [0; _]).then(|| Moment::at(group.used_at));
        Self { id, labels, usage, threads, longest_open, is_kernel, limits, ended }
    }

    /// Adds what the same group did later.
    fn merge(&mut self, later: Self) {
        let Self { id: _, labels, usage, threads, longest_open, is_kernel, limits, ended } = later;
        self.usage.merge(&usage);
        self.is_kernel &= is_kernel;
        // The limits that a group had still explain its past, once they are lifted or it has ended.
        if !limits.is_empty() || ended.is_none() && self.time(&[State::Throttled]) == 0.0 {
            self.limits = limits;
        }
        (self.labels, self.threads, self.longest_open) = (labels, threads, longest_open);
        self.ended = ended;
    }

    /// How long a time its numbers cover. It is never zero.
    pub fn span(&self) -> f64 {
        seconds(self.usage.end.saturating_sub(self.usage.start).max(1))
    }

    pub fn time(&self, states: &[State]) -> f64 {
        seconds(states.iter().map(|&state| self.usage.counters.time[state as usize]).sum::<u128>())
    }

    /// The time in which its threads ran or waited, and were not asleep by choice. Shares are of
    /// this, or a pool of idle threads would hide the one that suffers. It is never zero.
    pub fn awake(&self) -> f64 {
        seconds(self.usage.counters.awake().max(1))
    }

    pub fn thread_count(&self) -> u32 {
        self.threads.iter().sum()
    }

    /// It may have begun before the window did.
    pub fn longest(&self, states: &[State]) -> Longest {
        let finished = [(self.usage.counters.longest(states), false)].into_iter();
        let open = states.iter().map(|&state| (self.longest_open[state as usize], true));
        let (length, is_open) = finished.chain(open).max().unwrap_or_default();
        Longest { seconds: seconds(length), is_open }
    }
}
