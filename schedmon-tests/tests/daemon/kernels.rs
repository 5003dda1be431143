//! This suite and this daemon on Debian's kernels, with pure cgroup v2.

use std::env;
use std::path::Path;
use std::process::Command;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{binary, checkout, find_program, output_of, require, schedmon};

/// The tests whose answers a kernel can change, by the start of their names. Under emulation each
/// takes 6 s just to start its daemon, so one test stands for those that use the same kernel paths.
const ON_EACH_KERNEL: &[&str] = &[
    "culprits::blame_follows",
    "faults::it_runs_as_nobody",
    "groups::a_task_that_moves",
    "groups::short_lived_cgroups",
    "lifetimes::a_thread_s_states",
    "lifetimes::a_thread_that_execs",
    "lifetimes::a_zombie",
    "lifetimes::threads_that_predate",
    "machine::a_cpu_that_comes_online",
    "machine::a_frozen_cgroup",
    "machine::a_real_time_hog",
    "machine::cpu_hotplug",
    "machine::reused_pids",
    "quotas::",
    "regrouping::a_worker_that_hops",
    "slots::threads_that_collide",
    "reasons::each_sleep",
    "reasons::waits_for_a_disk",
    "states::a_yield",
    "states::direct_io",
    "states::only_real_sleeps",
    "states::run_queue_wait",
    "throttling::a_competitor",
    "throttling::a_quota_on_an_ancestor",
    "throttling::a_throttled_task_is_followed",
];

fn run_in(kernel: Kernel, cpus: u32, tests: &[&str]) {
    require!(Vm);
    let disk = tempfile::NamedTempFile::new().unwrap();
    disk.as_file().set_len(1 << 20).unwrap();
    let drive =
        format!("file={},format=raw,if=virtio,throttling.iops-total=200", disk.path().display());
    let mut vm = Vm::new(kernel)
        .cpus(cpus)
        .qemu_flags(&["-drive", &drive])
        .modules(&["virtio_pci", "virtio_blk"]);
    let tools = ["unshare", "nsenter", "setpriv", "bpftool", "chrt"]
        .map(|tool| find_program(tool).unwrap());
    for program in [binary("schedmon"), binary("workload"), binary("sleeper")].iter().chain(&tools)
    {
        vm = vm.program(program);
    }
    vm.run_own_tests(tests);
}

#[test]
#[ignore = "slow: it boots a guest"]
fn linux_6_1() {
    let oldest = [
        "refusals::a_kernel_without_prev_state",
        "machine::a_jump_of_the_wall_clock",
        "cpus::",
        "pid_namespace::",
    ];
    run_in(Kernel::V6_1, 2, &[ON_EACH_KERNEL, &oldest].concat());
}

#[test]
#[ignore = "slow: it boots a guest"]
fn linux_6_12() {
    // Linux 6.1 lets an atomic allocation exceed its cgroup's limit, so none can be made to fail.
    run_in(Kernel::V6_12, 2, &[ON_EACH_KERNEL, &["machine::failed_allocations"]].concat());
}

#[test]
#[ignore = "slow: it boots a guest"]
fn sixteen_cpus() {
    run_in(Kernel::V6_12, 16, &["machine::many_cpus"]);
}

#[test]
#[ignore = "slow: it boots a guest"]
fn swap_and_memory_pressure() {
    require!(Vm);
    let mut vm = Vm::new(Kernel::V6_12).modules(&["virtio_pci", "virtio_blk"]);
    let disks = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    // The first is for swap. An emulated CPU is slow, so the second must be too, or waiting for it
    // is lost in the noise.
    for (disk, limit) in disks.iter().zip(["", ",throttling.bps-read=50000000"]) {
        disk.as_file().set_len(128 << 20).unwrap();
        let path = disk.path().display();
        let drive = format!("file={path},format=raw,if=virtio{limit}");
        vm = vm.qemu_flags(&["-drive", &drive]);
    }
    let vm = vm.program(&binary("schedmon")).program(&binary("pressure"));
    vm.run_own_tests(&["memory::machine::swap_in", "interrupts::steal"]);
}

/// No other place runs the tests of `machine`, so one that no guest is given would be lost.
#[test]
fn every_test_that_needs_a_guest_has_one() {
    let listing =
        output_of(Command::new(env::current_exe().unwrap()).args(["--list", "machine::"]));
    let prefixes: Vec<_> = include_str!("kernels.rs").split('"').collect();
    for test in listing.lines().filter(|line| line.ends_with(": test")) {
        let is_listed = |it: &&str| it.len() > "machine::".len() && test.starts_with(it);
        assert!(prefixes.iter().any(is_listed), "give {test} to a guest in this file");
    }
}

/// `SCHEDMON_TEST_KILLS` and `SCHEDMON_TEST_CROWD` make it longer and harder.
fn survives_kills(kernel: Kernel) {
    require!(Vm, Program("bpftool"), Program("perf"), Program("redis-benchmark"));
    let [kills, crowd] = [("SCHEDMON_TEST_KILLS", "3"), ("SCHEDMON_TEST_CROWD", "200")]
        .map(|(variable, default)| env::var(variable).unwrap_or(default.into()));
    let daemon = schedmon();
    let daemon = Path::new(daemon.get_program());
    let script = checkout().join("schedmon-tests/tests/daemon/kills.sh");
    let mut vm = Vm::new(kernel).file(&script, "/kills").program(daemon);
    for tool in ["bpftool", "perf", "redis-check-rdb", "redis-benchmark"] {
        vm = vm.program(&find_program(tool).unwrap());
    }
    let line = format!("sh -e /kills {} {kills} {crowd}", daemon.file_name().unwrap().display());
    let output = vm.program(&binary("workload")).run(&line);
    println!("{output}");
    assert_eq!(output.matches(" killed, ").count().to_string(), kills);
}

#[test]
#[ignore = "slow: it boots a guest"]
fn sigkill_under_load_leaves_nothing_on_6_1() {
    survives_kills(Kernel::V6_1);
}

#[test]
#[ignore = "slow: it boots a guest"]
fn sigkill_under_load_leaves_nothing_on_6_12() {
    survives_kills(Kernel::V6_12);
}
