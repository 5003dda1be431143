//! A live daemon, with cgroups and links made as a kubelet or systemd would make them.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use schedmon_tests::{Cgroup, Daemon, Process, Scrape, binary, eventually, require, workload};
use tempfile::TempDir;

const SECONDS: &str = "schedmon_state_seconds_total";

/// A cgroup and its ancestors, innermost first, which is the order to remove them in.
struct Branch(Vec<Cgroup>);

impl Branch {
    fn new(name: &str, path: &[&str]) -> Self {
        let mut cgroups = vec![Cgroup::new(name)];
        for part in path {
            cgroups.insert(0, cgroups[0].child(part));
        }
        Self(cgroups)
    }

    /// A container of a pod, under the systemd driver and CRI-O.
    fn container(name: &str) -> Self {
        let pod = format!("kubepods-burstable-pod{}.slice", uid().replace('-', "_"));
        Self::new(
            name,
            &["kubepods.slice", "kubepods-burstable.slice", &pod, &format!("crio-{}.scope", id())],
        )
    }

    fn path(&self) -> &str {
        &self.0[0].path
    }

    /// Starts a task here that sleeps 20 times, and waits until it has.
    fn run(&self) -> Process {
        let mut task = workload("tenant", &["sleep", "20", "1000"]);
        self.0[0].add(task.pid());
        task.go();
        assert_eq!(task.read_line(), "done");
        task
    }

    /// A scrape that has this cgroup's time.
    fn await_in(&self, daemon: &Daemon) -> Scrape {
        eventually(self.path(), || {
            Some(daemon.scrape())
                .filter(|scrape| scrape.sum_or_zero(SECONDS, &[("cgroup", self.path())]) > 0.0)
        })
    }
}

/// Each test has ids of its own, or its daemon would select the pods of those that run beside it.
fn id() -> String {
    format!("{:08x}", nix::unistd::gettid().as_raw()).repeat(8)
}

fn uid() -> String {
    format!("{}-93b2-4d6e-8a41-7c2d9e0b3f15", &id()[..8])
}

fn link(folder: &Path) {
    let log = format!("/var/log/pods/shop_web-1_{}/app/0.log", uid());
    symlink(log, folder.join(format!("web-1_shop_app-{}.log", id()))).unwrap();
}

fn serve(links: &Path, flags: &[&str]) -> Daemon {
    Daemon::start(&[&["--kubelet-links", links.to_str().unwrap()], flags].concat())
}

#[test]
fn a_name_that_arrives_after_the_container_exited_gets_all_its_time() {
    require!(Root);
    let links = TempDir::new().unwrap();
    let daemon = serve(links.path(), &[]);
    let container = Branch::container("late");
    let task = container.run();
    assert_eq!(daemon.scrape().select(SECONDS, &[("cgroup", container.path())]).count(), 0);
    drop(task);
    link(links.path());
    let scrape = container.await_in(&daemon);
    for sample in scrape.select(SECONDS, &[("cgroup", container.path())]) {
        assert_eq!(
            ["namespace", "pod", "container"].map(|key| sample.label(key)),
            ["shop", "web-1", "app"]
        );
    }
    let labels = [("cgroup", container.path()), ("pod", "web-1"), ("state", "sleeping")];
    let sleeps = scrape.sum("schedmon_state_duration_seconds_count", &labels);
    // It also sleeps on stdin, before its work and after it.
    assert!((19.0..=23.0).contains(&sleeps), "{sleeps} sleeps");
}

#[test]
fn a_missing_folder_or_an_unknown_layout_warns_once_and_keeps_the_time() {
    require!(Root);
    let links = TempDir::new().unwrap().path().join("absent");
    let daemon = serve(&links, &[]);
    let odd = |name| Branch::new(name, &["kubepods", "sandbox"]);
    for branch in [Branch::container("a"), Branch::container("b"), odd("c"), odd("d")] {
        let _task = branch.run();
        branch.await_in(&daemon);
    }
    let log = daemon.log();
    assert_eq!(log.matches(&format!("{} cannot be read", links.display())).count(), 1, "{log}");
    assert_eq!(log.matches("its layout is unknown").count(), 1, "{log}");
    assert!(log.contains("-c/kubepods/sandbox"), "{log}");
}

#[test]
fn pod_and_unit_select_their_tasks_from_inside_a_cgroup_namespace() {
    require!(Root, Program("unshare"));
    let links = TempDir::new().unwrap();
    link(links.path());
    let home = Cgroup::new("home");
    let (container, unit) =
        (Branch::container("pod"), Branch::new("unit", &["system.slice", "tenant.service"]));
    let _tasks = [container.run(), unit.run()];
    for (selector, chosen) in [("--pod=shop/web-*", &container), ("--unit=tenant", &unit)] {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"echo 0 >"$0" && exec unshare --cgroup "$@""#])
            .arg(home.file("cgroup.procs"));
        command
            .arg(binary("schedmon"))
            .args(["serve", selector, "--kubelet-links"])
            .arg(links.path());
        let scrape = chosen.await_in(&Daemon::start_with(&mut command));
        assert!(scrape.select(SECONDS, &[]).all(|sample| sample.label("cgroup") == chosen.path()));
    }
}
