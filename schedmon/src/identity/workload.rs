//! From a cgroup's path to the workload in it.

use std::path::PathBuf;

/// A cgroup's names as printable text. A name that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Workload {
    pub cgroup: String,
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub unit: String,
}

pub enum Resolution {
    Named(Workload),
    /// A container whose names have not appeared yet: ask again soon, and settle for this
    /// workload when they never do.
    Pending(Workload),
}

pub struct Names {}

impl Names {
    /// Where the kubelet keeps one link per container.
    pub const KUBELET_LINKS: &str = "/var/log/containers";

    pub fn new(_kubelet_links: PathBuf) -> Self {
        Self {}
    }

    /// `path` is absolute within its hierarchy, whatever this process's cgroup namespace.
    pub fn resolve(&mut self, path: &[u8]) -> Resolution {
        Resolution::Named(Workload {
            cgroup: crate::text::printable(path).into_owned(),
            ..Workload::default()
        })
    }
}
