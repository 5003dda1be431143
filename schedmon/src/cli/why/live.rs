//! A live run: the daemon's probe and history in this process, for as long as the run lasts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::cli::serve;
use crate::explain::why::Evidence;
use crate::groups::slow::SlowWaits;
use crate::groups::{Dimension, Monitor, Options};
use crate::history::{self, Feed, History, Span};
use crate::identity::{Names, Selection};

/// A build runs many more programs than a server does.
const MAX_GROUPS: usize = 2048;
const MAX_NEIGHBORS: usize = 8;
const EXPIRY: Duration = Duration::from_mins(5);

pub struct LiveRun {
    pub monitor: Arc<Monitor>,
    feed: Arc<Feed>,
}

impl LiveRun {
    /// It watches every task, as the cause may be any. The selected ones get groups of their own.
    pub fn start(selection: &Selection) -> Result<Self> {
        let options = Options {
            group_by: vec![Dimension::Cgroup, Dimension::Process],
            selection: selection.clone(),
            keeps_unselected: true,
            max_groups: MAX_GROUPS,
            max_neighbors: MAX_NEIGHBORS,
            expiry: EXPIRY,
            kubelet_links: Names::KUBELET_LINKS.into(),
            thread_slots: None,
        };
        let settings = serve::slow::default_settings();
        let (monitor, probe) = Monitor::attach_with_slow_waits(options, &settings)?;
        monitor.keep_up()?;
        let slow = SlowWaits::start(&settings, None, monitor.clone(), probe)?;
        // The run begins here, so that none of the work of attaching is in it.
        monitor.snapshot(Duration::ZERO)?;
        Ok(Self {
            feed: Feed::start(&history::Options::default(), monitor.clone(), slow)?,
            monitor,
        })
    }

    pub fn history(&self) -> &History {
        &self.feed.history
    }

    /// All that has happened since the start.
    pub fn finish(&self) -> Result<Evidence> {
        let history = self.feed.up_to(self.monitor.snapshot(Duration::ZERO)?);
        Ok(Evidence { oldest: None, ..history.evidence(Span::ALL)? })
    }
}
