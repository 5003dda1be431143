//! A loop device and a file system of a test's own. They last only while something has them open, so
//! even a test that is killed leaves neither behind.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::{self, Command};

use tempfile::{NamedTempFile, TempDir};

use crate::{find_program, output_of};

fn tool(name: &str) -> Command {
    Command::new(find_program(name).unwrap_or_else(|| panic!("{name} is not installed")))
}

/// It is backed by memory, so the machine's real disks have no say in its speed.
pub struct LoopDevice {
    /// Such as `/dev/loop0`.
    pub path: String,
    _open: File,
}

impl LoopDevice {
    pub fn new(mebibytes: u64) -> Self {
        let backing = NamedTempFile::new_in("/dev/shm").unwrap();
        backing.as_file().set_len(mebibytes << 20).unwrap();
        let path = output_of(tool("losetup").args(["--find", "--show"]).arg(backing.path()));
        let path = path.trim().to_owned();
        let open = File::open(&path).unwrap();
        // A device that is open is detached when it is closed.
        output_of(tool("losetup").args(["--detach", &path]));
        Self { path, _open: open }
    }

    /// As the `device` label has it.
    pub fn name(&self) -> &str {
        self.path.trim_start_matches("/dev/")
    }
}

/// A new ext4 that is in no mount table.
pub struct FileSystem(File);

impl FileSystem {
    pub fn on(device: &str) -> Self {
        let options = "nodiscard,lazy_itable_init=0,lazy_journal_init=1";
        let flags = ["-qF", "-b", "4096", "-N", "64", "-O", "has_journal", "-E", options];
        output_of(tool("mkfs.ext4").args(flags).arg(device));
        let folder = TempDir::new().unwrap();
        output_of(tool("mount").args(["-t", "ext4", device]).arg(folder.path()));
        let root = File::open(folder.path()).unwrap();
        output_of(tool("umount").arg("-l").arg(folder.path()));
        Self(root)
    }

    /// A path that any process of this user can open.
    pub fn file(&self, name: &str) -> String {
        format!("/proc/{}/fd/{}/{name}", process::id(), self.0.as_raw_fd())
    }
}
