//! A thread, and the workload that it belongs to.

use std::fmt;

use schedmon_common::{Comm, Pid, Tid};
use serde::Serialize;

use crate::text::{printable, until_nul};

/// A thread, under the name that it had at one time. A CPU's idle task has tid 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Task {
    pub tid: Tid,
    /// Some recordings have no pids.
    pub pid: Option<Pid>,
    /// This is printable text.
    pub name: String,
}

impl Task {
    pub fn new(tid: Tid, pid: Pid, name: &Comm) -> Self {
        Self { tid, pid: Some(pid), name: task_name(name) }
    }

    pub fn is_idle(&self) -> bool {
        self.tid == 0
    }

    /// The task as perf shows it: `name[tid]`, `name[tid/pid]` or `<idle>`.
    pub fn label(&self) -> String {
        let Self { tid, name, .. } = self;
        match self.pid {
            _ if self.is_idle() => "<idle>".into(),
            Some(pid) if pid != *tid => format!("{name}[{tid}/{pid}]"),
            _ => format!("{name}[{tid}]"),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.name, self.tid)
    }
}

/// A name from the kernel as printable text.
pub fn task_name(comm: &Comm) -> String {
    printable(until_nul(comm)).into_owned()
}

/// A cgroup's names as printable text. A name that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Workload {
    pub cgroup: String,
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub unit: String,
}
