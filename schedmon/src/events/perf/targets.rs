//! The records in which perf says which CPUs and tasks it watched.

use super::wire::{RECORD_HEADER_SIZE, kind};
use crate::events::endian::Cursor;
use crate::events::{Endian, Extent, MAX_CPUS, Tasks};

/// These flags leave events out in ways that no record tells of.
const NARROWING_FLAGS: [&[u8]; 3] = [b"--filter", b"--cgroup", b"-G"];

/// What the header says about the recorder.
#[derive(Default)]
pub struct Recorder {
    pub online_cpus: u32,
    pub has_filter: bool,
}

impl Recorder {
    /// The command line's words are padded with NULs.
    pub fn read_command_line(&mut self, words: &[u8]) {
        let words = words.split(|&byte| byte == 0).take_while(|&word| word != b"--");
        let mut flags = words.filter_map(|word| word.split(|&byte| byte == b'=').next());
        self.has_filter = flags.any(|flag| NARROWING_FLAGS.contains(&flag));
    }

    /// Takes in a `THREAD_MAP` or a `CPU_MAP`.
    pub fn read_map(&self, record_kind: u32, record: &[u8], endian: Endian, extent: &mut Extent) {
        let body = &record[RECORD_HEADER_SIZE..];
        if record_kind == kind::THREAD_MAP {
            // A count comes before the first tid, which is -1 for all tasks.
            extent.tasks = match endian.u64(body, 8).map(|tid| tid as i32) {
                Some(0..) => Tasks::Some,
                Some(_) if self.has_filter => Tasks::Filtered,
                Some(_) => Tasks::All,
                None => Tasks::Unknown,
            };
        } else if let Some(mut cpus) = cpus(body, endian) {
            cpus.retain(|&cpu| cpu < MAX_CPUS);
            extent.lacks_cpus = (1..self.online_cpus as usize).contains(&cpus.len());
            extent.cpus = cpus;
        }
    }
}

/// The map is a list, a mask or a range.
fn cpus(map: &[u8], endian: Endian) -> Option<Vec<u32>> {
    let short = |offset| endian.u16(map, offset).map(u32::from);
    match short(0)? {
        0 => (0..short(2)? as usize).map(|place| short(4 + 2 * place)).collect(),
        1 => {
            let (count, size) = (short(2)?, short(4).filter(|size| [4, 8].contains(size))?);
            let mut mask = Cursor { rest: map.get(2 + size as usize..)?, endian };
            let mut cpus = Vec::new();
            for first in (0..count).map(|word| word * size * 8).take_while(|&cpu| cpu < MAX_CPUS) {
                let word = endian.unsigned(mask.take(size.into())?, 0, size as usize)?;
                cpus.extend((0..64).filter(|bit| word >> bit & 1 == 1).map(|bit| first + bit));
            }
            Some(cpus)
        }
        2 => Some((short(4)?..=short(6)?).collect()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_map_gives_its_cpus() {
        for map in [
            &[0, 0, 2, 0, 1, 0, 2, 0][..],
            &[1, 0, 1, 0, 4, 0, 6, 0, 0, 0],
            &[1, 0, 1, 0, 8, 0, 0, 0, 0, 0, 6, 0, 0, 0, 0, 0, 0, 0],
            &[2, 0, 0, 0, 1, 0, 2, 0],
        ] {
            assert_eq!(cpus(map, Endian::Little), Some(vec![1, 2]), "{map:?}");
        }
    }
}
