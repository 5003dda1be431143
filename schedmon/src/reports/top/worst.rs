//! Each row's worst wait of late. An interval is too short to find a row and open it.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::Nanos;

use crate::explain::why::weight;
use crate::groups::GroupId;
use crate::groups::slow::KeptWaits;
use crate::model::Wait;

/// A wait gives way to a milder one this long after it ended.
const REMEMBERED: Nanos = 60_000_000_000;

#[derive(Default)]
pub struct WorstWaits(FxHashMap<GroupId, Arc<Wait>>);

impl WorstWaits {
    pub fn update(&mut self, newer: KeptWaits, now: Nanos) {
        self.0.retain(|_, wait| wait.end().monotonic + REMEMBERED > now);
        for group in newer.into_groups() {
            let waits = self.0.remove(&group.id).into_iter().chain(group.waits);
            self.0.extend(waits.max_by_key(|wait| weight(wait)).map(|wait| (group.id, wait)));
        }
    }

    pub fn of(&self, group: GroupId) -> Option<Arc<Wait>> {
        self.0.get(&group).cloned()
    }
}
