//! JSON lines to a file or stdout, written by a thread that nothing waits for.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::model::Wait;

/// Lines that may wait for a stalled reader.
const BACKLOG: usize = 1024;
/// How long the last lines may take at exit.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Log {
    lines: SyncSender<Arc<Wait>>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    unwritten: AtomicU64,
    lost: AtomicU64,
}

pub struct Destination {
    file: File,
    /// `None` for stdout.
    path: Option<PathBuf>,
}

impl Log {
    pub fn start(mut destination: Destination) -> io::Result<Self> {
        let (lines, backlog) = mpsc::sync_channel::<Arc<Wait>>(BACKLOG);
        let log = Self { lines, counts: Arc::default() };
        let counts = log.counts.clone();
        thread::Builder::new().name("slow-log".into()).spawn(move || {
            let mut failing = false;
            for wait in backlog {
                let outcome = destination.write(&wait);
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::warn!("slow waits are lost until their log takes them again: {error}");
                }
                failing = outcome.is_err();
                counts.settle(!failing);
            }
        })?;
        Ok(log)
    }

    pub fn write(&self, wait: Arc<Wait>) {
        self.counts.unwritten.fetch_add(1, Relaxed);
        if self.lines.try_send(wait).is_err() {
            self.counts.settle(false);
        }
    }

    pub fn lost(&self) -> u64 {
        self.counts.lost.load(Relaxed)
    }

    /// Gives the backlog a moment to be written.
    pub fn drain(&self) {
        let deadline = Instant::now() + PATIENCE;
        while self.counts.unwritten.load(Relaxed) > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Counts {
    fn settle(&self, written: bool) {
        self.unwritten.fetch_sub(1, Relaxed);
        self.lost.fetch_add((!written).into(), Relaxed);
    }
}

impl Destination {
    /// A `path` of `-` is stdout.
    pub fn new(path: &Path) -> Result<Self> {
        Self::open(path).with_context(|| {
            format!(
                "cannot write {}; give --slow.log another file, or - for stdout",
                path.display()
            )
        })
    }

    fn open(path: &Path) -> io::Result<Self> {
        if path == "-" {
            return Ok(Self {
                file: io::stdout().as_fd().try_clone_to_owned()?.into(),
                path: None,
            });
        }
        // Opened for reading too, a FIFO does not wait for its reader.
        let file =
            OpenOptions::new().read(true).append(true).create(true).mode(0o640).open(path)?;
        Ok(Self { file, path: Some(path.into()) })
    }

    fn write(&mut self, wait: &Wait) -> io::Result<()> {
        // After logrotate has moved the file away, a new one begins.
        if let Some(path) = &self.path
            && fs::metadata(path).map(|now| now.ino()).ok() != Some(self.file.metadata()?.ino())
        {
            match Self::open(path) {
                Ok(new) => *self = new,
                // The daemon has given up the rights that opened it, and the old file still exists.
                Err(_) if self.file.metadata()?.nlink() > 0 => {}
                Err(error) => return Err(error),
            }
        }
        let mut line = serde_json::to_vec(wait)?;
        line.push(b'\n');
        self.file.write_all(&line)
    }
}
