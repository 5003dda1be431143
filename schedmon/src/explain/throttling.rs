//! Time that a CPU quota took.

use schedmon_common::State;

use super::finding::Kind;
use super::loss::{Loss, Unclaimed};
use super::window::{Subject, Window};

const REMEDY: &str = "Raise its CPU limit, or that of its pod or slice. More CPUs will not help.";

/// No healthy workload is throttled, so all of it is harm and the floor is low.
pub fn detect(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let seconds = unclaimed.take_all(&[State::Throttled])?;
    Some(Loss {
        floor: 0.001,
        longest: subject.longest(&[State::Throttled]),
        ..Loss::new(Kind::Throttled, "Held back by its own CPU limit", seconds, REMEDY)
    })
}
