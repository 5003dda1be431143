//! Stalls on memory. The tests in `machine` run only in a guest.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use schedmon_tests::{MemoryCgroup, assert_within, output_of, pressure, require, vm};
use tempfile::NamedTempFile;

use crate::*;

/// The seconds that a thread spent in D for memory, in D for anything else, and in reclaim.
#[derive(Debug)]
struct Stalls {
    memory: f64,
    others: f64,
    reclaim: f64,
}

fn start_daemon() -> Daemon {
    Daemon::with_api(&["--group-by", "thread", "--filter", "mem-*"])
}

/// Runs a workload in a cgroup to its end. It lives on, so that its group has a finding.
fn run(daemon: &Daemon, cgroup: &MemoryCgroup, name: &str, work: &[&str]) -> (Stalls, Process) {
    let mut task = pressure(name, work);
    cgroup.add(task.pid());
    let (grown, thread) = (during(daemon, &mut task), ("thread", name));
    let in_d = |metric, labels: &[_]| grown.sum_states(metric, labels, &["iowait", "blocked"]);
    let memory = in_d("schedmon_wait_reason_seconds_total", &[thread, ("reason", "memory")]);
    let reclaim = grown.sum(RUNNING_LOST, &[thread, ("to", "reclaim")]);
    let stalls = Stalls { memory, others: in_d(TIME, &[thread]) - memory, reclaim };
    println!("{name}: {stalls:?}, and {} running", of(&grown, TIME, name, "running"));
    (stalls, task)
}

/// A file of 128 MiB that is on a disk and not in the cache.
fn cold_file() -> NamedTempFile {
    let mut file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all(&vec![7; 128 << 20]).unwrap();
    file.as_file().sync_all().unwrap();
    posix_fadvise(file.as_file(), 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
    file
}

#[test]
fn a_file_larger_than_the_limit_is_cold_once_and_then_refaults() {
    require!(Root);
    let (file, cgroup, daemon) = (cold_file(), MemoryCgroup::new("reader"), start_daemon());
    let path = file.path().to_str().unwrap();
    cgroup.set_limit("32M");

    let (first, _task) = run(&daemon, &cgroup, "mem-first", &["read", "1", path]);
    assert!(first.others > 0.0 && first.memory < 0.2 * (first.others + first.reclaim));
    assert!(first.reclaim > 0.0);

    let (again, _task) = run(&daemon, &cgroup, "mem-again", &["read", "4", path]);
    assert!(again.memory > 4.0 * again.others && again.reclaim > 0.0);
    let (_, text) = finding(&daemon, "mem-again");
    assert!(text.contains("on memory") && text.contains("own memory limit of 32 MiB"), "{text}");

    let (mapped, _task) = run(&daemon, &cgroup, "mem-mapped", &["touch-file", "1000", path]);
    assert!(mapped.memory > 4.0 * mapped.others);
}

#[test]
#[ignore = "slow: it writes 128 MiB"]
fn a_file_that_was_dropped_from_the_cache_on_request_is_cold() {
    require!(Root);
    let (file, cgroup, daemon) = (cold_file(), MemoryCgroup::new("roomy"), start_daemon());
    let (stalls, _task) =
        run(&daemon, &cgroup, "mem-cold", &["read", "2", file.path().to_str().unwrap()]);
    assert!(stalls.others > 0.0 && stalls.memory < 0.1 * stalls.others);
    assert_ne!(finding(&daemon, "mem-cold").0, "memory");
}

mod machine {
    use super::*;

    /// The guest has two empty disks of 128 MiB.
    #[test]
    #[ignore = "only in a virtual machine"]
    fn swap_in_and_limits_of_v2_against_psi() {
        assert!(vm::is_guest(), "this test is only for a virtual machine");
        let daemon = start_daemon();

        // PSI averages over the CPUs that a cgroup used, so it is a sum only for tasks on one CPU.
        schedmon_tests::pin_to(0, 0);

        // With no swap, nothing can be reclaimed, so all of the stall is the kernel's penalty.
        let high = MemoryCgroup::new("high");
        high.write("memory.high", "8M");
        let (stalls, _task) = run(&daemon, &high, "mem-high", &["touch-memory", "1", "9"]);
        assert_within(
            "memory.high against PSI",
            stalls.memory + stalls.reclaim,
            high.pressure(),
            0.2,
        );
        assert!(finding(&daemon, "mem-high").1.contains("own `memory.high` of 8 MiB"));

        output_of(Command::new("sh").args(["-c", "mkswap /dev/vda && swapon /dev/vda"]));
        let pod = MemoryCgroup::new("pod");
        pod.set_limit("8M");
        let container = pod.child("container");
        // For a moment all of its pages can be on their way to swap, which must not kill it.
        std::fs::write("/proc/self/oom_score_adj", "-1000").unwrap();
        let (stalls, swapper) = run(&daemon, &container, "mem-swap", &["touch-memory", "3", "12"]);
        assert!(stalls.memory > 4.0 * stalls.others);
        println!(
            "swapping against PSI: {} against {}",
            stalls.memory + stalls.reclaim,
            pod.pressure()
        );
        assert!(finding(&daemon, "mem-swap").1.contains("of 8 MiB on a cgroup above its own"));
        drop(swapper);
        std::fs::write("/proc/self/oom_score_adj", "0").unwrap();
        output_of(Command::new("swapoff").arg("/dev/vda"));

        // A disk's cache lasts only while it is open.
        let (_disk, roomy) = (File::open("/dev/vdb").unwrap(), MemoryCgroup::new("roomy"));
        let spare = <procfs::Meminfo as procfs::Current>::current().unwrap().mem_available.unwrap()
            - (48 << 20);
        output_of(
            Command::new("sh").args(["-c", "mkdir /hog && mount -t tmpfs -o size=100% hog /hog"]),
        );
        let hog = File::create("/hog/file").unwrap();
        nix::fcntl::posix_fallocate(&hog, 0, spare as i64).unwrap();
        let (stalls, _task) = run(&daemon, &roomy, "mem-machine", &["read", "3", "/dev/vdb"]);
        hog.set_len(0).unwrap();
        assert!(stalls.memory > 0.5 * stalls.others);
        assert!(finding(&daemon, "mem-machine").1.contains("The machine is short of memory."));
    }
}
