//! The database under `--state-dir`, behind a thread of its own.
//!
//! The thread copies from the database in memory whatever the file lacks. So nothing queues for a
//! disk that is full or hangs, and the file catches up when the disk is back.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;

use super::index::{Entry, RECORDINGS, THIS_RUN};
use super::lock;
use super::store::{Bounds, Damaged, Newer, Store};
use crate::os::clock;

pub const FILE: &str = "history.db";
/// A question waits this long for the disk, and is then answered from memory.
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_JOBS: usize = 8;
const HUNG: &str = "the disk does not answer";

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

pub struct Disk {
    pub path: PathBuf,
    jobs: SyncSender<Job>,
    health: Arc<Health>,
}

#[derive(Default)]
struct Health {
    /// Somebody has given up waiting, and no job has ended since.
    is_hung: AtomicBool,
    /// Why the last copy failed.
    problem: Mutex<Option<String>>,
}

struct Worker {
    folder: PathBuf,
    bounds: Bounds,
    memory: Arc<Mutex<Store>>,
    health: Arc<Health>,
    /// With the lock on the folder.
    open: Option<(Store, File)>,
    /// The last row in memory that has been copied.
    copied: i64,
    /// Until then another daemon had the folder, and its steps cover that time.
    not_before: i64,
}

impl Disk {
    /// It does not wait for the disk.
    pub fn start(folder: &Path, bounds: Bounds, memory: Arc<Mutex<Store>>) -> Result<Self> {
        let (jobs, queue) = mpsc::sync_channel::<Job>(MOST_JOBS);
        let disk = Self { path: folder.join(FILE), jobs, health: Arc::default() };
        let (folder, health) = (folder.into(), disk.health.clone());
        let mut worker =
            Worker { folder, bounds, memory, health, open: None, copied: 0, not_before: 0 };
        thread::Builder::new().name("history-disk".into()).spawn(move || {
            for job in queue {
                job(&mut worker);
                worker.health.is_hung.store(false, Relaxed);
            }
        })?;
        disk.catch_up();
        Ok(disk)
    }

    /// Has the new entries copied, and returns at once.
    pub fn catch_up(&self) {
        if self.jobs.try_send(Box::new(Worker::catch_up)).is_err() {
            self.note_hang();
        }
    }

    /// Waits a moment for the copies that have been asked for.
    pub fn wait(&self) {
        let _ = self.call(|_| Ok(()));
    }

    pub fn problem(&self) -> Option<String> {
        let hang = self.health.is_hung.load(Relaxed).then(|| HUNG.into());
        hang.or_else(|| lock(&self.health.problem).clone())
    }

    /// Runs `work` on the disk's thread. A database that it finds damaged is set aside.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        ensure!(!self.health.is_hung.load(Relaxed), HUNG);
        let (reply, outcome) = mpsc::channel();
        let job = move |worker: &mut Worker| drop(reply.send(worker.run(work)));
        let sent = self.jobs.try_send(Box::new(job)).ok();
        sent.and_then(|()| outcome.recv_timeout(PATIENCE).ok()).unwrap_or_else(|| {
            self.note_hang();
            bail!(HUNG)
        })
    }

    fn note_hang(&self) {
        if !self.health.is_hung.swap(true, Relaxed) {
            let file = self.path.display();
            tracing::warn!("{file}: {HUNG}. History goes on in memory, and is saved when it does");
        }
    }
}

impl Worker {
    fn run<T>(&mut self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        let Some((store, _)) = &mut self.open else {
            bail!(lock(&self.health.problem).clone().unwrap_or_else(|| "it is damaged".into()));
        };
        let outcome = work(store);
        if let Some(error) = outcome.as_ref().err().filter(|error| Damaged::is_cause_of(error)) {
            self.set_aside(error)?;
        }
        outcome
    }

    fn catch_up(&mut self) {
        let mut outcome = self.copy();
        if let Some(error) = outcome.as_ref().err().filter(|error| Damaged::is_cause_of(error)) {
            outcome = self.set_aside(error).and_then(|()| self.copy());
        }
        // The causes of SQLite's errors only repeat them.
        let problem = outcome.err().map(|error| error.to_string());
        let earlier = std::mem::replace(&mut *lock(&self.health.problem), problem.clone());
        let file = self.folder.join(FILE);
        match (earlier, problem) {
            (None, Some(problem)) => tracing::error!(
                "history stays in memory, as {} cannot be written: {problem}",
                file.display()
            ),
            (Some(_), None) => tracing::info!("history is saved in {} again", file.display()),
            _ => {}
        }
    }

    fn copy(&mut self) -> Result<()> {
        let is_new = self.open.is_none();
        let opened = self.open.take().map_or_else(|| self.open_store(), Ok)?;
        let (store, _) = self.open.insert(opened);
        store.set_run(lock(&self.memory).index.runs[&THIS_RUN]);
        if is_new {
            store.tidy()?;
        }
        loop {
            // The lock is never held while the disk is at work.
            let memory = lock(&self.memory);
            let Some((level, entry)) = next_after(&memory, self.copied) else { return Ok(()) };
            let parts = memory.read_all(&entry)?;
            drop(memory);
            if entry.start >= self.not_before {
                store.insert(level, entry, &parts)?;
            }
            self.copied = entry.row;
        }
    }

    fn open_store(&mut self) -> Result<(Store, File)> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let folder = File::open(&self.folder)?;
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                self.not_before = clock::since_boot() as i64;
                anyhow!("another schedmon uses that folder; give each a --state-dir of its own")
            }
            TryLockError::Error(error) => error.into(),
        })?;
        // SQLite gives its other files the mode of this one.
        let path = self.folder.join(FILE);
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let file = options.open(&path)?;
        // Even to open a database can write to it, so the version comes from its header.
        let mut header = [0; 64];
        if file.read_exact_at(&mut header, 0).is_ok() && header.starts_with(b"SQLite format 3\0") {
            Newer::check(u32::from_be_bytes([header[60], header[61], header[62], header[63]]))?;
        }
        file.set_permissions(Permissions::from_mode(0o600))?;
        // Closing it later would release SQLite's locks.
        drop(file);
        Ok((Store::open(&path, self.bounds)?, folder))
    }

    fn set_aside(&mut self, damage: &anyhow::Error) -> Result<()> {
        (self.open, self.copied) = (None, 0);
        let aside = format!("{FILE}.damaged-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"));
        for suffix in ["-wal", ""] {
            let [from, to] = [FILE, &aside].map(|name| self.folder.join(format!("{name}{suffix}")));
            match fs::rename(from, to) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => bail!("it is damaged, and cannot be set aside: {error}"),
                Ok(()) => {}
            }
        }
        tracing::error!(
            "{} is damaged ({damage}). It is set aside as {aside}, and a new history begins",
            self.folder.join(FILE).display()
        );
        Ok(())
    }
}

/// The entry that was added next after `row`, with its level.
fn next_after(store: &Store, row: i64) -> Option<(usize, Entry)> {
    let next = |level| {
        let entries = store.index.level(level);
        Some((level, *entries.get(entries.partition_point(|entry| entry.row <= row))?))
    };
    (0..=RECORDINGS).filter_map(next).min_by_key(|(_, entry)| entry.row)
}
