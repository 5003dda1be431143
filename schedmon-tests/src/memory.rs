//! Cgroups of a test's own in the hierarchy that has the `memory` controller, v1 or v2.

use std::path::{Path, PathBuf};
use std::{fs, process};

use crate::cgroup::{is_v2, remove};

/// Removed when dropped, so declare it before the processes that go into it.
pub struct MemoryCgroup {
    folder: PathBuf,
}

impl MemoryCgroup {
    /// On v1 it is below the test's own cgroup, whose limit goes on holding.
    pub fn new(name: &str) -> Self {
        let parent = if is_v2() {
            "/sys/fs/cgroup".into()
        } else {
            let mine = fs::read_to_string("/proc/self/cgroup").unwrap();
            let (_, path) = mine.lines().find_map(|line| line.split_once(":memory:")).unwrap();
            format!("/sys/fs/cgroup/memory{path}")
        };
        Self::create(Path::new(&parent), &format!("schedmon-test-{}-{name}", process::id()))
    }

    pub fn child(&self, name: &str) -> Self {
        Self::create(&self.folder, name)
    }

    fn create(parent: &Path, name: &str) -> Self {
        if is_v2() {
            fs::write(parent.join("cgroup.subtree_control"), "+memory").unwrap();
        }
        let folder = parent.join(name);
        fs::create_dir(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        Self { folder }
    }

    pub fn write(&self, file: &str, value: &str) {
        fs::write(self.folder.join(file), value).unwrap_or_else(|error| panic!("{file}: {error}"));
    }

    pub fn add(&self, pid: u32) {
        self.write("cgroup.procs", &pid.to_string());
    }

    /// Such as `32M`.
    pub fn set_limit(&self, size: &str) {
        self.write(if is_v2() { "memory.max" } else { "memory.limit_in_bytes" }, size);
    }

    /// The seconds in which some of its tasks were stalled, by PSI. Only v2 has that.
    pub fn pressure(&self) -> f64 {
        let text = fs::read_to_string(self.folder.join("memory.pressure")).unwrap();
        let (_, micros) = text.lines().next().unwrap().split_once("total=").unwrap();
        micros.parse::<f64>().unwrap() / 1e6
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}
