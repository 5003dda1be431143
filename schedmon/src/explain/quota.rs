//! The CPU limit that would have been enough.

use crate::groups::quota::{Demand, Limit, Millicpus, PHASES, Tally, round_up};

use super::window::Subject;

/// One in so many periods may still be throttled.
const TOLERANCE: u64 = 100;

/// How far the advice can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The bursts were seen from start to end.
    Bursts,
    /// The tasks never caught up, so more work may wait behind what was seen.
    NeverIdle,
    /// Some of the demand is missing from the log, or lay behind a very long backlog.
    Incomplete,
}

/// It is for the cgroup that sets the limit, with all its tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advice {
    /// The smallest limit under which 99 % of the periods would not have been throttled.
    pub enough: Millicpus,
    /// What the busiest period needed.
    pub peak: Millicpus,
    pub basis: Basis,
}

impl Advice {
    /// `None` when no task under that limit was seen to run.
    pub fn new(subject: &Subject, limit: &Limit) -> Option<Self> {
        Self::of_demand(subject.usage.demands.of(limit.cgroup)?)
    }

    fn of_demand(demand: &Demand) -> Option<Self> {
        let tolerated = demand.needed.total() / TOLERANCE;
        let (enough, peak) = (demand.needed.exceeded_by(tolerated)?, demand.needed.exceeded_by(0)?);
        let basis = if demand.held_back > 0 && demand.caught_up == 0 {
            Basis::NeverIdle
        } else if demand.uncertain > tolerated {
            Basis::Incomplete
        } else {
            Basis::Bursts
        };
        // The kernel has the last word: a limit under which it throttled that often is too low.
        match demand.throttled.exceeded_by(tolerated / PHASES as u64) {
            Some(too_low) if peak <= too_low => {
                let enough = round_up(too_low.saturating_add(1));
                Some(Self { enough, peak: enough, basis: Basis::Incomplete })
            }
            _ => Some(Self { enough, peak, basis }),
        }
    }
}

/// The limit that throttled the subject, and what it was at the time.
///
/// It need not be the tightest, as a wider one may be shared with busy siblings.
pub(super) fn binding(subject: &Subject) -> Option<(&Limit, Millicpus)> {
    let throttled = |limit: &Limit| Some(&subject.usage.demands.of(limit.cgroup)?.throttled);
    let periods = |limit: &Limit| throttled(limit).map_or(0, Tally::total);
    let most = subject.limits.iter().map(periods).max()?;
    // A pod's limit often equals its one container's. Both then throttle, and users set the inner.
    let limit = subject.limits.iter().find(|limit| 2 * periods(limit) >= most)?;
    let then = throttled(limit).and_then(Tally::commonest);
    Some((limit, then.unwrap_or(limit.millicpus())))
}
