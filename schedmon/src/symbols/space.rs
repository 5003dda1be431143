//! What one process has mapped where.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::Process;
use schedmon_common::Pid;

use super::files::Root;
use super::table::SymbolTable;
use crate::model::Symbol;
use crate::text::printable;

/// Above the kernel's default limit on all of a process's mappings, code or not.
const MAX_MAPPINGS: usize = 1 << 16;
/// A longer perf map is read up to here.
const MAX_PERF_MAP_BYTES: u64 = 64 << 20;
/// Garbage in a stack must not cost a read of a file for each address.
const REREAD_AFTER: Duration = Duration::from_millis(100);
/// How much of a stack is read in place.
const STACK_BYTES: usize = 256 << 10;
/// How long a process's files and memory may take to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// A stretch of code in a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// Where in the file the range begins.
    pub offset: u64,
    /// As the process sees it; or empty, `//anon` or `[vdso]` for memory that is no file.
    pub path: PathBuf,
    pub file: FileId,
}

/// Tells apart files that have one path in different containers. Zeroes if it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    /// Major and minor.
    pub device: (u32, u32),
    pub inode: u64,
}

impl Mapping {
    pub(super) fn is_file(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        let memory = ["//anon", "/anon_hugepage", "/dev/zero", "/memfd:"];
        path.starts_with(b"/") && !memory.iter().any(|name| path.starts_with(name.as_bytes()))
    }

    pub(super) fn file_offset(&self, address: u64) -> u64 {
        (address - self.range.start).wrapping_add(self.offset)
    }

    pub(super) fn module(&self) -> Option<Arc<str>> {
        let path = self.path.as_os_str().as_bytes();
        (!path.is_empty()).then(|| printable(path).into())
    }

    fn part(&self, range: Range<u64>) -> Self {
        Self { offset: self.file_offset(range.start), range, ..self.clone() }
    }

    /// From a line of `/proc/PID/maps`, if it maps code. A path is bytes, which rules out `procfs`.
    fn from_maps_line(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let (range, access, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
        let (start, end) = range.split_once('-').filter(|_| access.contains('x'))?;
        let (major, minor) = device.split_once(':')?;
        let hex = |text| u64::from_str_radix(text, 16).ok();
        Some(Self {
            range: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
            file: FileId {
                device: (hex(major)? as u32, hex(minor)? as u32),
                inode: inode.parse().ok()?,
            },
        })
    }
}

pub struct Space {
    pid: Pid,
    parent: Option<Pid>,
    /// It has not called exec, so its parent's mappings stand in when it is gone.
    is_copy: bool,
    /// By start, never overlapping. A child shares its parent's until either changes.
    mappings: Rc<BTreeMap<u64, Rc<Mapping>>>,
    hung: bool,
    maps_read: Option<Instant>,
    perf_map: SymbolTable,
    perf_map_bytes: u64,
    perf_map_read: Option<Instant>,
}

impl Space {
    pub fn new(pid: Pid) -> Self {
        Self {
            pid,
            parent: None,
            is_copy: false,
            mappings: Rc::default(),
            hung: false,
            maps_read: None,
            perf_map: SymbolTable::default(),
            perf_map_bytes: 0,
            perf_map_read: None,
        }
    }

    pub fn parent(&self) -> Option<Pid> {
        self.parent
    }

    pub fn fork(&self, child: Pid) -> Self {
        let mappings = self.mappings.clone();
        Self { parent: Some(self.pid), is_copy: true, mappings, ..Self::new(child) }
    }

    pub fn exec(&mut self) {
        *self = Self { parent: self.parent, ..Self::new(self.pid) };
    }

    pub fn find(&self, address: u64) -> Option<Rc<Mapping>> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;
        mapping.range.contains(&address).then(|| mapping.clone())
    }

    pub fn map(&mut self, new: Mapping) {
        if new.range.is_empty() {
            return;
        }
        let covered: Vec<_> = self.overlapping(&new.range).cloned().collect();
        let mappings = Rc::make_mut(&mut self.mappings);
        for old in covered {
            mappings.remove(&old.range.start);
            let rests = [old.range.start..new.range.start, new.range.end..old.range.end];
            for rest in rests.into_iter().filter(|rest| !rest.is_empty()) {
                mappings.insert(rest.start, old.part(rest).into());
            }
        }
        mappings.insert(new.range.start, new.into());
        while mappings.len() > MAX_MAPPINGS {
            mappings.pop_last();
        }
    }

    /// Adds what `/proc` shows in the gaps. What the caller gave stays, since it was true at the
    /// time of the caller's events, and `/proc` tells of now.
    pub fn read_proc(&mut self) {
        if !is_due(&mut self.maps_read) {
            return;
        }
        let read = |pid| fs::read(format!("/proc/{pid}/maps")).ok().filter(|maps| !maps.is_empty());
        let (pid, original) = (self.pid, self.parent.filter(|_| self.is_copy));
        let maps = self.unless_hung(move || read(pid).or_else(|| read(original?)));
        let maps = maps.unwrap_or_default();
        for mapping in maps.split(|&byte| byte == b'\n').filter_map(Mapping::from_maps_line) {
            if self.overlapping(&mapping.range).next().is_none() {
                self.map(mapping);
            }
        }
    }

    /// As much as can be read from `address` up.
    pub fn read_stack(&mut self, address: u64) -> Vec<u8> {
        let path = format!("/proc/{}/mem", self.pid);
        let read = move || {
            let mut memory = vec![0; STACK_BYTES];
            let length = File::open(path).ok()?.read_at(&mut memory, address).ok()?;
            memory.truncate(length);
            Some(memory)
        };
        self.unless_hung(read).unwrap_or_default()
    }

    /// The processes worth tracing are those whose memory is locked or whose file system hangs.
    /// One that makes `read` wait costs a thread and a pause, and is never asked again.
    pub fn unless_hung<T: Send + 'static>(
        &mut self,
        read: impl FnOnce() -> Option<T> + Send + 'static,
    ) -> Option<T> {
        if self.hung {
            return None;
        }
        let (answer, answered) = mpsc::channel();
        thread::Builder::new().spawn(move || answer.send(read())).ok()?;
        answered.recv_timeout(ANSWER_TIMEOUT).unwrap_or_else(|_| {
            tracing::warn!("the files of process {} hang, so its frames get no names", self.pid);
            self.hung = true;
            None
        })
    }

    /// The name that a JIT compiler gave to the code at `address`, in `/tmp/perf-PID.map`.
    pub fn compiled_symbol(&mut self, address: u64, roots: Vec<Root>) -> Option<Symbol> {
        if self.perf_map.find(address).is_none() && is_due(&mut self.perf_map_read) {
            self.read_perf_map(roots);
        }
        self.perf_map.find(address).map(|entry| entry.symbol(address))
    }

    pub fn perf_map_bytes(&self) -> u64 {
        self.perf_map_bytes
    }

    pub fn forget_perf_map(&mut self) {
        (self.perf_map, self.perf_map_bytes) = (SymbolTable::default(), 0);
    }

    fn read_perf_map(&mut self, roots: Vec<Root>) {
        let (pid, known_bytes) = (self.pid, self.perf_map_bytes);
        let read = move || {
            let file = roots.iter().find_map(|root| {
                // In a container, the process names the file after the pid that it has there.
                let own = if root.is_a_process_s() { own_pid(pid) } else { None };
                root.open(Path::new(&format!("/tmp/perf-{}.map", own.unwrap_or(pid))))
            })?;
            let bytes = file.metadata().ok()?.len().min(MAX_PERF_MAP_BYTES);
            let mut text = Vec::new();
            (bytes != known_bytes).then(|| file.take(bytes).read_to_end(&mut text))?.ok()?;
            Some(text)
        };
        if let Some(text) = self.unless_hung(read) {
            (self.perf_map, self.perf_map_bytes) =
                (SymbolTable::from_perf_map(&text), text.len() as u64);
        }
    }

    fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &Rc<Mapping>> {
        let below_end = self.mappings.range(..range.end).rev().map(|(_, mapping)| mapping);
        below_end.take_while(|mapping| mapping.range.end > range.start)
    }
}

fn own_pid(pid: Pid) -> Option<Pid> {
    let status = Process::new(pid as i32).ok()?.status().ok()?;
    Some(*status.nstgid?.last()? as Pid)
}

fn is_due(last: &mut Option<Instant>) -> bool {
    let due = last.is_none_or(|last| last.elapsed() >= REREAD_AFTER);
    if due {
        *last = Some(Instant::now());
    }
    due
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_cuts_a_hole_in_what_it_covers() {
        let mapping = |range, path: &str| Mapping {
            range,
            offset: 0,
            path: path.into(),
            file: FileId::default(),
        };
        let mut space = Space::new(1);
        space.map(mapping(100..400, "/old"));
        space.map(mapping(200..300, "/new"));
        let found = [99, 199, 200, 300, 400].map(|address| {
            space.find(address).map(|found| (found.path.clone(), found.file_offset(address)))
        });
        let at = |path: &str, offset| Some((PathBuf::from(path), offset));
        assert_eq!(found, [None, at("/old", 99), at("/new", 0), at("/old", 200), None]);
    }

    #[test]
    fn a_process_that_hangs_is_given_up_on() {
        let mut space = Space::new(std::process::id());
        assert_eq!(space.unless_hung(|| Some(1)), Some(1));
        let (_never_sent, hangs) = mpsc::channel::<u8>();
        assert_eq!(space.unless_hung(move || hangs.recv().ok()), None);
        assert_eq!(space.unless_hung(|| Some(1)), None);
    }

    #[test]
    fn a_path_in_proc_may_hold_any_byte() {
        let mapping = Mapping::from_maps_line(b"1000-3000 r-xp 00002000 fe:00 42     /a b\xff");
        assert_eq!(mapping.unwrap().module().as_deref(), Some(r"/a b\xff"));
        assert_eq!(Mapping::from_maps_line(b"1000-3000 rw-p 00000000 00:00 0 "), None);
    }
}
