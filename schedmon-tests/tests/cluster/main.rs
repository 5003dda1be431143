//! The image, the chart, the rules and the dashboards, on a real Kubernetes node.
//!
//! A node is slow to start, so one test takes it through a sequence of steps.

mod install;
mod monitor;
mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use node::Node;
use schedmon_tests::{
    Cgroup, FileSystem, LoopDevice, MemoryCgroup, Prometheus, deploy, eventually, require, workload,
};
use serde_json::{Value, json};

const SPIN: &str = "while :; do :; done";

#[test]
#[ignore = "slow: it starts a cluster"]
fn an_operator_sees_which_pod_waits_and_why() {
    require!(Root, Program("prometheus"), Program("buildah"), Program("busybox"));
    let tools = [
        deploy::kubernetes().join("bin/kubelet"),
        deploy::runtime().join("usr/bin/containerd"),
        deploy::packages().join("tree/bin/schedmon"),
        // The node needs cgroup v1.
        "/sys/fs/cgroup/pids/cgroup.procs".into(),
    ];
    if !deploy::all_exist(&tools) {
        return;
    }
    let node = Node::start();
    node.build_image(
        &format!("{}:{}", deploy::IMAGE, env!("CARGO_PKG_VERSION")),
        &deploy::path("Containerfile"),
        &deploy::packages().join("tree"),
    );
    install::the_manifests_run(&node);
    install::install_chart(&node);
    install::the_daemon_is_confined(&node);

    let classic = monitor::with_classic_histograms(&node);
    let servers = [monitor::with_native_histograms(&node, &classic), classic];
    start_pods(&node);
    let slice = Cgroup::new("slice");
    let unit = slice.child("stuck.service");
    let mut stuck = workload("stuck", &["vfork", "600000000"]);
    unit.add(stuck.pid());
    stuck.go();

    for prometheus in &servers {
        each_pod_waits_for_its_own_reason(prometheus);
        every_kind_of_workload_is_named(prometheus);
        labels_are_the_workloads_own(prometheus);
        the_matching_alerts_fire(prometheus);
    }
    with_waits_for_a_disk_and_for_memory(&slice, || {
        servers.iter().for_each(monitor::every_rule_and_dashboard_query_has_data);
    });
    print_series(&servers[1]);
    a_slow_wait_has_named_kernel_frames(&node);
    deleted_pods_expire(&node, &servers[0]);
    drop(servers);
    install::a_value_lets_it_export_events(&node);
    install::a_secret_turns_the_page_on(&node);
    a_later_pod_explains_a_deleted_one(&node);

    let cgroup = node.cgroup();
    drop(node);
    for hierarchy in fs::read_dir("/sys/fs/cgroup").unwrap() {
        let left = hierarchy.unwrap().path().join(&cgroup);
        assert!(!left.exists(), "{} was left behind", left.display());
    }
}

fn pod(name: &str, script: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "work", "image": "localhost/busybox:1",
                "command": ["/busybox", "taskset", "1", "/busybox", "sh", "-c", script],
            }],
        },
    })
}

/// The rivals share the first CPU, and the limited pod has the second.
fn start_pods(node: &Node) {
    let mut limited = pod("limited", SPIN);
    let container = &mut limited["spec"]["containers"][0];
    container["command"][2] = "2".into();
    container["resources"] = json!({"limits": {"cpu": "100m"}});
    let brief = pod("brief", "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done");
    node.apply(&[limited, pod("rival-a", SPIN), pod("rival-b", SPIN), brief]);
    let fixed = pod("static", "exec /busybox sleep 600");
    fs::write(node.file("static.json"), fixed.to_string()).unwrap();
    fs::rename(node.file("static.json"), node.file("static-pods/static.json")).unwrap();
}

/// Three units share a disk, and one of them reads a file that does not fit its memory.
fn with_waits_for_a_disk_and_for_memory(slice: &Cgroup, check: impl FnOnce()) {
    let disk = LoopDevice::new(256);
    let (files, memory) = (FileSystem::on(&disk.path), MemoryCgroup::new("cramped"));
    let [log, backup, table] = ["log", "backup", "table"].map(|name| files.file(name));
    fs::write(&table, vec![7; 64 << 20]).unwrap();
    let written = fs::File::open(&table).unwrap();
    written.sync_all().unwrap();
    posix_fadvise(&written, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
    drop(written);
    memory.set_limit("32M");
    let units = ["db", "backup", "cramped"].map(|name| slice.child(&format!("{name}.service")));
    let mut tasks = [
        workload("db", &["fsync", "1000", &log]),
        workload("backup", &["direct-write", "32768", "0", &backup]),
        schedmon_tests::pressure("cramped", &["read", "1000000", &table]),
    ];
    memory.add(tasks[2].pid());
    for (task, unit) in tasks.iter_mut().zip(&units) {
        unit.add(task.pid());
        task.go();
    }
    check();
}

fn each_pod_waits_for_its_own_reason(prometheus: &Prometheus) {
    let seconds = |pod: &str, state: &str| {
        format!(
            r#"sum(schedmon_state_seconds_total{{namespace="default",pod="{pod}",container="work",state="{state}"}})"#
        )
    };
    prometheus.await_value(&format!("{} > 5", seconds("limited", "throttled")));
    let ratio =
        format!("{} / {}", seconds("limited", "preempted"), seconds("limited", "throttled"));
    assert!(prometheus.await_value(&ratio) < 0.5);
    for rival in ["rival-a", "rival-b"] {
        prometheus.await_value(&format!("{} > 3", seconds(rival, "preempted")));
        assert!(prometheus.await_value(&seconds(rival, "throttled")) <= 0.0);
    }
}

fn every_kind_of_workload_is_named(prometheus: &Prometheus) {
    for labels in [
        r#"pod="brief",container="work""#,
        r#"pod="static-node1",container="work""#,
        r#"pod="limited",container="POD""#,
        r#"namespace="schedmon",container="schedmon""#,
        r#"unit="kubelet.service""#,
    ] {
        prometheus.await_value(&format!(
            r#"last_over_time(schedmon_state_seconds_total{{{labels},state="running"}}[1h]) > 0"#
        ));
    }
}

fn labels_are_the_workloads_own(prometheus: &Prometheus) {
    let series = prometheus.query(r#"{job="schedmon",__name__=~"schedmon_.*|process_.*|up"}"#);
    assert!(series.len() > 100);
    for sample in &series {
        assert_eq!(sample.label("node"), "node1", "{sample:?}");
        assert!(!sample.labels.keys().any(|key| key.starts_with("exported_")), "{sample:?}");
        let is_pod = sample.label("unit").is_empty() && !sample.name.starts_with("schedmon_node");
        assert!(is_pod || sample.label("namespace").is_empty(), "{sample:?}");
        assert_eq!(
            sample.label("pod").is_empty(),
            sample.label("namespace").is_empty(),
            "{sample:?}"
        );
    }
    let most = prometheus
        .await_value(r#"max(count by (pod, container) ({__name__=~"schedmon_.*",pod!=""}))"#);
    assert!(most <= 80.0, "a container has {most} series");
}

fn the_matching_alerts_fire(prometheus: &Prometheus) {
    // Other work on this machine may set off alerts too, but not for these pods.
    let pods_with = |alert: &str| -> BTreeSet<String> {
        let query = format!(
            r#"ALERTS{{alertname="Schedmon{alert}",alertstate="firing",namespace="default"}}"#
        );
        prometheus.query(&query).iter().map(|alert| alert.label("pod").into()).collect()
    };
    for (alert, pods) in
        [("CpuThrottling", &["limited"][..]), ("CpuContention", &["rival-a", "rival-b"])]
    {
        eventually(&format!("{alert} for just {pods:?}"), || {
            pods_with(alert).iter().eq(pods).then_some(())
        });
    }
    for labels in [
        r#"alertname="SchedmonNoisyNeighbor",pod="rival-a",culprit_pod="rival-b""#,
        r#"alertname="SchedmonTaskStuck",unit="stuck.service",state="blocked""#,
    ] {
        prometheus.await_value(&format!(r#"ALERTS{{{labels},alertstate="firing"}}"#));
    }
    assert!(deploy::read("prometheus/rules.yml").contains("alert: SchedmonDown\n"));
    assert!(prometheus.query(r#"ALERTS{alertname="SchedmonDown",alertstate="firing"}"#).is_empty());
}

fn a_slow_wait_has_named_kernel_frames(node: &Node) {
    let wait = eventually("the stuck task in the daemon's log", || {
        let log = node.run("kubectl logs --namespace=schedmon daemonset/schedmon");
        let mut waits = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        waits.find(|wait| wait["unit"] == "stuck.service" && wait["state"] == "blocked")
    });
    let frames = wait["kernel_stack"].as_array().unwrap();
    let mut functions = frames.iter().filter_map(|frame| frame["function"].as_str());
    assert!(functions.any(|function| function.contains("clone")), "{wait}");
}

fn deleted_pods_expire(node: &Node, prometheus: &Prometheus) {
    let series = r#"count({__name__=~"schedmon_.*",pod=~"limited|rival-.|brief"} or {culprit_pod=~"limited|rival-.|brief"})"#;
    prometheus.await_value(series);
    node.run("kubectl delete pod limited rival-a rival-b brief");
    eventually("the series to expire", || prometheus.query(series).is_empty().then_some(()));
    prometheus.await_value(r#"schedmon_threads{pod="static-node1"}"#);
}

/// By now the daemon's pod has been replaced twice.
fn a_later_pod_explains_a_deleted_one(node: &Node) {
    let exec = "kubectl exec --namespace=schedmon daemonset/schedmon -- schedmon";
    let status = node.run(&format!("{exec} status"));
    assert!(status.contains("in /var/lib/schedmon/history.db"), "{status}");
    let why = node.run(&format!("{exec} why --since=1h --pod=limited"));
    assert!(why.contains("limit of 0.1 CPU"), "{why}");
}

/// The sizing table in `docs/deployment.md` is worked out from this.
fn print_series(prometheus: &Prometheus) {
    let mut counts: BTreeMap<String, [u32; 3]> = BTreeMap::new();
    for series in prometheus.query(r#"{job="schedmon",__name__!~".*:.*|ALERTS.*"}"#) {
        let is_group = series.name.starts_with("schedmon_")
            && [
                "schedmon_node",
                "schedmon_lost",
                "schedmon_unattributed",
                "schedmon_groups",
                "schedmon_build",
            ]
            .iter()
            .all(|prefix| !series.name.starts_with(prefix));
        let group = ["pod", "container", "unit"].map(|key| series.label(key)).join("/");
        let kind = ["_duration_", "_neighbor_"].iter().position(|part| series.name.contains(part));
        counts.entry(if is_group { group } else { "the node".into() }).or_default()
            [kind.unwrap_or(2)] += 1;
    }
    println!("series [histogram, culprit, other]: {counts:?}");
}
