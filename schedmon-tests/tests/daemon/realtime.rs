//! Real-time kernels: refused when the ring buffer's lock can sleep, and measured when it cannot.

use std::fs;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{Scrape, binary, require};
use tempfile::NamedTempFile;

use crate::TIME;
use crate::refusals::{BTF, after_mounting};

/// A BTF of these structures, each with one member. A member's type is the place of a structure in
/// the list, counted from 1, or 0 for `void`.
fn btf_of(structures: &[(&str, &str, u32)]) -> NamedTempFile {
    const STRUCT_WITH_ONE_MEMBER: u32 = 4 << 24 | 1;
    let mut strings = String::from("\0");
    let mut name = |text: &str| {
        let offset = strings.len() as u32;
        strings.extend([text, "\0"]);
        offset
    };
    let mut types = Vec::new();
    for &(structure, member, type_id) in structures {
        types.extend([name(structure), STRUCT_WITH_ONE_MEMBER, 32, name(member), type_id, 0]);
    }
    let length = 4 * types.len() as u32;
    let header = [0x0001_eb9f, 24, 0, length, length, strings.len() as u32];
    let words = header.into_iter().chain(types).flat_map(u32::to_ne_bytes);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, words.chain(strings.bytes()).collect::<Vec<_>>()).unwrap();
    file
}

/// No distribution still ships such a kernel, so the commands are shown the types of one.
#[test]
fn no_command_starts_where_the_ring_buffer_s_lock_can_sleep() {
    require!(Root, Program("unshare"));
    let (raw_lock, mutex) = (("raw_spinlock", "raw_lock", 0), ("rt_mutex_base", "wait_lock", 1));
    let (ordinary, realtime) = (("spinlock", "rlock", 1), ("spinlock", "lock", 2));
    let (unfixed, fixed) = (("bpf_ringbuf", "spinlock", 3), ("bpf_ringbuf", "spinlock", 1));
    let run = |spinlock, ring_buffer, command: &str| {
        let btf = btf_of(&[raw_lock, mutex, spinlock, ring_buffer]);
        let setup = format!("mount --bind {} {BTF}", btf.path().display());
        after_mounting(&setup).args(command.split(' ')).output().unwrap()
    };
    let verdict = |spinlock, ring_buffer| {
        let report = String::from_utf8(run(spinlock, ring_buffer, "check").stdout).unwrap();
        assert!(report.contains("cgroups: "), "{report}");
        report.lines().find_map(|line| Some(line.split_once("real-time: ")?.0.trim().to_owned()))
    };
    assert_eq!(verdict(ordinary, unfixed), None);
    assert_eq!(verdict(realtime, fixed).unwrap(), "ok");
    assert_eq!(verdict(realtime, unfixed).unwrap(), "FAIL");
    assert_eq!(verdict(realtime, ("bpf_ringbuf", "renamed", 1)).unwrap(), "FAIL");

    for command in [
        "serve --web.listen-address=127.0.0.1:0",
        "top --duration=1",
        "task-state --duration=1",
        "stuck",
    ] {
        let output = run(realtime, unfixed, command);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains("PREEMPT_RT") && message.contains("CVE-2024-50138"), "{message}");
        assert_eq!(output.status.code(), Some(1), "{command}");
    }
}

#[test]
#[ignore = "slow: it boots a guest"]
fn debian_s_real_time_kernel_has_the_fix_and_is_measured() {
    require!(Vm);
    // The sleeper's time reaches the daemon through the ring buffer of exits. Only a few lines
    // leave the guest, as this kernel turns off a serial port's interrupt under a long burst.
    let script = "
        uname -v
        schedmon check
        schedmon --group-by process 2>/tmp/log &
        until grep -q serving /tmp/log; do kill -0 $!; usleep 100000; done
        cp /bin/busybox /tmp/busybox-napper
        /tmp/busybox-napper sleep 1
        echo scrape:
        wget -qO- http://127.0.0.1:10773/metrics | grep '^schedmon_state_seconds_total.*napper'";
    let output = Vm::new(Kernel::V6_1Rt).program(&binary("schedmon")).run(script);
    assert!(output.lines().next().unwrap().contains("PREEMPT_RT"), "{output}");
    assert!(output.contains("ok    real-time: PREEMPT_RT"), "{output}");
    let scrape = Scrape::parse(output.split_once("scrape:\n").unwrap().1);
    let slept = scrape.sum(TIME, &[("process", "busybox-napper"), ("state", "sleeping")]);
    assert!(slept > 0.9, "{slept}");
}
