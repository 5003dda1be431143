//! A selection against its baseline.

use serde::Serialize;

use super::evidence::Scope;
use super::totals::Totals;
use crate::explain::changes::{self, Change, ChangeKind, Profile};
use crate::model::Period;

#[derive(Serialize)]
#[serde(tag = "type", rename = "comparison")]
pub struct Comparison {
    /// The one sentence to read.
    pub text: String,
    pub baseline: Period,
    /// The time of the baseline that was recorded.
    pub baseline_seconds: f64,
    /// The worst comes first. Each is a line of its own.
    #[serde(skip)]
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub(super) before: Totals,
}

impl Comparison {
    /// Each workload against itself, also under a former name. There is none if the baseline has
    /// none of them.
    pub fn over_time(before: &Scope, after: &Scope) -> Option<Self> {
        let profiles = [before, after].map(profile);
        let former = changes::counterparts(&profiles[0], &profiles[1]);
        let subjects = before.evidence.window.subjects.iter();
        let totals = Totals::of(subjects.filter(|subject| former.contains(&subject.id)));
        let compare = || Self::new(changes::compare(&profiles[0], &profiles[1]), before, totals);
        (!former.is_empty()).then(compare)
    }

    /// The sum of one selection against that of `others`.
    pub fn of_workloads(others: &Scope, scope: &Scope) -> Option<Self> {
        others.subjects().next()?;
        let compared = changes::compare_workloads(&profile(others), &profile(scope));
        Some(Self::new(compared, others, Totals::of(others.subjects())))
    }

    fn new(compared: changes::Comparison, baseline: &Scope, before: Totals) -> Self {
        Self {
            text: compared.text,
            changes: compared.changes,
            baseline: baseline.evidence.period,
            baseline_seconds: baseline.evidence.seconds(),
            before,
        }
    }

    pub(super) fn worse(&self) -> Option<&Change> {
        self.changes.iter().find(|change| change.kind == ChangeKind::Slower)
    }
}

fn profile(scope: &Scope) -> Profile {
    Profile::of(&scope.evidence.window, |subject| scope.has(subject))
}
