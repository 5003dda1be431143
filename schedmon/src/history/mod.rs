//! What is kept of the past, and for how long.
//!
//! `feed` turns polls into a `step`: a window of `explain`, with each group's worst waits. So the
//! past is explained by the code that explains the present. `recorder` packs steps into a `store` in
//! memory, and sums every six up into a longer one, level upon level. When room is short, the
//! shortest steps go first, and the sums stay exact. `disk` copies that store to a file. `span`
//! answers questions from both, with the steps that `plan` picks.

mod codec;
mod disk;
mod evidence;
mod feed;
mod generated;
mod index;
mod plan;
mod recorder;
mod recordings;
mod span;
mod step;
mod store;
mod stored;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use schedmon_common::Nanos;
use serde::Serialize;

use self::disk::Disk;
pub use self::feed::Feed;
pub use self::generated::generate;
use self::index::{Location, THIS_RUN};
use self::recorder::{Clocks, Recorder};
pub use self::span::{Coverage, Detail, Past, Span};
pub use self::step::Step;
use self::store::{Bounds, Store};
use crate::groups::slow::Thresholds;
use crate::model::{Moment, seconds};

/// The database in memory has this size, or `--history.max-size` if that is less.
const MEMORY_BYTES: u64 = 24 << 20;
/// Recordings may take a third of that, and a quarter of the database on disk.
const RECORDING_SHARE: (u64, u64) = (3, 4);

pub struct Options {
    pub state_dir: Option<PathBuf>,
    pub retention: Duration,
    pub max_bytes: u64,
    /// Without them the history has only waits.
    pub keeps_sums: bool,
}

impl Default for Options {
    fn default() -> Self {
        let retention = Duration::from_hours(24);
        Self { state_dir: None, retention, max_bytes: 256 << 20, keeps_sums: true }
    }
}

pub struct History {
    /// It is locked before `memory`.
    recorder: Mutex<Recorder>,
    memory: Arc<Mutex<Store>>,
    disk: Option<Disk>,
    retention: Nanos,
    max_bytes: u64,
}

#[derive(Serialize)]
pub struct Status {
    /// The retention.
    pub seconds: f64,
    /// Where the history begins.
    pub from: Option<Moment>,
    /// How long a new step is at least.
    pub step_seconds: f64,
    /// In memory.
    pub bytes: u64,
    /// Steps that were too large to keep.
    pub refused_steps: u64,
    pub disk: Option<DiskStatus>,
}

#[derive(Serialize)]
pub struct DiskStatus {
    pub path: String,
    pub bytes: Option<u64>,
    pub max_bytes: u64,
    /// Why it is not being written.
    pub problem: Option<String>,
}

impl History {
    /// It begins at `start`, on the monotonic clock.
    fn new(
        options: &Options,
        start: Nanos,
        clocks: Clocks,
        thresholds: Thresholds,
    ) -> Result<Self> {
        let (retention, max_bytes) = (options.retention.as_nanos() as Nanos, options.max_bytes);
        let bounds = |bytes, share| Bounds { retention, bytes, recording_bytes: bytes / share };
        let recorder = Recorder::new(start, clocks, thresholds, options);
        let mut memory = Store::in_memory(bounds(max_bytes.min(MEMORY_BYTES), RECORDING_SHARE.0))?;
        memory.set_run(recorder.run);
        let memory = Arc::new(Mutex::new(memory));
        let start_disk =
            |folder| Disk::start(folder, bounds(max_bytes, RECORDING_SHARE.1), memory.clone());
        let disk = options.state_dir.as_deref().map(start_disk).transpose()?;
        Ok(Self { recorder: Mutex::new(recorder), memory, disk, retention, max_bytes })
    }

    /// Adds what has happened since the last call. It never waits for the disk.
    fn record(&self, step: Step, clocks: Clocks) {
        let mut recorder = lock(&self.recorder);
        let is_due = recorder.add(step, clocks);
        lock(&self.memory).set_run(recorder.run);
        if is_due {
            self.close_step(&mut recorder);
        }
    }

    fn close_step(&self, recorder: &mut Recorder) {
        if let Err(error) = recorder.close(&self.memory) {
            tracing::error!("a step of history is lost: {error:#}");
        }
        self.disk.iter().for_each(Disk::catch_up);
        if recorder.has_large_steps() {
            crate::os::memory::release_free();
        }
    }

    /// Ends the open step, and gives the disk a moment to take it.
    fn save(&self) {
        self.close_step(&mut lock(&self.recorder));
        self.disk.iter().for_each(Disk::wait);
    }

    fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.disk.as_ref().context("there is no --state-dir")?.call(work)
    }

    pub fn status(&self) -> Result<Status> {
        let (run, step_length, refused_steps) = {
            let recorder = lock(&self.recorder);
            (recorder.run, recorder.step_length, recorder.refused)
        };
        let measure = move |store: &mut Store| {
            store.index.runs.insert(THIS_RUN, run);
            anyhow::Ok((store.index.list(&(0..0), Location::Memory).oldest, store.bytes_in_use()?))
        };
        let (oldest, bytes) = measure(&mut lock(&self.memory))?;
        let (oldest_on_disk, bytes_on_disk) = self.on_disk(measure).ok().unzip();
        let oldest = oldest.unwrap_or(run.start + run.wall_offset);
        Ok(Status {
            seconds: seconds(self.retention),
            from: Some(span::moment(oldest_on_disk.flatten().unwrap_or(oldest).min(oldest))),
            step_seconds: seconds(step_length),
            bytes,
            refused_steps,
            disk: self.disk.as_ref().map(|disk| DiskStatus {
                path: disk.path.display().to_string(),
                bytes: bytes_on_disk,
                max_bytes: self.max_bytes,
                problem: disk.problem(),
            }),
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
