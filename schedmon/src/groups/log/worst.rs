//! Each group hash's longest wait in each state between two polls, however short it is.

use rustc_hash::FxHashMap;
use schedmon_common::log::Record;
use schedmon_common::{GroupHash, Nanos, Reason, State, ThreadId};

use super::fold::SlowDetails;

/// So many are kept between two polls, and so many until they are taken.
const MOST: usize = 8192;

pub struct WorstWait {
    pub thread: ThreadId,
    pub group: GroupHash,
    pub state: State,
    pub reason: Reason,
    pub start: Nanos,
    pub length: Nanos,
    /// Only a wait for a CPU has them.
    pub details: Option<SlowDetails>,
}

#[derive(Default)]
pub struct WorstWaits {
    current: FxHashMap<(GroupHash, State), WorstWait>,
    finished: Vec<WorstWait>,
}

impl WorstWaits {
    /// Keeps those of the record's waits that are the longest so far. A sleep by choice is no wait.
    pub fn offer(&mut self, record: &Record) {
        if record.has_missed_wakeup() {
            return;
        }
        let (end, woken) = (record.time(), record.time().saturating_sub(record.delay()));
        let sleep = record.sleep().filter(|(state, _)| state.is_uninterruptible());
        let waits = [
            sleep.map(|(state, length)| (state, woken.saturating_sub(length), length)),
            record.throttled().map(|(state, length)| (state, woken, length)),
            record.wait().map(|(state, length)| (state, end.saturating_sub(length), length)),
        ];
        let (thread, group) = (record.incoming(), record.incoming_group());
        for (state, start, length) in waits.into_iter().flatten() {
            let known = self.current.get(&(group, state));
            if known.map_or(self.current.len() < MOST, |known| length > known.length) {
                let (reason, details) = (record.sleep_reason(), None);
                let wait = WorstWait { thread, group, state, reason, start, length, details };
                self.current.insert((group, state), wait);
            }
        }
    }

    /// The record's wait for a CPU, if that is still the longest.
    pub fn find(&mut self, record: &Record) -> Option<&mut WorstWait> {
        let wait = self.current.get_mut(&(record.incoming_group(), record.wait()?.0))?;
        (wait.thread == record.incoming() && wait.start + wait.length == record.time())
            .then_some(wait)
    }

    pub fn end_poll(&mut self) {
        let room = MOST - self.finished.len();
        self.finished.extend(self.current.drain().map(|(_, wait)| wait).take(room));
    }

    pub fn take(&mut self) -> Vec<WorstWait> {
        std::mem::take(&mut self.finished)
    }
}
