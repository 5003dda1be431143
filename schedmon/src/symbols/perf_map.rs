//! The names that a JIT compiler gives to its code, in `/tmp/perf-PID.map`.
//!
//! Node appends a line whenever it compiles or moves a function, and Java writes the whole file
//! again on request. Both reuse memory, so a later line wins over whatever it overlaps.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rangemap::RangeMap;

use super::files::Stamp;
use super::table::{BYTE_ORDER_MARK, hex};
use crate::model::Symbol;
use crate::text::printable;

/// Of a longer file, the oldest lines are forgotten.
const MAX_BYTES: u64 = 64 << 20;
/// A file that has grown, and still has this much of its old end, was appended to.
const TAIL_BYTES: usize = 4096;

#[derive(Default)]
pub struct PerfMap {
    /// Each function's start and name.
    functions: RangeMap<u64, (u64, Arc<str>)>,
    stamp: Option<Stamp>,
    /// The part of the file whose whole lines have been read.
    start: u64,
    end: u64,
    tail: Vec<u8>,
}

impl PerfMap {
    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        self.functions.get(&address).map(|(start, name)| (name.clone(), address - start))
    }

    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    /// Reads what has changed since the last call.
    pub fn update(&mut self, file: &File) -> Option<()> {
        let stamp = Stamp::of(file).filter(|&stamp| Some(stamp) != self.stamp)?;
        if !self.is_continued_by(file, stamp) || stamp.bytes - self.start > MAX_BYTES {
            // Half of the limit leaves room for the file to grow before it is read anew.
            let start = if stamp.bytes > MAX_BYTES { stamp.bytes - MAX_BYTES / 2 } else { 0 };
            *self = Self { start, end: start, ..Self::default() };
        }
        let mut text = vec![0; (stamp.bytes - self.end) as usize];
        file.read_exact_at(&mut text, self.end).ok()?;
        let begins_inside_a_line = self.start > 0 && self.end == self.start;
        let lines =
            text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&text).split(|&byte| byte == b'\n');
        for line in lines.skip(begins_inside_a_line.into()) {
            self.add(line);
        }
        // A last line that lacks its end may be half written, so it will be read again.
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.tail.extend(&text[whole.saturating_sub(TAIL_BYTES)..whole]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        (self.stamp, self.end) = (Some(stamp), self.end + whole as u64);
        Some(())
    }

    fn is_continued_by(&self, file: &File, now: Stamp) -> bool {
        let mut tail = vec![0; self.tail.len()];
        self.stamp.is_some_and(|before| before.inode == now.inode && before.bytes < now.bytes)
            && file.read_exact_at(&mut tail, self.end - self.tail.len() as u64).is_ok()
            && tail == self.tail
    }

    /// A line is `START SIZE NAME`.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let (start, rest) = first_number(line.trim_ascii())?;
        let (size, name) = first_number(rest).filter(|&(size, _)| size > 0)?;
        self.functions.insert(start..start.checked_add(size)?, (start, printable(name).into()));
        Some(())
    }
}

fn first_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    Some((hex(word)?, rest.trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, SeekFrom, Write};
    use std::time::SystemTime;

    use super::*;

    fn names<const N: usize>(map: &mut PerfMap, file: &File, addresses: [u64; N]) -> [String; N] {
        map.update(file);
        let text = |(name, offset)| format!("{name}+{offset}");
        addresses.map(|address| map.symbol(address).map(text).unwrap_or_default())
    }

    #[test]
    fn a_later_line_wins_over_all_that_it_overlaps_and_a_half_written_one_is_read_again() {
        let (mut map, mut file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        write!(file, "\u{feff}102 8 old\r\n0x200\t0x10  other one\n300 0 empty\n").unwrap();
        assert_eq!(names(&mut map, &file, [0x104, 0x201, 0x300]), ["old+2", "other one+1", ""]);
        write!(file, "100 10 ne").unwrap();
        map.update(&file);
        writeln!(file, "w\nffffffffffffffff 2 past the end").unwrap();
        assert_eq!(names(&mut map, &file, [0x104, 0x201]), ["new+4", "other one+1"]);
    }

    #[test]
    fn a_file_that_is_written_anew_replaces_all_names_whatever_its_size() {
        let (mut map, file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        let versions = [
            ("100 8 a\n200 8 b\n", ["a+0", "b+0"]),
            ("100 8 c\n200 8 b\n", ["c+0", "b+0"]),
            ("100 8 longer than before\n", ["longer than before+0", ""]),
            ("200 8 d", ["", "d+0"]),
        ];
        for (second, (text, expected)) in (1..).zip(versions) {
            file.set_len(0).unwrap();
            file.write_all_at(text.as_bytes(), 0).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(second))
                .unwrap();
            assert_eq!(names(&mut map, &file, [0x100, 0x200]), expected);
        }
    }

    #[test]
    fn past_the_limit_the_newest_lines_are_kept() {
        let (mut map, mut file) = (PerfMap::default(), tempfile::tempfile().unwrap());
        writeln!(file, "100 8 old\n200 8 oldest").unwrap();
        map.update(&file);
        file.seek(SeekFrom::Start(MAX_BYTES)).unwrap();
        writeln!(file, "\n100 8 new").unwrap();
        assert_eq!(names(&mut map, &file, [0x100, 0x200]), ["new+0", ""]);
        assert!(map.bytes() <= MAX_BYTES);
    }
}
