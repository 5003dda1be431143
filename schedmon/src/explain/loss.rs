//! The time that a group lost to each kind of trouble, and whether all of it together matters.

use std::sync::Arc;

use schedmon_common::{PerState, State};

use super::Detector;
use super::chains::WaitsFor;
use super::finding::Kind;
use super::window::{Longest, Subject, Window};
use crate::groups::{GroupId, Labels, Named};
use crate::model::seconds;

/// Harm matters from this share of the time awake.
pub const NOTABLE: f64 = 0.1;
/// A single wait matters from this many seconds, however small its share.
const STALL: f64 = 0.95;
/// Harm of fewer seconds than this is too little to judge by. A young group's span is so short that
/// one unlucky wait would pass any floor.
const LEAST_HARM: f64 = 0.015;
/// The same for a group that has ended, as most short commands wait a little for each other.
const LEAST_HARM_IF_ENDED: f64 = 0.1;
/// The floor of every loss of a kernel thread. Waiting for a disk or its turn is its job.
const KERNEL_FLOOR: f64 = 0.25;

/// One kind of trouble of one group.
pub struct Loss {
    pub kind: Kind,
    /// It starts the sentence "Waited for a CPU 40 % of the time that it was awake".
    pub verb: String,
    /// It ends the shorter sentence "Throttled 40 % of the time awake by".
    pub by: Option<String>,
    /// A whole sentence, in the place of one from `verb`.
    pub sentence: Option<String>,
    pub waits_for: Option<WaitsFor>,
    /// All the time that went to it.
    pub seconds: f64,
    /// The part of that which a healthy workload would not have spent.
    pub harm: f64,
    /// The harm per second of the window below which this kind is noise.
    pub floor: f64,
    pub longest: Longest,
    /// Who is responsible, the worst first.
    pub blamed: Vec<Blamed>,
    /// Sentences that follow the first.
    pub notes: Vec<String>,
    /// What to do, unless the worst of `blamed` says.
    pub remedy: String,
    /// A sentence that says why `harm` is less than `seconds`.
    pub excuse: Option<&'static str>,
}

/// A part of a loss, and who is responsible for it.
pub struct Blamed {
    /// Another group, if it has a name.
    pub group: Option<Arc<Labels>>,
    /// Its share of the loss.
    pub share: f64,
    /// It ends the sentence "90 % of that wait was".
    pub phrase: String,
    pub remedy: String,
    /// The group's own threads are responsible.
    pub is_self: bool,
}

impl Loss {
    pub fn root_cause(&self) -> Option<String> {
        if let Some(WaitsFor { group, kind, .. }) = &self.waits_for {
            return Some(format!("{} ({})", group.name, format!("{kind:?}").to_lowercase()));
        }
        let Some(blamed) = self.blamed.first() else { return self.by.clone() };
        Some(match &blamed.group {
            Some(labels) if !blamed.is_self => Named::new(labels).name,
            _ => blamed.phrase.trim_start_matches("behind ").into(),
        })
    }

    /// A loss that is all harm, and blames nobody. Set the rest with a struct update.
    pub fn new(kind: Kind, verb: &str, seconds: f64, remedy: &str) -> Self {
        Self {
            kind,
            verb: verb.into(),
            by: None,
            sentence: None,
            waits_for: None,
            seconds,
            harm: seconds,
            floor: 0.01,
            longest: Longest::default(),
            blamed: Vec::new(),
            notes: Vec::new(),
            remedy: remedy.into(),
            excuse: None,
        }
    }

    pub fn is_stall(&self) -> bool {
        self.longest.seconds >= STALL
    }
}

/// A group's seconds in each state that no detector has explained yet.
pub struct Unclaimed(PerState<f64>);

impl Unclaimed {
    /// Takes up to `most` seconds from these states, the first one first, and says how many.
    pub fn take(&mut self, states: &[State], most: f64) -> f64 {
        states.iter().fold(0.0, |taken, &state| {
            let more = self.0[state as usize].min(most - taken);
            self.0[state as usize] -= more;
            taken + more
        })
    }

    /// Takes all that is left of these states, if there is any.
    pub fn take_all(&mut self, states: &[State]) -> Option<f64> {
        Some(self.take(states, f64::INFINITY)).filter(|&taken| taken > 0.0)
    }
}

/// All the losses of one group.
pub struct Losses<'a> {
    pub subject: &'a Subject,
    /// Its time awake, and any sleep that a detector found not to be by choice.
    pub awake: f64,
    pub all: Vec<Loss>,
}

impl<'a> Losses<'a> {
    /// `(other)` gets none, as its threads have nothing in common.
    pub fn detect(subject: &'a Subject, window: &Window, detectors: &[Detector]) -> Self {
        let mut unclaimed = Unclaimed(subject.usage.counters.time.map(seconds));
        let detectors = detectors.iter().filter(|_| subject.id != GroupId::OTHER);
        let all = detectors.filter_map(|detect| detect(subject, window, &mut unclaimed)).collect();
        let forced_sleep = subject.time(&[State::Sleeping]) - unclaimed.0[State::Sleeping as usize];
        Self { subject, awake: subject.awake() + forced_sleep, all }
    }

    pub fn harm(&self) -> f64 {
        self.all.iter().map(|loss| loss.harm).sum()
    }

    /// Whether the kinds together took a large share, and enough time to be more than noise.
    pub fn is_notable(&self) -> bool {
        let subject = self.subject;
        let floor = |loss: &Loss| if subject.is_kernel { KERNEL_FLOOR } else { loss.floor };
        let least = if subject.thread_count() == 0 { LEAST_HARM_IF_ENDED } else { LEAST_HARM };
        self.harm() >= least.max(NOTABLE * self.awake)
            && self.all.iter().map(|loss| loss.harm / floor(loss)).sum::<f64>() >= subject.span()
    }

    pub fn is_harmed(&self) -> bool {
        self.is_notable() || self.all.iter().any(Loss::is_stall)
    }
}
