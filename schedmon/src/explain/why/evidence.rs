//! What an answer is made from, and the part of it that a question is about.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use schedmon_common::State;

use crate::explain::words::{Clock, list};
use crate::explain::{Finding, Subject, Window};
use crate::groups::{Dimension, GroupId, Named};
use crate::identity::Selection;
use crate::model::{Moment, Period, Wait};

const MOST_NAMES_OFFERED: usize = 8;

/// All that is known of one span of time. The daemon, a live run and a recording each give this.
#[derive(Default)]
pub struct Evidence {
    pub period: Period,
    /// It has every group, as one group's finding depends on the others.
    pub window: Window,
    /// Each group's worst. A wait's `group` is the id of its subject.
    pub waits: Vec<Arc<Wait>>,
    /// Where nothing was recorded.
    pub gaps: Vec<Period>,
    /// Where the history begins, if there is one.
    pub oldest: Option<Moment>,
    /// Sentences on what this source cannot show.
    pub notes: Vec<String>,
    /// The groups that have selected threads now, each with the number of its other threads.
    pub live: Vec<(GroupId, u32)>,
}

/// The groups that a question is about.
pub struct Scope<'a> {
    pub evidence: &'a Evidence,
    pub selection: &'a Selection,
    /// It is `None` for the whole machine.
    groups: Option<FxHashSet<GroupId>>,
}

impl Evidence {
    /// The time that it covers, less the gaps.
    pub fn seconds(&self) -> f64 {
        (self.period.seconds() - self.gaps.iter().map(|gap| gap.seconds()).sum::<f64>()).max(0.0)
    }

    /// Labels may have neither ids nor the names of threads. So a group also counts when one of its
    /// live threads or kept waits is selected.
    pub fn scope<'a>(&'a self, selection: &'a Selection) -> Scope<'a> {
        let subjects = self.window.subjects.iter();
        let by_labels = subjects.filter(|it| it.labels.are_selected(selection)).map(|it| it.id);
        let by_waits = self.waits.iter().filter(|wait| selection.matches_wait(wait));
        let groups = by_labels
            .chain(by_waits.filter_map(|wait| wait.group.map(GroupId)))
            .chain(self.live.iter().map(|&(id, _)| id));
        let groups = (!selection.is_everybody()).then(|| groups.collect());
        Scope { evidence: self, selection, groups }
    }

    /// Why it has nothing at all, if so.
    pub fn emptiness(&self) -> Option<String> {
        if !self.window.subjects.is_empty() || self.window.node.counters.time != [0; State::COUNT] {
            return None;
        }
        let clock = Clock::new(self.period);
        let span = clock.span(self.period);
        let begins = |oldest: &Moment| oldest.wall() >= self.period.end.wall();
        Some(match self.oldest {
            Some(oldest) if begins(&oldest) => format!(
                "{span} is older than the history, which begins at {}. --state-dir keeps it across \
                 restarts, and --history.retention for longer",
                clock.full(oldest)
            ),
            Some(oldest) if !self.gaps.is_empty() => format!(
                "nothing was recorded from {span}, as the daemon was not running. The history \
                 begins at {}",
                clock.full(oldest)
            ),
            _ => format!("nothing was recorded from {span}"),
        })
    }
}

impl<'a> Scope<'a> {
    pub fn is_machine(&self) -> bool {
        self.groups.is_none()
    }

    pub fn has(&self, subject: &Subject) -> bool {
        self.groups.as_ref().is_none_or(|groups| groups.contains(&subject.id))
    }

    pub fn subjects(&self) -> impl Iterator<Item = &'a Subject> {
        self.evidence.window.subjects.iter().filter(|subject| self.has(subject))
    }

    /// The whole machine stays that if every group is `wanted`.
    pub fn narrow(mut self, wanted: impl Fn(&Subject) -> bool) -> Self {
        if !self.subjects().all(&wanted) {
            self.groups = Some(self.subjects().filter(|it| wanted(it)).map(|it| it.id).collect());
        }
        self
    }

    /// Attaching and recording block, so schedmon's own commands would often be the machine's worst
    /// victim. It is one only to someone who asks about it.
    pub(super) fn is_observer(&self, subject: &Subject) -> bool {
        self.is_machine() && subject.labels.get(Dimension::Process) == env!("CARGO_PKG_NAME")
    }

    /// Whether an answer lists this finding.
    pub(super) fn reports(&self, subject: &Subject, finding: &Finding) -> bool {
        self.has(subject)
            && finding.rank.is_some()
            && !(finding.is_of_victim() && self.is_observer(subject))
    }

    /// Whether the wait, which is of this subject, is of a selected thread.
    pub(super) fn has_wait(&self, subject: &Subject, wait: &Wait) -> bool {
        subject.labels.are_selected(self.selection) || self.selection.matches_wait(wait)
    }

    /// Says where sums cover more threads than were asked about.
    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let mixed = self.evidence.live.iter().filter(|&&(_, others)| others > 0);
        mixed.filter_map(|&(id, others)| {
            let named = Named::new(&self.subjects().find(|subject| subject.id == id)?.labels);
            let threads = if others == 1 { "thread" } else { "threads" };
            Some(format!(
                "The figures of {named} include {others} other {threads} with the same labels. \
                 The waits are of the selected ones, which --duration measures alone."
            ))
        })
    }

    /// Says that nothing matches, and what there is: those most like `typed` first.
    pub fn no_match(&self, typed: &[&str]) -> String {
        let likeness = |subject: &Subject| {
            let values = subject.labels.iter().filter(|&(by, _)| by != Dimension::Selected);
            let pairs = values.flat_map(|(_, value)| typed.iter().map(move |it| (value, it)));
            let best = pairs.map(|(value, it)| strsim::jaro_winkler(value, it)).fold(0.0, f64::max);
            if best > 0.8 { best } else { 0.0 }
        };
        let subjects = self.evidence.window.subjects.iter().filter(|subject| !subject.is_kernel);
        let mut others: Vec<_> = subjects.map(|it| (likeness(it), it.awake(), it)).collect();
        others.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        let names: Vec<_> = others.iter().map(|it| Named::new(&it.2.labels).to_string()).collect();
        let period = self.evidence.period;
        let mut text = format!("no task matches from {}", Clock::new(period).span(period));
        if !names.is_empty() {
            text = format!("{text}. That time has {}", list(names, MOST_NAMES_OFFERED));
        }
        text
    }
}
