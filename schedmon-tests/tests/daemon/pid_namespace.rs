//! On a node that has a pid namespace of its own, as those of kind and minikube have.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use schedmon_tests::{Schedstat, assert_within, binary, eventually, output_of, pin_to, require};
use serde_json::Value;

use crate::*;

/// A pid namespace with its own `/proc`. All in it ends with it.
struct Node {
    _unshare: Process,
    init: u32,
}

impl Node {
    fn start() -> Self {
        let mut unshare = Command::new("unshare");
        unshare.args([
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            "echo ready; read line",
        ]);
        let mut unshare = Process::spawn(unshare.stdin(Stdio::piped()).stdout(Stdio::piped()));
        assert_eq!(unshare.read_line(), "ready");
        Self { init: child_of(unshare.pid()), _unshare: unshare }
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--pid", "--mount", "--target", &self.init.to_string()]).arg(program);
        command
    }

    /// A workload in a pod, which has a pid namespace within the node's. It also gives its pids on
    /// the host and on the node.
    fn pod(&self, arguments: &str) -> (Process, u32, u32) {
        let mut command = self.command(Path::new("unshare"));
        command.args(["--pid", "--kill-child"]).arg(binary("workload")).args(arguments.split(' '));
        let mut pod = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
        assert_eq!(pod.read_line(), "ready");
        let pid = child_of(child_of(pod.pid()));
        let pids =
            procfs::process::Process::new(pid as i32).unwrap().status().unwrap().nspid.unwrap();
        (pod, pid, pids[pids.len() - 2] as u32)
    }
}

fn child_of(pid: u32) -> u32 {
    let is_child = |stat: &procfs::process::Stat| stat.ppid as u32 == pid;
    let all = procfs::process::all_processes().unwrap().flatten();
    all.filter_map(|process| process.stat().ok()).find(is_child).unwrap().pid as u32
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn the_daemon_has_the_node_s_tasks_and_pids_and_one_neighbor_for_the_rest() {
    require!(Root, Program("unshare"), Program("nsenter"));
    let node = Node::start();
    let early = node.pod("early spin");
    let daemon = Daemon::start_with(node.command(&binary("schedmon")).args([
        "serve",
        "--group-by",
        "thread,pid",
    ]));
    let mut pods = [early, node.pod("late spin")];
    // One of these has a pid namespace too, as another node would.
    let other_node = Node::start();
    let (mut stranger, stranger_pid, _) = other_node.pod("stranger spin");
    let mut outsider = spinner("outsider", 0);
    let pids = [pods[0].1, pods[1].1, stranger_pid, outsider.pid()];
    for pid in pids {
        pin_to(pid, 0);
    }
    let (before, scrape_before) = (pids.map(Schedstat::of), daemon.scrape());
    let [early, late] = &mut pods;
    for task in [&mut early.0, &mut late.0, &mut stranger, &mut outsider] {
        task.go();
    }
    pause(3000);
    for pid in pids {
        let pid = nix::unistd::Pid::from_raw(pid as i32);
        nix::sys::signal::kill(pid, nix::sys::signal::SIGSTOP).unwrap();
    }
    for pid in pids {
        let call = || fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        eventually("it to stop", || (!call().starts_with("running")).then_some(()));
    }
    let whole = daemon.scrape();
    let scrape = whole.since(&scrape_before);
    let grown = |task: usize| Schedstat::of(pids[task]).since(before[task]);

    for (task, name) in ["early", "late"].into_iter().enumerate() {
        let labels = [("thread", name), ("pid", &pods[task].2.to_string())];
        let waited = scrape.sum_states(TIME, &labels, &RUNQUEUE);
        assert_within(name, waited, grown(task).waiting, 0.05);
    }
    // Anything else that runs on this machine is outside too.
    let culprit = [("thread", "early"), ("culprit_thread", "(outside)")];
    let blamed = whole.sum("schedmon_neighbor_wait_seconds_total", &culprit);
    let outside = grown(2).running + grown(3).running;
    let most = grown(0).waiting - 0.8 * grown(1).running;
    assert!((0.8 * outside..most).contains(&blamed), "{blamed} s for {outside} s");
    let text = daemon.get("/metrics").1;
    for absent in ["outsider", "stranger", "kworker", "{thread=\"(outside)\""] {
        assert!(!text.contains(absent), "{absent} in {text}");
    }
    assert_all_there(&whole);
}

#[test]
#[ignore = "slow: it runs in a guest too"]
fn task_state_selects_and_reports_by_the_node_s_pids() {
    require!(Root, Program("unshare"), Program("nsenter"));
    let node = Node::start();
    let (mut napper, _, pid) = node.pod("napper sleep 100000 50000");
    let mut outsider = workload("napper", &["sleep", "100000", "50000"]);
    napper.go();
    outsider.go();
    for selection in [format!("-p {pid}"), "--filter napper".into()] {
        let flags = format!("task-state -S --than 30ms -g --json --duration 2s {selection}");
        let output = output_of(node.command(&binary("schedmon")).args(flags.split(' ')));
        let lines = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let waits: Vec<_> = lines.filter(|line| line["type"] == "wait").collect();
        assert!(
            waits.len() > 1 && waits.iter().all(|it| it["pid"] == pid && it["tid"] == pid),
            "{output}"
        );
        assert!(
            waits.iter().any(|it| it["user_stack"].to_string().contains("workload::main")),
            "{output}"
        );
    }
}
