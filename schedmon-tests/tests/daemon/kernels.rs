//! This suite and this daemon on Debian's kernels, with pure cgroup v2.

use std::env;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{binary, find_program, require};

/// These need programs that a guest lacks, test nothing that depends on the kernel or, like the
/// storm under a quota, take too long under emulation.
const HOST_ONLY: &[&str] = &[
    "clock::",
    "faults::a_fork_storm_of_distinct_names_is_counted_under_a_tight_quota",
    "groups::a_name_that_arrives_late",
    "groups::counters_exist_from_zero",
    "groups::one_cgroup_s_churn",
    "kernels::",
    "prometheus::",
    "refusals::lockdown",
    "refusals::no_",
    "settings::",
];

fn run_in(kernel: Kernel, cpus: u32, selection: &str) {
    let suite = env::current_exe().unwrap();
    let disk = tempfile::NamedTempFile::new().unwrap();
    disk.as_file().set_len(1 << 20).unwrap();
    let drive =
        format!("file={},format=raw,if=virtio,throttling.iops-total=200", disk.path().display());
    let mut vm = Vm::new(kernel)
        .cpus(cpus)
        .qemu_flags(&["-drive", &drive])
        .modules(&["virtio_pci", "virtio_blk"]);
    let tools = ["unshare", "setpriv", "bpftool", "chrt"].map(|tool| find_program(tool).unwrap());
    for program in [suite.clone(), binary("schedmon"), binary("workload")].iter().chain(&tools) {
        vm = vm.program(program);
    }
    let selection = env::var("SCHEDMON_TEST_IN_GUEST").unwrap_or_else(|_| selection.into());
    let output = vm.run(&format!(
        "uname -r; {} --include-ignored --test-threads 1 {selection}",
        suite.file_name().unwrap().display()
    ));
    println!("{output}");
    assert!(
        output.starts_with(kernel.series())
            && output.contains("test result: ok.")
            && !output.contains("ok. 0 passed")
    );
}

fn whole_suite(kernel: Kernel, except: &[&str]) {
    require!(Vm, Program("bpftool"));
    let skips: Vec<_> =
        HOST_ONLY.iter().chain(except).map(|test| format!("--skip {test}")).collect();
    run_in(kernel, 2, &skips.join(" "));
}

#[test]
fn linux_6_1() {
    // This kernel lets an atomic allocation exceed its cgroup's limit, so none can be made to fail.
    whole_suite(Kernel::V6_1, &["failed_allocations"]);
}

#[test]
fn linux_6_12() {
    // The storm is slow under emulation, and runs on an older kernel and on the host's.
    whole_suite(Kernel::V6_12, &["many_cpus", "a_fork_storm"]);
}

#[test]
fn sixteen_cpus() {
    require!(Vm, Program("bpftool"));
    run_in(Kernel::V6_12, 16, "many_cpus");
}
