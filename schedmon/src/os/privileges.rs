//! Which capabilities suffice, and giving up the rest. They belong to a thread and pass to those
//! that it starts, so the daemon drops them while it has only one.

use anyhow::{Context, Result};
use caps::{CapSet, Capability, CapsHashSet};

/// What follows the error of `perf_event_open` when [`perf_needs_admin`].
pub const PERF_NEEDS_ADMIN: &str = "; kernel.perf_event_paranoid is above 2, at which the kernels \
    of Debian and Ubuntu ignore CAP_PERFMON. Run `sysctl kernel.perf_event_paranoid=2` on the \
    host, or grant CAP_SYS_ADMIN";

/// Whether that setting is why a process that has the usual capability was refused.
pub fn perf_needs_admin() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    level.trim().parse().is_ok_and(|level: i32| level > 2)
        && caps::has_cap(None, CapSet::Effective, Capability::CAP_PERFMON).unwrap_or(false)
}

/// Keeps `wanted`, as far as they are held, and beyond those only what `works` turns out to need.
///
/// Before Linux 5.19, even reading a map takes CAP_BPF where unprivileged eBPF is disabled.
pub fn keep_only(wanted: &[Capability], works: impl FnOnce() -> bool) -> Result<()> {
    let drop_rest = || -> Result<()> {
        let held = caps::read(None, CapSet::Permitted)?;
        let mut kept: CapsHashSet =
            wanted.iter().copied().filter(|one| held.contains(one)).collect();
        caps::set(None, CapSet::Effective, &kept)?;
        if !works() {
            kept.extend(
                [Capability::CAP_BPF, Capability::CAP_SYS_ADMIN]
                    .iter()
                    .find(|one| held.contains(one)),
            );
            caps::set(None, CapSet::Effective, &kept)?;
        }
        // This empties the ambient set too.
        caps::clear(None, CapSet::Inheritable)?;
        caps::set(None, CapSet::Permitted, &kept)?;
        Ok(nix::sys::prctl::set_no_new_privs()?)
    };
    drop_rest()
        .context("cannot give up privileges; allow capset(2) and prctl(2) in the seccomp profile")
}
