//! The folder of `perf record --threads`, which has a file of records for each CPU's ring.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::decoder::Decoder;
use super::frames::{Frames, Step};
use super::wire::kind;
use crate::events::{Endian, Input, MAX_CPUS};

/// The files have no rounds of their own. Each is nearly in order, so short ones will do.
const ROUND_SIZE: usize = 4 << 20;

/// Reads the files side by side.
pub struct Threads {
    files: Vec<Frames>,
    /// The time of each file's current record, the file's place, and the record's kind. Before the
    /// first record that is zero, which the decoder ignores.
    next: BinaryHeap<Reverse<(u64, usize, u32)>>,
}

impl Threads {
    /// `header` is the path of the file named `data`, and `like` is that file.
    pub fn open(header: &Path, like: &Input, endian: Endian) -> Result<Self> {
        let paths = (0..MAX_CPUS).map(|number| header.with_file_name(format!("data.{number}")));
        let files = paths
            .take_while(|path| path.is_file())
            .map(|path| Ok(Frames::new(like.open_sibling(&path)?, endian, 0, None)))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            !files.is_empty(),
            "`perf record --threads` keeps its events in data.0, data.1 and so on, and those are \
             not beside it; copy the whole folder"
        );
        Ok(Self { next: (0..files.len()).map(|place| Reverse((0, place, 0))).collect(), files })
    }

    /// Fills a round of the decoder's queue, and returns whether there is more.
    pub fn read_round(&mut self, decoder: &mut Decoder) -> bool {
        while decoder.queue.round_size() < ROUND_SIZE {
            let Some(Reverse((_, place, record_kind))) = self.next.pop() else { return false };
            let file = &mut self.files[place];
            decoder.accept(record_kind, file.record());
            match next_of_kernel(file) {
                Ok(None) => {}
                Ok(Some(next)) => {
                    self.next.push(Reverse((decoder.time_of(next, file.record()), place, next)));
                }
                Err(error) => {
                    let (name, byte) = (&file.input.name, file.position());
                    tracing::warn!(
                        "{name} stops at byte {byte}: {error:#}; all before that was read"
                    );
                }
            }
        }
        true
    }
}

/// Steps to the next record that the kernel wrote, and gives its kind.
fn next_of_kernel(file: &mut Frames) -> Result<Option<u32>> {
    loop {
        match file.advance()? {
            Step::Record(record_kind @ ..kind::HEADER_ATTR) => return Ok(Some(record_kind)),
            Step::Record(_) | Step::Silence => {}
            Step::End => return Ok(None),
        }
    }
}
