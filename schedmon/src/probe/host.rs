//! Whether this machine can run the eBPF programs, and what to change when it cannot.

use std::{fmt, fs};

use anyhow::{Result, bail};
use caps::{CapSet, Capability};
use schedmon_common::layout::{ABSENT, Layout};
use serde::Serialize;

use super::btf::Btf;
use super::layout::{self, BTF_PATH};
use super::{lost, realtime};
use crate::os::descriptors::explain_shortage;
use crate::os::namespace;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub remedy: &'static str,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, detail: detail.into(), remedy: "" }
    }

    pub fn failure(check: &'static str, detail: impl Into<String>, remedy: &'static str) -> Self {
        let detail = detail.into();
        let (detail, remedy) = explain_shortage(&detail).map_or((detail, remedy), |all| (all, ""));
        Self { check, verdict: Verdict::Failure, detail, remedy }
    }

    fn warning(check: &'static str, detail: impl Into<String>, remedy: &'static str) -> Self {
        Self { verdict: Verdict::Warning, ..Self::failure(check, detail, remedy) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.check, self.detail)?;
        if self.remedy.is_empty() { Ok(()) } else { write!(formatter, ". {}", self.remedy) }
    }
}

pub fn findings() -> Vec<Finding> {
    examine().0
}

/// The kernel's layout, or the failures in the words of `schedmon check`.
pub(super) fn require() -> Result<Layout> {
    let (findings, layout) = examine();
    let mut failures = Vec::new();
    for finding in findings {
        match finding.verdict {
            Verdict::Ok => tracing::debug!("{finding}"),
            Verdict::Warning => tracing::warn!("{finding}"),
            Verdict::Failure => failures.push(finding.to_string()),
        }
    }
    if !failures.is_empty() {
        bail!(failures.join("\n"));
    }
    layout
}

fn examine() -> (Vec<Finding>, Result<Layout>) {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let kernel = format!("Linux {}", release.trim());
    let (mut findings, layout) = examine_kernel(&kernel).unwrap_or_else(|error| {
        let layout = Err(error);
        (vec![Finding::ok("kernel", kernel), btf(&layout)], layout)
    });
    findings.extend([capabilities(), lockdown(), pid_namespace(), cgroups()]);
    (findings, layout)
}

/// Distributions backport, so a kernel is judged by its BTF and never by its version.
fn examine_kernel(kernel: &str) -> Result<(Vec<Finding>, Result<Layout>)> {
    let bytes = fs::read(BTF_PATH)?;
    let types = Btf::parse(&bytes)?;
    let layout = layout::read(&types);
    // This field came with the change that opened task storage to tracing programs.
    if types
        .structure("task_struct")
        .is_some_and(|task| types.member(task, "bpf_storage").is_none())
    {
        let detail = format!("{kernel} has no BPF task storage for tracing programs");
        let remedy = "Linux has had it since 5.13. Boot 5.15 or later, or a kernel with a backport, such as RHEL 9's.";
        return Ok((vec![Finding::failure("kernel", detail, remedy)], layout));
    }
    let mut findings = vec![Finding::ok("kernel", kernel), btf(&layout)];
    findings.extend(realtime::examine(&types));
    findings.extend(layout.iter().flat_map(|layout| lost::examine(&types, layout)));
    Ok((findings, layout))
}

fn btf(layout: &Result<Layout>) -> Finding {
    match layout {
        Ok(layout) if layout.cfs_rq_throttle_count == ABSENT => Finding::warning(
            "BTF",
            "this kernel has no CPU quotas that schedmon knows, so `throttled` stays zero",
            "If you set quotas, boot a kernel built with CONFIG_CFS_BANDWIDTH=y.",
        ),
        Ok(layout) => {
            let arguments = 3 + layout.switch_has_prev_state;
            Finding::ok("BTF", format!("{BTF_PATH}; sched_switch has {arguments} arguments"))
        }
        Err(error) => Finding::failure(
            "BTF",
            format!("cannot use {BTF_PATH}: {error:#}"),
            "Boot a kernel from 5.15 on that was built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys.",
        ),
    }
}

/// A kernel without that kind of namespace has only the host's.
fn capabilities() -> Finding {
    if !namespace::has_host_users() {
        let remedy = "Run it in the host's: as real root, not in a rootless container, and with `hostUsers: true` in Kubernetes.";
        return Finding::failure(
            "capabilities",
            "they count for nothing in this user namespace",
            remedy,
        );
    }
    let held = caps::read(None, CapSet::Effective).unwrap_or_default();
    let needed = [Capability::CAP_BPF, Capability::CAP_PERFMON];
    let missing: Vec<String> =
        needed.iter().filter(|need| !held.contains(need)).map(Capability::to_string).collect();
    if missing.is_empty() {
        Finding::ok("capabilities", "CAP_BPF and CAP_PERFMON")
    } else if held.contains(&Capability::CAP_SYS_ADMIN) {
        Finding::ok("capabilities", "CAP_SYS_ADMIN")
    } else {
        let remedy = "Run it with sudo, or grant both: `sudo setcap cap_bpf,cap_perfmon=ep $(command -v schedmon)`.";
        Finding::failure("capabilities", format!("missing {}", missing.join(" and ")), remedy)
    }
}

fn lockdown() -> Finding {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Finding::failure(
            "lockdown",
            "confidentiality mode forbids eBPF to read the kernel",
            "Boot with lockdown=integrity.",
        ),
        mode => Finding::ok("lockdown", mode.unwrap_or("none that is visible")),
    }
}

fn pid_namespace() -> Finding {
    if namespace::has_host_pids() {
        return Finding::ok("pid namespace", "the host's");
    }
    let me = std::process::id();
    if fs::read_link("/proc/self").is_ok_and(|seen| *seen != *me.to_string()) {
        let detail = "not that of /proc, so a pid there is some other process";
        return Finding::warning(
            "pid namespace",
            detail,
            "Mount /proc again, as `unshare --mount-proc` does.",
        );
    }
    if procfs::process::all_processes().is_ok_and(|all| all.count() == 1) && me == 1 {
        return Finding::failure(
            "pid namespace",
            "it has no other process, and schedmon cannot see the threads outside this container",
            "Set `hostPID: true` in Kubernetes, or pass `--pid=host` to Docker or Podman.",
        );
    }
    Finding::warning(
        "pid namespace",
        "not the host's, so all tasks outside it are one neighbor, `(outside)`",
        "That is as it should be on a node of kind or minikube. Elsewhere, set `hostPID: true` or pass `--pid=host`.",
    )
}

fn cgroups() -> Finding {
    let lines = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let (v2, v1): (Vec<&str>, Vec<&str>) = lines.lines().partition(|line| line.starts_with("0::"));
    match (v1.is_empty(), v2.is_empty()) {
        (true, false) => Finding::ok("cgroups", "v2"),
        (false, false) => Finding::ok("cgroups", "hybrid"),
        (false, true) => Finding::ok("cgroups", "v1"),
        (true, true) => Finding::warning(
            "cgroups",
            "no hierarchy is in use, so every task is in `/`",
            "To tell workloads apart, mount cgroup2 and give each a cgroup.",
        ),
    }
}
