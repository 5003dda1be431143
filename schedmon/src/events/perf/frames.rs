//! Cuts bytes into records, and opens the compressed ones.

use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use zstd::stream::raw::{self, Operation};

use super::wire::{RECORD_HEADER_SIZE, kind, simpleperf};
use crate::events::{Endian, Input};

/// Several of the largest records, and small enough to stay in the CPU's cache.
const BUFFER_SIZE: usize = 256 << 10;
/// Kinds are numbered from one, and perf has used fewer than a hundred.
const MAX_KIND: u32 = 1024;

pub struct Frames {
    pub input: Input,
    endian: Endian,
    /// The offset in the input of what has not been cut off yet.
    position: u64,
    /// Where the records end, if that is known.
    end: Option<u64>,
    /// Bytes that follow a record and belong to it, still to be passed over.
    to_skip: u64,
    plain: Buffer,
    unpacker: Option<Unpacker>,
    current_is_unpacked: bool,
}

pub enum Step {
    /// A record of this kind is current.
    Record(u32),
    Silence,
    End,
}

/// All compressed records continue one zstd stream, and a record may span several of them.
struct Unpacker {
    zstd: raw::Decoder<'static>,
    /// The part of `Frames::plain` that is still to be unpacked.
    packed: Range<usize>,
    unpacked: Buffer,
}

impl Frames {
    /// `position` is where `input` stands.
    pub fn new(input: Input, endian: Endian, position: u64, end: Option<u64>) -> Self {
        let (plain, unpacker) = (Buffer::new(), None);
        Self {
            input,
            endian,
            position,
            end,
            to_skip: 0,
            plain,
            unpacker,
            current_is_unpacked: false,
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub fn record(&self) -> &[u8] {
        match &self.unpacker {
            Some(unpacker) if self.current_is_unpacked => unpacker.unpacked.record(),
            _ => self.plain.record(),
        }
    }

    #[inline]
    pub fn advance(&mut self) -> Result<Step> {
        loop {
            if let Some(unpacker) = &mut self.unpacker
                && let Some(record_kind) = unpacker.cut(&self.plain.bytes, self.endian)?
            {
                self.current_is_unpacked = true;
                return Ok(Step::Record(record_kind));
            }
            self.current_is_unpacked = false;
            if self.to_skip > 0 {
                let skipped = self.plain.take(self.to_skip as usize).len() as u64;
                self.to_skip -= skipped;
                self.position += skipped;
            }
            if self.end.is_some_and(|end| self.position >= end) {
                return Ok(Step::End);
            }
            let Some(record_kind) = self.plain.cut(self.endian)? else {
                match self.fill()? {
                    Some(step) => return Ok(step),
                    None => continue,
                }
            };
            self.position += self.plain.current.len() as u64;
            match record_kind {
                kind::COMPRESSED | kind::COMPRESSED2 => self.start_unpacking(record_kind)?,
                kind::AUXTRACE => self.to_skip = self.first_word()?,
                _ => return Ok(Step::Record(record_kind)),
            }
        }
    }

    /// The bytes that follow the current record and belong to it; fewer if the input ends.
    pub fn appendix(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = self.plain.take(size).to_vec();
        self.input.read_up_to(&mut bytes, size)?;
        self.position += bytes.len() as u64;
        Ok(bytes)
    }

    /// `None` when more bytes have come.
    fn fill(&mut self) -> Result<Option<Step>> {
        match self.input.read(self.plain.room())? {
            None => Ok(Some(Step::Silence)),
            Some(0) => {
                let unpacked = self.unpacker.as_ref().map_or(0, |it| it.unpacked.unread.len());
                let whole = self.plain.unread.is_empty() && unpacked == 0 && self.to_skip == 0;
                ensure!(whole, "it ends in the middle of a record");
                ensure!(self.end.is_none(), "it is shorter than its header says");
                Ok(Some(Step::End))
            }
            Some(size) => {
                self.plain.unread.end += size;
                Ok(None)
            }
        }
    }

    fn first_word(&self) -> Result<u64> {
        self.endian.u64(self.plain.record(), RECORD_HEADER_SIZE).context("a record is too short")
    }

    fn start_unpacking(&mut self, record_kind: u32) -> Result<()> {
        let mut packed = self.plain.current.start + RECORD_HEADER_SIZE..self.plain.current.end;
        if record_kind == kind::COMPRESSED2 {
            let size = self.first_word()?;
            packed.start += 8;
            packed.end = packed.start + size.min(packed.len() as u64) as usize;
        }
        if let Some(unpacker) = &mut self.unpacker {
            unpacker.packed = packed;
        } else {
            let zstd = raw::Decoder::new()?;
            self.unpacker = Some(Unpacker { zstd, packed, unpacked: Buffer::new() });
        }
        Ok(())
    }
}

impl Unpacker {
    /// Unpacks a buffer at a time, however much a record holds.
    fn cut(&mut self, plain: &[u8], endian: Endian) -> Result<Option<u32>> {
        loop {
            if let Some(record_kind) = self.unpacked.cut(endian)? {
                return Ok(Some(record_kind));
            }
            let done = self.zstd.run_on_buffers(&plain[self.packed.clone()], self.unpacked.room());
            let done = done.context("its compressed data is damaged")?;
            self.packed.start += done.bytes_read;
            self.unpacked.unread.end += done.bytes_written;
            if done.bytes_read + done.bytes_written == 0 {
                return Ok(None);
            }
        }
    }
}

struct Buffer {
    bytes: Vec<u8>,
    current: Range<usize>,
    unread: Range<usize>,
}

impl Buffer {
    fn new() -> Self {
        Self { bytes: vec![0; BUFFER_SIZE], current: 0..0, unread: 0..0 }
    }

    #[inline]
    fn record(&self) -> &[u8] {
        &self.bytes[self.current.clone()]
    }

    /// Makes the next record current if all of it is here, and gives its kind.
    #[inline]
    fn cut(&mut self, endian: Endian) -> Result<Option<u32>> {
        let unread = &self.bytes[self.unread.clone()];
        let Some(size) = endian.u16(unread, 6).map(usize::from) else { return Ok(None) };
        let record_kind = endian
            .u32(unread, 0)
            .filter(|kind| *kind <= MAX_KIND || simpleperf::KINDS.contains(kind));
        ensure!(record_kind.is_some() && size >= RECORD_HEADER_SIZE, "what follows is no record");
        if size > unread.len() {
            return Ok(None);
        }
        self.current = self.unread.start..self.unread.start + size;
        self.unread.start += size;
        Ok(record_kind)
    }

    fn take(&mut self, most: usize) -> &[u8] {
        let start = self.unread.start;
        self.unread.start += most.min(self.unread.len());
        &self.bytes[start..self.unread.start]
    }

    /// The free space after `unread`.
    fn room(&mut self) -> &mut [u8] {
        if self.unread.start > 0 {
            self.bytes.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        &mut self.bytes[self.unread.end..]
    }
}
