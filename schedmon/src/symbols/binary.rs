//! One executable or library, and the files that have its symbols.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};
use object::{Object, ObjectSegment};
use rustc_hash::FxHashMap;

use super::debug_file;
use super::debuginfod::Debuginfod;
use super::files::{Root, Stamp};
use super::go::GoTable;
use super::image::Image;
use super::registers::IS_ARM64;
use super::rule::Rule;
use crate::model::Symbol;
use crate::text::printable;

/// Names, and unwinding rules, remembered for each binary.
const MAX_ANSWERS: usize = 8192;

pub struct Binary {
    image: Image,
    /// The file of a live process, and how it was before it was copied.
    original: Option<(File, Stamp)>,
    path: PathBuf,
    roots: Vec<Root>,
    go: Option<GoTable>,
    /// Sources of more symbols, the best last. Each is tried once, when those before it have failed.
    untried: Vec<DebugSource>,
    debug_images: Vec<Image>,
    /// Its own, so that everything parsed goes when the binary does.
    library: Symbolizer,
    symbols: Answers<Symbol>,
    rules: Answers<Rc<Rule>>,
}

enum DebugSource {
    DebugFile,
    MiniDebugInfo,
    Server,
}

/// By file offset.
type Answers<T> = FxHashMap<u64, Option<T>>;

impl Binary {
    /// `path` is the file's own under one of `roots`, where its debug file may be too.
    pub fn new(
        image: Image,
        original: Option<(File, Stamp)>,
        path: &Path,
        roots: Vec<Root>,
    ) -> Self {
        Self {
            go: image.elf().and_then(|elf| GoTable::find(&elf)),
            image,
            original,
            path: path.into(),
            roots,
            untried: vec![DebugSource::Server, DebugSource::MiniDebugInfo, DebugSource::DebugFile],
            debug_images: Vec::new(),
            library: Symbolizer::builder().enable_auto_reload(false).build(),
            symbols: Answers::default(),
            rules: Answers::default(),
        }
    }

    /// A `cp` over a program that has exited does that.
    pub fn was_rewritten(&self) -> bool {
        self.original.as_ref().is_some_and(|(file, stamp)| Stamp::of(file) != Some(*stamp))
    }

    /// The memory that its copies take.
    pub fn bytes(&self) -> u64 {
        self.debug_images.iter().chain([&self.image]).map(Image::bytes).sum()
    }

    pub fn symbol(&mut self, offset: u64, servers: &mut Debuginfod) -> Option<Symbol> {
        if let Some(known) = self.symbols.get(&offset) {
            return known.clone();
        }
        let mut symbol = self.look_up(offset);
        while symbol.is_none()
            && let Some(source) = self.untried.pop()
        {
            let image = self.load(&source, servers);
            self.debug_images.extend(image);
            symbol = self.look_up(offset);
        }
        remember(&mut self.symbols, offset, symbol)
    }

    /// How to find the caller of the code at `offset`.
    pub fn rule(&mut self, offset: u64) -> Option<Rc<Rule>> {
        if let Some(known) = self.rules.get(&offset) {
            return known.clone();
        }
        let (elf, address) = self.locate(offset)?;
        let rule = match self.go.as_ref().and_then(|go| go.function(&elf, address)) {
            Some(function) if function.is_frameless() => Some(Rule::frameless()),
            Some(_) => Some(Rule::frame_pointer()),
            None if IS_ARM64 && self.path.as_os_str() == "[vdso]" => {
                Rule::from_vdso(&elf, address).or_else(|| Rule::from_eh_frame(&elf, address))
            }
            None => Rule::from_eh_frame(&elf, address),
        };
        remember(&mut self.rules, offset, rule.map(Rc::new))
    }

    /// The address that the linker gave to a place in the file.
    fn locate(&self, offset: u64) -> Option<(object::File<'_>, u64)> {
        let elf = self.image.elf()?;
        let address = elf.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            segment.address().checked_add(offset.checked_sub(start).filter(|&into| into < size)?)
        })?;
        Some((elf, address))
    }

    fn look_up(&self, offset: u64) -> Option<Symbol> {
        let (elf, address) = self.locate(offset)?;
        let in_symbol_table = |image: &Image| {
            // Symbol tables name every function, and cost a hundredth of what DWARF does.
            let source = Source::Elf(Elf { debug_syms: false, ..Elf::new(image.path()) });
            let found = self.library.symbolize_single(&source, Input::VirtOffset(address)).ok()?;
            let symbol = found.as_sym()?;
            Some((printable(symbol.name.as_bytes()).into(), symbol.offset as u64))
        };
        // Go's own table comes first, so that a program has the same names stripped or not.
        let in_go_table = self.go.as_ref().and_then(|go| go.function(&elf, address)?.symbol());
        in_go_table.or_else(|| {
            [&self.image].into_iter().chain(&self.debug_images).find_map(in_symbol_table)
        })
    }

    fn load(&self, source: &DebugSource, servers: &mut Debuginfod) -> Option<Image> {
        match source {
            DebugSource::DebugFile => debug_file::find(&self.image, &self.path, &self.roots),
            DebugSource::MiniDebugInfo => self.image.mini_debug_info(),
            DebugSource::Server => {
                let is_stripped = self.image.elf()?.symbol_table().is_none();
                (is_stripped && self.debug_images.is_empty())
                    .then(|| servers.find("debuginfo", self.image.build_id()?, &self.path))?
            }
        }
    }
}

fn remember<T: Clone>(answers: &mut Answers<T>, offset: u64, answer: Option<T>) -> Option<T> {
    if answers.len() == MAX_ANSWERS {
        answers.clear();
    }
    answers.insert(offset, answer.clone());
    answer
}
