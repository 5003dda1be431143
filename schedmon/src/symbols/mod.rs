//! From addresses to frames, for this machine or for a recording.
//!
//! A user address is found in three steps: its process's mappings give a file and an offset, the
//! file is opened as that process sees it, and its symbols or its debug file's give the name.
//! Mappings come from the caller as it learns of them, so they outlive the process. On a live
//! machine `/proc` fills in what the caller did not see.
//!
//! Nothing here fails once it is built: an address that cannot be named gives a bare frame.

mod binary;
mod debug_file;
mod debuginfod;
mod files;
mod go;
mod image;
mod kernel;
mod mapping;
mod perf_map;
mod process;
mod recorded;
mod registers;
mod rule;
mod space;
mod table;
mod unwind;

use std::fs::File;
use std::io::Cursor;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use lru::LruCache;
use schedmon_common::waits::Registers;
use schedmon_common::waits::traced::StackHead;
use schedmon_common::{Nanos, Pid};

use self::binary::Binary;
use self::debuginfod::Debuginfod;
use self::files::{Root, Stamp};
use self::image::Image;
pub use self::kernel::Kernel;
pub use self::mapping::{FileId, Mapping};
pub use self::process::code_of;
pub use self::recorded::Build;
use self::recorded::RecordedBuilds;
use self::registers::{FrameRegisters, SP};
use self::space::Space;
use self::unwind::{Code, Position, Snapshot};
use crate::model::{Frame, Symbol};
use crate::os::timeout;

/// Processes whose mappings are remembered.
const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();
/// Binaries that are kept open.
const MAX_BINARIES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// The least recently used binaries are dropped when their copies take more than this together.
const MAX_BINARY_BYTES: u64 = 1 << 30;
/// Of all perf maps together.
const MAX_PERF_MAP_BYTES: u64 = 256 << 20;
/// How much of a stack is read in place, and how much of that lies below the stack pointer.
const STACK_BYTES: usize = 256 << 10;
const RED_ZONE_BYTES: u64 = 128;

/// Where to find the symbols of a recording that was made elsewhere, or before a reboot.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Symbols")]
#[group(id = "symbols")]
pub struct Sources {
    /// Name kernel frames from this vmlinux
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// Name kernel frames from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE", conflicts_with = "vmlinux")]
    pub kallsyms: Option<PathBuf>,
    /// Look for binaries and their debug files under this folder instead of /
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
}

pub struct Symbolizer {
    pub kernel: Kernel,
    /// Pids are this machine's, now.
    live: bool,
    symfs: Option<PathBuf>,
    spaces: LruCache<Pid, Space>,
    /// An error is the process in which the file could not be found. Another may have it.
    binaries: LruCache<(PathBuf, FileId), Result<Binary, Pid>>,
    debuginfod: Debuginfod,
    builds: RecordedBuilds,
    /// The sizes of those that the spaces hold.
    perf_maps: LruCache<Pid, u64>,
}

impl Symbolizer {
    /// For processes that run on this machine, or just did.
    pub fn live() -> Self {
        Self {
            kernel: Kernel::running(),
            live: true,
            symfs: None,
            spaces: LruCache::new(MAX_PROCESSES),
            binaries: LruCache::new(MAX_BINARIES),
            debuginfod: Debuginfod::from_environment(),
            builds: RecordedBuilds::default(),
            perf_maps: LruCache::new(MAX_PROCESSES),
        }
    }

    /// For live processes, or for a recording, whose pids are never looked up in `/proc`.
    pub fn new(sources: &Sources, live: bool) -> Result<Self> {
        if let Some(symfs) = &sources.symfs {
            ensure!(symfs.is_dir(), "--symfs {} is not a folder; check the path", symfs.display());
        }
        let kernel = match (&sources.vmlinux, &sources.kallsyms) {
            (Some(vmlinux), _) => Kernel::from_vmlinux(vmlinux)?,
            (None, Some(kallsyms)) => Kernel::from_kallsyms_file(kallsyms)?,
            (None, None) => Kernel::running(),
        };
        Ok(Self { kernel, live, symfs: sources.symfs.clone(), ..Self::live() })
    }

    /// A recording says that its binaries were these.
    pub fn expect_builds(&mut self, builds: &[Build]) {
        self.builds = RecordedBuilds::new(builds);
    }

    /// `pid` mapped code, over whatever was there.
    pub fn mapped(&mut self, pid: Pid, mapping: Mapping) {
        self.space(pid).map(mapping);
    }

    /// `child` began as a copy of `parent`. A new thread, where they are equal, changes nothing.
    pub fn forked(&mut self, parent: Pid, child: Pid) {
        if parent != child {
            let copy = self.space(parent).fork(child);
            self.spaces.put(child, copy);
        }
    }

    /// Reads a live process's mappings now, in case it is gone when its first stack comes.
    pub fn learn(&mut self, pid: Pid) {
        self.space(pid).read_proc();
    }

    /// `pid` replaced its program.
    pub fn execed(&mut self, pid: Pid) {
        self.space(pid).exec();
    }

    /// The function in `pid` that holds `address`, which has been on a stack `since` then.
    fn user(&mut self, pid: Pid, address: u64, since: Nanos) -> Frame {
        let Some(mapping) = self.mapping(pid, address) else {
            return Frame::bare(address);
        };
        let symbol = if self.binary(pid, &mapping).is_some() {
            let binary = self.binaries.get_mut(&key(&mapping)).and_then(|it| it.as_mut().ok());
            binary.and_then(|it| it.symbol(mapping.file_offset(address), &mut self.debuginfod))
        } else {
            self.compiled_symbol(pid, address, since)
        };
        Frame::new(address, symbol, mapping.module())
    }

    /// Names a call chain, given and returned innermost frame first.
    pub fn user_stack(&mut self, pid: Pid, addresses: &[u64], since: Nanos) -> Vec<Frame> {
        name_stack(Position::of_chain(addresses), |address| self.user(pid, address, since))
    }

    /// Finds and names the call chain in a copy of a thread's stack.
    pub fn unwind(&mut self, head: &StackHead, memory: &[u8], since: Nanos) -> Vec<Frame> {
        let (registers, chain) = ((&head.registers).into(), head.chain.addresses());
        self.name_snapshot(
            head.pid,
            &Snapshot { registers, start: head.start, memory, chain },
            since,
        )
    }

    /// The same for a live thread that stays off the CPU, whose stack is read where it is.
    pub fn unwind_in_place(&mut self, pid: Pid, registers: &Registers, since: Nanos) -> Vec<Frame> {
        let registers = FrameRegisters::from(registers);
        let start = registers.get(SP).unwrap_or(0).saturating_sub(RED_ZONE_BYTES);
        let read = move || process::read_memory(pid, start, STACK_BYTES);
        let memory = self.space(pid).unless_hung(timeout::SHORT, read).unwrap_or_default();
        self.name_snapshot(pid, &Snapshot { registers, start, memory: &memory, chain: &[] }, since)
    }

    fn name_snapshot(&mut self, pid: Pid, snapshot: &Snapshot, since: Nanos) -> Vec<Frame> {
        let positions = snapshot.unwind(|address| {
            let Some(mapping) = self.mapping(pid, address) else { return Code::Absent };
            let rule =
                self.binary(pid, &mapping).and_then(|it| it.rule(mapping.file_offset(address)));
            rule.map_or(Code::WithoutRule, Code::With)
        });
        name_stack(positions.into_iter(), |address| self.user(pid, address, since))
    }

    fn space(&mut self, pid: Pid) -> &mut Space {
        self.spaces.get_or_insert_mut(pid, || Space::new(pid))
    }

    fn mapping(&mut self, pid: Pid, address: u64) -> Option<Rc<Mapping>> {
        let live = self.live;
        let space = self.space(pid);
        if live && space.find(address).is_none() {
            space.read_proc();
        }
        space.find(address)
    }

    fn binary(&mut self, pid: Pid, mapping: &Mapping) -> Option<&mut Binary> {
        if !(mapping.is_file() || self.live && mapping.is_vdso()) {
            return None;
        }
        let key = key(mapping);
        let is_settled = self.binaries.peek(&key).is_some_and(|known| match known {
            Ok(binary) => !binary.was_rewritten(),
            Err(tried) => !self.live || *tried == pid,
        });
        if !is_settled {
            while self.binaries.iter().flat_map(|(_, it)| it).map(Binary::bytes).sum::<u64>()
                > MAX_BINARY_BYTES
            {
                self.binaries.pop_lru();
            }
            let binary = self.load(pid, mapping);
            self.binaries.put(key.clone(), binary.ok_or(pid));
        }
        self.binaries.get_mut(&key)?.as_mut().ok()
    }

    fn load(&mut self, pid: Pid, mapping: &Mapping) -> Option<Binary> {
        let (roots, live) = (self.roots(pid), self.live);
        if mapping.is_vdso() {
            let image = Image::copy(Cursor::new(process::vdso()?))?;
            return Some(Binary::new(image, None, &mapping.path, roots));
        }
        let (wanted, places, is_here) =
            (mapping.clone(), roots.clone(), live && self.symfs.is_none());
        let space = self.space(pid);
        let file = space.unless_hung(timeout::SHORT, move || {
            if is_here {
                process::open_mapped(pid, &wanted, &places)
            } else {
                places.iter().find_map(|root| root.open(&wanted.path))
            }
        });
        let copy = |file: File| move || Some((Stamp::of(&file)?, (Image::copy(&file)?, file)));
        let (stamp, copied) =
            file.and_then(|it| space.unless_hung(timeout::LONG, copy(it))).unzip();
        let (image, file) = copied.unzip();
        let has_same_inode = stamp.is_some_and(|stamp| stamp.inode == mapping.file.inode);
        let image =
            self.builds.choose(&mapping.path, image, has_same_inode, &mut self.debuginfod)?;
        Some(Binary::new(image, file.zip(stamp).filter(|_| live), &mapping.path, roots))
    }

    /// The name that a JIT compiler gave to the code at `address`.
    fn compiled_symbol(&mut self, pid: Pid, address: u64, since: Nanos) -> Option<Symbol> {
        // A recording's map is read once.
        let since = self.live.then_some(since);
        if self.space(pid).is_perf_map_stale(address, since) {
            let roots = self.roots(pid);
            self.space(pid).update_perf_map(roots);
        }
        let space = self.space(pid);
        let (symbol, bytes) = (space.perf_map.symbol(address), space.perf_map.bytes());
        if bytes > 0 && self.perf_maps.put(pid, bytes) != Some(bytes) {
            while self.perf_maps.iter().map(|(_, bytes)| bytes).sum::<u64>() > MAX_PERF_MAP_BYTES
                && let Some((oldest, _)) = self.perf_maps.pop_lru()
            {
                self.spaces.peek_mut(&oldest).map(Space::forget_perf_map);
            }
        }
        symbol
    }

    /// Where `pid`'s files may be, best first. A parent most often shares its child's root, and
    /// is still there when the child is gone.
    fn roots(&mut self, pid: Pid) -> Vec<Root> {
        if let Some(symfs) = &self.symfs {
            return vec![Root::At(symfs.clone())];
        }
        let family = self.live.then(|| [Some(pid), self.space(pid).parent()]);
        family.into_iter().flatten().flatten().map(Root::Of).chain([Root::At("/".into())]).collect()
    }
}

fn key(mapping: &Mapping) -> (PathBuf, FileId) {
    (mapping.path.clone(), mapping.file)
}

fn name_stack(
    positions: impl Iterator<Item = Position>,
    mut name: impl FnMut(u64) -> Frame,
) -> Vec<Frame> {
    let frames = positions.map(|position| {
        let (address, frame) = (position.address, name(position.instruction()));
        let offset =
            if frame.function.is_some() { frame.offset + (address - frame.address) } else { 0 };
        Frame { address, offset, ..frame }
    });
    frames.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn landmark() -> u64 {
        std::hint::black_box(landmark as *const () as u64)
    }

    fn own_mapping() -> Mapping {
        let mut space = Space::new(std::process::id());
        space.read_proc();
        Mapping::clone(&space.find(landmark()).unwrap())
    }

    #[test]
    fn a_live_address_gets_its_demangled_name_and_offset() {
        let frame = Symbolizer::live().user(std::process::id(), landmark() + 2, 0);
        assert_eq!((frame.name(), frame.offset), ("schedmon::symbols::tests::landmark", 2));
    }

    #[test]
    fn the_kernel_s_library_is_named_although_it_is_no_file() {
        let (mut symbols, pid) = (Symbolizer::live(), std::process::id());
        let vdso = code_of(pid).into_iter().find(Mapping::is_vdso).unwrap();
        let mut frames = vdso.range.step_by(4).map(|address| symbols.user(pid, address, 0));
        assert!(frames.any(|frame| frame.name().ends_with("clock_gettime")));
    }

    #[test]
    fn a_recording_s_mappings_follow_fork_and_end_at_exec() {
        let mut symbols = Symbolizer::new(&Sources::default(), false).unwrap();
        let pid = std::process::id();
        assert_eq!(symbols.user(pid, landmark(), 0).function, None, "it must not look in /proc");
        symbols.mapped(7, own_mapping());
        symbols.forked(7, 8);
        symbols.execed(7);
        assert_eq!(symbols.user(7, landmark(), 0).function, None);
        assert!(symbols.user(8, landmark(), 0).name().ends_with("landmark"));
    }

    #[test]
    fn symfs_holds_the_binaries_and_perf_maps() {
        let symfs = tempfile::tempdir().unwrap();
        std::fs::copy("/proc/self/exe", symfs.path().join("elsewhere")).unwrap();
        std::fs::create_dir(symfs.path().join("tmp")).unwrap();
        std::fs::write(symfs.path().join("tmp/perf-7.map"), "1000 20 LMain;\x1b run\n").unwrap();
        let sources = Sources { symfs: Some(symfs.path().into()), ..Sources::default() };
        let mut symbols = Symbolizer::new(&sources, false).unwrap();
        symbols.mapped(7, Mapping { path: "/elsewhere".into(), ..own_mapping() });
        symbols.mapped(
            7,
            Mapping {
                range: 0x1000..0x2000,
                offset: 0,
                path: "//anon".into(),
                file: FileId::default(),
            },
        );
        assert!(symbols.user(7, landmark(), 0).name().ends_with("landmark"));
        assert_eq!(symbols.user(7, 0x101f, 0).name(), r"LMain;\x1b run");
        assert_eq!(symbols.user(7, 0x1020, 0).function, None);
    }

    #[test]
    fn a_missing_source_is_refused_by_name() {
        let path = Some(PathBuf::from("/no/such/file"));
        for sources in [
            Sources { vmlinux: path.clone(), ..Sources::default() },
            Sources { kallsyms: path.clone(), ..Sources::default() },
            Sources { symfs: path.clone(), ..Sources::default() },
        ] {
            let error = Symbolizer::new(&sources, false).err().unwrap();
            assert!(error.to_string().contains("/no/such/file"), "{error}");
        }
    }
}
