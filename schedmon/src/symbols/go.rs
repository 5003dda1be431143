//! The table of functions that Go's runtime needs, and that `-ldflags='-s -w'` therefore leaves.
//!
//! This reads the 64-bit layout of Go 1.18 and later, which `runtime/symtab.go` defines.

use std::ops::Range;

use object::{Object, ObjectSection};

use crate::model::Symbol;
use crate::text::{printable, until_nul};

/// Every Go program has this section.
pub const MARK: &str = ".go.buildinfo";
/// The first three may hold the table. Before Go 1.26, the system's linker merges that of a
/// position-independent program with other data.
pub const SECTIONS: [&str; 6] =
    [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro", MODULE, ".rela", ".rela.dyn"];
/// From Go 1.26 this section has the address of the code, which the table's header had before.
const MODULE: &str = ".go.module";
const MODULE_TEXT: usize = 22 * 8;

/// Where the header has each of its words.
mod header {
    pub const FUNCTION_COUNT: usize = 8;
    pub const TEXT: usize = 24;
    pub const NAMES: usize = 32;
    pub const VALUES: usize = 56;
    pub const FUNCTIONS: usize = 64;
}

/// Where a function's record has its name, and the size of its frame at each instruction.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;

/// Where a program's table is.
pub struct GoTable {
    section: &'static str,
    start: usize,
    /// The address that functions are counted from.
    text: u64,
}

pub struct Function<'a> {
    table: &'a [u8],
    record: &'a [u8],
    /// How far into it the address lies that it was found by.
    offset: u64,
}

impl GoTable {
    pub fn find(elf: &object::File) -> Option<Self> {
        elf.section_by_name(MARK)?;
        SECTIONS[..3].iter().find_map(|&section| {
            let words = elf.section_by_name(section)?.data().ok()?.as_chunks::<8>().0;
            let is_header =
                |word: &[u8; 8]| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]);
            let start = 8 * words.iter().position(is_header)?;
            let text = pointer(elf, MODULE, MODULE_TEXT)
                .or_else(|| pointer(elf, section, start + header::TEXT))?;
            Some(Self { section, start, text })
        })
    }

    pub fn function<'a>(&self, elf: &object::File<'a>, address: u64) -> Option<Function<'a>> {
        let table = elf.section_by_name(self.section)?.data().ok()?.get(self.start..)?;
        let functions = part(table, header::FUNCTIONS)?;
        // Each entry is a function's start and the place of its record. One more marks the end.
        let count = u64_at(table, header::FUNCTION_COUNT)? as usize;
        let entries = functions.as_chunks::<8>().0.get(..=count)?;
        let address = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let next = entries.partition_point(|entry| u32_at(entry, 0) <= Some(address));
        let entry = entries[..count].get(next.checked_sub(1)?)?;
        let record = functions.get(u32_at(entry, 4)? as usize..)?;
        Some(Function { table, record, offset: address.checked_sub(u32_at(entry, 0)?)?.into() })
    }
}

impl Function<'_> {
    pub fn symbol(&self) -> Option<Symbol> {
        let name = part(self.table, header::NAMES)?.get(u32_at(self.record, NAME)? as usize..)?;
        Some((printable(until_nul(name)).into(), self.offset))
    }

    /// Whether it has yet to push a frame, or has popped it. Those that make system calls never
    /// have one, so following frame pointers would miss their callers.
    pub fn is_frameless(&self) -> bool {
        let mut sizes = self.frame_sizes().into_iter().flatten();
        sizes.find(|(code, _)| code.contains(&self.offset)).is_some_and(|(_, size)| size == 0)
    }

    /// The table holds pairs of a change in the size, in zigzag form, and a number of instructions.
    fn frame_sizes(&self) -> Option<impl Iterator<Item = (Range<u64>, i64)>> {
        let start = u32_at(self.record, FRAME_SIZES).filter(|&start| start != 0)?;
        let pairs = part(self.table, header::VALUES)?.get(start as usize..)?;
        let mut pairs = gimli::EndianSlice::new(pairs, gimli::LittleEndian);
        let mut number = move || gimli::leb128::read::unsigned(&mut pairs).ok();
        let (instruction_bytes, mut end, mut size) = (u64::from(self.table[6]), 0_u64, -1_i64);
        Some(std::iter::from_fn(move || {
            let change = number().filter(|&change| change != 0)?;
            size = size.checked_add((change >> 1) as i64 ^ -((change & 1) as i64))?;
            let start = end;
            end = end.checked_add(number()?.checked_mul(instruction_bytes)?)?;
            Some((start..end, size))
        }))
    }
}

/// A pointer in a section. Some linkers leave it zero, for the loader to fill in.
fn pointer(elf: &object::File, section: &str, offset: usize) -> Option<u64> {
    let section = elf.section_by_name(section)?;
    u64_at(section.data().ok()?, offset).filter(|&pointer| pointer != 0).or_else(|| {
        let place = section.address().checked_add(offset as u64)?;
        let (_, relocation) = elf.dynamic_relocations()?.find(|&(at, _)| at == place)?;
        Some(relocation.addend() as u64)
    })
}

/// The part of the table that a word of its header points to.
fn part(table: &[u8], word: usize) -> Option<&[u8]> {
    table.get(u64_at(table, word)? as usize..)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
}
