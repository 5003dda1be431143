//! What a test needs from the machine, and what happens when that is missing.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, thread};

use crate::vm::Kernel;

#[derive(Clone, Copy, Debug)]
pub enum Need {
    /// Root, on a kernel with BTF.
    Root,
    /// A program on `PATH`.
    Program(&'static str),
    /// QEMU, BusyBox and Debian's kernels.
    Vm,
    /// The v1 `cpu` and `pids` hierarchies, beside the v2 one.
    HybridCgroups,
}

impl Need {
    /// In CI an unmet need fails the test. Elsewhere it says, past the harness's capture, that the
    /// test was skipped.
    pub fn all_met(needs: &[Self]) -> bool {
        let Some(unmet) = needs.iter().find(|need| !need.is_met()) else { return true };
        let test = thread::current().name().unwrap_or("a test").to_owned();
        let reason = format!("{test} needs {unmet:?}; `cargo xtask setup` sets that up");
        assert!(env::var_os("CI").is_none(), "{reason}");
        let _ = writeln!(io::stderr(), "\n*** SKIPPED: {reason} ***");
        false
    }

    fn is_met(self) -> bool {
        match self {
            Self::Root => {
                nix::unistd::geteuid().is_root() && Path::new("/sys/kernel/btf/vmlinux").exists()
            }
            Self::Program(name) => find_program(name).is_some(),
            Self::HybridCgroups => ["cpu", "pids", "unified"]
                .iter()
                .all(|it| Path::new("/sys/fs/cgroup").join(it).is_dir()),
            Self::Vm => {
                [crate::vm::QEMU, "busybox", "cpio"].map(find_program).iter().all(Option::is_some)
                    && Kernel::ALL.iter().all(|kernel| kernel.image().exists())
            }
        }
    }
}

/// Leaves the test unless every [`Need`] is met: `require!(Root, Program("perf"))`.
#[macro_export]
macro_rules! require {
    ($($need:ident $(($argument:expr))?),+) => {
        if !$crate::Need::all_met(&[$($crate::Need::$need $(($argument))?),+]) {
            return;
        }
    };
}

/// Looks on `PATH`, and in the folders that only root has on it.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}
