//! Where a recording's bytes come from: a file, or something that can fall silent.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use crate::events::progress_bar;
use crate::events::source::TICK;
use crate::os::clock::monotonic;

/// A stream's reader runs at most this far ahead, 8 MiB in all.
const CHUNKS: usize = 64;
const CHUNK_SIZE: usize = 128 << 10;
/// This many bytes tell the kinds of recording apart.
const PEEK_SIZE: usize = 16;

pub struct Input {
    /// For messages.
    pub name: String,
    pub(super) origin: Origin,
    /// The file's path, if it has one.
    pub(super) path: Option<PathBuf>,
    /// What [`Input::peek`] took, which the next reads give first.
    pub(super) peeked: Vec<u8>,
    /// When to stop waiting for a stream's header.
    pub(super) deadline: Option<Instant>,
}

pub(super) enum Origin {
    File { file: File, size: u64, progress: ProgressBar },
    Stream { chunks: Receiver<io::Result<Chunk>>, chunk: Chunk },
}

#[derive(Default)]
pub(super) struct Chunk {
    bytes: io::Cursor<Vec<u8>>,
    pub arrived: u64,
}

impl Input {
    /// `-` is stdin, and a folder is one that perf wrote. `rows_follow` is for [`progress_bar`].
    pub fn open(path: &Path, rows_follow: bool) -> Result<Self> {
        if path.is_dir() {
            let (folder, data) = (path.display(), path.join("data"));
            ensure!(
                data.is_file(),
                "{folder} is a folder with no file named data, so perf did not write it"
            );
            return Self::open(&data, rows_follow);
        }
        let (name, file) = if path.as_os_str() == "-" {
            ensure!(!io::stdin().is_terminal(), "stdin is a terminal; pipe a recording into it");
            ("stdin".into(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
        } else {
            (path.display().to_string(), File::open(path))
        };
        let file = file.with_context(|| format!("cannot open {name}"))?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Self::stream(name, file, None);
        }
        let size = metadata.len();
        let origin = Origin::File { file, size, progress: progress_bar(size, rows_follow) };
        Ok(Self { name, origin, path: Some(path.into()), peeked: Vec::new(), deadline: None })
    }

    /// Opens another file of the same recording, which shares this one's progress bar.
    pub(super) fn open_sibling(&self, path: &Path) -> Result<Self> {
        let mut sibling = Self::open(path, true)?;
        if let (Origin::File { progress: shared, .. }, Origin::File { size, progress, .. }) =
            (&self.origin, &mut sibling.origin)
        {
            shared.inc_length(*size);
            *progress = shared.clone();
        }
        Ok(sibling)
    }

    /// The first bytes, which are still read afterwards.
    pub(super) fn peek(&mut self) -> Result<&[u8]> {
        let mut start = Vec::new();
        self.read_up_to(&mut start, PEEK_SIZE)
            .with_context(|| format!("cannot read {}", self.name))?;
        self.peeked = start;
        Ok(&self.peeked)
    }

    /// Reads on a thread, so that the stream can tick while its sender is silent, and so that
    /// arrivals are timed however busy the report is. The header may take `timeout` to come.
    pub fn stream(
        name: String,
        mut reader: impl Read + Send + 'static,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        let (sender, chunks) = sync_channel(CHUNKS);
        std::thread::Builder::new().name("schedmon-read".into()).spawn(move || {
            let mut buffer = vec![0; CHUNK_SIZE];
            loop {
                let chunk = match reader.read(&mut buffer) {
                    Ok(0) => break,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|size| Chunk {
                        arrived: monotonic(),
                        bytes: io::Cursor::new(buffer[..size].to_vec()),
                    }),
                };
                let failed = chunk.is_err();
                if sender.send(chunk).is_err() || failed {
                    break;
                }
            }
        })?;
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let origin = Origin::Stream { chunks, chunk: Chunk::default() };
        Ok(Self { name, origin, path: None, peeked: Vec::new(), deadline })
    }

    /// When a stream's latest bytes came, on the monotonic clock. `None` for a file.
    pub(super) fn arrival(&self) -> Option<u64> {
        match &self.origin {
            Origin::File { .. } => None,
            Origin::Stream { chunk, .. } => Some(chunk.arrived),
        }
    }

    /// As `Read::read`, but gives `None` after a tick of silence.
    pub(super) fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
            return Err(ErrorKind::TimedOut.into());
        }
        if !self.peeked.is_empty() {
            let size = (&self.peeked[..]).read(buffer)?;
            self.peeked.drain(..size);
            return Ok(Some(size));
        }
        match &mut self.origin {
            Origin::File { file, progress, .. } => progress.wrap_read(file).read(buffer).map(Some),
            Origin::Stream { chunks, chunk } => {
                if chunk.bytes.position() == chunk.bytes.get_ref().len() as u64 {
                    *chunk = match chunks.recv_timeout(TICK) {
                        Ok(next) => next?,
                        Err(RecvTimeoutError::Timeout) => return Ok(None),
                        Err(RecvTimeoutError::Disconnected) => return Ok(Some(0)),
                    };
                }
                chunk.bytes.read(buffer).map(Some)
            }
        }
    }

    /// Waits for `size` bytes, and gives fewer if the input ends. Memory follows what has come.
    pub(super) fn read_up_to(&mut self, bytes: &mut Vec<u8>, size: usize) -> io::Result<()> {
        let mut buffer = [0; 4096];
        while bytes.len() < size {
            let wanted = buffer.len().min(size - bytes.len());
            match self.read(&mut buffer[..wanted])? {
                Some(0) => break,
                read => bytes.extend_from_slice(&buffer[..read.unwrap_or(0)]),
            }
        }
        Ok(())
    }

    pub(super) fn hide_progress(&self) {
        if let Origin::File { progress, .. } = &self.origin {
            progress.finish_and_clear();
        }
    }
}
