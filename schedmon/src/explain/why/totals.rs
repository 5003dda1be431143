//! The selected groups taken as one.

use schedmon_common::{PerState, Reason, State};

use crate::explain::Subject;
use crate::groups::{Counters, Histogram};
use crate::model::seconds;

/// Its methods give seconds.
#[derive(Default)]
pub struct Totals {
    counters: Counters,
    longest: PerState<f64>,
}

impl Totals {
    pub fn of<'a>(subjects: impl IntoIterator<Item = &'a Subject>) -> Self {
        let mut totals = Self::default();
        for subject in subjects {
            totals.counters.merge(&subject.usage.counters);
            for (longest, state) in totals.longest.iter_mut().zip(State::ALL) {
                *longest = longest.max(subject.longest(&[state]).seconds);
            }
        }
        totals
    }

    pub fn time(&self, states: &[State], reason: Option<Reason>) -> f64 {
        let time = |&state: &State| match reason {
            Some(reason) => self.counters.time_for(state, reason),
            None => self.counters.time[state as usize],
        };
        seconds(states.iter().map(time).sum::<u128>())
    }

    pub fn awake(&self) -> f64 {
        seconds(self.counters.awake())
    }

    /// Open waits count too.
    pub fn longest(&self, states: &[State]) -> f64 {
        states.iter().map(|&state| self.longest[state as usize]).fold(0.0, f64::max)
    }

    pub fn mean(&self, states: &[State]) -> Option<f64> {
        let finished = self.finished(states);
        (finished.count() > 0).then(|| seconds(finished.sum) / finished.count() as f64)
    }

    pub fn quantile(&self, states: &[State], parts: u64, whole: u64) -> Option<f64> {
        let length = self.finished(states).distribution().quantile(parts, whole)?;
        Some(seconds(length as u128))
    }

    fn finished(&self, states: &[State]) -> Histogram {
        let mut all = Histogram::default();
        states.iter().filter_map(|&it| self.counters.histogram(it)).for_each(|it| all.merge(it));
        all
    }
}
