//! Whether a sleep held its thread up, or was only for lack of work.

use rustc_hash::FxHashMap;
use schedmon_common::exchange::SHORTEST_WAIT;
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{Reason, State, ThreadId};

use super::turns::{Span, Turn, Turns};

/// A habit is judged over the thread's last sleeps: at least so many, and at most so many.
const SLEEPS: (u32, u32) = (10, 20);
/// A signal interrupts a job if a request came within so many sleeps before it.
const SLEEPS_IN_A_JOB: usize = 6;
const MOST_TURNS: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// A timer or a device ended it, so it explains itself.
    Own,
    /// A request ended it.
    Idle,
    /// It waited for a reply, for room to write, for a file's lock, or for a task in the kernel.
    Held,
    /// It waited for a signal in the middle of a job. Only that surely is a lock that the job needs:
    /// idle workers also queue on a futex, or on a file's lock for their turn to accept.
    Lock,
    /// A task ended it, and it may have been idle or held up.
    Ambiguous,
    Unknown,
}

/// What the sleep itself shows.
pub fn of(sleep: &Span) -> Direction {
    let is_on_descriptor = matches!(sleep.reason, Reason::Socket | Reason::Poll | Reason::Pipe);
    let kind = sleep.wakeup.map_or(WakeKind::Unknown, |wakeup| wakeup.kind);
    match (sleep.state, kind) {
        (State::Other, _) => Direction::Idle,
        // A worker that completes I/O only passes on what the disk did.
        (State::IoWait, _) | (_, WakeKind::Interrupt) => Direction::Own,
        (_, WakeKind::Unknown) => Direction::Unknown,
        // It may have brought a request.
        (State::Sleeping, WakeKind::Softirq) if is_on_descriptor => Direction::Idle,
        (_, WakeKind::Softirq) => Direction::Own,
        _ if sleep.reason == Reason::Lock => Direction::Held,
        (State::Blocked, _) => Direction::Held,
        (_, WakeKind::Request) if is_on_descriptor => Direction::Idle,
        (_, WakeKind::Reply) if is_on_descriptor => Direction::Held,
        // On a real-time kernel, a thread runs the timers.
        _ if sleep.reason == Reason::Timer => Direction::Own,
        _ => Direction::Ambiguous,
    }
}

/// Settles an ambiguous sleep by what the thread usually does.
#[derive(Default)]
pub struct Habits {
    rests_elsewhere: FxHashMap<ThreadId, bool>,
}

impl Habits {
    /// The direction of the sleep before `turn`.
    pub fn judge(&mut self, turns: &mut Turns, turn: &Turn, sleep: &Span) -> Direction {
        match of(sleep) {
            Direction::Ambiguous if is_signalled(sleep) && is_in_a_job(turns, turn, sleep) => {
                Direction::Lock
            }
            Direction::Ambiguous if sleep.reason == Reason::Futex => {
                let known = self.rests_elsewhere.entry(sleep.thread);
                let is_held = *known.or_insert_with(|| rests_elsewhere(turns, turn));
                if is_held { Direction::Held } else { Direction::Ambiguous }
            }
            direction => direction,
        }
    }
}

pub fn is_signalled(sleep: &Span) -> bool {
    sleep.wakeup.is_some_and(|wakeup| wakeup.kind == WakeKind::Signal)
}

/// Whether the sleep is of a kind in which a thread waits for a lock.
pub fn is_contention(sleep: &Span) -> bool {
    matches!(sleep.reason, Reason::Futex | Reason::Lock) || is_signalled(sleep)
}

/// The thread's sleeps up to this turn, the latest first.
fn sleeps(turns: &mut Turns, turn: &Turn) -> impl Iterator<Item = Span> {
    let (mut turn, mut count) = (*turn, 0);
    let all = std::iter::from_fn(move || {
        count += 1;
        if count > 1 {
            turn = turns.previous(&turn).ok().filter(|_| count <= MOST_TURNS)?;
        }
        Some(turn.sleep())
    });
    all.flatten()
}

/// PostgreSQL's back ends wait for a lock until one of them sends a signal. Its background processes
/// wait for work in the same way, but they serve no requests.
fn is_in_a_job(turns: &mut Turns, turn: &Turn, sleep: &Span) -> bool {
    let waker = sleep.wakeup.and_then(|wakeup| turns.of_waker(&wakeup).ok());
    let Some(waker) = waker.filter(|it| it.record.incoming_group().owner() == sleep.group.owner())
    else {
        return false;
    };
    let (mut count, mut is_retrying) = (0, true);
    for earlier in sleeps(turns, turn).take(SLEEPS_IN_A_JOB) {
        // The kernel side does not look for the direction of the briefest sleeps.
        let is_brief = earlier.length() < SHORTEST_WAIT && !is_contention(&earlier);
        if of(&earlier) == Direction::Idle || is_brief && of(&earlier) == Direction::Ambiguous {
            return true;
        }
        (count, is_retrying) = (count + 1, is_retrying && is_contention(&earlier));
    }
    // In a convoy its request lies further back, and its waker has just left the same queue.
    is_retrying
        && count == SLEEPS_IN_A_JOB
        && sleeps(turns, &waker).take(SLEEPS_IN_A_JOB).any(|it| is_signalled(&it))
}

/// A pool's thread rests on a futex until another task brings work. One that often rests in another
/// way is taken to wait on a futex for a lock or for a result.
fn rests_elsewhere(turns: &mut Turns, turn: &Turn) -> bool {
    let (mut all, mut elsewhere) = (0, 0);
    for sleep in sleeps(turns, turn).take(SLEEPS.1 as usize) {
        all += 1;
        let is_rest = matches!(of(&sleep), Direction::Own | Direction::Idle);
        elsewhere += u32::from(is_rest && sleep.state == State::Sleeping);
    }
    all >= SLEEPS.0 && 4 * elsewhere >= all
}
