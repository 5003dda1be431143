//! Sums of waits by the waiter's group, the root's group and the root's state.

use rustc_hash::FxHashMap;
use schedmon_common::{GroupHash, Nanos, Reason, State};

use super::walk::{Leaf, Tree};
use crate::model::ChainEnd;

/// A root's wait for a CPU or a disk is trouble from this length. Healthy tasks have shorter ones.
const LONG_FOR_CPU: Nanos = 1_000_000;
const LONG_FOR_DISK: Nanos = 10_000_000;

/// How long one group waited for another that was in trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credit {
    pub waiter: GroupHash,
    pub root: GroupHash,
    /// `Throttled`, `IoWait`, `Woken` for any wait for a CPU, or `Sleeping` for a queue at a lock.
    pub state: State,
    /// The sum of the waits.
    pub waited: Nanos,
    /// The time in which at least one of them went on. It may be too high for a sample.
    pub wall: Nanos,
}

#[derive(Default)]
pub(super) struct Credits(FxHashMap<(GroupHash, GroupHash, State), Parts>);

#[derive(Default)]
struct Parts {
    spans: Vec<(Nanos, Nanos)>,
    seen: Nanos,
    scaled: f64,
}

impl Credits {
    /// The wait stands for `weight` of its kind.
    pub fn add(&mut self, tree: &Tree, weight: Nanos) {
        let (wait, scale) = (&tree.wait, weight as f64 / tree.wait.length().max(1) as f64);
        let mut add = |root, state, start, end| {
            let parts = self.0.entry((wait.group, root, state)).or_default();
            parts.spans.push((start, end));
            parts.seen += end - start;
            parts.scaled += (end - start) as f64 * scale;
        };
        for leaf @ Leaf { span, .. } in &tree.leaves {
            if let Some(state) = trouble(leaf) {
                add(span.group, state, span.start, span.end);
            }
        }
        // The detectors of D have the locks of the kernel.
        if tree.is_queued && wait.state == State::Sleeping && wait.reason != Reason::Futex {
            let waker = tree.sleeps.get(1).map_or(wait.group, |(sleep, _)| sleep.group);
            add(waker, State::Sleeping, wait.start, wait.end);
        }
    }

    pub fn finish(self) -> Vec<Credit> {
        let credit = |((waiter, root, state), mut parts): (_, Parts)| {
            parts.spans.sort_unstable();
            let (mut covered, mut until) = (0, 0);
            for &(start, end) in &parts.spans {
                covered += end.saturating_sub(start.max(until));
                until = until.max(end);
            }
            let wall = (covered as f64 * parts.scaled / parts.seen.max(1) as f64) as Nanos;
            Credit { waiter, root, state, waited: parts.scaled as Nanos, wall }
        };
        self.0.into_iter().map(credit).collect()
    }
}

fn trouble(Leaf { span, end, is_doubtful, .. }: &Leaf) -> Option<State> {
    match span.state {
        _ if *is_doubtful || *end != ChainEnd::Root => None,
        State::Throttled => Some(State::Throttled),
        State::Woken | State::Preempted if span.length() >= LONG_FOR_CPU => Some(State::Woken),
        State::IoWait if span.length() >= LONG_FOR_DISK => Some(State::IoWait),
        _ => None,
    }
}
