//! Reading a header without trusting its sizes.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};

use crate::events::Endian;

/// Ten times the largest part of a header, which is the kallsyms of a kernel with every module.
const MAX_PART: u64 = 256 << 20;
const MAX_STRING: u64 = 4096;

/// A position in the file, or in a section that was unpacked from it.
pub struct Input<R> {
    reader: R,
    position: u64,
    length: u64,
    pub endian: Endian,
}

pub trait Bytes: BufRead + Seek {}
impl<R: BufRead + Seek> Bytes for R {}

impl<'a> Input<BufReader<&'a File>> {
    pub fn of_file(mut file: &'a File, length: u64) -> Result<Self> {
        file.rewind()?;
        Ok(Self { reader: BufReader::new(file), position: 0, length, endian: Endian::NATIVE })
    }
}

impl Input<Cursor<Vec<u8>>> {
    pub fn of_bytes(bytes: Vec<u8>, endian: Endian) -> Self {
        Self { length: bytes.len() as u64, reader: Cursor::new(bytes), position: 0, endian }
    }
}

impl<R: Bytes> Input<R> {
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn seek(&mut self, position: u64) -> Result<()> {
        ensure!(position <= self.length, "it points to byte {position} of {}", self.length);
        self.position = self.reader.seek(SeekFrom::Start(position))?;
        Ok(())
    }

    pub fn bytes(&mut self, size: u64) -> Result<Vec<u8>> {
        let (position, left) = (self.position, self.length - self.position);
        ensure!(size <= left, "{size} bytes should follow byte {position}, but only {left} do");
        ensure!(size <= MAX_PART, "the part at byte {position} claims {size} bytes");
        let mut bytes = vec![0; size as usize];
        self.reader.read_exact(&mut bytes)?;
        self.position += size;
        Ok(bytes)
    }

    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    pub fn number(&mut self, size: usize) -> Result<u64> {
        let bytes = self.bytes(size as u64)?;
        self.endian.unsigned(&bytes, 0, size).context("no integer has that size")
    }

    /// Bytes that follow their own count, which is `width` bytes wide.
    pub fn counted(&mut self, width: usize) -> Result<Vec<u8>> {
        let size = self.number(width)?;
        self.bytes(size)
    }

    /// Text that ends with a NUL, made printable.
    pub fn string(&mut self) -> Result<String> {
        let (start, mut bytes) = (self.position, Vec::new());
        let room = MAX_STRING.min(self.length - start);
        self.position += self.reader.by_ref().take(room).read_until(0, &mut bytes)? as u64;
        ensure!(bytes.pop() == Some(0), "the name at byte {start} has no end");
        Ok(crate::text::printable(&bytes).into_owned())
    }
}

#[derive(Clone, Copy)]
pub enum Compression {
    Zlib,
    Zstd,
}

impl Compression {
    /// Replaces `plain` with the `size` bytes that `packed` holds. It grows with the data and not
    /// with the claim.
    pub fn unpack(self, packed: &[u8], size: u64, plain: &mut Vec<u8>) -> Result<()> {
        ensure!(size <= MAX_PART, "a compressed part claims {size} bytes");
        plain.clear();
        match self {
            Self::Zlib => flate2::bufread::ZlibDecoder::new(packed).take(size).read_to_end(plain),
            Self::Zstd => zstd::Decoder::with_buffer(packed)?.take(size).read_to_end(plain),
        }
        .context("compressed data is damaged")?;
        ensure!(plain.len() as u64 == size, "compressed data is shorter than it claims");
        Ok(())
    }
}
