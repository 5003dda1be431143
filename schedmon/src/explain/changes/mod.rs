//! What changed between two spans of time, or differs between two workloads.
//!
//! A delay is judged by how much it adds to each second of the workload's own running. That measure
//! is the same for a short span and a long one, and for light load and heavy. So more load, which
//! raises running and waiting alike, is told apart from slower service.

mod matching;
mod profile;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::{BTreeMap, BTreeSet};

use schedmon_common::State;
use serde::{Serialize, Serializer};

pub use self::profile::Profile;
use self::workload::{Side, Tense};
use crate::groups::GroupId;

const NOTHING: &str = "Nothing changed much.";

#[derive(Serialize)]
pub struct Comparison {
    /// The one sentence to read.
    pub text: String,
    /// The worst comes first.
    pub changes: Vec<Change>,
}

/// Changes are ranked in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    /// The same work waits longer.
    Slower,
    /// Each wakeup takes more CPU time, or less.
    Work,
    /// It is asked for more, or less.
    Load,
    Faster,
    New,
    Gone,
    /// It sleeps for another reason.
    Sleep,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "change")]
pub struct Change {
    pub kind: ChangeKind,
    pub name: String,
    pub place: String,
    pub labels: BTreeMap<String, String>,
    #[serde(serialize_with = "state_name")]
    pub state: State,
    /// The reason, the neighbor and the root that account for most of the difference, if one does.
    pub reason: Option<String>,
    pub culprit: Option<String>,
    pub root: Option<String>,
    /// Seconds in that state for each second, in one pod, unit or cgroup.
    pub before: f64,
    pub after: f64,
    /// Shares of the time awake, or for a sleep of the time asleep.
    pub before_share: f64,
    pub after_share: f64,
    pub text: String,
    #[serde(skip)]
    severity: f64,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde's signature")]
fn state_name<S: Serializer>(state: &State, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(state.name())
}

/// Compares each selected workload with what it did before.
pub fn compare(before: &Profile, after: &Profile) -> Comparison {
    let matches = matching::workloads(before, after);
    if before.seconds == 0.0 || after.seconds == 0.0 || matches.is_empty() {
        return Comparison::impossible(before, after);
    }
    let changes = matches.iter().flat_map(|[earlier, later]| {
        workload::changes(&Side::new(before, earlier), &Side::new(after, later), Tense::Past)
    });
    Comparison::new(changes.collect(), NOTHING)
}

/// The groups of `before` that [`compare`] takes for the selected workloads.
pub fn counterparts(before: &Profile, after: &Profile) -> BTreeSet<GroupId> {
    let matches = matching::workloads(before, after);
    matches.iter().flat_map(|[earlier, _]| earlier).map(|group| GroupId(group.id)).collect()
}

/// Compares the sum of the groups that `other` selects with the sum of those that `baseline` does.
pub fn compare_workloads(baseline: &Profile, other: &Profile) -> Comparison {
    let groups = [baseline, other]
        .map(|profile| profile.groups.iter().filter(|it| it.is_selected).collect::<Vec<_>>());
    if groups.iter().any(Vec::is_empty) {
        return Comparison::impossible(baseline, other);
    }
    let (before, after) = (Side::new(baseline, &groups[0]), Side::new(other, &groups[1]));
    Comparison::new(workload::changes(&before, &after, Tense::Other), "Nothing differs much.")
}

impl Comparison {
    fn new(mut changes: Vec<Change>, nothing: &str) -> Self {
        changes.sort_by(|a, b| a.kind.cmp(&b.kind).then(b.severity.total_cmp(&a.severity)));
        Self { text: changes.first().map_or(nothing, |worst| &worst.text).into(), changes }
    }

    /// No data must not read as no change.
    fn impossible(before: &Profile, after: &Profile) -> Self {
        let has_none = |profile: &Profile| !profile.groups.iter().any(|group| group.is_selected);
        let why = match () {
            () if before.seconds == 0.0 => "nothing was recorded in the baseline",
            () if after.seconds == 0.0 => "nothing was recorded in that time",
            () if has_none(after) => "no workload matches",
            () => "no workload matches in the baseline",
        };
        Self { text: format!("There is nothing to compare, as {why}."), changes: Vec::new() }
    }
}
