//! What a record of the log says that a `sched_switch` does not.

use std::time::Duration;

use anyhow::Result;
use schedmon_common::log::Record;
use schedmon_common::{Nanos, Reason, State, Tid};

use crate::events::own::Annotation;
use crate::groups::Monitor;
use crate::os::clock;

/// The events that go just before the switch from `prev` to `next`.
pub fn of_switch(
    record: &Record,
    prev: Tid,
    next: Tid,
) -> impl Iterator<Item = Annotation<'static>> {
    let reason = record.outgoing_reason();
    let is_news = |&state: &State| state == State::IoWait || reason != Reason::Other;
    let sleep = record.outgoing_state().filter(|state| state.has_reasons()).filter(is_news);
    let sleep = sleep.map(|state| Annotation::Sleep { tid: prev, state, reason });
    let throttled =
        record.throttled().map(|(_, length)| Annotation::Throttled { tid: next, length });
    sleep.into_iter().chain(throttled)
}

/// How long the record's incoming thread had been throttled at `time`, if it was waiting then.
pub fn throttled_by(record: &Record, time: Nanos) -> Option<Nanos> {
    let waited = time.checked_sub(record.time().saturating_sub(record.delay()))?;
    Some(record.throttled()?.1.min(waited))
}

/// The threads that a poll after `time` finds throttled, and for how long they had been by then.
pub fn throttled_now(monitor: &Monitor, time: Nanos) -> Result<Vec<(Tid, Nanos)>> {
    let mut throttled = Vec::new();
    let age = Duration::from_nanos(clock::monotonic().saturating_sub(time));
    monitor.threads(age, |thread, _, snapshot| {
        if thread.state == State::Throttled {
            let length = (thread.open + time).checked_sub(snapshot.at);
            throttled.extend(length.map(|length| (thread.identity.tid, length)));
        }
    })?;
    Ok(throttled)
}
