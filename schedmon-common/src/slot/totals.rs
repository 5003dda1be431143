//! The sums of a thread's finished intervals.

use bytemuck::{Pod, Zeroable};

use crate::ledger::Interval;
use crate::log::Length;
use crate::lost::Lost;
use crate::reason::Pair;
use crate::{Nanos, PerState, unlikely};

/// One state's finished intervals.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Finished {
    pub sum: Nanos,
    /// It wraps.
    pub count: u32,
    pub longest: Length,
}

/// What a thread has finished so far.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub migrations: u64,
    pub longest_starts: PerState<Nanos>,
    /// The run-queue waits that the log refused, whose culprits are therefore unknown.
    pub unlogged_wait: Nanos,
    /// This order puts the commonest next to the commonest states.
    pub reversed_reasons: [Nanos; Pair::COUNT],
    /// Nothing reads it. A store here starts to fetch this line into the cache.
    pub touched: u64,
    pub states: PerState<Finished>,
    pub lost: Lost,
}

impl Totals {
    /// The sum at a place that [`Pair::index`] gives.
    pub const fn reason(&self, place: usize) -> Nanos {
        self.reversed_reasons[Pair::COUNT - 1 - place]
    }

    #[inline]
    pub fn book(&mut self, interval: &Interval) -> Length {
        let length = Length::new(interval.length);
        self.book_as(interval, length);
        length
    }

    /// The same for a caller that has the interval's [`Length`].
    #[inline]
    pub(super) fn book_as(&mut self, interval: &Interval, length: Length) {
        let finished = &mut self.states[interval.state as usize];
        finished.sum += interval.length;
        finished.count = finished.count.wrapping_add(1);
        if unlikely!(length.bits(), >, finished.longest.bits()) {
            finished.longest = length;
            self.longest_starts[interval.state as usize] = interval.start;
        }
    }

    /// It comes before the sleep is booked, so that a reader never finds a state that is ahead of
    /// its reasons.
    #[inline]
    pub fn book_reason(&mut self, sleep: &Interval) {
        let place = Pair::index(sleep.state, sleep.reason);
        if let Some(sum) =
            place.and_then(|place| self.reversed_reasons.get_mut(Pair::COUNT - 1 - place))
        {
            *sum += sleep.length;
        }
    }
}
