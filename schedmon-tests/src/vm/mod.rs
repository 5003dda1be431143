//! A script on another kernel, in QEMU with no network and pure cgroup v2.
//!
//! The guest is emulated: timings there mean nothing, but it is the place for anything that could
//! hang or change a whole machine.

pub mod arm64;
mod kernel;
mod suite;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use kernel::Kernel;
use tempfile::TempDir;

use crate::{Process, cache, find_program, output_of};

pub const QEMU: &str = "qemu-system-x86_64";
const TIME_LIMIT: Duration = Duration::from_mins(15);

/// Where `cargo xtask setup` puts an emulator when the installed one is too old.
pub fn newer_qemu() -> PathBuf {
    cache().join("qemu")
}

/// Whether this process runs in such a guest.
pub fn is_guest() -> bool {
    env::var_os("SCHEDMON_TEST_GUEST").is_some()
}

pub struct Vm {
    kernel: Kernel,
    folder: TempDir,
    modules: Vec<String>,
    cpus: u32,
    qemu_flags: Vec<String>,
}

/// A guest that is running, or has run.
pub struct Guest {
    pub qemu: Process,
    folder: TempDir,
}

impl Vm {
    /// Two CPUs, and BusyBox.
    pub fn new(kernel: Kernel) -> Self {
        let folder = TempDir::new().unwrap();
        let vm = Self { kernel, folder, modules: Vec::new(), cpus: 2, qemu_flags: Vec::new() };
        for folder in ["proc", "sys", "dev", "tmp", "out", "modules"] {
            fs::create_dir_all(vm.in_root(folder)).unwrap();
        }
        let busybox = match kernel {
            Kernel::V6_1Arm64 => arm64::guest().join("busybox"),
            _ => find_program("busybox").unwrap(),
        };
        vm.file(&busybox, "/bin/busybox")
    }

    fn in_root(&self, path: &str) -> PathBuf {
        self.folder.path().join("root").join(path.trim_start_matches('/'))
    }

    pub fn cpus(self, cpus: u32) -> Self {
        Self { cpus, ..self }
    }

    pub fn qemu_flags(mut self, flags: &[&str]) -> Self {
        self.qemu_flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub fn file(self, from: &Path, to: &str) -> Self {
        let to = self.in_root(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::copy(from, to).unwrap_or_else(|error| panic!("{}: {error}", from.display()));
        self
    }

    /// Puts a program on the guest's `PATH`, with its shared libraries.
    pub fn program(mut self, path: &Path) -> Self {
        let listing = Command::new("ldd").arg(path).output().unwrap().stdout;
        for library in String::from_utf8_lossy(&listing)
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            self = self.file(Path::new(library), library);
        }
        self.file(path, &format!("/usr/local/bin/{}", path.file_name().unwrap().display()))
    }

    /// Loads these kernel modules before the script, such as `virtio_pci` and `virtio_blk`.
    pub fn modules(mut self, names: &[&str]) -> Self {
        for name in names {
            self.kernel.unpack_module(name, &self.in_root("modules"), &mut self.modules);
        }
        self
    }

    /// Boots, runs `script` with `sh -e` and powers off. [`Guest::finish`] waits for that.
    pub fn start(self, script: &str) -> Guest {
        fs::write(self.in_root("script"), script).unwrap();
        fs::write(
            self.in_root("modules/order"),
            self.modules.iter().flat_map(|name| [name, "\n"]).collect::<String>(),
        )
        .unwrap();
        fs::write(self.in_root("init"), include_str!("init.sh")).unwrap();
        fs::set_permissions(self.in_root("init"), fs::Permissions::from_mode(0o755)).unwrap();
        let pack = "find . | cpio --quiet -o -H newc >../initrd";
        output_of(Command::new("sh").args(["-c", pack]).current_dir(self.in_root("")));
        let qemu = Process::spawn(
            self.emulator()
                .args(["-accel", "tcg", "-m", "2048", "-smp", &self.cpus.to_string()])
                .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"])
                .args([
                    "-initrd",
                    "initrd",
                    "-append",
                    "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable cryptomgr.notests",
                    "-kernel",
                ])
                .arg(self.kernel.image())
                .args(&self.qemu_flags)
                .current_dir(&self.folder)
                .stdin(Stdio::null())
                .stderr(File::create(self.folder.path().join("qemu")).unwrap()),
        );
        Guest { qemu, folder: self.folder }
    }

    /// A machine with three serial ports, which write to files.
    fn emulator(&self) -> Command {
        let (mut qemu, port) = if self.kernel == Kernel::V6_1Arm64 {
            let mut qemu = Command::new(arm64::guest().join("qemu-system-aarch64"));
            qemu.args(["-machine", "virt", "-cpu", "cortex-a72"]);
            (qemu, "pci-serial")
        } else {
            let newer = Some(newer_qemu().join(QEMU)).filter(|it| it.exists());
            (Command::new(newer.unwrap_or(QEMU.into())), "isa-serial")
        };
        for file in ["console", "output", "out.tar"] {
            qemu.args(["-chardev", &format!("file,id={file},path={file}")]);
            qemu.args(["-device", &format!("{port},chardev={file}")]);
        }
        qemu
    }

    /// The script's output. It must succeed.
    pub fn run(self, script: &str) -> String {
        self.start(script).finish()
    }
}

impl Guest {
    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default())
            .into_owned()
    }

    /// What the script has printed so far.
    pub fn output(&self) -> String {
        self.read("output")
    }

    /// Waits for the guest to power off, and gives the script's output. The script must have
    /// succeeded, and the kernel must not have complained.
    pub fn finish(&mut self) -> String {
        let deadline = Instant::now() + TIME_LIMIT;
        while self.qemu.child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
        }
        let (output, console) = (self.output(), self.read("console"));
        let complained = ["BUG:", "WARNING:", "Oops"].iter().any(|word| console.contains(word));
        let fine = console.contains("guest script exited with 0") && !complained;
        assert!(fine, "the guest failed:\n{output}\nits console:\n{console}{}", self.read("qemu"));
        output
    }

    /// After [`Guest::finish`]: a folder with what the script left in `/out`. That crosses a
    /// serial line, so keep it to a few megabytes.
    pub fn files(&self) -> PathBuf {
        let out = self.folder.path().join("out");
        fs::create_dir_all(&out).unwrap();
        output_of(Command::new("tar").args(["-xf", "../out.tar"]).current_dir(&out));
        out
    }
}
