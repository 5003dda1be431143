//! Names for the kernel's and its modules' addresses.

use std::fs::{self, File};
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use blazesym::inspect::Inspector;
use blazesym::inspect::source::{Elf, Source};

use super::image::Image;
use super::name_stack;
use super::table::{Entry, LARGEST_KERNEL_SYMBOL, SymbolTable};
use super::unwind::Position;
use crate::model::Frame;
use crate::text::printable;

/// Ten times the kallsyms of a kernel with every module loaded.
const MAX_KALLSYMS_BYTES: u64 = 512 << 20;

pub struct Kernel {
    /// The running kernel's is read at first use.
    table: OnceLock<SymbolTable>,
    /// A symbol, and its address on the boot that the addresses come from.
    anchor: Option<(String, u64)>,
    /// How far the addresses lie above the table's.
    slide: OnceLock<u64>,
    image: Arc<str>,
}

impl Kernel {
    pub fn running() -> Self {
        let image = Frame::KERNEL.into();
        Self { table: OnceLock::new(), anchor: None, slide: OnceLock::new(), image }
    }

    /// From the text of /proc/kallsyms, such as a recording carries.
    pub fn from_kallsyms(text: &[u8]) -> Self {
        Self { table: SymbolTable::from_kallsyms(text).into(), ..Self::running() }
    }

    pub fn from_kallsyms_file(path: &Path) -> Result<Self> {
        let mut text = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_KALLSYMS_BYTES).read_to_end(&mut text))
            .with_context(|| format!("cannot read the kallsyms file {}", path.display()))?;
        let kernel = Self::from_kallsyms(&text);
        ensure!(
            (text.len() as u64) < MAX_KALLSYMS_BYTES && !kernel.table().is_empty(),
            "{} is not a list of kernel addresses; make one as root with `cat /proc/kallsyms`",
            path.display()
        );
        Ok(kernel)
    }

    pub fn from_vmlinux(path: &Path) -> Result<Self> {
        let remedy = "give an uncompressed vmlinux with symbols, or use --kallsyms";
        let failure = || format!("cannot read symbols from {}; {remedy}", path.display());
        let image = Image::copy(File::open(path).with_context(failure)?).with_context(failure)?;
        let mut entries = Vec::new();
        let source = Source::Elf(Elf { debug_syms: false, ..Elf::new(image.path()) });
        let read = Inspector::new().for_each(&source, |symbol| {
            let size = symbol.size.filter(|&size| size > 0);
            entries.push(Entry {
                start: symbol.addr,
                size: size.map_or(LARGEST_KERNEL_SYMBOL, |size| size as u64),
                name: printable(symbol.name.as_bytes()).into(),
                module: None,
            });
            ControlFlow::Continue(())
        });
        read.with_context(failure)?;
        ensure!(!entries.is_empty(), "{} has no symbols; {remedy}", path.display());
        Ok(Self { table: SymbolTable::new(entries).into(), ..Self::running() })
    }

    /// Says that `symbol` (perf records `_text`) was at `address`: each boot moves the kernel.
    pub fn relocate(&mut self, symbol: &str, address: u64) {
        self.anchor = (address != 0).then(|| (symbol.into(), address));
        self.slide.take();
    }

    /// The function or variable that holds `address`.
    pub fn frame(&self, address: u64) -> Frame {
        let linked = address.wrapping_sub(self.slide());
        // Modules move on their own, so another boot's table says nothing about them.
        match self.table().find(linked).filter(|entry| entry.module.is_none() || linked == address)
        {
            Some(entry) => {
                let module = entry.module.as_ref().unwrap_or(&self.image).clone();
                Frame::new(address, Some(entry.symbol(linked)), Some(module))
            }
            None => Frame::bare(address),
        }
    }

    /// Names a call chain, given and returned innermost frame first.
    pub fn stack(&self, addresses: &[u64]) -> Vec<Frame> {
        name_stack(Position::of_chain(addresses), |address| self.frame(address))
    }

    fn slide(&self) -> u64 {
        let slide = |(symbol, address): &(String, u64)| {
            Some(address.wrapping_sub(self.table().address_of(symbol)?))
        };
        *self.slide.get_or_init(|| self.anchor.as_ref().and_then(slide).unwrap_or(0))
    }

    fn table(&self) -> &SymbolTable {
        self.table.get_or_init(|| {
            let table = SymbolTable::from_kallsyms(&fs::read("/proc/kallsyms").unwrap_or_default());
            if table.is_empty() {
                tracing::warn!(
                    "kernel frames have no names, since /proc/kallsyms hides its addresses; \
                     run with CAP_SYSLOG and kernel.kptr_restrict below 2"
                );
            }
            table
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KALLSYMS: &str = "\u{feff}ffffffff81000000 T _text\r\n\
        ffffffff81000100 t dies\r\nffffffff81000200 T schedule\r\n\
        ffffffffc0000000 t xfs_ilock\t[xfs]\r\n";

    #[test]
    fn frames_name_their_module_and_a_return_address_its_caller() {
        let kernel = Kernel::from_kallsyms(KALLSYMS.as_bytes());
        let stack = kernel.stack(&[0xffff_ffff_c000_0010, 0xffff_ffff_8100_0200, 0x1000]);
        assert_eq!(
            stack.iter().map(Frame::to_string).collect::<Vec<_>>(),
            [
                "ffffffffc0000010 xfs_ilock+0x10 ([xfs])",
                "ffffffff81000200 dies+0x100 ([kernel])",
                "            1000 [unknown] ([unknown])"
            ]
        );
    }

    #[test]
    fn another_boot_s_addresses_are_moved_but_its_modules_are_not_guessed() {
        let mut kernel = Kernel::from_kallsyms(KALLSYMS.as_bytes());
        kernel.relocate("_text", 0xffff_ffff_8200_0000);
        assert_eq!(kernel.frame(0xffff_ffff_8200_0204).name(), "schedule");
        assert_eq!(kernel.frame(0xffff_ffff_c100_0010).function, None);
    }

    #[test]
    fn an_elf_file_serves_as_a_vmlinux() {
        let kernel = Kernel::from_vmlinux(Path::new("/proc/self/exe")).unwrap();
        let main = kernel.table().address_of("main").unwrap();
        assert_eq!(kernel.frame(main + 1).name(), "main");
    }
}
