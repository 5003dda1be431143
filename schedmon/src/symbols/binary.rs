//! One executable or library, and its separate debug file.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};
use memmap2::Mmap;
use object::{Object, ObjectSegment};
use rustc_hash::FxHashMap;

use super::files::{Root, path_of};
use super::unwind::Rule;
use crate::model::Symbol;
use crate::text::printable;

/// Names, and unwinding rules, remembered for each binary.
const MAX_ANSWERS: usize = 8192;
const DEBUG_FOLDER: &str = "/usr/lib/debug";

pub struct Binary {
    file: File,
    image: Mmap,
    /// As the file was when it was mapped.
    stamp: Option<(u64, SystemTime)>,
    path: PathBuf,
    roots: Vec<Root>,
    /// Looked for when the binary's own symbols first fail.
    debug_file: OnceCell<Option<File>>,
    /// Its own, so that everything parsed goes when the binary does.
    library: Symbolizer,
    symbols: Answers<Symbol>,
    rules: Answers<Rule>,
}

/// By file offset.
type Answers<T> = FxHashMap<u64, Option<T>>;

impl Binary {
    /// `path` is the file's own under one of `roots`, where its debug file may be too.
    pub fn new(file: File, path: &Path, roots: Vec<Root>) -> Option<Self> {
        Some(Self {
            stamp: stamp(&file),
            image: map(&file)?,
            file,
            path: path.into(),
            roots,
            debug_file: OnceCell::new(),
            library: Symbolizer::builder().enable_auto_reload(false).build(),
            symbols: Answers::default(),
            rules: Answers::default(),
        })
    }

    /// A `cp` over a program that has exited does that. Its image may then end before our mapping.
    pub fn was_rewritten(&self) -> bool {
        stamp(&self.file) != self.stamp
    }

    pub fn symbol(&mut self, offset: u64) -> Option<Symbol> {
        if let Some(known) = self.symbols.get(&offset) {
            return known.clone();
        }
        let (elf, address) = self.locate(offset)?;
        let symbol = self.look_up(&self.file, address).or_else(|| {
            let debug_file = self.debug_file.get_or_init(|| self.find_debug_file(&elf));
            self.look_up(debug_file.as_ref()?, address)
        });
        remember(&mut self.symbols, offset, symbol)
    }

    /// How to find the caller of the code at `offset`.
    pub fn rule(&mut self, offset: u64) -> Option<Rule> {
        if let Some(known) = self.rules.get(&offset) {
            return *known;
        }
        let (elf, address) = self.locate(offset)?;
        let rule = Rule::from_eh_frame(&elf, address);
        remember(&mut self.rules, offset, rule)
    }

    /// The address that the linker gave to a place in the file.
    fn locate(&self, offset: u64) -> Option<(object::File<'_>, u64)> {
        let elf = object::File::parse(&*self.image).ok()?;
        let address = elf.segments().find_map(|segment| {
            let (start, size) = segment.file_range();
            segment.address().checked_add(offset.checked_sub(start).filter(|&into| into < size)?)
        })?;
        Some((elf, address))
    }

    fn look_up(&self, file: &File, address: u64) -> Option<Symbol> {
        // Symbol tables name every function, and cost a hundredth of what DWARF does.
        let source = Source::Elf(Elf { debug_syms: false, ..Elf::new(path_of(file)) });
        let found = self.library.symbolize_single(&source, Input::VirtOffset(address)).ok()?;
        let symbol = found.as_sym()?;
        Some((printable(symbol.name.as_bytes()).into(), symbol.offset as u64))
    }

    /// Looks where GDB does: by build id, then by the name in `.gnu_debuglink`.
    fn find_debug_file(&self, elf: &object::File) -> Option<File> {
        let build_id = elf.build_id().ok()?;
        let mut places = Vec::new();
        if let Some([first, rest @ ..]) = build_id {
            let mut place = format!("{DEBUG_FOLDER}/.build-id/{first:02x}/");
            for byte in rest {
                let _ = write!(place, "{byte:02x}");
            }
            places.push(PathBuf::from(place + ".debug"));
        }
        if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debuglink(), self.path.parent()) {
            let shadow = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
            let folders = [folder.into(), folder.join(".debug"), shadow];
            places.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
        }
        let is_of_this_build = |file: &File| {
            map(file).is_some_and(|image| {
                object::File::parse(&*image).and_then(|debug| debug.build_id()) == Ok(build_id)
            })
        };
        let places = places.iter().filter(|&place| *place != self.path);
        places
            .flat_map(|place| self.roots.iter().filter_map(|root| root.open(place)))
            .find(is_of_this_build)
    }
}

fn stamp(file: &File) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}

fn map(file: &File) -> Option<Mmap> {
    // SAFETY: it is only parsed, as untrusted bytes, and is dropped once it has been rewritten.
    unsafe { Mmap::map(file) }.ok()
}

fn remember<T: Clone>(answers: &mut Answers<T>, offset: u64, answer: Option<T>) -> Option<T> {
    if answers.len() == MAX_ANSWERS {
        answers.clear();
    }
    answers.insert(offset, answer.clone());
    answer
}
