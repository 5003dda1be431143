//! A latency tracer's buffer, which a file holds as text and not as pages.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Take};
use std::ops::Range;

use anyhow::Result;

use super::input::Compression;
use crate::events::Endian;

/// A chunk holds a few pages.
const MAX_CHUNK: u64 = 16 << 20;

pub struct LatencyText {
    pub extent: Range<u64>,
    pub compression: Option<Compression>,
}

impl LatencyText {
    pub fn reader(self, mut file: File, endian: Endian) -> Result<Box<dyn Read + Send>> {
        file.seek(SeekFrom::Start(self.extent.start))?;
        let mut file = file.take(self.extent.end - self.extent.start);
        let Some(compression) = self.compression else { return Ok(Box::new(file)) };
        let left = word(&mut file, endian)?;
        Ok(Box::new(Chunks { file, endian, compression, left, plain: Cursor::default() }))
    }
}

struct Chunks {
    file: Take<File>,
    endian: Endian,
    compression: Compression,
    left: u64,
    plain: Cursor<Vec<u8>>,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.plain.position() == self.plain.get_ref().len() as u64 && self.left > 0 {
            self.left -= 1;
            let packed_size = word(&mut self.file, self.endian)?.min(MAX_CHUNK);
            let size = word(&mut self.file, self.endian)?.min(MAX_CHUNK);
            let mut packed = Vec::new();
            self.file.by_ref().take(packed_size).read_to_end(&mut packed)?;
            self.plain.set_position(0);
            self.compression
                .unpack(&packed, size, self.plain.get_mut())
                .map_err(io::Error::other)?;
        }
        self.plain.read(buffer)
    }
}

fn word(file: &mut impl Read, endian: Endian) -> io::Result<u64> {
    let mut bytes = [0; 4];
    file.read_exact(&mut bytes)?;
    Ok(endian.unsigned(&bytes, 0, 4).unwrap_or(0))
}
