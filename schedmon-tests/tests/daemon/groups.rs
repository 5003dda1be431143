//! Labels, and the rules that bound the number of series.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use schedmon_tests::{
    Cgroup, Daemon, Sample, assert_within, binary, eventually, require, workload,
};

use crate::*;

fn values(scrape: &Scrape, label: &str) -> BTreeSet<String> {
    scrape.select(TIME, &[]).map(|sample| sample.label(label).to_owned()).collect()
}

/// Tasks and a cgroup with the worst names that the kernel allows.
pub fn badly_named() -> (Vec<Process>, Cgroup) {
    let cgroup = Cgroup::new("q\"u\\o{t}e\t\u{e9}");
    let names: [&[u8]; 4] =
        [b"odd\xff\xfe", b"odd\"\\\n} 1", b"odd\x1b[2J", "odd-cut-in-a-\u{20ac}".as_bytes()];
    let tasks = names.map(|name| {
        let mut command = Command::new(binary("workload"));
        command
            .arg(OsStr::from_bytes(name))
            .arg("spin")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut task = Process::spawn(&mut command);
        assert_eq!(task.read_line(), "ready");
        cgroup.add(task.pid());
        task
    });
    (tasks.into(), cgroup)
}

#[test]
fn names_of_any_bytes_stay_text() {
    require!(Root);
    let (_tasks, cgroup) = &badly_named();
    let scrape = Daemon::start(&["--filter", "odd*"]).scrape();
    let names = [r"odd\xff\xfe", r#"odd"\\x0a} 1"#, r"odd\x1b[2J", r"odd-cut-in-a-\xe2\x82"];
    assert_eq!(values(&scrape, "process"), names.map(String::from).into());
    assert_eq!(values(&scrape, "cgroup"), [cgroup.path.replace('\t', r"\x09")].into());
}

#[test]
fn kernel_threads_fold_by_family() {
    require!(Root);
    let names = values(&Daemon::start(&["--group-by", "process"]).scrape(), "process");
    assert!(
        names.contains("kworker") && names.contains("ksoftirqd") && !names.contains("ksoftirqd/0")
    );
}

#[test]
fn a_task_that_moves_is_followed_and_an_empty_group_expires() {
    require!(Root);
    let [first, second] = ["first", "second"].map(Cgroup::new);
    let mover = workload("mover", &["spin"]);
    first.add(mover.pid());
    let daemon = Daemon::start(&["--filter", "mover", "--group-expiry", "2s"]);
    let before = daemon.scrape();
    second.add(mover.pid());
    let after = daemon.scrape();
    assert_within("threads", after.sum("schedmon_threads", &[("cgroup", &second.path)]), 1.0, 0.0);
    assert_eq!(after.select("schedmon_threads", &[("cgroup", &first.path)]).count(), 0);
    assert_eq!(values(&before, "cgroup"), [first.path.clone()].into());
    let last = eventually("the expiry", || {
        Some(daemon.scrape()).filter(|scrape| values(scrape, "cgroup").len() == 1)
    });
    assert_eq!(values(&last, "cgroup"), [second.path.clone()].into());
    assert_monotonic(&after, &last);
}

#[test]
fn short_lived_cgroups_keep_their_names_and_stay_within_the_limit() {
    require!(Root);
    let parent = Cgroup::new("jobs");
    let daemon = Daemon::start(&["--cgroups", &parent.path, "--max-groups", "20"]);
    for job in 0..60 {
        let cgroup = parent.child(&format!("job{job}"));
        cgroup.add(workload("job", &["spin"]).pid());
    }
    let scrape = daemon.scrape();
    let cgroups = values(&scrape, "cgroup");
    assert!(
        cgroups.contains(&format!("{}/job0", parent.path)) && cgroups.contains("(other)"),
        "{cgroups:?}"
    );
    assert_eq!((cgroups.len(), scrape.sum("schedmon_groups", &[])), (21, 20.0));
}

#[test]
fn one_cgroup_s_churn_of_names_leaves_room_for_a_newcomer() {
    require!(Root);
    let [noisy, quiet] = ["noisy", "quiet"].map(Cgroup::new);
    let daemon = Daemon::start(&[
        "--cgroups",
        &format!("{},{}", noisy.path, quiet.path),
        "--max-groups",
        "16",
    ]);
    let mut churn = workload("churn", &["fork-renamed", "200"]);
    noisy.add(churn.pid());
    finish(&mut churn);
    assert!(values(&daemon.scrape(), "process").contains("(other)"));
    let newcomer = workload("newcomer", &["spin"]);
    quiet.add(newcomer.pid());
    assert!(values(&daemon.scrape(), "process").contains("newcomer"));
}

#[test]
fn a_pool_is_one_group_wherever_its_names_were_cut() {
    require!(Root);
    let (start, end) = (std::sync::Barrier::new(201), std::sync::Barrier::new(201));
    let scrape = std::thread::scope(|scope| {
        for number in 1..=200 {
            let thread = std::thread::Builder::new().name(format!("fold-1-thread-{number}"));
            thread.spawn_scoped(scope, || [start.wait(), end.wait()]).unwrap();
        }
        start.wait();
        let scrape = std::panic::catch_unwind(|| {
            Daemon::start(&["--group-by", "pool", "--filter", "fold-1-*"]).scrape()
        });
        end.wait();
        scrape.unwrap()
    });
    assert_eq!(values(&scrape, "pool").len(), 1);
    assert_eq!(scrape.sum("schedmon_threads", &[("pool", "fold-1-thread-*")]), 200.0);
}

/// The most series that a group can have in each family, with `--group-histograms runqueue`.
const LEAN_CAPS: [(&str, usize); 13] = [
    (TIME, 8),
    ("schedmon_state_duration_seconds", 24),
    ("schedmon_threads", 8),
    ("schedmon_longest_open_seconds", 5),
    ("schedmon_migrations_total", 1),
    ("schedmon_runqueue_wait_seconds_total", 5),
    ("schedmon_neighbor_wait_seconds_total", 4),
    ("schedmon_harmless_wait_seconds_total", 2),
    ("schedmon_wait_reason_seconds_total", 12),
    (RUNNING_LOST, 3),
    ("schedmon_disk_wait_seconds_total", 4),
    ("schedmon_disk_neighbor_wait_seconds_total", 3),
    ("schedmon_cpu_limit_cpus", 1),
];

#[test]
fn counters_exist_from_zero_and_a_lean_group_has_at_most_80_series() {
    require!(Root);
    let cgroups: Vec<Cgroup> = (0..6).map(|number| Cgroup::new(&format!("lean{number}"))).collect();
    let daemon = Daemon::start(&[
        "--group-by",
        "cgroup",
        "--cgroups",
        &cgroups[0].path,
        "--group-histograms",
        "runqueue",
    ]);
    let mut tasks: Vec<Process> = cgroups.iter().map(|_| spinner("lean", 0)).collect();
    cgroups.iter().zip(&tasks).for_each(|(cgroup, task)| cgroup.add(task.pid()));
    let quiet = daemon.scrape();
    assert_eq!(
        (
            quiet.select(TIME, &[]).count(),
            quiet.select("schedmon_runqueue_wait_seconds_total", &[]).count()
        ),
        (8, 5)
    );
    race(&mut tasks, 1000);
    let scrape = daemon.scrape();
    let states: BTreeSet<&str> =
        scrape.select(COUNT, &[]).map(|sample| sample.label("state")).collect();
    assert_eq!(states, RUNQUEUE.into());
    assert_eq!(scrape.select("schedmon_neighbor_wait_seconds_total", &[]).count(), 4);
    let of_group = |sample: &&Sample| !sample.label("cgroup").is_empty();
    let mut series: Vec<&Sample> = scrape.samples.iter().filter(of_group).collect();
    for (family, cap) in LEAN_CAPS {
        let count = series.extract_if(.., |sample| sample.name.starts_with(family)).count();
        assert!(count <= cap, "{family} has {count} series");
    }
    assert!(series.is_empty(), "these have no cap: {series:?}");
    assert!(LEAN_CAPS.iter().map(|(_, cap)| cap).sum::<usize>() <= 80);
}

#[test]
fn a_cgroup_nested_past_the_limit_keeps_the_end_of_its_path() {
    require!(Root);
    let mut chain = std::collections::VecDeque::from([Cgroup::new("deep")]);
    for level in 0..30 {
        chain.push_front(chain[0].child(&level.to_string()));
    }
    let task = workload("deep", &["spin"]);
    chain[0].add(task.pid());
    let path =
        values(&Daemon::start(&["--filter", "deep"]).scrape(), "cgroup").pop_first().unwrap();
    assert!(path.starts_with("/.../5/6/") && path.ends_with("/28/29"), "{path}");
}

#[test]
fn a_name_that_arrives_late_leaves_no_nameless_series_and_outlives_its_container() {
    require!(Root);
    let (links, id) = (tempfile::tempdir().unwrap(), "5f".repeat(32));
    let root = Cgroup::new("late");
    let kubepods = root.child("kubepods");
    let pod = kubepods.child("pod0f3c1d52-7a41-4b1e-9c55-2d8e6f7a9b10");
    let container = pod.child(&id);
    let daemon =
        Daemon::start(&["--filter", "late", "--kubelet-links", links.path().to_str().unwrap()]);
    let mut task = workload("not-yet", &["fork", "1", "late"]);
    container.add(task.pid());
    finish(&mut task);
    drop((task, container));
    pause(200);
    assert_eq!(daemon.scrape().select(TIME, &[]).count(), 0);
    let target = "/var/log/pods/shop_web-1_0f3c1d52-7a41-4b1e-9c55-2d8e6f7a9b10/app/0.log";
    std::os::unix::fs::symlink(target, links.path().join(format!("web-1_shop_app-{id}.log")))
        .unwrap();
    let scrape = eventually("the name", || {
        Some(daemon.scrape()).filter(|scrape| scrape.sum_or_zero(TIME, &[]) > 0.0)
    });
    let named = scrape.sum(TIME, &[("namespace", "shop"), ("pod", "web-1"), ("container", "app")]);
    assert_within("the named part", named, scrape.sum(TIME, &[]), 0.0);
}

#[test]
fn a_service_gets_a_place_among_dead_groups_and_the_totals_still_add_up() {
    require!(Root);
    let parent = Cgroup::new("build-host");
    let daemon = Daemon::start(&["--group-by", "cgroup", "--max-groups", "64"]);
    for job in 0..100 {
        let cgroup = parent.child(&format!("job{job}"));
        cgroup.add(workload("job", &["spin"]).pid());
    }
    let full = daemon.scrape();
    assert_eq!(full.sum("schedmon_groups", &[]), 64.0);
    let home = parent.child("service");
    let mut service = workload("service", &["duty", "1000", "10000"]);
    home.add(service.pid());
    service.go();
    let scrape = daemon.scrape();
    assert_eq!(scrape.sum("schedmon_threads", &[("cgroup", &home.path)]), 1.0);
    assert_eq!(scrape.sum("schedmon_groups", &[]), 64.0);
    assert!(scrape.since(&full).sum("schedmon_group_evictions_total", &[]) >= 1.0);
    assert_monotonic(&full, &scrape);
    assert_all_there(&scrape);
}
