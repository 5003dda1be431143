//! The starts that never ended, summed by where they came from.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::pairs::Pairs;
use super::saved::Saved;
use crate::model::Frame;
use crate::text::printable;

#[derive(Serialize)]
#[serde(tag = "type", rename = "outstanding")]
pub struct Site<'a> {
    event: &'a str,
    comm: String,
    pid: i32,
    /// This is `None` for a start that has no size.
    bytes: Option<u128>,
    count: u64,
    stack: Vec<Frame>,
}

/// Returns the largest site first. `frames` names the stack of a saved event.
pub fn sites(
    pairs: &Pairs,
    mut frames: impl FnMut(&Saved) -> Vec<Frame>,
) -> impl Iterator<Item = Site<'_>> {
    let mut sums = FxHashMap::default();
    for start in pairs.starts.open().filter(|start| pairs.roles[start.index].reports_outstanding) {
        let Some(saved) = start.saved.as_deref() else { continue };
        let place = (saved.index, saved.pid, saved.comm(), saved.stack());
        let (bytes, count, _) = sums.entry(place).or_insert((0, 0, saved));
        *bytes += u128::from(start.bytes);
        *count += 1;
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_unstable_by_key(|&(bytes, count, saved)| {
        std::cmp::Reverse((bytes, count, saved.time))
    });
    sums.into_iter().map(move |(bytes, count, saved)| {
        let role = &pairs.roles[saved.index];
        Site {
            event: &role.name,
            comm: printable(saved.comm()).into_owned(),
            pid: saved.pid as i32,
            bytes: role.size.is_some().then_some(bytes),
            count,
            stack: frames(saved),
        }
    })
}

impl Site<'_> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { event, comm, pid, count, .. } = self;
        match self.bytes {
            Some(bytes) => write!(out, "{bytes} bytes outstanding in {count} starts")?,
            None => write!(out, "{count} starts outstanding")?,
        }
        writeln!(out, " of {event} by {comm}[{pid}]")?;
        self.stack.iter().try_for_each(|frame| writeln!(out, "\t{frame}"))?;
        writeln!(out)
    }
}
