//! The last quarter of an hour, for the node and for each group, in bounded memory.
//!
//! History polls nothing. It keeps the differences between the snapshots that scrapes, the page
//! and the monitor's own upkeep have caused.

mod step;
mod track;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

pub use self::step::Step;
pub use self::track::{SPAN, Track};
use crate::groups::{GroupId, Monitor, Snapshot, Usage};

/// The groups share this equally.
const GROUPS_BYTES: usize = 6 << 20;
const NODE_BYTES: usize = 256 << 10;

pub struct History(Mutex<Tracks>);

pub struct Tracks {
    /// Where every track ends.
    pub latest: Arc<Snapshot>,
    pub node: Track,
    pub groups: BTreeMap<GroupId, Track>,
}

impl History {
    /// Starts the thread that records while nobody asks.
    pub fn start(monitor: Arc<Monitor>) -> Result<Arc<Self>> {
        let tracks =
            Tracks { latest: monitor.latest(), node: Track::default(), groups: BTreeMap::new() };
        let history = Arc::new(Self(Mutex::new(tracks)));
        let shared = history.clone();
        thread::Builder::new().name("history".into()).spawn(move || {
            loop {
                thread::sleep(Duration::from_nanos(track::STEP));
                drop(history.up_to(monitor.latest()));
            }
        })?;
        Ok(shared)
    }

    /// The tracks, which reach at least as far as `snapshot`.
    pub fn up_to(&self, snapshot: Arc<Snapshot>) -> MutexGuard<'_, Tracks> {
        let mut tracks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if snapshot.at > tracks.latest.at {
            tracks.record(snapshot);
        }
        tracks
    }
}

impl Tracks {
    fn record(&mut self, snapshot: Arc<Snapshot>) {
        let (start, end) = (self.latest.at, snapshot.at);
        let mut counters = snapshot.node.clone();
        counters.subtract(&self.latest.node);
        self.node.push(&Usage { start, end, counters, ..Usage::default() }, NODE_BYTES);

        self.groups.retain(|&id, _| snapshot.group(id).is_some());
        for group in &snapshot.groups {
            let usage = Usage::of(group, self.latest.group(group.id), start, end);
            let allowance = GROUPS_BYTES / snapshot.groups.len();
            self.groups.entry(group.id).or_default().push(&usage, allowance);
        }
        self.latest = snapshot;
    }

    pub fn bytes(&self) -> usize {
        self.groups.values().chain([&self.node]).map(Track::bytes).sum()
    }
}
