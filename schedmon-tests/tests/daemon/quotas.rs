//! Each group's tightest CPU limit, and the cgroup that sets it.

use schedmon_tests::{Cgroup, Daemon, require, workload};
use serde_json::{Value, json};

/// A process's limit and its cgroup in the API, after a check that the metric agrees.
fn limit_of(daemon: &Daemon, process: &str) -> Value {
    let scrape = daemon.scrape();
    let labels = [("process", process)];
    let metric = scrape.select("schedmon_cpu_limit_cpus", &labels).next().map(|it| it.value);
    let page = daemon.api(&format!("groups?process={process}"));
    assert_eq!(page["total"], 1, "{page}");
    let quota = &page["items"][0]["quota"];
    assert_eq!(quota["limit_cpus"].as_f64(), metric);
    metric.map_or(Value::Null, |_| {
        json!([quota["cgroup"], quota["limit_cpus"], quota["period_seconds"]])
    })
}

#[test]
fn the_tightest_limit_is_followed_as_it_is_set_changed_and_lifted() {
    require!(Root);
    let pod = Cgroup::new("limits");
    let [own, inherited] = ["own", "inherited"].map(|name| pod.child(name));
    let deep = inherited.child("deep");
    own.set_quota(25);
    let _tasks = [(&own, "first"), (&own, "second"), (&deep, "third")].map(|(cgroup, name)| {
        let process = workload(name, &["spin"]);
        cgroup.add(process.pid());
        process
    });
    let daemon = Daemon::with_api(&["--cgroups", &pod.path]);
    let limits = || ["first", "second", "third"].map(|name| limit_of(&daemon, name));
    let of = |cgroup: &Cgroup, cpus: f64| json!([cgroup.path, cpus, 0.1]);
    assert_eq!(limits(), [of(&own, 0.25), of(&own, 0.25), Value::Null]);

    pod.set_quota(150);
    own.set_quota(150);
    assert_eq!(limits(), [of(&own, 1.5), of(&own, 1.5), of(&pod, 1.5)]);

    own.remove_quota();
    pod.set_quota(50);
    assert_eq!(limits(), [of(&pod, 0.5), of(&pod, 0.5), of(&pod, 0.5)]);

    pod.remove_quota();
    assert_eq!(limits(), [Value::Null, Value::Null, Value::Null]);
}
