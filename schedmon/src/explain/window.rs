//! What findings are made from.

use std::sync::Arc;

use schedmon_common::lost::LostTo;
use schedmon_common::{Nanos, PerState, State, buckets};

use crate::groups::quota::Limit;
use crate::groups::{Group, GroupId, Labels, Usage};
use crate::model::seconds;

/// The states in which a thread has work to do and cannot do it.
pub const WAITING: [State; 5] =
    [State::Woken, State::Preempted, State::Throttled, State::Blocked, State::IoWait];

/// What every group did in one stretch of time.
pub struct Window {
    pub subjects: Vec<Subject>,
    pub max_groups: usize,
    /// The losses of running time that the kernel shows.
    pub lost_to: Vec<LostTo>,
}

/// One group in a window. Its methods give seconds.
pub struct Subject {
    pub id: GroupId,
    pub labels: Arc<Labels>,
    /// It starts later than the window does when the group is younger.
    pub usage: Usage,
    /// How many of its threads were in each state at the end.
    pub threads: PerState<u32>,
    /// The age of its oldest open interval in each state, at the end.
    pub longest_open: PerState<Nanos>,
    /// It has only had kernel threads.
    pub is_kernel: bool,
    /// The CPU limits above it at the end, the tightest first.
    pub limits: Vec<Limit>,
}

/// A subject's longest interval in some states.
#[derive(Clone, Copy, Debug, Default)]
pub struct Longest {
    pub seconds: f64,
    pub is_open: bool,
}

impl Subject {
    /// `usage` must end at the poll that `group` is from.
    pub fn new(group: &Group, mut usage: Usage) -> Self {
        // History keeps only sums.
        usage.counters.lost.take_limit(&group.counters.lost);
        let Group { id, threads, longest_open, is_kernel, .. } = *group;
        let (labels, limits) = (group.labels.clone(), group.quotas.limits.clone());
        Self { id, labels, usage, threads, longest_open, is_kernel, limits }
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

    /// It may have begun before the window did. A finished one is right within 5 %.
    pub(super) fn longest(&self, states: &[State]) -> Longest {
        let finished = states.iter().filter_map(|&state| {
            let (bucket, _) = self.usage.counters.histogram(state)?.buckets().next_back()?;
            Some((buckets::middle(bucket), false))
        });
        let open = states.iter().map(|&state| (self.longest_open[state as usize], true));
        let (length, is_open) = finished.chain(open).max().unwrap_or_default();
        Longest { seconds: seconds(length), is_open }
    }
}
