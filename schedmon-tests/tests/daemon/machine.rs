//! Faults that change or endanger a whole machine. `kernels` runs them in a guest, and nothing else
//! may.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use schedmon_tests::{
    Cgroup, Daemon, Schedstat, assert_within, eventually, output_of, vm, workload,
};

use crate::*;

fn guest_daemon(flags: &[&str]) -> Daemon {
    assert!(vm::is_guest(), "this test is only for a virtual machine");
    Daemon::start(flags)
}

/// Runs `fault` while a task named `witness` works, whose states must go on adding up to the
/// time that passed. It gives what grew.
fn survives(fault: impl FnOnce(&Process)) -> Scrape {
    let daemon = guest_daemon(&["--group-by", "thread"]);
    let mut witness = workload("witness", &["duty", "1000", "5000"]);
    witness.go();
    let (outer, before, inner) = (Instant::now(), daemon.scrape(), Instant::now());
    fault(&witness);
    let (inner, after, outer) = (inner.elapsed(), daemon.scrape(), outer.elapsed());
    assert_monotonic(&before, &after);
    assert_all_there(&after);
    let grown = after.since(&before);
    let lived = grown.sum(TIME, &[("thread", "witness")]);
    assert!((inner.as_secs_f64()..outer.as_secs_f64()).contains(&lived), "{lived} s in {inner:?}");
    grown
}

#[test]
#[ignore = "only in a virtual machine"]
fn cpu_hotplug() {
    survives(|witness| {
        for _ in 0..3 {
            schedmon_tests::pin_to(witness.pid(), 1);
            for online in ["0", "1"] {
                pause(200);
                fs::write("/sys/devices/system/cpu/cpu1/online", online).unwrap();
            }
        }
    });
}

#[test]
#[ignore = "only in a virtual machine"]
fn a_cpu_that_comes_online_is_traced() {
    assert!(vm::is_guest(), "this test is only for a virtual machine");
    let set_online = |online| fs::write("/sys/devices/system/cpu/cpu1/online", online).unwrap();
    // The CPU is either offline at the start, or goes offline during the run.
    for starts_offline in [true, false] {
        set_online(if starts_offline { "0" } else { "1" });
        let mut task = workload("yielder", &["yield", "30"]);
        let tracers = [["--filter", "yielder"], ["-p", &task.pid().to_string()]].map(|selector| {
            let output = tempfile::NamedTempFile::new().unwrap();
            let mut trace = schedmon_tests::schedmon();
            trace.args(["trace", "-e", "syscalls:sys_enter_sched_yield", "-a", "-o"]);
            trace.arg(output.path()).args(selector).args(["--", "sh", "-c", "echo; cat"]);
            let mut trace = Process::spawn(trace.stdin(Stdio::piped()).stdout(Stdio::piped()));
            trace.read_line();
            (trace, output)
        });
        set_online("0");
        pause(1000);
        set_online("1");
        let count = |output: &tempfile::NamedTempFile, text| {
            fs::read_to_string(output).unwrap().matches(text).count()
        };
        // A tracer that had its thread's counter there all along has nothing to say.
        for (_, output) in &tracers[..if starts_offline { 2 } else { 1 }] {
            eventually("the gap", || {
                (count(output, "lost some events on cpu 1") > 0).then_some(())
            });
        }
        schedmon_tests::pin_to(task.pid(), 1);
        task.go();
        assert_eq!(task.read_line(), "done");
        for (mut trace, output) in tracers {
            drop(trace.child.stdin.take());
            assert!(trace.wait().success());
            assert_eq!(count(&output, "sys_enter_sched_yield"), 30, "{starts_offline}");
        }
    }
}

#[test]
#[ignore = "only in a virtual machine"]
fn a_real_time_hog_is_blamed_and_no_quota_holds_it() {
    let cgroup = Cgroup::new("real-time");
    cgroup.set_quota(5);
    let mut waited = 0.0;
    let grown = survives(|witness| {
        let mut hog = spinner("rt-hog", 1);
        cgroup.add(hog.pid());
        schedmon_tests::pin_to(witness.pid(), 1);
        output_of(Command::new("chrt").args(["-f", "-p", "50", &hog.pid().to_string()]));
        let before = Schedstat::of(witness.pid());
        hog.go();
        pause(2000);
        drop(hog);
        pause(200);
        waited = Schedstat::of(witness.pid()).since(before).waiting;
    });
    let blamed = grown.sum(
        "schedmon_neighbor_wait_seconds_total",
        &[("thread", "witness"), ("culprit_thread", "rt-hog")],
    );
    // Not all of the hog's run: the kernel keeps a share of the CPU for ordinary tasks.
    assert!(waited > 1.5, "{waited}");
    assert_within("the blame", blamed, waited, 0.1);
    assert_eq!(of(&grown, TIME, "rt-hog", "throttled"), 0.0);
}

#[test]
#[ignore = "only in a virtual machine"]
fn a_frozen_cgroup_is_other() {
    let cgroup = Cgroup::new("frozen");
    let mut frozen = Duration::ZERO;
    let grown = survives(|witness| {
        cgroup.add(witness.pid());
        let start = Instant::now();
        fs::write(cgroup.file("cgroup.freeze"), "1").unwrap();
        eventually("the freeze", || {
            fs::read_to_string(cgroup.file("cgroup.events"))
                .unwrap()
                .contains("frozen 1")
                .then_some(())
        });
        pause(1000);
        fs::write(cgroup.file("cgroup.freeze"), "0").unwrap();
        frozen = start.elapsed();
    });
    let other = of(&grown, TIME, "witness", "other");
    assert!((0.99..frozen.as_secs_f64() + 0.5).contains(&other), "{other} s of {frozen:?}");
}

#[test]
#[ignore = "only in a virtual machine"]
fn a_jump_of_the_wall_clock() {
    survives(|_| {
        for date in ["2040-01-01 00:00", "2001-01-01 00:00"] {
            output_of(Command::new("date").args(["-s", date]));
            pause(500);
        }
    });
}

#[test]
#[ignore = "only in a virtual machine"]
fn reused_pids_inherit_nothing() {
    let daemon = guest_daemon(&["--group-by", "thread", "--filter", "brief"]);
    let limit = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
    fs::write("/proc/sys/kernel/pid_max", "400").unwrap();
    let started = Instant::now();
    lifetimes::assert_forks_are_counted(&daemon, 1000);
    fs::write("/proc/sys/kernel/pid_max", limit).unwrap();
    // The parent and one child live at a time, but for the tail of an exit.
    assert!(daemon.scrape().sum(TIME, &[]) < 3.0 * started.elapsed().as_secs_f64());
}

/// With a table of one slot, threads get theirs in task storage. That is charged to the memory cgroup
/// of whoever made its map. The daemon is moved out of it, and it is then allowed nothing more.
#[test]
#[ignore = "only in a virtual machine"]
fn failed_allocations_are_counted_and_made_up_for() {
    assert!(vm::is_guest());
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    let cgroup = Cgroup::new("tight");
    let join = format!(r#"echo $$ >{} && exec "$0" "$@""#, cgroup.file("cgroup.procs").display());
    let mut command = Command::new("sh");
    command.args(["-c", &join]).arg(schedmon_tests::binary("schedmon"));
    let daemon = Daemon::start_with(command.args([
        "--group-by",
        "thread",
        "--filter",
        "worker",
        "--thread-slots=1",
        "-v",
    ]));
    fs::write("/sys/fs/cgroup/cgroup.procs", daemon.process.pid().to_string()).unwrap();
    fs::write(cgroup.file("memory.max"), "0").unwrap();

    let mut crowd = workload("crowd", &["threads", "300", "1", "600000000"]);
    crowd.go();
    let threads = || fs::read_dir(format!("/proc/{}/task", crowd.pid())).unwrap().count();
    eventually("the threads", || (threads() == 301).then_some(()));
    let starved = daemon.scrape();
    assert!(
        starved.sum(LOST, &[("reason", "record_allocation")]) > 0.0
            && starved.sum_or_zero("schedmon_threads", &[]) < 300.0
    );
    assert!(daemon.log().contains("no memory for the slot of thread"));

    fs::write(cgroup.file("memory.max"), "max").unwrap();
    let fed = eventually("their records", || {
        Some(daemon.scrape()).filter(|scrape| scrape.sum_or_zero("schedmon_threads", &[]) == 300.0)
    });
    assert_monotonic(&starved, &fed);
}

/// Threads roam over all CPUs, and still every run is counted once.
#[test]
#[ignore = "only in a virtual machine"]
fn many_cpus() {
    let daemon = guest_daemon(&["--group-by", "tid", "--filter", "roamer"]);
    let cpus = std::thread::available_parallelism().unwrap().get();
    let mut tasks: Vec<Process> =
        (0..cpus + 4).map(|_| workload("roamer", &["duty", "300", "30000"])).collect();
    let (before, kernel) =
        (daemon.scrape(), tasks.iter().map(|task| Schedstat::of(task.pid())).collect::<Vec<_>>());
    tasks.iter_mut().for_each(Process::go);
    for turn in 0..cpus {
        tasks
            .iter()
            .enumerate()
            .for_each(|(index, task)| schedmon_tests::pin_to(task.pid(), (index + turn) % cpus));
        pause(150);
    }
    tasks.iter().for_each(Process::stop);
    let grown = daemon.scrape().since(&before);
    for (task, kernel) in tasks.iter().zip(kernel) {
        let runs = grown.sum(COUNT, &[("tid", &task.pid().to_string()), ("state", "running")]);
        assert_within("runs", runs, Schedstat::of(task.pid()).since(kernel).runs, 0.0);
    }
    // Each task is moved once a turn, and the scheduler may move it before it is first pinned.
    let possible = (cpus * cpus / 2) as f64..=((cpus + 4) * (cpus + 8)) as f64;
    let migrations = grown.sum("schedmon_migrations_total", &[]);
    assert!(possible.contains(&migrations), "{migrations} migrations");
    assert_within(
        "the causes",
        grown.sum("schedmon_runqueue_wait_seconds_total", &[]),
        grown.sum_states(SUM, &[], &RUNQUEUE),
        1e-6,
    );
}
