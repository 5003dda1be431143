//! Symbols that come as lines of text: kallsyms, and the perf maps that JIT compilers write.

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

impl SymbolTable {
    /// Of entries at one address the last wins: a JIT appends when it reuses memory, and kallsyms
    /// lists section markers before the function that they coincide with.
    pub fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|entry| entry.start);
        Self(entries)
    }

    /// Lines of `ADDRESS TYPE NAME [MODULE]`. Hidden addresses read as zero, and are left out.
    pub fn from_kallsyms(text: &[u8]) -> Self {
        Self::from_lines(text, |line| {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let start = hex(words.next()?).filter(|&start| start != 0)?;
            let name = printable(words.nth(1)?).into();
            let module = words.next().map(|module| printable(module).into());
            Some(Entry { start, size: LARGEST_KERNEL_SYMBOL, name, module })
        })
    }

    /// Lines of `START SIZE NAME`.
    pub fn from_perf_map(text: &[u8]) -> Self {
        Self::from_lines(text, |line| {
            let mut words = line.splitn(3, |&byte| byte == b' ');
            let (start, size) = (hex(words.next()?)?, hex(words.next()?)?);
            Some(Entry { start, size, name: printable(words.next()?).into(), module: None })
        })
    }

    fn from_lines(text: &[u8], parse: impl Fn(&[u8]) -> Option<Entry>) -> Self {
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let lines = text.split(|&byte| byte == b'\n');
        Self::new(lines.filter_map(|line| parse(line.trim_ascii())).collect())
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

fn hex(word: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
}
