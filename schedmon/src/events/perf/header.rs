//! What precedes the events: a file's sections, or a pipe's first records.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::decoder::Decoder;
use super::frames::{Frames, Step};
use super::late_formats::Preamble;
use super::layout::Layout;
use super::targets::Recorder;
use super::tracing_data;
use super::wire::{self, FILE_HEADER_SIZE, PIPE_HEADER_SIZE, RECORD_HEADER_SIZE, feature, kind};
use crate::events::endian::Cursor;
use crate::events::input::{Input, Origin};
use crate::events::source::MAX_CPUS;
use crate::events::{Endian, Format, Machine, text};
use crate::symbols::Build;
use crate::text::{printable, until_nul};

/// All of a kernel's formats take about 2 MiB, and old versions of perf added kallsyms.
const MAX_SECTION: u64 = 64 << 20;
/// One for each event on each CPU or thread.
const MAX_IDS: usize = 4 << 20;

pub struct Header {
    pub endian: Endian,
    pub machine: Machine,
    /// Whether schedmon pushed this stream, and so will mark its end.
    pub pushed: bool,
    /// Whether the recorder never came back to write the size of the data.
    pub unfinished: bool,
    /// Whether the events are in other files beside this one.
    pub has_threads: bool,
    pub recorder: Recorder,
    preamble: Preamble,
    attributes: Vec<(Layout, Option<u64>, Vec<u64>)>,
    id_count: usize,
    formats: Option<Vec<Format>>,
}

impl Header {
    /// Gives the frames as well, standing at the first record after the header.
    pub fn read(mut input: Input) -> Result<(Self, Frames)> {
        let mut start = Vec::new();
        let read = input.read_up_to(&mut start, PIPE_HEADER_SIZE as usize);
        // A peer that says a few words and then waits is judged by those.
        if start.is_empty() {
            read?;
        }
        let mut orders = [Endian::Little, Endian::Big].into_iter();
        let Some(endian) = orders.find(|endian| endian.u64(&start, 0) == Some(wire::MAGIC)) else {
            bail!("it is {}", what_else(&start));
        };
        let mut header = Self {
            endian,
            machine: Machine::default(),
            pushed: false,
            unfinished: false,
            has_threads: false,
            recorder: Recorder::default(),
            preamble: Preamble::default(),
            attributes: Vec::new(),
            id_count: 0,
            formats: None,
        };
        if endian.u64(&start, 8).context("it ends inside its header")? == PIPE_HEADER_SIZE {
            let mut frames = Frames::new(input, endian, PIPE_HEADER_SIZE, None);
            header.read_pipe(&mut frames)?;
            frames.input.deadline = None;
            return Ok((header, frames));
        }
        let Origin::File { file, size, .. } = &mut input.origin else {
            bail!("a perf.data file cannot be piped; give its path, or use `perf record -o -`");
        };
        let (data, data_size) = header.read_file(&Sections { file, size: *size })?;
        header.pushed = false;
        header.unfinished = data_size == 0;
        let end = (data_size != 0).then_some(data.saturating_add(data_size));
        let frames_of = |mut input: Input| -> Result<_> {
            if let Origin::File { file, .. } = &mut input.origin {
                file.seek(SeekFrom::Start(data))?;
            }
            Ok(Frames::new(input, endian, data, end))
        };
        // `perf record --kcore` saves the kernel's symbols in its folder.
        let path = input.path.as_deref().filter(|path| path.ends_with("data"));
        if let Some(path) = path.map(|path| path.with_file_name("kcore_dir").join("kallsyms"))
            && path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SECTION)
        {
            header.machine.kallsyms = std::fs::read(path).unwrap_or_default();
        }
        let mut frames = frames_of(input)?;
        if header.formats.is_none() {
            header.preamble =
                Preamble::read(&mut frames, endian, &mut header.machine, MAX_SECTION as usize);
            header.formats = header.preamble.formats.take();
            frames = frames_of(frames.input)?;
        }
        Ok((header, frames))
    }

    /// A decoder for the records that this header describes. Missing formats are taken from the
    /// running kernel if `may_borrow`, and if that made the file.
    pub fn decoder(&mut self, name: &str, may_borrow: bool) -> Result<Decoder> {
        let tracepoints: Vec<_> = self.attributes.iter().filter_map(|(_, id, _)| *id).collect();
        let formats = match self.formats.take() {
            None if !tracepoints.is_empty() => {
                ensure!(may_borrow, "its event formats are missing, as when it is cut short");
                self.preamble.running_kernels_formats(name, &tracepoints)?
            }
            formats => formats.unwrap_or_default(),
        };
        let mut unused: FxHashMap<_, _> =
            formats.into_iter().map(|format| (u64::from(format.id), format)).collect();
        let mut places = FxHashMap::default();
        let mut decoder = Decoder::new(self.endian, Vec::new());
        for (layout, tracepoint, ids) in self.attributes.drain(..) {
            let place = tracepoint.and_then(|id| {
                *places.entry(id).or_insert_with(|| {
                    decoder.formats.push(Arc::new(unused.remove(&id)?));
                    Some(decoder.formats.len() - 1)
                })
            });
            decoder.describe(layout, place, &ids);
        }
        if let unknown @ 1.. = places.values().filter(|place| place.is_none()).count() {
            tracing::warn!(
                "{name}: {unknown} tracepoints have no readable format, and are skipped"
            );
        }
        Ok(decoder)
    }

    fn read_pipe(&mut self, frames: &mut Frames) -> Result<()> {
        loop {
            let step = frames.advance()?;
            let Step::Record(record_kind) = step else {
                ensure!(matches!(step, Step::Silence), "it ends inside its header");
                continue;
            };
            let body = &frames.record()[RECORD_HEADER_SIZE..];
            match record_kind {
                kind::HEADER_ATTR => {
                    let size = self.endian.u32(body, 4).unwrap_or(u32::MAX) as usize;
                    let (attribute, ids) = body.split_at_checked(size).unwrap_or_default();
                    self.add_attribute(attribute, ids)?;
                }
                kind::HEADER_FEATURE => {
                    if let Some(id) = self.endian.u64(body, 0) {
                        self.read_feature(id, &body[8..]);
                    }
                }
                kind::HEADER_TRACING_DATA => {
                    let size = self.endian.u32(body, 0).unwrap_or_default();
                    ensure!(u64::from(size) <= MAX_SECTION, "it claims {size} bytes of formats");
                    self.read_feature(feature::TRACING_DATA, &frames.appendix(size as usize)?);
                    ensure!(self.formats.is_some(), "its event formats are cut short or damaged");
                    return Ok(());
                }
                // The formats would have come by now.
                ..kind::HEADER_ATTR => {
                    self.formats = Some(Vec::new());
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// Gives the offset and the size of the data.
    fn read_file(&mut self, sections: &Sections) -> Result<(u64, u64)> {
        let endian = self.endian;
        let header = sections.read(0, FILE_HEADER_SIZE).context("it ends inside its header")?;
        let word = |bytes: &[u8], offset| endian.u64(bytes, offset).unwrap_or_default();
        let section_at = |bytes: &[u8], at| sections.read(word(bytes, at), word(bytes, at + 8));
        let [entry_size, attributes_at, attributes_size, data, data_size] =
            [16, 24, 32, 40, 48].map(|offset| word(&header, offset));

        let damaged = "its header is cut short or damaged";
        ensure!((64..=4096).contains(&entry_size) && data <= sections.size, damaged);
        for entry in section_at(&header, 24).context(damaged)?.chunks_exact(entry_size as usize) {
            let (attribute, ids) = entry.split_at(entry.len() - 16);
            self.add_attribute(attribute, &section_at(ids, 0).context(damaged)?)?;
        }

        let mut present = word(&header, 72);
        // The bitmap is of `long`s, so a 32-bit big-endian machine has the halves swapped.
        if endian == Endian::Big && present & (1 << feature::HOSTNAME) == 0 {
            present = present.rotate_left(32);
        }
        self.has_threads = present & (1 << feature::DIR_FORMAT) != 0;
        let features = (0..64).filter(|id| data_size != 0 && present & (1 << id) != 0);
        for (place, id) in (0..).zip(features) {
            let entry =
                sections.read(data.saturating_add(data_size).saturating_add(16 * place), 16);
            if let Some(contents) = entry.and_then(|entry| section_at(&entry, 0)) {
                self.read_feature(id, &contents);
            }
        }

        // schedmon puts the formats before the data, where they survive a truncation.
        let gap = attributes_at + attributes_size;
        if self.formats.is_none()
            && let Some(contents) = sections.read(gap, data.saturating_sub(gap))
        {
            self.read_feature(feature::TRACING_DATA, &contents);
        }
        Ok((data, data_size))
    }

    fn add_attribute(&mut self, attribute: &[u8], ids: &[u8]) -> Result<()> {
        let parsed = Layout::of_attribute(self.endian, attribute);
        let (layout, tracepoint) = parsed.context("an event's description is damaged")?;
        self.id_count += ids.len() / 8;
        ensure!(
            self.id_count <= MAX_IDS && self.attributes.len() < Decoder::MAX_ATTRIBUTES,
            "it claims more events than a recorder could have opened"
        );
        let ids = ids.chunks_exact(8).filter_map(|id| self.endian.u64(id, 0)).collect();
        self.attributes.push((layout, tracepoint, ids));
        Ok(())
    }

    fn read_feature(&mut self, id: u64, contents: &[u8]) {
        let text = || printable(until_nul(contents.get(4..).unwrap_or_default())).into_owned();
        match id {
            feature::TRACING_DATA => self.formats = tracing_data::read(contents, &mut self.machine),
            feature::BUILD_ID => self.machine.builds = builds(self.endian, contents),
            feature::OSRELEASE => self.machine.release = text(),
            feature::VERSION => self.pushed = text().starts_with(wire::OUR_NAME),
            feature::NRCPUS => {
                self.machine.cpus = self.endian.u32(contents, 0).unwrap_or(0).min(MAX_CPUS);
                self.recorder.online_cpus = self.endian.u32(contents, 4).unwrap_or(0);
            }
            feature::CMDLINE => self.recorder.read_command_line(contents),
            feature::CLOCK_DATA => {
                let clocks = clock_data(self.endian, contents);
                self.machine.wall_clock_offset =
                    clocks.map(|(wall, events)| wall.wrapping_sub(events) as i64);
            }
            _ => {}
        }
    }
}

/// Each record has a pid, 20 bytes of build id, four that begin with its length, and a path.
fn builds(endian: Endian, mut records: &[u8]) -> Vec<Build> {
    let next = || {
        let record = records.split_off(..usize::from(endian.u16(records, 6)?))?;
        let (id, path) = record.get(RECORD_HEADER_SIZE + 4..)?.split_at_checked(24)?;
        let has_length = endian.u16(record, 4)? & wire::misc::BUILD_ID_SIZE != 0;
        let length = if has_length { id[20].min(20) } else { 20 };
        Some((OsStr::from_bytes(until_nul(path)).into(), id[..length.into()].to_vec()))
    };
    std::iter::from_fn(next).collect()
}

/// One instant on the wall clock and on the events' clock.
pub fn clock_data(endian: Endian, contents: &[u8]) -> Option<(u64, u64)> {
    let mut data = Cursor { rest: contents, endian };
    let (_version, _clock_id) = (data.u32()?, data.u32()?);
    data.u64().zip(data.u64())
}

struct Sections<'a> {
    file: &'a File,
    size: u64,
}

impl Sections<'_> {
    /// Allocates only for what the file really holds.
    fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if size > MAX_SECTION || offset.checked_add(size)? > self.size {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

/// What something that is no recording is, judging by its first bytes.
fn what_else(start: &[u8]) -> String {
    const UNPACK: &str = "; unpack it first";
    const CONVERT: &str = "; convert it with `iconv -f UTF-16 -t UTF-8`";
    const KNOWN: [(&[u8], &str, &str); 11] = [
        (tracing_data::MAGIC, "a trace.dat", "; give that as a file, by its path"),
        (b"PERFFILE", "a perf.data from before 2012", "; convert it with `perf inject`"),
        (b"\x1f\x8b", "a gzip archive", UNPACK),
        (b"\x28\xb5\x2f\xfd", "a zstd archive", UNPACK),
        (b"\xfd7zXZ", "an xz archive", UNPACK),
        (b"BZh", "a bzip2 archive", UNPACK),
        (b"PK\x03\x04", "a zip archive", UNPACK),
        (b"\xff\xfe", "text in UTF-16", CONVERT),
        (b"\xfe\xff", "text in UTF-16", CONVERT),
        (b"\x7fELF", "an ELF binary, not a recording", ""),
        (b"PERF", "cut short inside its header", ""),
    ];
    if let Some((_, what, remedy)) = KNOWN.iter().find(|(magic, ..)| start.starts_with(magic)) {
        return format!("{what}{remedy}");
    }
    match start {
        [] => "empty".into(),
        _ if text::begins_as(start) => {
            format!("text that starts with \"{}\", not a recording", printable(start))
        }
        _ => "neither a perf.data, a trace.dat nor ftrace's text".into(),
    }
}
