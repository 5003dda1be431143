//! Cgroups of a test's own, in the hierarchy that has the `cpu` controller, v1 or v2.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, process, thread};

const V1_ROOT: &str = "/sys/fs/cgroup/cpu";
const V2_ROOT: &str = "/sys/fs/cgroup";
const PERIOD_MICROS: u32 = 100_000;

/// Removed when dropped, so declare it before the processes that go into it.
pub struct Cgroup {
    /// As the `cgroup` label has it.
    pub path: String,
    folder: PathBuf,
}

pub(crate) fn is_v2() -> bool {
    Path::new(V2_ROOT).join("cgroup.controllers").exists()
}

impl Cgroup {
    pub fn new(name: &str) -> Self {
        let root = if is_v2() { V2_ROOT } else { V1_ROOT };
        Self::create("", Path::new(root), &format!("schedmon-test-{}-{name}", process::id()))
    }

    /// On v2, a cgroup with children can hold no process itself.
    pub fn child(&self, name: &str) -> Self {
        Self::create(&self.path, &self.folder, name)
    }

    fn create(parent_path: &str, parent: &Path, name: &str) -> Self {
        if is_v2() {
            fs::write(parent.join("cgroup.subtree_control"), "+cpu").unwrap();
        }
        let folder = parent.join(name);
        fs::create_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        Self { path: format!("{parent_path}/{name}"), folder }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn write(&self, file: &str, value: impl std::fmt::Display) {
        fs::write(self.file(file), value.to_string())
            .unwrap_or_else(|error| panic!("{file}: {error}"));
    }

    pub fn add(&self, pid: u32) {
        self.write("cgroup.procs", pid);
    }

    /// Allows this many percent of one CPU.
    pub fn set_quota(&self, percent: u32) {
        let quota = PERIOD_MICROS / 100 * percent;
        if is_v2() {
            self.write("cpu.max", format_args!("{quota} {PERIOD_MICROS}"));
        } else {
            self.write("cpu.cfs_period_us", PERIOD_MICROS);
            self.write("cpu.cfs_quota_us", quota);
        }
    }

    pub fn remove_quota(&self) {
        if is_v2() { self.write("cpu.max", "max") } else { self.write("cpu.cfs_quota_us", -1) }
    }

    /// 100 is the default.
    pub fn set_weight(&self, weight: u32) {
        if is_v2() {
            self.write("cpu.weight", weight);
        } else {
            self.write("cpu.shares", weight * 1024 / 100);
        }
    }

    /// The throttled time of `cpu.stat`, in seconds.
    pub fn throttled(&self) -> f64 {
        let (key, per_second) =
            if is_v2() { ("throttled_usec ", 1e6) } else { ("throttled_time ", 1e9) };
        self.stat(key) / per_second
    }

    /// A number from `cpu.stat`.
    pub fn stat(&self, key: &str) -> f64 {
        let stat = fs::read_to_string(self.file("cpu.stat")).unwrap();
        stat.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().parse().unwrap()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

/// A cpuset for the tasks of a cgroup. On v1 it is in a hierarchy of its own.
pub struct Cpuset<'a> {
    cgroup: &'a Cgroup,
    apart: Option<Cgroup>,
    has_enabled_controller: bool,
}

/// Before Linux 6.2, a task that moves between cpusets loses its affinity. Later tests need theirs.
impl Drop for Cpuset<'_> {
    fn drop(&mut self) {
        if self.has_enabled_controller {
            fs::write(Path::new(V2_ROOT).join("cgroup.subtree_control"), "-cpuset").unwrap();
        }
    }
}

impl<'a> Cpuset<'a> {
    /// `cgroup` must be directly below the root.
    pub fn new(cgroup: &'a Cgroup, cpus: &str) -> Self {
        let mut has_enabled_controller = false;
        let apart = if is_v2() {
            let controllers = Path::new(V2_ROOT).join("cgroup.subtree_control");
            has_enabled_controller = !fs::read_to_string(&controllers).unwrap().contains("cpuset");
            fs::write(controllers, "+cpuset").unwrap();
            None
        } else {
            let root = Path::new(V2_ROOT).join("cpuset");
            let apart = Cgroup::create("", &root, &cgroup.path[1..]);
            apart.write("cpuset.mems", fs::read_to_string(root.join("cpuset.mems")).unwrap());
            Some(apart)
        };
        let cpuset = Self { cgroup, apart, has_enabled_controller };
        cpuset.set(cpus);
        cpuset
    }

    pub fn set(&self, cpus: &str) {
        self.apart.as_ref().unwrap_or(self.cgroup).write("cpuset.cpus", cpus);
    }

    /// It joins the cgroup too.
    pub fn add(&self, pid: u32) {
        self.apart.iter().chain([self.cgroup]).for_each(|cgroup| cgroup.add(pid));
    }
}

pub(crate) fn remove(folder: &Path) {
    // A killed task keeps its cgroup busy for a moment.
    for _ in 0..500 {
        if fs::remove_dir(folder).is_ok() {
            return;
        }
        thread::sleep(Duration::from_millis(10));
    }
    eprintln!("could not remove {}", folder.display());
}
