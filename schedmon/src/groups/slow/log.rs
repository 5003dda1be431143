//! JSON lines to a file or stdout, written by a thread that nothing waits for.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Context, Result};

use crate::model::Wait;

/// Lines that may wait for a stalled reader.
const BACKLOG: usize = 1024;
/// How long the last lines may take at exit.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Log {
    lines: SyncSender<Arc<Wait>>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    unwritten: AtomicU64,
    lost: AtomicU64,
}

/// Where the lines go. Clones share it.
#[derive(Clone)]
pub struct Destination(Arc<Mutex<State>>);

struct State {
    path: PathBuf,
    output: Arc<Output>,
    /// Whether the last attempt to open `path` failed.
    failed: bool,
    misplaced: u64,
}

struct Output {
    file: File,
    is_stdout: bool,
    /// Whether the last byte that was written left a line unfinished.
    torn: AtomicBool,
}

impl Log {
    pub fn start(destination: Destination) -> io::Result<Self> {
        let (lines, backlog) = mpsc::sync_channel::<Arc<Wait>>(BACKLOG);
        let log = Self { lines, counts: Arc::default() };
        let counts = log.counts.clone();
        thread::Builder::new().name("slow-log".into()).spawn(move || {
            let mut failing = false;
            for wait in backlog {
                let line = serde_json::to_vec(&wait).map_err(io::Error::from);
                let outcome = line.and_then(|line| destination.write(&line));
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
        let deadline = Instant::now() + DRAIN_TIMEOUT;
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
        let output = Output::open(path).with_context(|| {
            let file = path.display();
            format!("cannot write {file}; give --slow.log another file, or - for stdout")
        })?;
        let state = State { path: path.into(), output: output.into(), failed: false, misplaced: 0 };
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    /// Opens the file again, or `new_path` in its place. If that fails, lines go on into the old
    /// file, and each of them tries again. Returns whether it worked.
    pub fn reopen(&self, new_path: Option<&Path>) -> bool {
        let path = new_path.map_or_else(|| self.state().path.clone(), PathBuf::from);
        // A file system that hangs must not hold the lock, which scrapes take too.
        let opened = Output::open(&path);
        let file = path.display().to_string();
        let mut state = self.state();
        state.path = path;
        let had_failed = mem::replace(&mut state.failed, opened.is_err());
        let outcome = opened.map(|output| mem::replace(&mut state.output, output.into()));
        drop(state);
        match &outcome {
            Ok(_) if had_failed => tracing::info!("slow waits go to {file} again"),
            Err(error) if !had_failed => tracing::error!(
                "cannot reopen {file}: {error}. Slow waits go to the old file until that works; \
                 let the daemon's user write this one, or its folder"
            ),
            _ => {}
        }
        outcome.is_ok()
    }

    /// How many lines went to a file that had been rotated away, as the new one would not open.
    pub fn misplaced_lines(&self) -> u64 {
        self.state().misplaced
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, line: &[u8]) -> io::Result<()> {
        let current = || {
            let state = self.state();
            (state.output.clone(), state.path.clone(), state.failed)
        };
        let (output, path, failed) = current();
        // After logrotate has moved the file away, a new one begins.
        if failed || !output.is_at(&path) {
            self.reopen(None);
        }
        let (output, _, failed) = current();
        if failed && output.file.metadata()?.nlink() == 0 {
            return Err(io::Error::other("the old file has been deleted"));
        }
        output.append(line)?;
        if failed && !output.is_at(&path) {
            self.state().misplaced += 1;
        }
        Ok(())
    }
}

impl Output {
    fn open(path: &Path) -> io::Result<Self> {
        let is_stdout = path == "-";
        let file = if is_stdout {
            io::stdout().as_fd().try_clone_to_owned()?.into()
        } else {
            // Opened for reading too, a FIFO does not wait for its reader.
            OpenOptions::new().read(true).append(true).create(true).mode(0o640).open(path)?
        };
        Ok(Self { file, is_stdout, torn: false.into() })
    }

    fn is_at(&self, path: &Path) -> bool {
        let identity = |file: Metadata| (file.dev(), file.ino());
        let (named, own) =
            (|| fs::metadata(path).map(identity), self.file.metadata().map(identity));
        self.is_stdout && path == "-" || own.is_ok_and(|own| named().ok() == Some(own))
    }

    /// Writes a whole line or nothing. Where a part cannot be taken back, as from a pipe, the next
    /// line still begins a line of its own.
    fn append(&self, line: &[u8]) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        // Stdout may be a file that others write too, and cannot be read.
        let length = (metadata.is_file() && !self.is_stdout).then_some(metadata.len());
        let is_mid_line = match length {
            Some(0) => false,
            // The torn line may be that of an earlier run, or of a crash of the machine.
            Some(length) => {
                let mut last = *b"\n";
                self.file.read_at(&mut last, length - 1)?;
                last != *b"\n"
            }
            None => self.torn.load(Relaxed),
        };
        let bytes = [if is_mid_line { &b"\n"[..] } else { b"" }, line, b"\n"].concat();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match (&self.file).write(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.torn.store(rest[written - 1] != b'\n', Relaxed);
                    rest = &rest[written..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    let written = (bytes.len() - rest.len()) as u64;
                    // Only our own bytes are cut off, should another process have appended.
                    if let Some(length) = length
                        && self.file.metadata()?.len() == length + written
                    {
                        let _ = self.file.set_len(length);
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_an_earlier_run_left_torn_is_ended_first() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "whole\nto").unwrap();
        let log = Destination::new(file.path()).unwrap();
        log.write(b"one").and_then(|()| log.write(b"two")).unwrap();
        assert_eq!(fs::read_to_string(&file).unwrap(), "whole\nto\none\ntwo\n");
    }

    #[test]
    fn lines_for_a_file_that_will_not_open_are_counted_until_it_does() {
        let folder = tempfile::tempdir().unwrap();
        let [path, rotated] = ["log", "log.1"].map(|name| folder.path().join(name));
        let log = Destination::new(&path).unwrap();
        fs::rename(&path, &rotated).and_then(|()| fs::create_dir(&path)).unwrap();
        log.write(b"one").and_then(|()| log.write(b"two")).unwrap();
        assert_eq!(fs::read_to_string(&rotated).unwrap(), "one\ntwo\n");

        fs::remove_file(&rotated).unwrap();
        assert!(log.write(b"lost").is_err());
        fs::remove_dir(&path).unwrap();
        log.write(b"three").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "three\n");
        assert_eq!(log.misplaced_lines(), 2);
    }
}
