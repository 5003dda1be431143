//! Time asleep by reason. Only the named reasons have sums, and `other` is the rest of their state.
//! So a state's reasons add up to it by construction, in any group and over any window.

use schedmon_common::reason::{Pair, PerPair};
use schedmon_common::slot::Report;
use schedmon_common::{Nanos, PerState, Reason, State};

use super::counters::Counters;

/// Raises what has been counted for a thread to what it reports, and gives the growth.
///
/// A report is read without a lock, so a reason can be ahead of its state. It then gets no more
/// than the state has `grown`, and the rest with a later report.
pub(super) fn advance(
    counted: &mut PerPair<Nanos>,
    report: &Report,
    grown: &PerState<Nanos>,
) -> PerPair<Nanos> {
    let (open, mut growth) = (report.open(), [0; _]);
    let open_place = Pair::index(open.state, open.reason);
    for state in Reason::STATES.into_iter().filter(|&state| grown[state as usize] > 0) {
        let mut left = grown[state as usize];
        for (_, place) in Pair::of(state) {
            let unfinished = if open_place == Some(place) { open.length } else { 0 };
            let reported = report.totals.reason(place).saturating_add(unfinished);
            growth[place] = reported.saturating_sub(counted[place]).min(left);
            counted[place] += growth[place];
            left -= growth[place];
        }
    }
    growth
}

impl Counters {
    /// Every reason that `state` can have, with its time. `Other` comes last.
    pub fn by_reason(&self, state: State) -> impl Iterator<Item = (Reason, u128)> {
        let named = move || Pair::of(state).map(|(reason, place)| (reason, self.reasons[place]));
        let rest = self.time[state as usize].saturating_sub(named().map(|(_, time)| time).sum());
        named().chain(state.has_reasons().then_some((Reason::Other, rest)))
    }

    /// The time in `state` for one reason.
    pub fn time_for(&self, state: State, reason: Reason) -> u128 {
        self.by_reason(state).find(|&(own, _)| own == reason).map_or(0, |(_, time)| time)
    }

    /// The reason that has the most time in these states together, if they have any.
    pub fn main_reason(&self, states: &[State]) -> Option<Reason> {
        let time = |reason| states.iter().map(|&state| self.time_for(state, reason)).sum::<u128>();
        Reason::ALL.into_iter().max_by_key(|&reason| time(reason)).filter(|&most| time(most) > 0)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;
    use schedmon_common::ledger::{Interval, Ledger};

    use super::*;
    use crate::groups::threads::Threads;

    fn sleeps() -> impl Strategy<Value = Vec<(State, Reason, Nanos, bool)>> {
        let (state, reason) =
            (prop::sample::select(&Reason::STATES), prop::sample::select(&Reason::ALL));
        prop::collection::vec((state, reason, 0..1_u64 << 40, any::<bool>()), 0..30)
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_sleep_goes_to_its_reason_once_whether_or_not_a_poll_saw_it_open(sleeps in sleeps()) {
            let (mut threads, mut counters) = (Threads::default(), Counters::default());
            let mut report = Report::zeroed();
            let mut expected = [[0; Reason::COUNT]; State::COUNT];
            for (state, reason, length, is_polled) in sleeps {
                report.age += length;
                if is_polled {
                    let (state, reason, open) = (state as u8, reason as u8, length / 2);
                    counters.add(&threads.observe(&Report { state, reason, open, ..report }).1);
                }
                let mut ledger = Ledger::new(state, 0);
                ledger.set_reason(reason);
                report.totals.book_reason(&ledger.open(length));
                report.totals.book(&ledger.open(length));
                let named = Pair::index(state, reason).map_or(Reason::Other, |_| reason);
                expected[state as usize][named as usize] += u128::from(length);
            }
            counters.add(&threads.observe(&report).1);
            let times = |state| Reason::ALL.map(|reason| counters.time_for(state, reason));
            prop_assert_eq!(State::ALL.map(times), expected);
        }
    }

    #[test]
    fn a_reason_that_is_ahead_of_its_state_waits_for_it() {
        let (mut counted, mut report, mut grown) = ([0; _], Report::zeroed(), [0; State::COUNT]);
        let sleep = Ledger::new(State::Sleeping, 0).open(100);
        report.totals.book_reason(&Interval { reason: Reason::Futex, ..sleep });
        let growth = [30, 90].map(|time| {
            grown[State::Sleeping as usize] = time;
            advance(&mut counted, &report, &grown)[0]
        });
        assert_eq!(growth, [30, 70]);
    }
}
