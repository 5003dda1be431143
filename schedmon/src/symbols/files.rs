//! Opens files whose names other processes chose.

use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use schedmon_common::Pid;

use super::process;

/// A folder that stands for `/`.
#[derive(Clone)]
pub enum Root {
    At(PathBuf),
    Of(Pid),
}

impl Root {
    pub fn open(&self, path: &Path) -> Option<File> {
        match self {
            Self::At(folder) => open_regular(&folder.join(path.strip_prefix("/").ok()?)),
            Self::Of(pid) => {
                // A container's links must not lead out of it.
                let how = OpenHow::new()
                    .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
                    .resolve(ResolveFlag::RESOLVE_IN_ROOT);
                let root = locate(&process::folder(*pid)?.join("root"))?;
                regular(&openat2(root, path, how).ok()?.into())
            }
        }
    }
}

/// It changes when a file is written to or replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub inode: u64,
    pub bytes: u64,
    modified: SystemTime,
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            inode: metadata.ino(),
            bytes: metadata.len(),
            modified: metadata.modified().ok()?,
        })
    }
}

pub fn open_regular(path: &Path) -> Option<File> {
    regular(&locate(path)?)
}

/// A name for an open file.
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
