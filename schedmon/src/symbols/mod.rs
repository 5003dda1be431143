//! From addresses to frames, for this machine or for a recording.
//!
//! A user address is found in three steps: its process's mappings give a file and an offset, the
//! file is opened as that process sees it, and its symbols or its debug file's give the name.
//! Mappings come from the caller as it learns of them, so they outlive the process. On a live
//! machine `/proc` fills in what the caller did not see.
//!
//! Nothing here fails once it is built: an address that cannot be named gives a bare frame.

mod binary;
mod files;
mod kernel;
mod space;
mod table;
mod unwind;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, ensure};
use lru::LruCache;
use schedmon_common::Pid;
use schedmon_common::waits::Registers;

use self::binary::Binary;
use self::files::Root;
pub use self::kernel::Kernel;
use self::space::Space;
pub use self::space::{FileId, Mapping};
pub use self::unwind::Snapshot;
use crate::model::{Frame, Symbol};

/// Processes whose mappings are remembered.
const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();
/// Binaries that are kept open.
const MAX_BINARIES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// Of all perf maps together.
const MAX_PERF_MAP_BYTES: u64 = 256 << 20;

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

    /// The function in `pid` that holds `address`.
    pub fn user(&mut self, pid: Pid, address: u64) -> Frame {
        let Some(mapping) = self.mapping(pid, address) else {
            return Frame::bare(address);
        };
        let symbol = if mapping.is_file() {
            let offset = mapping.file_offset(address);
            self.binary(pid, &mapping).and_then(|binary| binary.symbol(offset))
        } else {
            self.compiled_symbol(pid, address)
        };
        Frame::new(address, symbol, mapping.module())
    }

    /// Names a call chain, given and returned innermost frame first.
    pub fn user_stack(&mut self, pid: Pid, addresses: &[u64]) -> Vec<Frame> {
        name_stack(addresses, |address| self.user(pid, address))
    }

    /// Finds and names the call chain in a copy of one of `pid`'s stacks.
    pub fn unwind(&mut self, pid: Pid, snapshot: &Snapshot) -> Vec<Frame> {
        let mut chain = snapshot.unwind(|address| {
            let mapping = self.mapping(pid, address).filter(|mapping| mapping.is_file())?;
            self.binary(pid, &mapping)?.rule(mapping.file_offset(address))
        });
        // A walk that leaves the code has taken data for a frame.
        let in_code = chain[1..].iter().take_while(|&&to| self.mapping(pid, to).is_some()).count();
        chain.truncate(1 + in_code);
        self.user_stack(pid, &chain)
    }

    /// The same for a live thread that stays off the CPU, whose stack is read where it is.
    pub fn unwind_in_place(&mut self, pid: Pid, registers: Registers) -> Vec<Frame> {
        let memory = self.space(pid).read_stack(registers.sp);
        self.unwind(pid, &Snapshot { registers, memory: &memory, chain: &[] })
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
        let key = (mapping.path.clone(), mapping.file);
        let is_settled = self.binaries.peek(&key).is_some_and(|known| match known {
            Ok(binary) => !(self.live && binary.was_rewritten()),
            Err(tried) => !self.live || *tried == pid,
        });
        if !is_settled {
            let roots = self.roots(pid);
            let file = if self.live && self.symfs.is_none() {
                let (mapping, roots) = (mapping.clone(), roots.clone());
                self.space(pid).unless_hung(move || files::open_mapped(pid, &mapping, &roots))
            } else {
                roots.iter().find_map(|root| root.open(&mapping.path))
            };
            let binary = file.and_then(|file| Binary::new(file, &mapping.path, roots));
            self.binaries.put(key.clone(), binary.ok_or(pid));
        }
        self.binaries.get_mut(&key)?.as_mut().ok()
    }

    fn compiled_symbol(&mut self, pid: Pid, address: u64) -> Option<Symbol> {
        let roots = self.roots(pid);
        let space = self.space(pid);
        let (symbol, bytes) = (space.compiled_symbol(address, roots), space.perf_map_bytes());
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
            return vec![Root::at(symfs)];
        }
        let family = self.live.then(|| [Some(pid), self.space(pid).parent()]);
        family.into_iter().flatten().flatten().map(Root::of).chain([Root::at("/")]).collect()
    }
}

/// All frames but the first are return addresses. The call is the instruction before, and after a
/// call that never returns, the address itself belongs to the next function.
fn name_stack(addresses: &[u64], mut name: impl FnMut(u64) -> Frame) -> Vec<Frame> {
    let frames = addresses.iter().enumerate().map(|(depth, &address)| {
        let back = u64::from(depth > 0 && address > 0);
        let frame = name(address - back);
        let offset = if frame.function.is_some() { frame.offset + back } else { 0 };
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
        let frame = Symbolizer::live().user(std::process::id(), landmark() + 2);
        assert_eq!((frame.name(), frame.offset), ("schedmon::symbols::tests::landmark", 2));
    }

    #[test]
    fn a_recording_s_mappings_follow_fork_and_end_at_exec() {
        let mut symbols = Symbolizer::new(&Sources::default(), false).unwrap();
        let pid = std::process::id();
        assert_eq!(symbols.user(pid, landmark()).function, None, "it must not look in /proc");
        symbols.mapped(7, own_mapping());
        symbols.forked(7, 8);
        symbols.execed(7);
        assert_eq!(symbols.user(7, landmark()).function, None);
        assert!(symbols.user(8, landmark()).name().ends_with("landmark"));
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
        assert!(symbols.user(7, landmark()).name().ends_with("landmark"));
        assert_eq!(symbols.user(7, 0x101f).name(), r"LMain;\x1b run");
        assert_eq!(symbols.user(7, 0x1020).function, None);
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
