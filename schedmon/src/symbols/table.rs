//! The kernel's symbols, by address.

use std::sync::Arc;

use crate::model::Symbol;
use crate::text::printable;

pub struct Entry {
    pub start: u64,
    pub size: u64,
    pub name: Arc<str>,
    pub module: Option<Arc<str>>,
}

/// Sorted by address.
#[derive(Default)]
pub struct SymbolTable(Vec<Entry>);

/// kallsyms gives no sizes. An address this far past the nearest symbol is not in it.
pub const LARGEST_KERNEL_SYMBOL: u64 = 1 << 20;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

impl SymbolTable {
    /// Of entries at one address the last wins, as kallsyms lists section markers before the
    /// function that they coincide with.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|entry| entry.start);
        Self(entries)
    }

    /// Lines of `ADDRESS TYPE NAME [MODULE]`. Hidden addresses read as zero, and are left out.
    pub fn from_kallsyms(text: &[u8]) -> Self {
        let parse = |line: &[u8]| {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let start = hex(words.next()?).filter(|&start| start != 0)?;
            let name = printable(words.nth(1)?).into();
            let module = words.next().map(|module| printable(module).into());
            Some(Entry { start, size: LARGEST_KERNEL_SYMBOL, name, module })
        };
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        Self::new(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<&Entry> {
        let below = &self.0[..self.0.partition_point(|entry| entry.start <= address)];
        below.last().filter(|entry| address - entry.start < entry.size)
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|entry| &*entry.name == name).map(|entry| entry.start)
    }
}

impl Entry {
    pub fn symbol(&self, address: u64) -> Symbol {
        (self.name.clone(), address - self.start)
    }
}

pub fn hex(word: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
}
