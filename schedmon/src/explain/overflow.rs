//! The group `(other)`, which is not a workload.

use schedmon_common::State;

use super::finding::{Finding, Kind, Role};
use super::window::{Subject, Window};
use crate::groups::GroupId;

const REMEDY: &str = "Raise --max-groups, or make fewer groups with --group-by or a selector.";

pub fn finding(subject: &Subject, window: &Window) -> Option<Finding> {
    if subject.id != GroupId::OTHER {
        return None;
    }
    let now = match subject.thread_count() {
        0 => String::new(),
        1 => " It has 1 thread now.".into(),
        count => format!(" It has {count} threads now."),
    };
    let text = format!(
        "This is the sum of unrelated workloads that found no place, as --max-groups is \
         {}.{now} Their troubles cannot be told apart.",
        window.max_groups
    );
    Some(Finding {
        remedy: Some(REMEDY.into()),
        role: (subject.time(&State::ALL) > 0.0).then_some(Role::Notice),
        ..Finding::unranked(Kind::Overflow, text)
    })
}
