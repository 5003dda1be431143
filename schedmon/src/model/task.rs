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

/// The name that the threads of a pool share: `*` stands for a thread's number and what follows it.
///
/// The kernel keeps 15 bytes of a name, so that number may be cut short or cut off.
pub fn pool_name(thread: &str, process: &str) -> String {
    const SEPARATORS: [char; 8] = ['-', '_', ' ', '#', ':', '.', '[', '('];
    let stem = thread.trim_end_matches(|last: char| last.is_ascii_digit());
    // A longer number inside a name is more likely a port, which tells pools apart.
    let inner_number = thread
        .rmatch_indices(SEPARATORS)
        .map(|(at, _)| at + 1)
        .find(|&at| (1..=3).contains(&thread[at..].bytes().take_while(u8::is_ascii_digit).count()));
    match inner_number {
        _ if thread == process => thread.into(),
        _ if stem != thread || thread.ends_with(SEPARATORS) => format!("{stem}*"),
        Some(at) => format!("{}*", &thread[..at]),
        None => thread.into(),
    }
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_pool_has_one_name_wherever_the_kernel_cuts_its_threads_names() {
        for (pattern, expected) in [
            ("pool-1-thread-N", "pool-1-thread-*"),
            ("pool-12-thread-N", "pool-12-thread-*"),
            ("ForkJoinPool-1-worker-N", "ForkJoinPool-1-*"),
            ("http-nio-8080-exec-N", "http-nio-8080-e"),
            ("GC Thread#N", "GC Thread#*"),
            ("Thread-N (worker)", "Thread-*"),
            ("worker[N]", "worker[*"),
            ("C2 CompilerThreadN", "C2 CompilerThre"),
            ("wrkN", "wrk*"),
            ("python3", "python3"),
        ] {
            let thread = |number: u32| pattern.replace('N', &number.to_string());
            let cut = (1..=200).map(thread).map(|name| name.chars().take(15).collect::<String>());
            let names: BTreeSet<_> = cut.map(|name| pool_name(&name, "python3")).collect();
            assert_eq!(names, [expected.to_owned()].into());
        }
    }
}
