//! Where a process has a file's code, or code that it made itself.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::text::printable;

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
    /// Whether it may be an ELF file's. A program can be run from a `/memfd:`, which JIT compilers
    /// use too.
    pub(super) fn is_file(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        let memory = ["//anon", "/anon_hugepage", "/dev/zero"];
        path.starts_with(b"/") && !memory.iter().any(|name| path.starts_with(name.as_bytes()))
    }

    /// A 32-bit process has another one, below 4 GiB.
    pub(super) fn is_vdso(&self) -> bool {
        self.path.as_os_str() == "[vdso]" && self.range.start > u32::MAX.into()
    }

    pub(super) fn file_offset(&self, address: u64) -> u64 {
        (address - self.range.start).wrapping_add(self.offset)
    }

    pub(super) fn module(&self) -> Option<Arc<str>> {
        let path = self.path.as_os_str().as_bytes();
        (!path.is_empty()).then(|| printable(path).into())
    }

    /// From a line of `/proc/PID/maps`, if it maps code. A path is bytes, which rules out `procfs`.
    pub(super) fn from_maps_line(line: &[u8]) -> Option<Self> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_proc_may_hold_any_byte() {
        let mapping = Mapping::from_maps_line(b"1000-3000 r-xp 00002000 fe:00 42     /a b\xff");
        assert_eq!(mapping.unwrap().module().as_deref(), Some(r"/a b\xff"));
        assert_eq!(Mapping::from_maps_line(b"1000-3000 rw-p 00000000 00:00 0 "), None);
    }
}
