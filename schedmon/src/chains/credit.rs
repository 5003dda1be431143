//! Sums of waits by the waiter's group, the root's group and the root's state.

use rustc_hash::FxHashMap;
use schedmon_common::{GroupHash, Nanos, State};

use super::direction::Direction;
use super::picker::Pick;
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
    /// The part of `waited` for which the waiters were blocked in the kernel.
    pub blocked: Nanos,
}

impl Credit {
    pub fn add(&mut self, other: &Self) {
        self.waited += other.waited;
        self.wall += other.wall;
        self.blocked += other.blocked;
    }
}

#[derive(Default)]
pub(super) struct Credits {
    parts: FxHashMap<(GroupHash, GroupHash, State), Parts>,
    /// Each group's waits for locks, and those of them whose waker had waited for one too.
    queues: FxHashMap<GroupHash, (Nanos, Nanos)>,
    /// The first and the last instant of each group's sampled waits.
    extents: FxHashMap<GroupHash, (Nanos, Nanos)>,
}

#[derive(Default)]
struct Parts {
    spans: Vec<(Nanos, Nanos)>,
    seen: Nanos,
    scaled: f64,
    blocked: f64,
}

impl Credits {
    /// Notes a sampled wait, whether or not it is walked. In a sample few waits overlap, so only
    /// the time that they all cover shows that they did.
    pub fn cover(&mut self, pick: &Pick) {
        let (start, end) = (pick.end().saturating_sub(pick.weight), pick.end());
        let extent = self.extents.entry(pick.group()).or_insert((start, end));
        *extent = (extent.0.min(start), extent.1.max(end));
    }

    /// The wait stands for `weight` of its kind.
    pub fn add(&mut self, tree: &Tree, weight: Nanos) {
        let (wait, scale) = (&tree.wait, weight as f64 / tree.wait.length().max(1) as f64);
        let mut add = |root, state, start, end| {
            let parts = self.parts.entry((wait.group, root, state)).or_default();
            parts.spans.push((start, end));
            parts.seen += end - start;
            let scaled = (end - start) as f64 * scale;
            parts.scaled += scaled;
            if wait.state == State::Blocked {
                parts.blocked += scaled;
            }
        };
        for leaf @ Leaf { span, .. } in &tree.leaves {
            let Some(state) = trouble(leaf) else { continue };
            // A journal's thread waits for the disk on behalf of the task that waits for it.
            let (mut root, mut parent) = (span.group, leaf.parent);
            while let Some(at) =
                parent.filter(|_| state == State::IoWait && root.is_kernel_thread())
            {
                (root, parent) = (tree.sleeps[at].0.group, tree.sleeps[at].1);
            }
            if parent.is_some() {
                add(root, state, span.start, span.end);
            }
        }
        if tree.direction == Direction::Lock {
            let holder = tree.leaves.iter().find(|leaf| leaf.parent == Some(0));
            add(
                holder.map_or(wait.group, |it| it.span.group),
                State::Sleeping,
                wait.start,
                wait.end,
            );
            let queue = self.queues.entry(wait.group).or_default();
            *queue = (queue.0 + weight, queue.1 + weight * u64::from(tree.is_queued));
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
            let wall = self.extents.get(&waiter).map_or(wall, |(from, to)| wall.min(to - from));
            let [waited, blocked] = [parts.scaled, parts.blocked].map(|it| it as Nanos);
            Credit { waiter, root, state, waited, wall, blocked }
        };
        // Many that one task signals, and that never wait for each other, are its listeners.
        let is_queue =
            |waiter| self.queues.get(&waiter).is_some_and(|&(all, queued)| 4 * queued >= all);
        let all = self.parts.into_iter().map(credit);
        all.filter(|it| it.state != State::Sleeping || is_queue(it.waiter)).collect()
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
