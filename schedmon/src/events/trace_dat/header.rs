//! What both versions say about a recording. They hold the same parts: version 6 in a fixed
//! order, version 7 in sections.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::clock::Clock;
use super::input::{Bytes, Compression, Input};
use super::latency::LatencyText;
use super::options::InstanceNotes;
use crate::events::perf::TRACE_DAT_MAGIC as MAGIC;
use crate::events::{Abi, Endian, Field, Format, MAX_CPUS, Machine, TaskNames};

/// An event's id has 16 bits.
const MAX_FORMATS: usize = 1 << 16;
pub const MAX_INSTANCES: usize = 256;
const PAGE_SIZES: Range<u64> = 256..(8 << 20) + 1;

/// The ids of options, and of the sections that they point to.
pub mod id {
    pub const DONE: u64 = 0;
    pub const DATE: u64 = 1;
    pub const CPU_STAT: u64 = 2;
    pub const BUFFER: u64 = 3;
    pub const TRACE_CLOCK: u64 = 4;
    pub const UNAME: u64 = 5;
    pub const OFFSET: u64 = 7;
    pub const CPU_COUNT: u64 = 8;
    pub const TIME_SHIFT: u64 = 12;
    pub const TSC_TO_NANOS: u64 = 14;
    pub const HEADER_INFO: u64 = 16;
    pub const FTRACE_EVENTS: u64 = 17;
    pub const EVENT_FORMATS: u64 = 18;
    pub const KALLSYMS: u64 = 19;
    pub const PRINTK: u64 = 20;
    pub const CMDLINES: u64 = 21;
    pub const BUFFER_TEXT: u64 = 22;
    pub const LAST_BOOT_INFO: u64 = 24;
}

pub struct Header {
    pub abi: Abi,
    pub page_size: u64,
    pub formats: Vec<Arc<Format>>,
    pub machine: Machine,
    pub names: TaskNames,
    pub clock: Clock,
    /// The clock that an option names, if there is that option.
    pub clock_name: Option<String>,
    pub instances: Vec<Instance>,
    pub latency_text: Option<LatencyText>,
    /// By the name of the instance.
    pub notes: BTreeMap<String, InstanceNotes>,
    /// The instance that the next CPU's statistics are about.
    pub described_instance: String,
}

/// One of ftrace's buffers. The main one has no name.
#[derive(Default)]
pub struct Instance {
    pub name: String,
    /// As `trace_clock` names it; empty when the file does not say.
    pub clock: String,
    pub page_size: u64,
    pub compression: Option<Compression>,
    /// Where each CPU's data lies, or would if the file were whole.
    pub cpus: Vec<(u32, Range<u64>)>,
}

impl Header {
    /// Reads the start of the file, and gives its version too.
    pub fn begin(input: &mut Input<impl Bytes>) -> Result<(String, Self)> {
        ensure!(input.bytes(MAGIC.len() as u64)? == MAGIC, "it does not begin like one");
        let version = input.string()?;
        input.endian = match input.number(1)? {
            0 => Endian::Little,
            1 => Endian::Big,
            other => bail!("its byte order is {other}"),
        };
        let header = Self {
            abi: Abi { endian: input.endian, long_size: input.number(1)? as usize },
            page_size: page_size(input)?,
            formats: Vec::new(),
            machine: Machine::default(),
            names: TaskNames::default(),
            clock: Clock::default(),
            clock_name: None,
            instances: Vec::new(),
            latency_text: None,
            notes: BTreeMap::new(),
            described_instance: String::new(),
        };
        Ok((version, header))
    }

    /// Reads one of the parts from [`id::HEADER_INFO`] to [`id::CMDLINES`].
    pub fn read_part(&mut self, part: u64, input: &mut Input<impl Bytes>) -> Result<()> {
        match part {
            id::HEADER_INFO => self.read_page_layout(input)?,
            id::FTRACE_EVENTS => self.read_formats("ftrace", input)?,
            id::EVENT_FORMATS => {
                for _ in 0..input.number(4)? {
                    self.read_formats(&input.string()?, input)?;
                }
            }
            id::KALLSYMS => self.machine.kallsyms = input.counted(4)?,
            id::PRINTK => self.machine.learn_strings(&input.counted(4)?),
            _ => self.learn_names(&input.counted(8)?),
        }
        Ok(())
    }

    /// The file's own `long` is that of trace-cmd, which can be narrower than the kernel's.
    fn read_page_layout(&mut self, input: &mut Input<impl Bytes>) -> Result<()> {
        ensure!(input.string()? == "header_page", "it does not describe its pages");
        let layout = input.counted(8)?;
        let layout = String::from_utf8_lossy(&layout);
        let mut fields = layout.lines().filter_map(|line| Field::parse(line, self.abi).ok());
        let commit = fields.find(|field| field.name == "commit" && matches!(field.size, 4 | 8));
        self.abi.long_size = commit.map_or(self.abi.long_size, |commit| commit.size);
        ensure!(matches!(self.abi.long_size, 4 | 8), "its pages have no length field");
        ensure!(input.string()? == "header_event", "it does not describe its events' headers");
        input.counted(8).map(drop)
    }

    /// A format that cannot be read costs only its own events, which are counted as they pass.
    fn read_formats(&mut self, system: &str, input: &mut Input<impl Bytes>) -> Result<()> {
        let count = input.number(4)? as usize;
        ensure!(count <= MAX_FORMATS - self.formats.len(), "it claims {count} kinds of event");
        for _ in 0..count {
            match Format::parse(system, &input.counted(8)?, self.abi) {
                Ok(format) => self.formats.push(Arc::new(format)),
                Err(error) => tracing::debug!("{error:#}"),
            }
        }
        Ok(())
    }

    /// `saved_cmdlines` has a line such as `1 systemd` per thread.
    fn learn_names(&mut self, cmdlines: &[u8]) {
        for line in cmdlines.split(|&byte| byte == b'\n') {
            let mut words = line.splitn(2, |&byte| byte == b' ');
            let tid = words.next().and_then(|tid| str::from_utf8(tid).ok()?.parse().ok());
            if let Some((tid, name)) = tid.zip(words.next()) {
                self.names.set(tid, name);
            }
        }
    }

    pub fn add(&mut self, instance: Instance) -> Result<()> {
        ensure!(self.instances.len() < MAX_INSTANCES, "it has over {MAX_INSTANCES} instances");
        ensure!(instance.cpus.iter().all(|&(cpu, _)| cpu < MAX_CPUS), "it claims CPU {MAX_CPUS}");
        let highest = instance.cpus.iter().map(|(cpu, _)| cpu + 1).max();
        self.machine.cpus = self.machine.cpus.max(highest.unwrap_or(0));
        self.instances.push(instance);
        Ok(())
    }
}

pub fn page_size(input: &mut Input<impl Bytes>) -> Result<u64> {
    let size = input.number(4)?;
    ensure!(PAGE_SIZES.contains(&size), "it claims pages of {size} bytes");
    Ok(size)
}

/// A CPU's number, or a count of CPUs.
pub fn cpu_number(input: &mut Input<impl Bytes>) -> Result<u32> {
    let number = input.number(4)?;
    ensure!(number <= MAX_CPUS.into(), "it claims {number} CPUs");
    Ok(number as u32)
}

/// An offset and a size.
pub fn extent(input: &mut Input<impl Bytes>) -> Result<Range<u64>> {
    let start = input.number(8)?;
    Ok(start..start.saturating_add(input.number(8)?))
}
