//! The daemon's routes, the fields of its API, and its metrics.

use std::collections::BTreeSet;
use std::fs;

use schedmon_tests::{Cgroup, Daemon, Scrape, eventually, http, pin_to, require, workload};
use serde_json::Value;

use crate::{STATES, assert_kept, fields};

const TOKEN: &str = "0123456789abcdef";
const GROUP: &str = "cgroup namespace pod container unit process thread pid tid";

/// Each metric's name, type, and labels. `GROUP` stands for the labels of `--group-by`.
const METRICS: &str = "
    schedmon_state_seconds_total counter GROUP state
    schedmon_state_duration_seconds histogram GROUP state le
    schedmon_threads gauge GROUP state
    schedmon_longest_open_seconds gauge GROUP state
    schedmon_migrations_total counter GROUP
    schedmon_node_state_seconds_total counter state
    schedmon_node_state_duration_seconds histogram state le
    schedmon_runqueue_wait_seconds_total counter GROUP cause
    schedmon_neighbor_wait_seconds_total counter GROUP culprit_cgroup culprit_unit culprit_process
    schedmon_event_pinned_total counter key comm
    schedmon_event_pinned_prev_prio_total counter key comm
    schedmon_event_pinned_values histogram key comm le
    schedmon_lost_events_total counter reason
    schedmon_unattributed_seconds_total counter
    schedmon_web_refusals_total counter reason
    schedmon_groups gauge
    schedmon_build_info gauge version
    process_cpu_seconds_total counter
    process_resident_memory_bytes gauge";

/// Each route of the API with its filters and its orders.
const QUERIES: [(&str, &str, &str); 4] = [
    (
        "groups",
        "group=1 search=a window=1m pod=web-1 histograms=true",
        "waiting running throttled p99 culprit threads name",
    ),
    ("tasks", "group=1 search=a pid=1 tid=1 state=woken", "waiting longest tid name blocked"),
    ("waits", "group=1 search=a window=15m pid=1 tid=1 state=woken", "time duration"),
    ("history", "group=1 window=10s", ""),
];

fn get(daemon: &Daemon, route: &str) -> String {
    let request = http().get(format!("{}{route}", daemon.url));
    let mut response = request.header("Authorization", format!("Bearer {TOKEN}")).call().unwrap();
    let body = response.body_mut().read_to_string().unwrap();
    assert_eq!(response.status(), 200, "{route}: {body}");
    body
}

/// Some fields come only with a first wait or a first step of history, so it waits for each.
fn await_fields(daemon: &Daemon, route: &str, prefix: &str, expected: &str) {
    let mut seen = BTreeSet::new();
    for field in expected.split_whitespace().map(|field| format!("{prefix}{field}")) {
        eventually(&format!("{route} to have `{field}`"), || {
            if !seen.contains(&field) {
                let answer = get(daemon, &format!("/api/v1/{route}"));
                seen.extend(fields([&answer.parse::<Value>().unwrap()]));
            }
            seen.contains(&field).then_some(())
        });
    }
}

/// One daemon watches a container that waits behind a unit, and a task that is stuck in D.
#[test]
fn the_daemon_has_its_routes_fields_and_metrics() {
    require!(Root);
    let (folder, id) = (tempfile::tempdir().unwrap(), "5f".repeat(32));
    let uid = "0f3c1d52-7a41-4b1e-9c55-2d8e6f7a9b10";
    let log = format!("/var/log/pods/shop_web-1_{uid}/app/0.log");
    std::os::unix::fs::symlink(log, folder.path().join(format!("web-1_shop_app-{id}.log")))
        .unwrap();
    let token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&token, TOKEN).unwrap();
    let root = Cgroup::new("pinned");
    let (kubepods, unit) = (root.child("kubepods"), root.child("batch.service"));
    let pod = kubepods.child(&format!("pod{uid}"));
    let container = pod.child(&id);

    let mut tasks = [
        (&container, workload("victim", &["duty", "10000", "20000"])),
        (&unit, workload("hog", &["duty", "10000", "20000"])),
        (&container, workload("stuck", &["vfork", "600000000"])),
        (&unit, workload("stuck", &["vfork", "600000000"])),
        (&unit, workload("brief", &["vfork", "100000"])),
    ];
    for (cgroup, task) in &tasks {
        cgroup.add(task.pid());
        pin_to(task.pid(), 0);
    }
    let daemon = Daemon::start(&[
        &format!("--cgroups={}", root.path),
        &format!("--group-by={}", GROUP.replace(' ', ",")),
        &format!("--kubelet-links={}", folder.path().display()),
        &format!("--web.token-file={}", token.path().display()),
        "--slow.runqueue=100us",
        "--slow.blocked=50ms",
        &format!(
            "--event=sched:sched_switch/prev_pid=={}/alias=pinned/key=prev_pid/comm=prev_comm/\
             top-add=prev_prio/num=prev_prio/",
            tasks[0].1.pid()
        ),
    ]);
    for (_, task) in &mut tasks {
        task.go();
    }
    the_api_has_its_fields(&daemon);
    the_routes_take_their_parameters(&daemon);
    the_metrics_have_their_types_and_labels(&daemon);
    the_labels_have_their_values(&daemon.scrape());
}

fn the_api_has_its_fields(daemon: &Daemon) {
    let per_state = |field: &str| STATES.map(|state| format!("{field}.{state}")).join(" ");
    let [time, threads, longest_open, states] =
        ["time", "threads", "longest_open", "states"].map(per_state);
    let runqueue = "runqueue.count runqueue.total runqueue.p50 runqueue.p99";
    let groups = format!(
        "id name place labels.cgroup labels.process finding.kind finding.text seconds {time} \
         {threads} {longest_open} migrations {runqueue} histograms culprits.cause \
         culprits.group.name culprits.seconds culprits.share"
    );
    let tasks = format!(
        "tid pid name process group state open {states} states.blocked.total states.blocked.count \
         states.blocked.longest states.blocked.when"
    );
    let waits = "time start tid pid name process cgroup namespace pod container unit group state \
         duration_seconds open lower_bound kernel_stack.function kernel_stack.offset \
         kernel_stack.module waker.context waker.tid waker.pid waker.name waker.cpu \
         waker.kernel_stack.function culprits.cause";
    let history = format!("start seconds {time} {runqueue} runqueue.buckets");
    for (route, expected) in [
        ("groups?histograms=true", &*groups),
        ("tasks", &tasks),
        ("waits", waits),
        ("history", &history),
    ] {
        await_fields(daemon, route, "", "at total offset items");
        await_fields(daemon, route, "items.", expected);
    }
    let status = "version hostname cpus started history.seconds history.bytes bucket_bounds";
    await_fields(daemon, "status", "", status);
}

fn the_routes_take_their_parameters(daemon: &Daemon) {
    for route in ["/", "/healthz", "/readyz"] {
        get(daemon, route);
    }
    let groups: Value = get(daemon, "/api/v1/groups").parse().unwrap();
    let group = format!("group={}", groups["items"][0]["id"]);
    for (route, filters, orders) in QUERIES {
        let filters = format!("{filters} limit=1000 offset=1 order=asc order=desc");
        let filters = filters.split(' ').map(|filter| filter.replace("group=1", &group));
        for query in filters.chain(orders.split_whitespace().map(|key| format!("sort={key}"))) {
            get(daemon, &format!("/api/v1/{route}?{query}"));
        }
    }
}

fn the_metrics_have_their_types_and_labels(daemon: &Daemon) {
    for line in METRICS.trim().lines() {
        let line = line.replace("GROUP", GROUP);
        let [name, kind, labels @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let series = if *kind == "histogram" { format!("{name}_bucket") } else { (*name).into() };
        eventually(&format!("the metric `{}`", line.trim()), || {
            let text = get(daemon, "/metrics");
            let scrape = Scrape::parse(&text);
            let samples: Vec<_> = scrape.samples.iter().filter(|it| it.name == series).collect();
            let has = |label: &&str| samples.iter().any(|sample| !sample.label(label).is_empty());
            let is_typed = text.contains(&format!("# TYPE {name} {kind}\n"));
            (is_typed && !samples.is_empty() && labels.iter().all(has)).then_some(())
        });
    }
}

fn the_labels_have_their_values(scrape: &Scrape) {
    let values = |metric: &str, label: &str| -> BTreeSet<String> {
        scrape.select(metric, &[]).map(|sample| sample.label(label).into()).collect()
    };
    let states = STATES.join(" ");
    for (metric, label, expected) in [
        ("schedmon_state_seconds_total", "state", &*states),
        ("schedmon_node_state_seconds_total", "state", &states),
        ("schedmon_runqueue_wait_seconds_total", "cause", "self neighbor kernel idle unattributed"),
        // The other reasons name a buffer or a table, and go when that does.
        (
            "schedmon_lost_events_total",
            "reason",
            "missed_event slow_wait_limit slow_wait_log custom_shed custom_value",
        ),
        (
            "schedmon_web_refusals_total",
            "reason",
            "handshake connections busy slow_reader credentials",
        ),
    ] {
        assert_kept(metric, &values(metric, label), expected);
    }
    for (metric, step) in [("schedmon_node_state", 1), ("schedmon_state", 2)] {
        let bounds = values(&format!("{metric}_duration_seconds_bucket"), "le");
        let bounds = bounds.iter().map(|bound| bound.parse::<f64>().unwrap().to_string()).collect();
        let released = (-20..=6).step_by(step).map(|power| 2_f64.powi(power).to_string());
        assert_kept(metric, &bounds, &released.collect::<Vec<_>>().join(" "));
    }
}
