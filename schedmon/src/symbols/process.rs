//! What `/proc` tells of a live process. Any of these calls can hang.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::iter;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use procfs::process::Process;
use schedmon_common::Pid;

use super::Mapping;
use super::files::{Root, open_regular};

/// A folder with the process's memory, root and files. Once its main thread has exited, only those
/// of its other threads have them.
pub fn folder(pid: Pid) -> Option<PathBuf> {
    let of = |id: &OsStr| {
        // Unlike `/proc/PID/task/TID`, this has `map_files`.
        let folder = PathBuf::from("/proc").join(id);
        let is_gone =
            fs::read_link(folder.join("exe")).is_err_and(|it| it.kind() == ErrorKind::NotFound);
        (!is_gone).then_some(folder)
    };
    of(pid.to_string().as_ref()).or_else(|| {
        fs::read_dir(format!("/proc/{pid}/task")).ok()?.find_map(|task| of(&task.ok()?.file_name()))
    })
}

/// Its mappings of code. There are none once it is gone.
pub fn code_of(pid: Pid) -> Vec<Mapping> {
    let maps =
        folder(pid).and_then(|folder| fs::read(folder.join("maps")).ok()).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(Mapping::from_maps_line).collect()
}

/// As much as can be read from `address` up, to at most `length` bytes.
pub fn read_memory(pid: Pid, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut memory = vec![0; length];
    let length = File::open(folder(pid)?.join("mem")).ok()?.read_at(&mut memory, address).ok()?;
    memory.truncate(length);
    Some(memory)
}

/// The pid that it has in its container.
pub fn own_pid(pid: Pid) -> Option<Pid> {
    let status = Process::new(pid as i32).ok()?.status().ok()?;
    Some(*status.nstgid?.last()? as Pid)
}

/// The very file that it mapped, even if that was since deleted or replaced, or never had a name.
/// Once the process is gone, this gives a file with that path and inode.
pub fn open_mapped(pid: Pid, mapping: &Mapping, roots: &[Root]) -> Option<File> {
    let inode = mapping.file.inode;
    let by_address = || {
        // The mapping may have been split since, or the process may run another program by now.
        // On overlayfs, perf's events and `/proc` can give one file different inodes.
        let is_same = |now: &Mapping| now.file.inode == inode || now.path == mapping.path;
        let mut code = code_of(pid).into_iter();
        let now = code.find(|now| now.range.contains(&mapping.range.start) && is_same(now))?.range;
        open_regular(&folder(pid)?.join(format!("map_files/{:x}-{:x}", now.start, now.end)))
    };
    // That takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE, and these do not.
    let by_name = || {
        let named = roots.iter().filter_map(|root| root.open(&mapping.path));
        let program = iter::once_with(|| open_regular(&folder(pid)?.join("exe"))).flatten();
        let mut files = named.chain(program.filter(|_| inode != 0));
        files.find(|file| inode == 0 || file.metadata().is_ok_and(|its| its.ino() == inode))
    };
    by_address().or_else(by_name)
}

/// The kernel's own library, which is the same in every 64-bit process.
pub fn vdso() -> Option<Vec<u8>> {
    let pid = std::process::id();
    let range = code_of(pid).into_iter().find(Mapping::is_vdso)?.range;
    read_memory(pid, range.start, (range.end - range.start) as usize)
}
