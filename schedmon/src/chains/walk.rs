//! Explains a sleep by what its waker did meanwhile, and that one's sleeps in turn.

use schedmon_common::exchange::Exchange;
use schedmon_common::wakeup::{WakeKind, Wakeup};
use schedmon_common::{GroupHash, Nanos, Reason, State, ThreadId};

use super::direction::{self, Direction, Habits};
use super::turns::{Span, Turn, Turns};
use crate::model::ChainEnd;

const MOST_DEPTH: usize = 16;
/// So many sleeps of one thread are followed.
const MOST_FAN_OUT: u32 = 32;
/// A thread in a blocking call whose packet came this soon was not idle.
const PROMPT: Nanos = 1_000_000;

/// A part of the wait, and the interval in which the walk ended for it.
pub struct Leaf {
    pub span: Span,
    /// Where a walk stops short, this also has the time before `span`.
    pub length: Nanos,
    pub end: ChainEnd,
    /// The way here passed a wait that may have been idle.
    pub is_doubtful: bool,
    /// The sleep that it explains, in [`Tree::sleeps`].
    pub parent: Option<usize>,
}

/// All that a walk found.
pub struct Tree {
    pub wait: Span,
    pub direction: Direction,
    /// The sleeps that were followed, each with the one that it explains.
    pub sleeps: Vec<(Span, Option<usize>)>,
    pub leaves: Vec<Leaf>,
    /// It waited for a lock, and its waker had waited for one meanwhile.
    pub is_queued: bool,
}

/// How the walk came to a thread.
#[derive(Clone, Copy)]
struct Way {
    parent: Option<usize>,
    depth: usize,
    /// The direction of the last sleep, which this thread ended.
    through: Direction,
    /// That sleep may have been for a lock.
    through_contention: bool,
    is_doubtful: bool,
}

pub struct Walker<'a> {
    pub turns: Turns<'a>,
    habits: Habits,
}

impl<'a> Walker<'a> {
    pub fn new(turns: Turns<'a>) -> Self {
        Self { turns, habits: Habits::default() }
    }

    /// Explains the sleep before `turn`, unless it was idle. It reads about `reads` records at most.
    pub fn sleep(&mut self, turn: &Turn, reads: u64) -> Option<Tree> {
        let mut sleep = turn.sleep()?;
        if let Some(packet) = self.turns.packet(&sleep) {
            // A reply is explained as a whole, whether or not anybody slept for it.
            if packet.receiver != ThreadId::NONE {
                return None;
            }
            sleep.wakeup = Some(delivery(&packet));
        }
        let direction = self.habits.judge(&mut self.turns, turn, &sleep);
        matches!(direction, Direction::Held | Direction::Lock | Direction::Ambiguous)
            .then(|| self.explain(sleep, direction, reads))
    }

    /// Explains the time from a request to its reply.
    pub fn reply(&mut self, reply: &Exchange, reads: u64) -> Tree {
        self.explain(awaiting(reply), Direction::Held, reads)
    }

    fn explain(&mut self, wait: Span, direction: Direction, reads: u64) -> Tree {
        let tree =
            Tree { wait, direction, sleeps: Vec::new(), leaves: Vec::new(), is_queued: false };
        let mut walk = Walk { last_read: self.turns.reads + reads, walker: self, tree };
        let way = Way {
            parent: None,
            depth: 0,
            through: direction,
            through_contention: false,
            is_doubtful: direction == Direction::Ambiguous,
        };
        walk.follow(wait, direction, way);
        walk.tree
    }
}

/// The time from a request to its reply, as if the thread had slept for it.
fn awaiting(reply: &Exchange) -> Span {
    Span {
        thread: reply.receiver,
        group: reply.receiver_group,
        state: State::Sleeping,
        reason: Reason::Socket,
        start: reply.start,
        end: reply.end,
        cpu: reply.cpu as usize,
        wakeup: Some(delivery(reply)),
    }
}

fn delivery(packet: &Exchange) -> Wakeup {
    Wakeup { waker: packet.sender, cpu: packet.cpu, kind: packet.kind(), time: packet.end }
}

struct Walk<'w, 'a> {
    walker: &'w mut Walker<'a>,
    tree: Tree,
    last_read: u64,
}

impl Walk<'_, '_> {
    fn leaf(&mut self, span: Span, from: Nanos, end: ChainEnd, way: Way) {
        let (parent, is_doubtful) = (way.parent, way.is_doubtful);
        self.tree.leaves.push(Leaf { span, length: span.end - from, end, is_doubtful, parent });
    }

    /// Goes from a sleep to its waker, and gives the waker's group.
    fn follow(&mut self, sleep: Span, through: Direction, way: Way) -> Option<GroupHash> {
        let wakeup = sleep.wakeup?;
        let waker = match way.depth {
            MOST_DEPTH.. => Err(ChainEnd::TooLong),
            _ => self.walker.turns.of_waker(&wakeup),
        };
        let waker = waker.map_err(|end| self.leaf(sleep, sleep.start, end, way)).ok()?;
        let onward = Way {
            parent: Some(self.tree.sleeps.len()),
            depth: way.depth + 1,
            through,
            through_contention: direction::is_contention(&sleep),
            ..way
        };
        self.tree.sleeps.push((sleep, way.parent));
        // The time that the wakeup took is nobody's. Without that, two threads explain each other.
        let (from, to) = (sleep.start, wakeup.time.min(sleep.end));
        let passed_on = self.walker.turns.passed_on(waker.record.incoming(), from, to);
        match passed_on.filter(|_| wakeup.kind == WakeKind::Reply) {
            Some(reply) => drop(self.follow(awaiting(&reply), Direction::Held, onward)),
            None => self.thread(waker, from, to, onward),
        }
        Some(waker.record.incoming_group())
    }

    /// Accounts for one thread's time from `from` to `to`, when it was running in `turn`.
    fn thread(&mut self, mut turn: Turn, from: Nanos, mut to: Nanos, way: Way) {
        let (mut followed, mut last_waker) = (0, None);
        while to > from {
            let [run, waits @ ..] = turn.awake(to);
            if turn.record.has_missed_wakeup() {
                return self.leaf(
                    Span { start: from, end: to, ..waits[0] },
                    from,
                    ChainEnd::Unknown,
                    way,
                );
            }
            for span in [run].into_iter().chain(waits).filter_map(|span| span.within(from, to)) {
                self.leaf(span, span.start, ChainEnd::Root, way);
            }
            if let Some(sleep) = turn.sleep().and_then(|sleep| sleep.within(from, to)) {
                let is_latest = followed == 0;
                followed += 1;
                let Some((sleep, direction, way)) = self.judge(&turn, sleep, from, way) else {
                    return self.leaf(sleep, from, ChainEnd::Idle, way);
                };
                match direction {
                    Direction::Own => self.leaf(sleep, sleep.start, ChainEnd::Root, way),
                    Direction::Unknown => return self.leaf(sleep, from, ChainEnd::Unknown, way),
                    _ if !is_latest && !self.is_same_business(&sleep, last_waker) => {
                        return self.leaf(sleep, from, ChainEnd::Idle, way);
                    }
                    _ => last_waker = self.follow(sleep, direction, way),
                }
                to = sleep.start;
            }
            to = to.min(turn.start());
            if to <= from {
                return;
            }
            let next = match turn.fork() {
                _ if followed >= MOST_FAN_OUT || self.walker.turns.reads >= self.last_read => {
                    Err(ChainEnd::TooLong)
                }
                // What a thread was made for began in its parent.
                Some(fork) => self.walker.turns.of_waker(&fork),
                None => self.walker.turns.previous(&turn),
            };
            match next {
                Ok(next) if next.record.time() < turn.record.time() => turn = next,
                failure => {
                    let span = Span { start: from, end: to, state: State::Other, ..run };
                    return self.leaf(span, from, failure.err().unwrap_or(ChainEnd::Unknown), way);
                }
            }
        }
    }

    /// How to go on from a sleep within a chain. `None` at an idle wait: what woke the thread then
    /// was other work, and the waiter was not waiting for that.
    fn judge(
        &mut self,
        turn: &Turn,
        mut sleep: Span,
        from: Nanos,
        mut way: Way,
    ) -> Option<(Span, Direction, Way)> {
        let Walker { turns, habits } = &mut *self.walker;
        if let Some(packet) = turns.packet(&sleep) {
            sleep.wakeup = Some(delivery(&packet));
            // An event loop did other things since it sent the request.
            if packet.kind() == WakeKind::Reply && sleep.reason == Reason::Poll {
                sleep.start = sleep.start.min(packet.start).max(from);
            }
        }
        let direction = match direction::of(&sleep) {
            Direction::Ambiguous if direction::is_signalled(&sleep) => match way.through {
                Direction::Lock => Direction::Lock,
                _ => habits.judge(turns, turn, &sleep),
            },
            direction => direction,
        };
        self.tree.is_queued |=
            way.depth == 1 && way.through == Direction::Lock && direction == Direction::Lock;
        if direction != Direction::Idle {
            return Some((sleep, direction, way));
        }
        let is_request = sleep.wakeup.is_some_and(|wakeup| wakeup.kind == WakeKind::Request);
        if is_request && way.through_contention {
            // A lock's holder keeps it while it waits for its client.
            way.is_doubtful |= way.through != Direction::Lock;
            return Some((sleep, Direction::Held, way));
        }
        let is_prompt = turn.sleep()?.length() < PROMPT;
        (is_prompt && (sleep.reason == Reason::Socket || way.through == Direction::Lock))
            .then_some((Span { wakeup: turn.record.wakeup(), ..sleep }, Direction::Own, way))
    }

    /// An event loop waits for many things at once. Its last wakeup led to what it did next, but an
    /// earlier one did so only if it came from the same group.
    fn is_same_business(&mut self, sleep: &Span, last_waker: Option<GroupHash>) -> bool {
        if sleep.reason != Reason::Poll || direction::is_signalled(sleep) {
            return true;
        }
        let waker = sleep.wakeup.and_then(|wakeup| self.walker.turns.of_waker(&wakeup).ok());
        waker.is_some_and(|waker| Some(waker.record.incoming_group()) == last_waker)
    }
}
