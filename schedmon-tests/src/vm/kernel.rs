//! Debian's kernels, downloaded and unpacked but never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{cache, output_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    V6_1,
    V6_12,
    /// Built with `PREEMPT_RT`.
    V6_1Rt,
    /// It comes without modules, and runs only the programs that were built for it.
    V6_1Arm64,
}

impl Kernel {
    /// Those for x86-64.
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_12, Self::V6_1Rt];
    pub const CLOUD: [Self; 2] = [Self::V6_1, Self::V6_12];

    pub fn series(self) -> &'static str {
        match self {
            Self::V6_1 | Self::V6_1Rt | Self::V6_1Arm64 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    fn flavor(self) -> &'static str {
        if self == Self::V6_1Rt { "rt" } else { "cloud" }
    }

    fn folder(self) -> PathBuf {
        if self == Self::V6_1Arm64 {
            return super::arm64::guest();
        }
        let suffix = if self == Self::V6_1Rt { "-rt" } else { "" };
        cache().join("kernels").join(format!("{}{suffix}", self.series()))
    }

    pub fn image(self) -> PathBuf {
        self.folder().join("vmlinuz")
    }

    /// Fetches the newest kernel of this series that apt knows. False when it knows none.
    pub fn download(self) -> bool {
        let series = self.series().replace('.', r"\.");
        let pattern = format!(r"^linux-image-{series}\..*-{}-amd64$", self.flavor());
        let found = output_of(Command::new("apt-cache").args(["search", "--names-only", &pattern]));
        let numbers = |name: &&str| -> Vec<u32> {
            name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
        };
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let Some(package) = names.max_by_key(numbers) else { return false };
        let folder = self.folder();
        fs::create_dir_all(&folder).unwrap();
        let script = r#"apt-get download -qq "$0" && dpkg -x ./*.deb . && rm ./*.deb && mv boot/vmlinuz-* vmlinuz"#;
        output_of(Command::new("sh").args(["-c", script, package]).current_dir(folder));
        true
    }

    /// Unpacks a module and those that it depends on into `folder`, and lists them in the order
    /// to load them. A module that the package lacks is built in.
    pub(super) fn unpack_module(self, name: &str, folder: &Path, order: &mut Vec<String>) {
        let glob = format!("{}.ko*", name.replace(['_', '-'], "[-_]"));
        let found = output_of(Command::new("find").arg(self.folder()).args(["-name", &glob]));
        let Some(packed) = found.lines().next().filter(|_| !order.iter().any(|done| done == name))
        else {
            return;
        };
        let module = Command::new("xz").args(["-dcf", packed]).output().unwrap().stdout;
        let depends =
            module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        for dependency in String::from_utf8_lossy(depends.unwrap()).split_terminator(',') {
            self.unpack_module(dependency, folder, order);
        }
        fs::write(folder.join(format!("{name}.ko")), &module).unwrap();
        order.push(name.into());
    }
}
