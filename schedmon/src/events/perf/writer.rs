//! Writes a `perf.data`: perf's file format where the output can seek, and else its pipe format.
//!
//! A file holds the header, ids, attributes, formats, data, and the table of features with their
//! contents. perf puts the formats last, but here they survive a recorder that is killed.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::encoder::{ATTRIBUTE_SIZE, Encoder};
use super::wire::{FILE_HEADER_SIZE, MAGIC, feature};
use crate::events::endian::Output;
use crate::events::{Extent, Format, Machine, Record, Tasks};

/// How much is gathered for one write, which is also one round for the reader.
const BATCH_SIZE: usize = 128 << 10;
const SECTION_SIZE: u64 = 16;
const ENTRY_SIZE: u64 = ATTRIBUTE_SIZE as u64 + SECTION_SIZE;

/// Only its owner may read a new one, since it holds kernel addresses and other users' doings.
pub fn create_recording(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub struct Writer<W> {
    file: W,
    encoder: Encoder,
    machine: Machine,
    /// Where the formats lie; `None` in the pipe format. The data follows them.
    formats: Option<std::ops::Range<u64>>,
    written: u64,
}

impl<W: Write + Seek> Writer<W> {
    /// `events` are formats, each with whether to write call chains, in the order of
    /// `Event::index`. Unless it is a `pipe`, the file is empty and can seek.
    pub fn new(
        file: W,
        pipe: bool,
        events: Vec<(Arc<Format>, bool)>,
        machine: Machine,
    ) -> Result<Self> {
        let encoder = Encoder::new(events)?;
        let mut writer = Self { file, encoder, machine, formats: None, written: 0 };
        if pipe {
            writer.encoder.pipe_header(&writer.machine);
        } else {
            writer.start_file();
        }
        if let Extent { cpus, tasks: Tasks::All, .. } = &writer.machine.extent {
            writer.encoder.whole_cpus(cpus);
        }
        writer.write_out()?;
        Ok(writer)
    }

    /// Records come in the order of their times.
    #[inline]
    pub fn write(&mut self, record: Record) -> io::Result<()> {
        self.encoder.record(&record);
        match (record, self.encoder.out.bytes.len()) {
            (Record::Tick { time }, _) if self.formats.is_none() => {
                self.encoder.horizon(time, &self.machine);
            }
            (Record::Tick { .. }, 1..) | (_, BATCH_SIZE..) => self.encoder.end_round(),
            _ => return Ok(()),
        }
        self.write_out()
    }

    /// Returns the size of the recording.
    pub fn finish(mut self) -> io::Result<u64> {
        let Some(formats) = self.formats.clone() else {
            self.encoder.end_of_stream();
            return self.write_out().map(|()| self.written);
        };
        self.encoder.end_round();
        self.write_out()?;
        let data_end = self.written;
        let features = self.encoder.features(&self.machine);
        let out = &mut self.encoder.out;
        out.u64(formats.start).u64(formats.end - formats.start);
        let mut offset = data_end + SECTION_SIZE * (1 + features.len() as u64);
        for (_, contents) in &features {
            out.u64(offset).u64(contents.len() as u64);
            offset += contents.len() as u64;
        }
        features.iter().fold(out, |out, (_, contents)| out.raw(contents));
        self.write_out()?;
        let present =
            features.iter().fold(1 << feature::TRACING_DATA, |all, (id, _)| all | 1 << id);
        let header = self.header(formats.end..data_end, present);
        self.file.rewind()?;
        self.file.write_all(&header)?;
        Ok(self.written)
    }

    fn start_file(&mut self) {
        let count = self.encoder.event_count() as u64;
        let formats = self.encoder.tracing_data(&self.machine);
        let formats_at = FILE_HEADER_SIZE + count * (8 + ENTRY_SIZE);
        let data = formats_at + formats.len() as u64;
        self.formats = Some(formats_at..data);
        self.encoder.out.bytes = self.header(data..data, 0);
        (1..=count).fold(&mut self.encoder.out, Output::u64);
        for index in 0..count {
            self.encoder.attribute(index as usize, &self.machine);
            self.encoder.out.u64(FILE_HEADER_SIZE + 8 * index).u64(8);
        }
        self.encoder.out.raw(&formats);
    }

    fn header(&self, data: std::ops::Range<u64>, features: u64) -> Vec<u8> {
        let count = self.encoder.event_count() as u64;
        let mut out = Output::new(self.encoder.out.endian);
        out.u64(MAGIC).u64(FILE_HEADER_SIZE).u64(ENTRY_SIZE);
        out.u64(FILE_HEADER_SIZE + 8 * count).u64(ENTRY_SIZE * count);
        out.u64(data.start).u64(data.end - data.start);
        let obsolete_section = b"";
        out.padded(obsolete_section, SECTION_SIZE as usize).u64(features).padded(b"", 24);
        out.bytes
    }

    fn write_out(&mut self) -> io::Result<()> {
        let bytes = &mut self.encoder.out.bytes;
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        bytes.clear();
        Ok(())
    }
}
