//! One executable or library, and its separate debug file.

use std::cell::OnceCell;
use std::fmt::Write;
use std::fs::File;
use std::path::{Path, PathBuf};

use blazesym::helper::{ElfResolver, read_elf_build_id};
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer, TranslateFileOffset};
use rustc_hash::FxHashMap;

use super::files::{Root, path_of};
use super::frame::Symbol;
use crate::text::printable;

/// Answers remembered for each binary.
const MAX_ANSWERS: usize = 8192;

pub struct Binary {
    file: File,
    roots: Vec<Root>,
    layout: ElfResolver,
    /// Looked for when the binary's own symbols first fail.
    debug_file: OnceCell<Option<File>>,
    /// Its own, so that everything parsed goes when the binary does.
    library: Symbolizer,
    answers: FxHashMap<u64, Option<Symbol>>,
}

impl Binary {
    pub fn new(file: File, _path: &Path, roots: Vec<Root>) -> Option<Self> {
        let layout = ElfResolver::open_with_debug_dirs(path_of(&file), [""; 0]).ok()?;
        let library = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_code_info(false)
            .enable_inlined_fns(false)
            .build();
        let (debug_file, answers) = Default::default();
        Some(Self { file, roots, layout, debug_file, library, answers })
    }

    pub fn symbol(&mut self, file_offset: u64) -> Option<Symbol> {
        if let Some(answer) = self.answers.get(&file_offset) {
            return answer.clone();
        }
        let address = self.layout.file_offset_to_virt_offset(file_offset).ok()??;
        let answer = self.look_up(&self.file, address).or_else(|| {
            self.look_up(self.debug_file.get_or_init(|| self.find_debug_file()).as_ref()?, address)
        });
        if self.answers.len() == MAX_ANSWERS {
            self.answers.clear();
        }
        self.answers.insert(file_offset, answer.clone());
        answer
    }

    fn look_up(&self, file: &File, address: u64) -> Option<Symbol> {
        let source = Source::Elf(Elf { debug_syms: false, ..Elf::new(path_of(file)) });
        let found = self.library.symbolize_single(&source, Input::VirtOffset(address)).ok()?;
        found
            .as_sym()
            .map(|symbol| (printable(symbol.name.as_bytes()).into(), symbol.offset as u64))
    }

    fn find_debug_file(&self) -> Option<File> {
        let id = read_elf_build_id(&path_of(&self.file)).ok()??;
        let (first, rest) = id.split_first()?;
        let mut path = format!("/usr/lib/debug/.build-id/{first:02x}/");
        for byte in rest {
            let _ = write!(path, "{byte:02x}");
        }
        let path = PathBuf::from(path + ".debug");
        self.roots.iter().find_map(|root| root.open(&path))
    }
}
