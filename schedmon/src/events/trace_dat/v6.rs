//! Version 6: the parts in a fixed order, options, and a table of each CPU's data.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::header::{self, Header, Instance, id};
use super::input::{Bytes, Input};
use super::latency::LatencyText;
use super::options::selected_clock;
use super::salvage;

/// Each of the three labels fills ten bytes.
const LABEL: u64 = 10;
/// The list of clocks takes less than a hundred bytes.
const MAX_CLOCKS: u64 = 4096;

pub fn read(input: &mut Input<impl Bytes>, header: &mut Header) -> Result<()> {
    for part in id::HEADER_INFO..=id::CMDLINES {
        header.read_part(part, input)?;
    }
    header.machine.cpus = header::cpu_number(input)?;
    let others = read_options(input, header)?;
    // An option can have replaced the count, and then every table has that many entries.
    let cpus = header.machine.cpus;
    let mut seen = BTreeSet::from([input.position()]);
    let main = read_table(input, header, String::new(), cpus);
    for (offset, name) in others.into_iter().take(header::MAX_INSTANCES) {
        if !seen.insert(offset) {
            continue;
        }
        let read = input.seek(offset).and_then(|()| read_options(input, header));
        if let Err(error) = read.and_then(|_| read_table(input, header, name.clone(), cpus)) {
            tracing::warn!("the instance {name} is left out: {error:#}");
        }
    }
    match main {
        Err(error) if !header.instances.is_empty() => {
            tracing::warn!("the main buffer is left out: {error:#}");
            Ok(())
        }
        main => main,
    }
}

/// Reads the options, if any stand here. Gives the offset and the name of each instance in them.
fn read_options(input: &mut Input<impl Bytes>, header: &mut Header) -> Result<Vec<(u64, String)>> {
    let (start, mut instances) = (input.position(), Vec::new());
    if !input.bytes(LABEL)?.starts_with(b"options") {
        return input.seek(start).map(|()| instances);
    }
    while let option @ 1.. = input.number(2)? {
        let data = input.counted(4)?;
        header.apply(option, &data);
        if option == id::BUFFER
            && let Some(offset) = input.endian.u64(&data, 0)
        {
            let name = crate::text::printable(crate::text::until_nul(&data[8..]));
            instances.push((offset, name.into_owned()));
        }
    }
    Ok(instances)
}

fn read_table(
    input: &mut Input<impl Bytes>,
    header: &mut Header,
    name: String,
    cpus: u32,
) -> Result<()> {
    let (offset, label) = (input.position(), input.bytes(LABEL)?);
    if label.starts_with(b"latency") {
        let extent = input.position()..input.length();
        header.latency_text.get_or_insert(LatencyText { extent, compression: None });
        return Ok(());
    }
    ensure!(label.starts_with(b"flyrecord"), "there is no table of CPUs at byte {offset}");
    let mut instance = Instance { name, page_size: header.page_size, ..Instance::default() };
    for cpu in 0..cpus {
        instance.cpus.push((cpu, header::extent(input)?));
    }
    if let Some(in_option) = &header.clock_name {
        // Some versions wrote this list wrongly, or not at all.
        let (end_of_table, size) = (input.position(), input.number(8).unwrap_or(0));
        let clocks = if size <= MAX_CLOCKS { input.bytes(size).ok() } else { None };
        if clocks.is_none() {
            input.seek(end_of_table)?;
        }
        let clock = clocks.as_deref().map(selected_clock).filter(|clock| !clock.is_empty());
        instance.clock = clock.unwrap_or_else(|| in_option.clone());
    }
    // A CPU's entry is filled in after its data is written, unless the recorder was killed. Some
    // writers also leave that of an empty CPU blank.
    let filled = instance.cpus.iter().rposition(|(_, data)| data.start != 0).map_or(0, |at| at + 1);
    let start = instance.cpus[..filled].last().map_or(input.position(), |(_, data)| data.end);
    if filled < instance.cpus.len() && start < input.length() {
        instance.cpus.truncate(filled);
        salvage::find_cpus(input, start..input.length(), &mut instance);
    }
    header.add(instance)
}
