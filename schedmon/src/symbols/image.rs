//! A private copy of the parts of an ELF file that name and unwind its code.
//!
//! Parsers want a mapping, and touching a mapped file that somebody has shrunk raises SIGBUS. So
//! they get a file in memory that only this process has. It is as long as the original, and has
//! holes in place of the code, the data and the DWARF.

use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::path::PathBuf;

use lzma_rust2::XzReader;
use memmap2::{Mmap, MmapMut};
use nix::sys::memfd::{MFdFlags, memfd_create};
use object::elf::{FileHeader32, FileHeader64, SHT_NOTE};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, FileKind, Object, ObjectSection};

use super::files::path_of;
use super::go;

/// The most that is copied from one file. Chromium's symbols and tables take a fifth of it.
const MAX_BYTES: u64 = 1 << 30;
const SECTIONS: [&str; 8] = [
    ".symtab",
    ".strtab",
    ".dynsym",
    ".dynstr",
    ".eh_frame",
    ".eh_frame_hdr",
    ".gnu_debuglink",
    MINI_DEBUG_INFO,
];
/// An ELF file with the symbols of local functions, packed with xz.
const MINI_DEBUG_INFO: &str = ".gnu_debugdata";
/// Its name in the copy. blazesym would unpack it with no limit on its size.
const HIDDEN_MINI_DEBUG_INFO: &str = "_gnu_debugdata";
const MAX_UNPACKED_BYTES: u32 = 256 << 20;

pub struct Image {
    file: File,
    memory: Mmap,
    copied: u64,
}

impl Image {
    /// Gives `None` for what is not an ELF file, or is cut short.
    pub fn copy(mut source: impl Read + Seek) -> Option<Self> {
        let file = File::from(memfd_create("schedmon-symbols", MFdFlags::MFD_CLOEXEC).ok()?);
        file.set_len(source.seek(SeekFrom::End(0)).ok()?).ok()?;
        // SAFETY: no other process has this file, and its length never changes.
        let memory = unsafe { MmapMut::map_mut(&file) }.ok()?;
        let mut copier = Copier { source, memory, copied: 0 };
        copier.copy((0, size_of::<FileHeader64<Endianness>>() as u64))?;
        match FileKind::parse(&*copier.memory).ok()? {
            FileKind::Elf32 => copier.copy_elf::<FileHeader32<Endianness>>(),
            FileKind::Elf64 => copier.copy_elf::<FileHeader64<Endianness>>(),
            _ => None,
        }?;
        Some(Self { file, copied: copier.copied, memory: copier.memory.make_read_only().ok()? })
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.memory).ok()
    }

    /// A name for the copy, for libraries that take only paths.
    pub fn path(&self) -> PathBuf {
        path_of(&self.file)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> u64 {
        self.copied
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.elf()?.build_id().ok()?
    }

    /// perf keeps 20 bytes of an id, and its older versions pad a shorter one with zeroes.
    pub fn is_build(&self, id: &[u8]) -> bool {
        let padded = |id: &[u8]| std::array::from_fn::<_, 20, _>(|at| *id.get(at).unwrap_or(&0));
        self.build_id().is_some_and(|own| padded(own) == padded(id))
    }

    /// The symbols that Fedora and RHEL leave in a stripped binary.
    pub fn mini_debug_info(&self) -> Option<Self> {
        let packed = self.elf()?.section_by_name(HIDDEN_MINI_DEBUG_INFO)?.data().ok()?;
        let reader = XzReader::new_mem_limit(packed, false, MAX_UNPACKED_BYTES >> 10);
        let mut unpacked = Vec::new();
        reader.take(MAX_UNPACKED_BYTES.into()).read_to_end(&mut unpacked).ok()?;
        Self::copy(Cursor::new(unpacked))
    }
}

struct Copier<R> {
    source: R,
    memory: MmapMut,
    copied: u64,
}

impl<R: Read + Seek> Copier<R> {
    fn copy(&mut self, (start, length): (u64, u64)) -> Option<()> {
        self.copied = self.copied.checked_add(length).filter(|&total| total <= MAX_BYTES)?;
        let place = self.memory.get_mut(start as usize..)?.get_mut(..length as usize)?;
        self.source.seek(SeekFrom::Start(start)).ok()?;
        self.source.read_exact(place).ok()
    }

    /// Each step reads from the copy where the next one's bytes are.
    fn copy_elf<Header: FileHeader<Endian = Endianness>>(&mut self) -> Option<()> {
        let header = *Header::parse(&*self.memory).ok()?;
        let endian = header.endian().ok()?;
        let length = |count: u16, size: u16| u64::from(count) * u64::from(size);
        let segments = length(header.e_phnum(endian), header.e_phentsize(endian));
        self.copy((header.e_phoff(endian).into(), segments))?;
        let sections = length(header.e_shnum(endian), header.e_shentsize(endian));
        if sections == 0 {
            return Some(());
        }
        self.copy((header.e_shoff(endian).into(), sections))?;
        let sections = header.section_headers(endian, &*self.memory).ok()?;
        let names = sections.get(usize::from(header.e_shstrndx(endian)))?.file_range(endian)?;
        self.copy(names)?;

        let sections = header.sections(endian, &*self.memory).ok()?;
        let named = |name: &str| Some(sections.section_by_name(endian, name.as_bytes())?.1);
        let is_go = named(go::MARK).is_some();
        let wanted = SECTIONS.into_iter().chain(go::SECTIONS.into_iter().filter(|_| is_go));
        let notes = sections.iter().filter(|section| section.sh_type(endian) == SHT_NOTE);
        let ranges: Vec<_> =
            wanted.filter_map(named).chain(notes).filter_map(|it| it.file_range(endian)).collect();
        if let Some(name) = named(MINI_DEBUG_INFO).map(|section| section.sh_name(endian)) {
            self.memory[names.0 as usize + name as usize] = HIDDEN_MINI_DEBUG_INFO.as_bytes()[0];
        }
        ranges.into_iter().try_for_each(|range| self.copy(range))
    }
}
