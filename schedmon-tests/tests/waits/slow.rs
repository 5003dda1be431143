//! The daemon's log of slow waits.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use schedmon_tests::{
    Cgroup, Daemon, Process, binary, eventually, output_of, pin_to, require, workload,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{has_frame, json_lines, play, seconds, waiter};

struct Logging {
    daemon: Daemon,
    log: PathBuf,
    _folder: TempDir,
}

impl Logging {
    /// `prefix` is a command that runs the daemon. Both are split at spaces.
    fn start(prefix: &str, flags: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let log = folder.path().join("slow.jsonl");
        let mut command = Command::new("env");
        command.args(prefix.split_whitespace()).arg(binary("schedmon")).arg("serve");
        let daemon = Daemon::start_with(command.args(flags.split(' ')).arg("--slow.log").arg(&log));
        Self { daemon, log, _folder: folder }
    }

    fn lines(&self, task: &Process) -> Vec<Value> {
        let mut lines = json_lines(&fs::read_to_string(&self.log).unwrap_or_default());
        lines.retain(|line| line["pid"] == task.pid());
        lines
    }

    #[track_caller]
    fn await_line(&self, task: &Process, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually("a line in the log", || self.lines(task).into_iter().find(&wanted))
    }
}

fn lost(daemon: &Daemon, reason: &str) -> f64 {
    daemon.scrape().sum("schedmon_lost_events_total", &[("reason", reason)])
}

#[test]
fn a_task_in_d_is_logged_while_it_is_stuck_and_when_it_wakes() {
    require!(Root);
    let cgroup = Cgroup::new("slow");
    let logging = Logging::start("", "--slow.blocked 100ms");
    let mut blocker = waiter("blocker", "block 1 600000");
    cgroup.add(blocker.pid());
    blocker.go();
    let stuck = logging.await_line(&blocker, |line| line["open"] == true);
    assert!(has_frame(&stuck["kernel_stack"], "clone") && seconds(&stuck) >= 0.1, "{stuck:#}");
    assert_eq!((&stuck["cgroup"], &stuck["name"]), (&(*cgroup.path).into(), &"blocker".into()));

    // As logrotate does.
    fs::remove_file(&logging.log).unwrap();
    let tasks = fs::read_to_string(cgroup.file("cgroup.procs")).unwrap();
    let child =
        tasks.lines().map(|pid| pid.parse::<u32>().unwrap()).find(|&pid| pid != blocker.pid());
    let child = nix::unistd::Pid::from_raw(child.unwrap() as i32);
    nix::sys::signal::kill(child, nix::sys::signal::SIGKILL).unwrap();
    let by_its_clock: f64 = blocker.read_line().parse().unwrap();
    let ended =
        logging.await_line(&blocker, |line| line["open"] == false && line["state"] == "blocked");
    assert!((seconds(&stuck)..=by_its_clock).contains(&seconds(&ended)), "{ended:#}");
    assert_eq!(ended["waker"]["tid"], child.as_raw(), "{ended:#}");
}

#[test]
fn with_only_bpf_and_perfmon_kernel_frames_have_names() {
    require!(Root, Program("setpriv"));
    let only = "setpriv --no-new-privs --bounding-set -all,+bpf,+perfmon";
    let logging = Logging::start(only, "--slow.blocked 20ms");
    let daemon = procfs::process::Process::new(logging.daemon.process.pid() as i32).unwrap();
    let (perfmon, bpf) = (1 << 38, 1 << 39);
    assert_eq!(daemon.status().unwrap().capeff & !(perfmon | bpf), 0);
    let mut blocker = waiter("blocker", "block 1 50");
    play(&mut blocker);
    let line = logging.await_line(&blocker, |line| line["waker"].is_object());
    assert!(has_frame(&line["kernel_stack"], "clone"), "{line:#}");
    assert!(has_frame(&line["waker"]["kernel_stack"], "do_exit"), "{line:#}");
}

#[test]
fn a_run_queue_wait_names_its_culprit_and_a_throttled_one_blames_no_one() {
    require!(Root);
    let cgroups = ["victim", "hog", "quota"].map(Cgroup::new);
    cgroups[0].set_weight(100);
    cgroups[1].set_weight(3000);
    cgroups[2].set_quota(2);
    let logging = Logging::start("", "--slow.runqueue 20ms --slow.throttled 20ms");
    let mut tasks = ["victim", "hog", "limited"].map(|name| workload(name, &["spin"]));
    for (task, cgroup) in tasks.iter_mut().zip(&cgroups) {
        cgroup.add(task.pid());
        pin_to(task.pid(), 0);
        task.go();
    }
    let blames_the_hog = |line: &Value| line["culprits"][0]["cgroup"] == *cgroups[1].path;
    let line = logging.await_line(&tasks[0], blames_the_hog);
    let culprits = line["culprits"].as_array().unwrap();
    assert_eq!(
        (&culprits[0]["process"], &culprits[0]["cause"]),
        (&"hog".into(), &"neighbor".into())
    );
    let blamed: f64 = culprits.iter().map(|culprit| culprit["seconds"].as_f64().unwrap()).sum();
    assert!((blamed - seconds(&line)).abs() < 1e-6 && blamed >= 0.020, "{line:#}");

    let line = logging.await_line(&tasks[2], |line| line["state"] == "throttled");
    assert!(line["culprits"].is_null() && seconds(&line) >= 0.020, "{line:#}");
}

#[test]
fn a_wait_for_the_disk_is_iowait() {
    require!(Root);
    let logging = Logging::start("", "--slow.iowait 1us --filter wt-reader");
    let file = binary("waiter");
    let mut reader = workload("wt-reader", &["direct-read", "50", file.to_str().unwrap()]);
    reader.go();
    let line = logging.await_line(&reader, |line| line["state"] == "iowait");
    assert!(has_frame(&line["kernel_stack"], "read"), "{line:#}");
}

#[test]
fn a_flood_is_limited_in_the_kernel_and_in_the_log_and_the_worst_wait_is_kept() {
    require!(Root);
    let logging = Logging::start("", "--slow.blocked 1ms --slow.limit 4 --filter wt-flood");
    let mut flood = waiter("wt-flood", "block 300 2");
    let mut worst = waiter("wt-flood", "block 1 900");
    play(&mut flood);
    play(&mut worst);
    logging.await_line(&worst, |line| seconds(line) >= 0.9 && line["open"] == false);
    let blocked = logging.lines(&flood).iter().filter(|line| line["state"] == "blocked").count();
    assert!((2..=8).contains(&blocked), "{blocked} lines");
    let [in_kernel, in_log] =
        ["slow_wait_kernel_limit", "slow_wait_limit"].map(|reason| lost(&logging.daemon, reason));
    assert!(in_kernel > 0.0 && in_log > 0.0, "{in_kernel} {in_log}");
    // The kernel's limit counts every task's slow waits, so the node's histograms bound it.
    let scrape = logging.daemon.scrape();
    let over = |states: &[&str], bound: &str| {
        let buckets = "schedmon_node_state_duration_seconds_bucket";
        let [all, under] =
            ["+Inf", bound].map(|le| scrape.sum_states(buckets, &[("le", le)], states));
        all - under
    };
    let slow = over(&["blocked"], "0.0009765625")
        + over(&["woken", "preempted", "throttled", "iowait"], "0.03125");
    let accounted = in_kernel + in_log + blocked as f64;
    assert!((290.0..=slow + 10.0).contains(&accounted), "{in_kernel} {in_log} {blocked} of {slow}");
}

#[test]
fn every_line_is_whole_after_the_log_had_no_room() {
    require!(Root, Program("prlimit"));
    let logging = Logging::start("", "--slow.blocked 1ms --slow.limit 1000 --filter wt-torn");
    let limit_file = |bytes: &str| {
        let pid = logging.daemon.process.pid().to_string();
        output_of(Command::new("prlimit").args(["--pid", &pid, &format!("--fsize={bytes}:")]));
    };
    // As on a full disk, the write that crosses this limit is cut short.
    limit_file("4000");
    let [mut before, mut after] = ["block 30 2", "block 1 2"].map(|plan| waiter("wt-torn", plan));
    play(&mut before);
    eventually("a failed write", || (lost(&logging.daemon, "slow_wait_log") > 0.0).then_some(()));
    limit_file("unlimited");
    play(&mut after);
    logging.await_line(&after, |_| true);
    let log = fs::read_to_string(&logging.log).unwrap();
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "{line}");
    }
}

#[test]
fn scrapes_go_on_while_the_log_s_reader_stalls() {
    require!(Root);
    let mut command = schedmon_tests::schedmon();
    command.args("serve --slow.log - --slow.runqueue 1ns --slow.limit 1000".split(' '));
    let daemon = Daemon::start_with(command.stdout(Stdio::piped()));
    let mut sleepers =
        ["one", "two", "three"].map(|name| workload(name, &["sleep", "1000000", "200"]));
    sleepers.iter_mut().for_each(Process::go);
    let first = eventually("the log to overflow", || {
        Some(lost(&daemon, "slow_wait_log")).filter(|&lost| lost > 0.0)
    });
    assert!(lost(&daemon, "slow_wait_log") >= first);
    drop(sleepers);
    let mut daemon = daemon;
    daemon.process.signal(nix::sys::signal::SIGTERM);
    assert!(daemon.process.wait().success(), "it must not wait for the reader at exit either");
}

#[test]
fn scrapes_go_on_while_a_task_s_files_hang() {
    require!(Root, Program("unshare"));
    let logging = Logging::start("", "--slow.blocked 100ms");
    // A FUSE mount that nobody answers, in a namespace of its own.
    let script = "exec 3<>/dev/fuse
        mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none /mnt; exec /mnt/program";
    let hung = Process::spawn(Command::new("unshare").args(["--mount", "sh", "-ec", script]));
    let line = logging.await_line(&hung, |line| has_frame(&line["kernel_stack"], "fuse"));
    assert_eq!(line["open"], true);
    assert!(logging.daemon.scrape().sum("schedmon_threads", &[("state", "blocked")]) >= 1.0);
}
