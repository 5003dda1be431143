//! Machines that cannot run the daemon get the cause and the remedy, from `check` and from `serve`.

use std::net::TcpListener;
use std::process::Command;

use schedmon_tests::{Daemon, binary, output_of, require, schedmon};

use crate::*;

pub const BTF: &str = "/sys/kernel/btf/vmlinux";

/// The binary, after `setup` has run in a mount namespace of its own.
pub fn after_mounting(setup: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["-m", "sh", "-c", &format!(r#"{setup} && exec "$0" "$@""#)])
        .arg(binary("schedmon"));
    command
}

#[track_caller]
fn assert_refused(command: impl Fn() -> Command, cause: &str, remedy: &str) {
    let check = command().arg("check").output().unwrap();
    let report = String::from_utf8(check.stdout).unwrap();
    let finding = report
        .lines()
        .find_map(|line| line.strip_prefix("FAIL  "))
        .unwrap_or_else(|| panic!("{report}"));
    assert!(finding.contains(cause) && finding.contains(remedy), "{finding}");
    let serve = command().args(["serve", "--web.listen-address", "127.0.0.1:0"]).output().unwrap();
    assert_eq!(String::from_utf8(serve.stderr).unwrap(), format!("schedmon: {finding}\n"));
    assert_eq!((check.status.code(), serve.status.code()), (Some(1), Some(1)));
}

#[test]
fn a_fit_machine_passes_every_check() {
    require!(Root);
    let report = output_of(schedmon().args(["check", "--json"]));
    let findings: Vec<serde_json::Value> =
        report.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let checks: Vec<&str> =
        findings.iter().map(|finding| finding["check"].as_str().unwrap()).collect();
    assert_eq!(
        checks,
        [
            "kernel",
            "BTF",
            "interrupt time",
            "steal time",
            "reclaim time",
            "capabilities",
            "lockdown",
            "pid namespace",
            "cgroups",
            "programs"
        ]
    );
    assert!(findings.iter().all(|finding| finding["verdict"] == "ok"), "{report}");
}

#[test]
fn no_privileges() {
    require!(Root, Program("setpriv"));
    let powerless = || {
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(binary("schedmon"));
        command
    };
    assert_refused(powerless, "missing CAP_BPF and CAP_PERFMON", "sudo");
}

/// RHEL 9's kernel calls itself 5.14, and has all that is needed.
#[test]
fn a_kernel_is_judged_by_its_features_and_not_by_its_version() {
    require!(Root, Program("unshare"));
    let folder = tempfile::TempDir::new().unwrap();
    let replacing = |path: &str, content: &[u8]| {
        let copy = folder.path().join("copy");
        std::fs::write(&copy, content).unwrap();
        let script = format!(r#"mount --bind {} {path} && exec "$0" "$@""#, copy.display());
        move || {
            let mut command = Command::new("unshare");
            command.args(["--mount", "sh", "-c", &script]).arg(binary("schedmon"));
            command
        }
    };
    let report =
        output_of(replacing("/proc/sys/kernel/osrelease", b"5.14.0-503.el9\n")().arg("check"));
    assert!(report.starts_with("ok    kernel: Linux 5.14.0-503.el9\n"), "{report}");

    let mut btf = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let name = btf.windows(13).position(|name| name == b"\0bpf_storage\0").unwrap();
    btf[name + 1] = b'x';
    assert_refused(
        replacing("/sys/kernel/btf/vmlinux", &btf),
        "has no BPF task storage",
        "5.15 or later",
    );
}

#[test]
fn no_btf_or_a_broken_one() {
    require!(Root, Program("unshare"));
    let hide = "mount -t tmpfs none /sys/kernel/btf";
    assert_refused(|| after_mounting(hide), "No such file", "CONFIG_DEBUG_INFO_BTF");
    let cut = format!("exec 3<{BTF} && {hide} && head -c 100000 <&3 >{BTF}");
    assert_refused(|| after_mounting(&cut), "cut short", "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn no_descriptors() {
    require!(Root, Program("prlimit"));
    for (command, limits) in [
        ("check", &[4, 8, 16, 24][..]),
        ("serve --web.listen-address=127.0.0.1:0", &[4, 16]),
        ("top --duration=0.1", &[16]),
        ("task-state --duration=0.1", &[16]),
        ("trace -e sched:sched_switch --duration=0.1", &[5, 7]),
    ] {
        for limit in limits {
            let mut limited = Command::new("prlimit");
            limited.arg(format!("--nofile={limit}")).arg(binary("schedmon"));
            let output = limited.args(command.split(' ')).output().unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(said.contains("`ulimit -n`") || said.contains("`ulimit -Hn`"), "{said}");
            assert!(
                !["seccomp", "memory", "ulimit -l"].iter().any(|it| said.contains(it)),
                "{said}"
            );
        }
    }
}

#[test]
fn lockdown() {
    require!(Root, Program("unshare"));
    let fake = "mount -t tmpfs none /sys/kernel/security && echo 'none integrity [confidentiality]' >/sys/kernel/security/lockdown";
    assert_refused(|| after_mounting(fake), "confidentiality", "lockdown=integrity");
}

#[test]
fn another_pid_namespace_with_nothing_else_in_it() {
    require!(Root, Program("unshare"));
    let contained = || {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc"]).arg(binary("schedmon"));
        command
    };
    assert_refused(contained, "cannot see the threads outside", "hostPID: true");
}

#[test]
fn a_port_in_use() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let output = schedmon().args(["--web.listen-address", &address]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        message.contains(&address)
            && message.contains("in use")
            && message.contains("--web.listen-address"),
        "{message}"
    );
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1));
}

/// The daemon is shown a BTF in which `sched_switch` has the three arguments of Linux 5.17, by
/// pointing its typedef at the prototype of another tracepoint with three.
#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn a_kernel_without_prev_state_is_measured_as_well() {
    require!(Root, Program("unshare"));
    let mut btf = std::fs::read(BTF).unwrap();
    let word = |at: usize| u32::from_ne_bytes(btf[at..at + 4].try_into().unwrap()) as usize;
    let strings = word(4) + word(16);
    let target_of = |tracepoint: &str| {
        let name = format!("\0btf_trace_{tracepoint}\0");
        let offset =
            btf[strings..].windows(name.len()).position(|text| text == name.as_bytes()).unwrap()
                + 1;
        (word(4)..strings)
            .step_by(4)
            .find(|&at| word(at) == offset && word(at + 4) == 8 << 24)
            .unwrap()
            + 8
    };
    let (switch, exec) = (target_of("sched_switch"), target_of("sched_process_exec"));
    btf.copy_within(exec..exec + 4, switch);
    let older = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&older, btf).unwrap();

    let setup = format!("mount --bind {} {BTF}", older.path().display());
    assert!(
        output_of(after_mounting(&setup).arg("check")).contains("sched_switch has 3 arguments")
    );
    let daemon = Daemon::start_with(after_mounting(&setup).args([
        "--group-by",
        "thread",
        "--filter",
        "busy-*,napper",
    ]));
    states::three_busy_tasks_agree_with_schedstat(&daemon);
    let grown = during(&daemon, &mut schedmon_tests::workload("napper", &["sleep", "20", "10000"]));
    assert_eq!(of(&grown, COUNT, "napper", "sleeping"), 21.0);
}
