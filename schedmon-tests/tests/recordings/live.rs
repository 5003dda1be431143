//! Both reports on this machine, beside the daemon and the kernel's own counters.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{
    Cgroup, Daemon, Process, assert_within, binary, eventually, output_of, pin_to, require,
    schedmon, workload,
};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{json_lines, run};

/// A live report that runs until it is told to stop.
struct Watch {
    process: Process,
    output: NamedTempFile,
}

impl Watch {
    /// Its command speaks once tracing is on, and ends with its input.
    fn start(flags: &[&str]) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut command = schedmon();
        command.args(flags).args((flags[0] != "record").then_some("--json"));
        command.arg("-o").arg(output.path());
        command
            .args(["--", "sh", "-c", "echo on; cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command);
        assert_eq!(process.read_line(), "on");
        Self { process, output }
    }

    fn finish(mut self) -> NamedTempFile {
        self.process.child.stdin.take();
        assert!(self.process.wait().success());
        self.output
    }

    fn tasks(self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.finish()).unwrap(), "task")
    }
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn the_daemon_analyze_and_timehist_agree_on_each_thread() {
    require!(Root);
    let mut threads = [
        workload("agree-spin", &["spin"]),
        workload("agree-long", &["duty", "8000", "3000"]),
        workload("agree-short", &["duty", "2000", "1000"]),
    ];
    let daemon = Daemon::start(&["--group-by", "tid", "--filter", "agree-*"]);
    let watches = [Watch::start(&["analyze", "-a"]), Watch::start(&["timehist", "-as"])];
    let before = daemon.scrape();
    for thread in &mut threads {
        pin_to(thread.pid(), 0);
        thread.go();
    }
    eventually("the threads to run", || {
        let ran = |thread: &Process| schedmon_tests::Schedstat::of(thread.pid()).running > 0.5;
        threads.iter().all(ran).then_some(())
    });
    threads.iter().for_each(Process::stop);
    let [analyze, timehist] = watches.map(Watch::tasks);

    // A scrape may be served from a poll that was made a moment ago.
    let stopped = |scrape: &schedmon_tests::Scrape| {
        scrape.sum_or_zero("schedmon_threads", &[("state", "other")]) >= 3.0
    };
    let grown =
        eventually("a fresh scrape", || Some(daemon.scrape()).filter(stopped)).since(&before);
    for tid in threads.iter().map(Process::pid) {
        let daemon = |states| {
            grown.sum_states("schedmon_state_seconds_total", &[("tid", &tid.to_string())], states)
        };
        let (running, waiting) = (daemon(&["running"]), daemon(&["woken", "preempted"]));
        let [analyze, timehist] = [&analyze, &timehist]
            .map(|tasks| tasks.iter().find(|task| task["task"]["tid"] == tid).unwrap());
        let seconds = |nanos: &Value| nanos.as_f64().unwrap() / 1e9;
        let state = |name| seconds(&analyze["states"][name]["total_ns"]);
        assert_within("analyze, running", state("running"), running, 0.02);
        assert_within("analyze, waiting", state("woken") + state("preempted"), waiting, 0.02);
        assert_within("timehist, running", seconds(&timehist["total_ns"]), running, 0.02);
        assert_within("timehist, waiting", seconds(&timehist["delay_ns"]), waiting, 0.02);
    }
}

fn names(tasks: &[Value]) -> Vec<&str> {
    let mut names: Vec<_> =
        tasks.iter().map(|task| task["task"]["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

/// In a pid namespace, tracepoints have other ids than the command has.
#[test]
fn a_command_selects_itself_and_its_descendants_in_any_pid_namespace() {
    require!(Root);
    for namespace in [&[][..], &["--pid", "--fork", "--mount-proc"]] {
        let mut command = Command::new("unshare");
        command.args(namespace).arg(binary("schedmon")).args(["timehist", "-s", "--json", "--"]);
        command.args(["sh", "-c", r#""$0" boss threads 3 4 100 </dev/null >/dev/null; true"#]);
        let tasks = json_lines(&output_of(command.arg(binary("workload"))), "task");
        assert_eq!(names(&tasks), ["boss", "sh", "worker", "worker", "worker"], "{namespace:?}");
    }
}

#[test]
fn a_cgroup_selects_its_tasks() {
    require!(Root);
    let cgroup = Cgroup::new("timehist");
    let mut threads = ["inside", "outside"].map(|name| workload(name, &["sleep", "3", "100"]));
    cgroup.add(threads[0].pid());
    let watch = Watch::start(&["analyze", "--cgroups", &cgroup.path]);
    for thread in &mut threads {
        thread.go();
        assert_eq!(thread.read_line(), "done");
    }
    assert_eq!(names(&watch.tasks()), ["inside"]);
}

#[test]
#[ignore = "slow: it measures throttling for seconds"]
fn both_reports_tell_throttling_from_a_wait_for_a_cpu() {
    require!(Root);
    let cgroup = Cgroup::new("live-limit");
    cgroup.set_quota(20);
    let mut task = workload("limited", &["spin"]);
    cgroup.add(task.pid());
    pin_to(task.pid(), 0);
    let watches = [&["analyze"][..], &["timehist", "-s"]]
        .map(|report| Watch::start(&[report, &["--cgroups", &cgroup.path]].concat()));
    task.go();
    eventually("throttled periods", || (cgroup.stat("nr_throttled ") >= 20.0).then_some(()));
    task.stop();
    let [analyze, timehist] = watches.map(|watch| watch.tasks().remove(0));
    for nanos in [&analyze["states"]["throttled"]["total_ns"], &timehist["throttled_ns"]] {
        assert_within("throttled", nanos.as_f64().unwrap() / 1e9, cgroup.throttled(), 0.25);
    }
}

#[test]
fn stacks_tell_a_wait_for_io_from_another_wait_in_d() {
    require!(Root);
    // The temporary folder may be in memory, where nothing waits for a disk.
    let file = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(&file, vec![1; 1 << 20]).unwrap();
    file.as_file().sync_all().unwrap();
    let mut threads = [
        workload("d-reader", &["direct-read", "50", file.path().to_str().unwrap()]),
        workload("d-vforker", &["vfork", "50000"]),
    ];
    // With named events, a recording has nothing else that tells them apart.
    let watch = Watch::start(&["record", "-ag", "-e", "sched:sched_switch,sched:sched_waking"]);
    for thread in &mut threads {
        thread.go();
        assert_eq!(thread.read_line(), "done");
    }
    let tasks =
        run("analyze --json --filter d-reader,d-vforker", watch.finish().path()).json("task");
    let count = |thread: &Process, state: &str| {
        let task = tasks.iter().find(|task| task["task"]["tid"] == thread.pid()).unwrap();
        task["states"][state]["count"].as_u64().unwrap()
    };
    assert!(count(&threads[0], "iowait") > count(&threads[0], "blocked"), "{tasks:?}");
    assert!(count(&threads[1], "blocked") > 0 && count(&threads[1], "iowait") == 0, "{tasks:?}");
}

#[test]
fn rows_come_as_they_happen_and_an_interrupt_brings_the_summary() {
    require!(Root);
    let mut command = schedmon();
    let mut timehist = Process::spawn(command.args(["timehist", "-aS"]).stdout(Stdio::piped()));
    assert!(timehist.read_line().contains("task name"));
    timehist.signal(Signal::SIGINT);
    while !timehist.read_line().contains("Total scheduling time") {}
    assert!(timehist.wait().success());
}

#[test]
fn a_duration_ends_the_run() {
    require!(Root);
    let analysis = output_of(schedmon().args(["analyze", "--json", "--duration", "300ms"]));
    let total = json_lines(&analysis, "total").remove(0);
    assert!(total["elapsed_ns"].as_u64().unwrap() > 0 && total["tasks"].as_u64().unwrap() > 0);
}
