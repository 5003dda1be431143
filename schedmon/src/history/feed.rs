//! Feeds a history from the polls of a monitor. It causes none: it takes the differences between
//! those that scrapes, questions and the monitor's own upkeep have caused.

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::recorder::Clocks;
use super::step::Step;
use super::{History, Options, lock};
use crate::explain::Window;
use crate::groups::slow::SlowWaits;
use crate::groups::{Monitor, Snapshot};

const CHECK_EVERY: Duration = Duration::from_millis(500);

pub struct Feed {
    pub history: History,
    monitor: Arc<Monitor>,
    slow: Arc<SlowWaits>,
    /// Without them the history has only waits.
    pub keeps_sums: bool,
    /// Where the history ends.
    latest: Mutex<Arc<Snapshot>>,
}

impl Feed {
    /// Starts the thread that records while nobody asks.
    pub fn start(
        options: &Options,
        monitor: Arc<Monitor>,
        slow: Arc<SlowWaits>,
    ) -> Result<Arc<Self>> {
        let latest = monitor.latest();
        let history = History::new(options, latest.at, Clocks::read(), slow.thresholds)?;
        let (keeps_sums, latest) = (options.keeps_sums, Mutex::new(latest));
        let feed = Arc::new(Self { history, monitor, slow, keeps_sums, latest });
        let weak = Arc::downgrade(&feed);
        thread::Builder::new().name("history".into()).spawn(move || keep_up(&weak))?;
        Ok(feed)
    }

    /// The history, which reaches at least as far as `snapshot`.
    pub fn up_to(&self, snapshot: Arc<Snapshot>) -> &History {
        let mut latest = lock(&self.latest);
        if snapshot.at > latest.at {
            let mut window = Window::between(&latest, &snapshot);
            let waits = self.slow.take(
                window
                    .subjects
                    .iter_mut()
                    .map(|subject| (subject.id, &subject.labels, &mut subject.usage.counters)),
            );
            if !self.keeps_sums {
                window.subjects.clear();
            }
            self.history.record(Step { window, waits }, Clocks::read());
            *latest = snapshot;
        }
        &self.history
    }

    /// Saves everything up to now, before the daemon exits.
    pub fn finish(&self) {
        let snapshot = self.monitor.snapshot(Duration::ZERO);
        self.up_to(snapshot.unwrap_or_else(|_| self.monitor.latest())).save();
    }
}

fn keep_up(feed: &Weak<Feed>) {
    while let Some(feed) = feed.upgrade() {
        feed.up_to(feed.monitor.latest());
        drop(feed);
        thread::sleep(CHECK_EVERY);
    }
}
