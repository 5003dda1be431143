//! Finding each CPU's data in a file that ends before it says where that is.
//!
//! The CPUs follow each other, each from the start of a page. One that recorded nothing takes no
//! room, so those after it get too low a number.

use std::ops::Range;

use anyhow::Result;

use super::header::Instance;
use super::input::{Bytes, Input};
use crate::events::MAX_CPUS;

/// Appends the CPUs whose data lies in `within`.
pub fn find_cpus(input: &mut Input<impl Bytes>, within: Range<u64>, instance: &mut Instance) {
    let end = within.end.min(input.length());
    let aligned = |offset: u64| offset.min(end).next_multiple_of(instance.page_size);
    let mut start = aligned(within.start);
    while start < end && instance.cpus.len() < MAX_CPUS as usize {
        let cpu_end = match instance.compression {
            Some(_) => end_of_chunks(input, start),
            None => end_of_pages(input, start..end, instance.page_size),
        };
        let cpu_end = cpu_end.unwrap_or(within.end).min(within.end);
        instance.cpus.push((instance.cpus.len() as u32, start..cpu_end));
        start = aligned(cpu_end);
    }
    tracing::warn!(
        "the recording stops at byte {} without its table of CPUs; their data was found by \
         searching, so later CPUs may be missing, and an empty one lowers the numbers after it",
        input.length()
    );
}

fn end_of_chunks(input: &mut Input<impl Bytes>, start: u64) -> Result<u64> {
    input.seek(start)?;
    let chunks = input.number(4)?;
    anyhow::ensure!(chunks > 0, "the count is filled in after the chunks are written");
    for _ in 0..chunks {
        let (packed, _plain) = (input.number(4)?, input.number(4)?);
        input.seek(input.position() + packed)?;
    }
    Ok(input.position())
}

/// The next CPU begins where time runs backwards.
fn end_of_pages(input: &mut Input<impl Bytes>, within: Range<u64>, page_size: u64) -> Result<u64> {
    let mut latest = 0;
    for page in within.step_by(page_size as usize) {
        input.seek(page)?;
        let stamp = input.number(8)?;
        if stamp < latest {
            return Ok(page);
        }
        latest = stamp;
    }
    anyhow::bail!("this is the last CPU")
}
