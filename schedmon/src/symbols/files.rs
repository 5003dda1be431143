//! Opens files whose names other processes chose.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use schedmon_common::Pid;

use super::{FileId, Mapping};

/// A folder that stands for `/`.
#[derive(Clone)]
pub struct Root {
    path: PathBuf,
    of_process: bool,
}

impl Root {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), of_process: false }
    }

    pub fn of(pid: Pid) -> Self {
        Self { path: format!("/proc/{pid}/root").into(), of_process: true }
    }

    pub fn is_a_process_s(&self) -> bool {
        self.of_process
    }

    pub fn open(&self, path: &Path) -> Option<File> {
        if !self.of_process {
            return regular(&locate(&self.path.join(path.strip_prefix("/").ok()?))?);
        }
        // A container's links must not lead out of it.
        let how = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT);
        regular(&openat2(locate(&self.path)?, path, how).ok()?.into())
    }
}

/// The very file that a live process mapped, even if it was since deleted or replaced; or, once
/// the process is gone, a file with that path and inode.
pub fn open_mapped(pid: Pid, mapping: &Mapping, roots: &[Root]) -> Option<File> {
    let Mapping { range, path, file: FileId { inode, .. }, .. } = mapping;
    let is_it = |file: &File| *inode == 0 || file.metadata().is_ok_and(|its| its.ino() == *inode);
    let link = format!("/proc/{pid}/map_files/{:x}-{:x}", range.start, range.end);
    let mapped = locate(Path::new(&link)).and_then(|found| regular(&found));
    mapped.or_else(|| roots.iter().filter_map(|root| root.open(path)).find(is_it))
}

/// A name for an open file, for libraries that take only paths.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn locate(path: &Path) -> Option<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()
}

/// Opening a FIFO would hang, and opening a device may act on it.
fn regular(located: &File) -> Option<File> {
    located.metadata().ok()?.is_file().then(|| File::open(path_of(located)).ok())?
}
