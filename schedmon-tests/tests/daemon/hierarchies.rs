//! Machines with v1 hierarchies beside the v2 one: paths that disagree, and paths that change.

use std::path::PathBuf;
use std::process::{self, Command};
use std::{fs, thread};

use schedmon_tests::{Daemon, output_of, require, schedmon, workload};

use crate::*;

const HIERARCHIES: [&str; 3] = ["unified", "pids", "cpu"];

/// A cgroup of one name at the top of each hierarchy. It is removed with all below it when it is
/// dropped, so declare it before its processes.
struct Tree(String);

impl Tree {
    fn new(name: &str) -> Self {
        Self(format!("/schedmon-test-{}-{name}", process::id()))
    }

    fn folder(&self, hierarchy: &str, path: &str) -> PathBuf {
        format!("/sys/fs/cgroup/{hierarchy}{}{path}", self.0).into()
    }

    fn place(&self, task: &Process, paths: [&str; 3]) {
        for (hierarchy, path) in HIERARCHIES.into_iter().zip(paths) {
            let folder = self.folder(hierarchy, path);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("cgroup.procs"), task.pid().to_string()).unwrap();
        }
    }

    /// The task's cgroup below this tree, as the daemon labels it now.
    fn label(&self, daemon: &Daemon, task: &Process) -> String {
        let (scrape, pid) = (daemon.scrape(), task.pid().to_string());
        let labels = [("pid", &*pid)];
        let threads = scrape.select("schedmon_threads", &labels);
        let cgroups: Vec<_> = threads.map(|it| it.label("cgroup")).collect();
        assert_eq!(cgroups.len(), 1, "{cgroups:?}");
        cgroups[0].strip_prefix(&self.0).unwrap().into()
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        for top in HIERARCHIES.map(|hierarchy| self.folder(hierarchy, "")) {
            // A killed task keeps its cgroup busy for a moment.
            for _ in (0..500).take_while(|_| top.exists()) {
                let _ = Command::new("find")
                    .arg(&top)
                    .args(["-depth", "-type", "d", "-delete"])
                    .output();
                thread::sleep(Duration::from_millis(10));
            }
        }
    }
}

#[test]
fn the_hierarchy_in_which_a_task_was_moved_last_says_whose_it_is() {
    require!(Root, HybridCgroups);
    let tree = Tree::new("disagree");
    let id = "ab12".repeat(16);
    let (docker, podman) =
        (&*format!("/docker/{id}"), &*format!("/machine.slice/libpod-{id}.scope"));
    let (service, session) = ("/system.slice/containerd.service", "/user.slice/u.slice/s.scope");
    let (app, lxc) = ("/user.slice/u.slice/user@7.service/a.scope", "/lxc.payload.a/init.scope");
    let nested = &*format!("{docker}/init.scope");
    let cases = [
        ([service, docker, docker], docker),
        ([session, docker, docker], docker),
        ([service, service, docker], docker),
        ([service, docker, "/system.slice"], docker),
        ([session, podman, podman], podman),
        ([session, lxc, lxc], lxc),
        ([session, "/jobs", "/batch"], "/batch"),
        ([docker, service, service], docker),
        ([app, session, "/user.slice"], app),
        ([nested, docker, docker], nested),
        ([service, service, ""], service),
    ];
    let daemon = Daemon::start(&["--group-by=cgroup,pid", "--cgroups", &tree.0]);
    let mut tasks = Vec::new();
    for (paths, expected) in cases {
        let mut task = workload("disagreeing", &["sleep", "1000000", "20000"]);
        tree.place(&task, paths);
        task.go();
        assert_eq!(tree.label(&daemon, &task), expected, "{paths:?}");
        tasks.push((task, expected));
    }

    // Commands that read tracepoints choose in user space, and must agree.
    let selected = format!("{}/docker,{0}/batch,{0}/*/libpod-*,{0}/lxc*", tree.0);
    let mut trace = schedmon();
    trace.args(["trace", "-e", "sched:sched_switch", "--json", "-N200", "--cgroups", &selected]);
    let events = output_of(&mut trace);
    for (task, cgroup) in &tasks {
        let is_traced = events.contains(&format!("\"tid\":{},", task.pid()));
        assert_eq!(is_traced, ![app, service].contains(cgroup), "{cgroup}");
    }
}

#[test]
fn a_label_follows_the_rename_of_its_cgroup_and_of_an_ancestor() {
    require!(Root, HybridCgroups);
    let tree = Tree::new("rename");
    let daemon = Daemon::start(&["--group-by=cgroup,pid", "--cgroups", &tree.0]);
    let task = workload("renamed", &["spin"]);
    tree.place(&task, ["", "", "/parent/old"]);
    assert_eq!(tree.label(&daemon, &task), "/parent/old");
    for (from, to, expected) in [
        ("/parent/old", "/parent/new", "/parent/new"),
        ("/parent", "/other", "/other/new"),
        ("/other", "/parent", "/parent/new"),
    ] {
        fs::rename(tree.folder("cpu", from), tree.folder("cpu", to)).unwrap();
        assert_eq!(tree.label(&daemon, &task), expected);
    }
}
