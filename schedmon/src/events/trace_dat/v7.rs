//! Version 7: sections, which a chain of option sections points to.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use anyhow::{Result, bail, ensure};

use super::header::{self, Header, Instance, id};
use super::input::{Bytes, Compression, Input};
use super::latency::LatencyText;
use super::salvage;

/// trace-cmd writes about ten sections, and one more for each instance.
const MAX_SECTIONS: usize = 1024;

struct Section {
    id: u64,
    compression: Option<Compression>,
    /// Where its content begins.
    start: u64,
    size: u64,
}

struct Reader<'a, R> {
    input: &'a mut Input<R>,
    header: &'a mut Header,
    compression: Option<Compression>,
    /// Where each part's section is.
    parts: BTreeMap<u64, u64>,
    /// The sections of data that no option has described yet.
    undescribed: BTreeSet<u64>,
}

pub fn read(input: &mut Input<impl Bytes>, header: &mut Header) -> Result<()> {
    let compression = match input.string()?.as_str() {
        "none" => None,
        "zlib" => Some(Compression::Zlib),
        "zstd" => Some(Compression::Zstd),
        other => bail!("it is compressed with {other}; try `trace-cmd convert --compression zstd`"),
    };
    let _compression_version = input.string()?;
    let first_options = input.number(8)?;
    let mut reader =
        Reader { input, header, compression, parts: BTreeMap::new(), undescribed: BTreeSet::new() };
    reader.survey();
    if let Err(error) = reader.follow_options(first_options) {
        tracing::warn!("the recording's index is cut short or damaged: {error:#}");
    }
    reader.read_parts()?;
    reader.salvage()
}

impl<R: Bytes> Reader<'_, R> {
    /// Steps from section to section for as long as that works. The options that say where they
    /// are come last in the file, so they are the first thing that a truncated one loses.
    fn survey(&mut self) {
        let mut offset = self.input.position();
        for _ in 0..MAX_SECTIONS {
            let Ok(section) = self.section(offset) else { return };
            match section.id {
                id::BUFFER => drop(self.undescribed.insert(offset)),
                part => drop(self.parts.entry(part).or_insert(offset)),
            }
            if section.size == 0 {
                return;
            }
            offset = section.start.saturating_add(section.size);
        }
    }

    fn follow_options(&mut self, mut offset: u64) -> Result<()> {
        let mut seen = BTreeSet::new();
        while offset != 0 {
            ensure!(seen.insert(offset) && seen.len() < MAX_SECTIONS, "its options never end");
            let mut options = self.content(offset, id::DONE)?;
            offset = loop {
                let (option, data) = (options.number(2)?, options.counted(4)?);
                self.header.apply(option, &data);
                let mut data = Input::of_bytes(data, options.endian);
                let read = match option {
                    id::DONE => break data.number(8)?,
                    id::BUFFER => self.read_instance(&mut data),
                    id::BUFFER_TEXT => self.find_latency_text(&mut data),
                    id::HEADER_INFO..=id::CMDLINES => {
                        data.number(8).map(|offset| _ = self.parts.insert(option, offset))
                    }
                    _ => Ok(()),
                };
                if let Err(error) = read {
                    tracing::warn!("an option of the kind {option} is skipped: {error:#}");
                }
            };
        }
        Ok(())
    }

    fn read_instance(&mut self, option: &mut Input<impl Bytes>) -> Result<()> {
        let offset = option.number(8)?;
        let mut instance = Instance {
            name: option.string()?,
            clock: option.string()?,
            page_size: header::page_size(option)?,
            compression: self.section(offset)?.compression,
            cpus: Vec::new(),
        };
        for _ in 0..header::cpu_number(option)? {
            instance.cpus.push((header::cpu_number(option)?, header::extent(option)?));
        }
        self.undescribed.remove(&offset);
        self.header.add(instance)
    }

    fn find_latency_text(&mut self, option: &mut Input<impl Bytes>) -> Result<()> {
        let Section { compression, start, size, .. } = self.section(option.number(8)?)?;
        let extent = start..start.saturating_add(size);
        self.header.latency_text.get_or_insert(LatencyText { extent, compression });
        Ok(())
    }

    /// Every section is optional, and events can be read with any one that has their formats.
    fn read_parts(&mut self) -> Result<()> {
        for (&part, &offset) in self.parts.clone().range(id::HEADER_INFO..=id::CMDLINES) {
            let content = self.content(offset, part);
            if let Err(error) = content.and_then(|mut it| self.header.read_part(part, &mut it)) {
                tracing::warn!("the section at byte {offset} is skipped: {error:#}");
            }
        }
        ensure!(
            !self.header.formats.is_empty() || self.header.latency_text.is_some(),
            "the formats of its events are missing or damaged"
        );
        Ok(())
    }

    fn salvage(&mut self) -> Result<()> {
        for offset in std::mem::take(&mut self.undescribed) {
            let Section { compression, start, size, .. } = self.section(offset)?;
            // The size is filled in after the data is written.
            let end = if size == 0 { self.input.length() } else { start.saturating_add(size) };
            let name = match self.header.instances.len() {
                0 => String::new(),
                place => format!("unnamed{place}"),
            };
            let page_size = self.header.page_size;
            let mut instance = Instance { name, page_size, compression, ..Instance::default() };
            salvage::find_cpus(self.input, start..end, &mut instance);
            self.header.add(instance)?;
        }
        Ok(())
    }

    fn section(&mut self, offset: u64) -> Result<Section> {
        self.input.seek(offset)?;
        let (id, flags) = (self.input.number(2)?, self.input.number(2)?);
        let (_description, size) = (self.input.number(4)?, self.input.number(8)?);
        let compression = self.compression.filter(|_| flags & 1 != 0);
        Ok(Section { id, compression, start: self.input.position(), size })
    }

    fn content(&mut self, offset: u64, id: u64) -> Result<Input<Cursor<Vec<u8>>>> {
        let section = self.section(offset)?;
        ensure!(section.id == id, "the section at byte {offset} is of the wrong kind");
        let mut bytes = Vec::new();
        if let Some(compression) = section.compression {
            let (packed, plain) = (self.input.number(4)?, self.input.number(4)?);
            compression.unpack(&self.input.bytes(packed)?, plain, &mut bytes)?;
        } else {
            bytes = self.input.bytes(section.size)?;
        }
        Ok(Input::of_bytes(bytes, self.input.endian))
    }
}
