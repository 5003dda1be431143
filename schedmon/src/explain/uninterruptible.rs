//! Time in uninterruptible sleep (D) whose cause is not known.
//!
//! A healthy database waits for its disk at every commit. So brief waits are harm only when they are
//! nearly all that a busy workload does.

use schedmon_common::{Nanos, Reason, State};

use super::finding::Kind;
use super::loss::{Loss, Unclaimed};
use super::window::{Subject, Window};
use crate::model::seconds;

/// A disk that keeps up answers sooner than this.
const LONG: Nanos = 10_000_000;
/// A workload is bound by such waits from this share of its time awake, and of the window.
const BOUND: (f64, f64) = (0.75, 0.25);

pub fn detect_io(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let remedy = "Look at the disk or the mount that the stacks of its slow waits name.";
    let loss =
        Loss::new(Kind::IoWait, "Waited for I/O", unclaimed.take_all(&[State::IoWait])?, remedy);
    Some(Loss {
        excuse: Some("Its waits for I/O were brief."),
        ..judge(subject, State::IoWait, loss)
    })
}

pub fn detect_blocked(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let remedy = "The stacks of its slow waits name the lock or the mount, and who ended the wait.";
    let waited = unclaimed.take_all(&[State::Blocked])?;
    let loss = Loss::new(Kind::Blocked, "Blocked in the kernel", waited, remedy);
    let excuse = Some("Its waits in the kernel were brief.");
    Some(Loss { excuse, ..judge(subject, State::Blocked, loss) })
}

/// Leaves as harm only what a healthy workload would not have spent in `state`.
pub fn judge(subject: &Subject, state: State, mut loss: Loss) -> Loss {
    let whole = subject.time(&[state]);
    if whole < BOUND.0 * subject.awake() || whole < BOUND.1 * subject.span() {
        let histogram = subject.usage.counters.histogram(state);
        let brief = histogram.map_or(0.0, |histogram| {
            seconds(histogram.sum.saturating_sub(histogram.sum_from(LONG)))
        });
        loss.harm *= (1.0 - brief / whole).max(0.0);
    }
    // Where another detector has explained most of the state, the longest wait is its to tell.
    if loss.seconds >= whole / 2.0 {
        loss.longest = subject.longest(&[state]);
        loss.notes.extend(main_reason(subject, state));
    }
    loss
}

/// A sentence on the reason that has most of the state, if one has.
fn main_reason(subject: &Subject, state: State) -> Option<String> {
    let counters = &subject.usage.counters;
    let (reason, _) =
        counters.by_reason(state).find(|&(_, time)| 2 * time > counters.time[state as usize])?;
    let what = match reason {
        Reason::File => "in calls on files",
        Reason::Sync => "in fsync or the like",
        Reason::Fault => "in page faults",
        Reason::Lock => "on a kernel lock",
        Reason::Child => "until a child of vfork ran its program",
        _ => return None,
    };
    Some(format!("It waited mostly {what}."))
}
