//! One CPU's events in one instance, read a few pages at a time.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;

use super::clock::Clock;
use super::header::Instance;
use super::input::Compression;
use super::page::Page;
use crate::events::Abi;

const READ_AHEAD: u64 = 32 << 10;

/// The file, and what all its rings share.
pub struct Store {
    pub file: File,
    pub length: u64,
    pub abi: Abi,
    /// The most that one ring may hold in memory.
    pub allowance: u64,
    pub progress: ProgressBar,
}

#[derive(Clone)]
pub enum Item {
    Event(Range<usize>),
    /// With a count, or zero.
    Lost(u64),
}

pub struct Ring {
    pub cpu: u32,
    /// The place of its instance in the header.
    pub instance: usize,
    /// The next item, once [`Ring::step`] has found one, and its time on the buffer's clock.
    pub item: Option<Item>,
    stamp: u64,
    /// Where reading first failed, and why.
    pub damage: Option<(u64, anyhow::Error)>,
    /// How many events came after its last one, when the buffer was full.
    pub dropped: u64,
    page_size: usize,
    compression: Option<Compression>,
    /// The part of the file that is still to be read.
    unread: Range<u64>,
    /// Whole pages, and where in the file they came from.
    pages: Vec<u8>,
    origin: u64,
    next_page: usize,
    page: Page,
}

impl Ring {
    pub fn new(cpu: u32, mut data: Range<u64>, place: usize, instance: &Instance) -> Self {
        if instance.compression.is_some() {
            // A count of chunks comes first. trace-cmd leaves it out of the size.
            data.start = data.start.saturating_add(4);
        }
        Self {
            cpu,
            instance: place,
            item: None,
            stamp: 0,
            damage: None,
            dropped: 0,
            page_size: instance.page_size as usize,
            compression: instance.compression,
            origin: data.start,
            unread: data,
            pages: Vec::new(),
            next_page: 0,
            page: Page::default(),
        }
    }

    #[inline]
    pub fn is_at_loss(&self) -> bool {
        matches!(self.item, Some(Item::Lost(_)))
    }

    /// When the next item happened.
    #[inline]
    pub fn time(&self, clock: &Clock) -> u64 {
        if self.stamp == u64::MAX { u64::MAX } else { clock.nanos(self.stamp, self.cpu) }
    }

    /// The payload of the next item, if that is an event.
    #[inline]
    pub fn payload(&self) -> Option<&[u8]> {
        match &self.item {
            Some(Item::Event(payload)) => Some(&self.pages[payload.clone()]),
            _ => None,
        }
    }

    /// Moves to the next item. What cannot be read becomes a loss, and reading goes on after it.
    #[inline]
    pub fn step(&mut self, store: &Store) {
        let after_loss = self.is_at_loss();
        self.item = loop {
            match self.try_step(store) {
                Ok(item) => break item,
                Err(error) => {
                    let page = self.next_page.saturating_sub(self.page_size) as u64;
                    let within = if self.compression.is_some() { 0 } else { page };
                    let is_cut = !self.unread.is_empty() && self.unread.start >= store.length;
                    let error = if is_cut { store.ends() } else { error };
                    self.damage.get_or_insert((self.origin + within, error));
                    self.page = Page::default();
                    if !after_loss {
                        break Some(Item::Lost(0));
                    }
                }
            }
        };
    }

    #[inline]
    fn try_step(&mut self, store: &Store) -> Result<Option<Item>> {
        loop {
            if let Some(payload) = self.page.next(&self.pages, store.abi.endian)? {
                self.stamp = self.page.stamp;
                return Ok(Some(Item::Event(payload)));
            }
            if self.next_page >= self.pages.len() {
                if self.unread.is_empty() {
                    // This gap lasts until the recording ends.
                    self.stamp = u64::MAX;
                    let dropped = std::mem::take(&mut self.dropped);
                    return Ok((dropped > 0).then_some(Item::Lost(dropped)));
                }
                self.refill(store)?;
            }
            let start = self.next_page;
            self.next_page += self.page_size;
            self.page = Page::open(&self.pages, start, self.page_size, store.abi)?;
            if let Some(count) = self.page.lost {
                self.stamp = self.page.stamp;
                return Ok(Some(Item::Lost(count)));
            }
        }
    }

    fn refill(&mut self, store: &Store) -> Result<()> {
        // A failure leaves nothing to read, since the next chunk cannot be found.
        let unread = std::mem::take(&mut self.unread);
        (self.origin, self.next_page) = (unread.start, 0);
        self.pages.clear();
        ensure!(unread.start < store.length, store.ends());
        let size = if let Some(compression) = self.compression {
            let sizes = store.read(unread.start, 8)?;
            let size = |offset| u64::from(store.abi.endian.u32(&sizes, offset).unwrap_or(0));
            let (packed, plain) = (size(0), size(4));
            ensure!(plain <= store.allowance, "a chunk claims {plain} bytes");
            let chunk = store.read(unread.start + 8, packed)?;
            compression
                .unpack(&chunk, plain, &mut self.pages)
                .inspect_err(|_| self.pages.clear())?;
            8 + packed
        } else {
            let left = unread.end.min(store.length) - unread.start;
            let size = left.min(READ_AHEAD.next_multiple_of(self.page_size as u64));
            self.pages = store.read(unread.start, size)?;
            size
        };
        self.unread = unread.start + size..unread.end;
        store.progress.inc(size);
        Ok(())
    }
}

impl Store {
    fn ends(&self) -> anyhow::Error {
        anyhow::anyhow!("the file is cut short at byte {}", self.length)
    }

    fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        ensure!(offset + size <= self.length, self.ends());
        ensure!(size <= self.allowance, "a page or chunk claims {size} bytes");
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).context("cannot read the file")?;
        Ok(bytes)
    }
}
