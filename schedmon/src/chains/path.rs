//! Reduces a walk to the one path that explains most of the wait, and names it.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use schedmon_common::{GroupHash, Nanos, Reason, State, ThreadId};

use super::direction;
use super::turns::{Span, Turns};
use super::walk::{Leaf, Tree};
use crate::model::{Chain, ChainEnd, Culprit, Link, Task, Wait};
use crate::schedule::timeline::Names;

/// A root's holders are taken from so many of its longest waits.
const MOST_WAITS: usize = 8;
const MOST_CULPRITS: usize = 4;

/// A [`Chain`] that has no names yet.
pub struct Path {
    /// The waiter's sleep comes first.
    pub spans: Vec<Span>,
    pub may_be_idle: bool,
    end: ChainEnd,
    /// The time that the last span stands for.
    length: Nanos,
    pub holders: FxHashMap<GroupHash, Nanos>,
}

/// Leaves with one key count as one cause.
fn key(Leaf { span, end, .. }: &Leaf) -> (ChainEnd, GroupHash, State, Reason) {
    match end {
        ChainEnd::Root if span.state.is_runqueue() => (*end, span.group, State::Woken, span.reason),
        ChainEnd::Root => (*end, span.group, span.state, span.reason),
        _ => (*end, GroupHash::UNKNOWN, State::Other, Reason::Other),
    }
}

impl Path {
    pub(super) fn new(tree: &Tree, turns: &mut Turns) -> Option<Self> {
        let mut sums = FxHashMap::<_, Nanos>::default();
        for leaf in &tree.leaves {
            *sums.entry(key(leaf)).or_default() += leaf.length;
        }
        // Time that has no known cause may all have had the same one.
        let unexplained = tree.leaves.iter().filter(|leaf| leaf.end != ChainEnd::Root);
        let unexplained: Nanos = unexplained.map(|leaf| leaf.length).sum();
        let main = tree.leaves.iter().max_by_key(|leaf| {
            let sum = sums[&key(leaf)];
            (if leaf.end == ChainEnd::Root { sum } else { unexplained }, sum, leaf.length)
        })?;
        let mut alike: Vec<_> = tree.leaves.iter().filter(|it| key(it) == key(main)).collect();
        let (mut last, mut length, mut holders) =
            (main.span, main.span.length(), FxHashMap::default());
        if main.end == ChainEnd::Root {
            length = sums[&key(main)];
            for leaf in &alike {
                (last.start, last.end) =
                    (last.start.min(leaf.span.start), last.end.max(leaf.span.end));
            }
        }
        if main.end == ChainEnd::Root && last.state.is_runqueue() {
            alike.sort_unstable_by_key(|leaf| Reverse(leaf.length));
            for leaf in alike.iter().take(MOST_WAITS) {
                turns.add_holders(&leaf.span, &mut holders);
            }
        }
        let parents = std::iter::successors(main.parent, |&at| tree.sleeps[at].1);
        let mut spans: Vec<_> =
            [last].into_iter().chain(parents.map(|at| tree.sleeps[at].0)).collect();
        spans.reverse();
        // A runtime parks its spare threads on futexes, a supervisor waits for signals, and idle
        // workers queue for their turn to accept. Only the root tells those from waits for a lock.
        let is_trouble =
            main.end == ChainEnd::Root && !matches!(last.state, State::Running | State::Sleeping);
        let is_lock = tree.wait.state == State::Blocked
            || (tree.is_queued || tree.wait.reason == Reason::Lock) && main.end != ChainEnd::Idle;
        let may_be_idle =
            main.is_doubtful || direction::is_contention(&tree.wait) && !is_lock && !is_trouble;
        Some(Self { spans, may_be_idle, end: main.end, length, holders })
    }

    pub fn chain(&self, names: &dyn Names) -> Chain {
        let named =
            self.spans.iter().zip(0..).map(|(span, depth)| Link { depth, ..link(span, names) });
        let mut links: Vec<_> = named.collect();
        if let (Some(link), Some(span)) = (links.last_mut(), self.spans.last()) {
            link.length = self.length;
            let culprit = |(&holder, &length): (&GroupHash, &Nanos)| Culprit {
                cause: Some(holder.cause_for(span.group)),
                length,
                task: None,
                labels: names.labels(holder),
            };
            link.culprits = self.holders.iter().map(culprit).collect();
            link.culprits.sort_by_key(|culprit| Reverse(culprit.length));
            link.culprits.truncate(MOST_CULPRITS);
        }
        Chain { links, end: self.end, may_be_idle: self.may_be_idle }
    }

    /// The wait, with all but the id of its group.
    pub fn wait(&self, names: &dyn Names) -> Wait {
        let span = &self.spans[0];
        let (process, workload) =
            names.thread(span.thread).map_or((None, None), |it| (it.process, it.workload));
        Wait {
            process,
            workload,
            reason: Some(span.reason),
            chain: Some(self.chain(names)),
            ..Wait::new(
                task(span.thread, names),
                span.state,
                names.moment(span.start),
                span.length(),
            )
        }
    }
}

fn task(thread: ThreadId, names: &dyn Names) -> Task {
    let unknown = || Task { tid: thread.first_tid(), pid: None, name: "(unknown)".into() };
    names.thread(thread).map_or_else(unknown, |name| name.task)
}

pub(super) fn link(span: &Span, names: &dyn Names) -> Link {
    let start = names.moment(span.start);
    Link {
        labels: names.labels(span.group),
        reason: span.state.has_reasons().then_some(span.reason),
        wakeup: span.wakeup.map(|wakeup| (start.moved_to(wakeup.time), wakeup.kind)),
        ..Link::new(task(span.thread, names), span.state, start, span.length())
    }
}
