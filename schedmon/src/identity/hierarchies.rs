//! Which of a task's cgroups says whose it is, on a machine with several hierarchies.
//!
//! A service manager keeps the v1 hierarchies at the task's v2 path, or at an ancestor of it, and
//! the deepest then says the most. But a runtime may move a container in some hierarchies only. The
//! paths then part ways, and the one to believe is the one that was moved last. systemd always
//! moves a task in v2, so a v1 path of its units is a leftover, and any other is such a move.
//!
//! The eBPF programs apply the same rule to the kernel's own structures.

use schedmon_common::cgroup::is_plain_unit;

/// Chooses among the paths of the v2, `pids` and `cpu` cgroups, given in that order. The last holds
/// the quota, so it has the last word.
pub fn choose<P: AsRef<[u8]>>(paths: impl Iterator<Item = P>) -> Option<P> {
    paths.reduce(|best, other| if replaces(other.as_ref(), best.as_ref()) { other } else { best })
}

/// This runs for each traced event, so it does not allocate.
fn replaces(path: &[u8], best: &[u8]) -> bool {
    let fork = parts(path).zip(parts(best)).find(|(own, other)| own != other);
    parts(path).count() > parts(best).count()
        || fork.is_some_and(|(fork, _)| !(is_unit(fork) && parts(path).last().is_some_and(is_unit)))
}

fn parts(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|part| !part.is_empty())
}

fn is_unit(name: &[u8]) -> bool {
    let mut ending = [0; 8];
    for (place, &byte) in ending.iter_mut().rev().zip(name.iter().rev()) {
        *place = byte;
    }
    is_plain_unit(name.len(), ending)
}
