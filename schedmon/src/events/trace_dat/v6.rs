//! Version 6: the parts in a fixed order, options, and a table of each CPU's data.

use anyhow::{Result, bail, ensure};

use super::header::{self, Header, Instance, LATENCY, id};
use super::input::{Bytes, Input};
use super::salvage;

/// Each of the three labels fills ten bytes.
const LABEL: u64 = 10;

pub fn read(input: &mut Input<impl Bytes>, header: &mut Header) -> Result<()> {
    for part in id::HEADER_INFO..=id::CMDLINES {
        header.read_part(part, input)?;
    }
    let cpus = header::cpu_number(input)?;

    let mut tables = Vec::new();
    let mut has_clock = false;
    let mut main_table = input.position();
    if input.bytes(LABEL)?.starts_with(b"options") {
        while let option @ 1.. = input.number(2)? {
            let data = input.counted(4)?;
            has_clock |= option == id::TRACE_CLOCK;
            header.apply(option, &data);
            if option == id::BUFFER {
                let mut data = Input::of_bytes(data, input.endian);
                tables.push((data.number(8)?, data.string()?));
            }
        }
        main_table = input.position();
    }

    let shape = CpuTableShape { cpus, has_clock, page_size: header.page_size };
    header.add(shape.read(input, main_table)?)?;
    for (offset, name) in tables {
        match shape.read(input, offset) {
            Ok(instance) => header.add(Instance { name, ..instance })?,
            Err(error) => tracing::warn!("the instance {name} is left out: {error:#}"),
        }
    }
    Ok(())
}

/// What every instance's table has in common.
struct CpuTableShape {
    cpus: u32,
    has_clock: bool,
    page_size: u64,
}

impl CpuTableShape {
    fn read(&self, input: &mut Input<impl Bytes>, offset: u64) -> Result<Instance> {
        input.seek(offset)?;
        let label = input.bytes(LABEL)?;
        if label.starts_with(b"latency") {
            bail!(LATENCY);
        }
        ensure!(label.starts_with(b"flyrecord"), "there is no table of CPUs at byte {offset}");
        let mut instance = Instance { page_size: self.page_size, ..Instance::default() };
        for cpu in 0..self.cpus {
            instance.cpus.push((cpu, header::extent(input)?));
        }
        if self.has_clock {
            // `[local] global counter`, where the brackets mark the one in use.
            let clocks = input.counted(8).unwrap_or_default();
            let clock = clocks.split(|byte| b"[]".contains(byte)).nth(1).unwrap_or_default();
            instance.clock = crate::text::printable(clock).into_owned();
        }
        // A CPU's entry is filled in after its data is written, unless the recorder was killed.
        if let Some(blank) = instance.cpus.iter().position(|(_, data)| data.start == 0) {
            instance.cpus.truncate(blank);
            let start = instance.cpus.last().map_or(input.position(), |(_, data)| data.end);
            salvage::find_cpus(input, start..input.length(), &mut instance);
        }
        Ok(instance)
    }
}
