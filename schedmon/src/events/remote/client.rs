//! One receiver of a pushed stream, and the bytes that it has not taken yet.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// About 80,000 events. A client that is further behind loses some.
const MAX_BACKLOG: usize = 8 << 20;

pub struct Client {
    pub name: String,
    /// It never blocks, unless it is a regular file.
    sink: File,
    backlog: VecDeque<u8>,
    /// Events that it missed, and of those the ones that it has not been told of.
    missed: u64,
    pub untold: u64,
}

impl Client {
    pub fn new(name: String, sink: File) -> Self {
        Self { name, sink, backlog: VecDeque::new(), missed: 0, untold: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.backlog.len() < MAX_BACKLOG
    }

    pub fn is_behind(&self) -> bool {
        !self.backlog.is_empty()
    }

    pub fn miss(&mut self, events: u64) {
        self.missed = self.missed.saturating_add(events);
        self.untold = self.untold.saturating_add(events);
    }

    /// Writes as much as the client takes now, and keeps the rest.
    pub fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while self.is_behind() {
            match write_some(&self.sink, self.backlog.as_slices().0)? {
                0 => break,
                written => drop(self.backlog.drain(..written)),
            }
        }
        while !self.is_behind() && !bytes.is_empty() {
            match write_some(&self.sink, bytes)? {
                0 => break,
                written => bytes = &bytes[written..],
            }
        }
        self.backlog.extend(bytes);
        Ok(())
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sink.as_fd()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.missed > 0 {
            tracing::warn!("{} was too slow, and lost {} events", self.name, self.missed);
        }
    }
}

/// Whether nobody is at the other end. A virtio port says so while the host is not connected.
pub fn hung_up(sink: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(sink.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
}

/// Whether a write failed because the other end has gone. A pty says that with `EIO`.
pub fn is_departure(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EPIPE | libc::ECONNRESET | libc::EIO))
}

fn write_some(mut sink: &File, bytes: &[u8]) -> io::Result<usize> {
    match sink.write(bytes) {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        written => written,
    }
}
