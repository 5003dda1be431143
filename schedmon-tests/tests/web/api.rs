//! The API's numbers against workloads whose answers are known, and its filters, pages and errors.

use std::process::Command;

use schedmon_tests::{Cgroup, Schedstat, assert_within, eventually, output_of, require, workload};
use serde_json::Value;

use crate::{ask, daemon, items, start_in};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A moment in seconds since 1970, as `date` reads it.
fn date(moment: &str) -> f64 {
    output_of(Command::new("date").args(["+%s.%N", "--date", moment])).trim().parse().unwrap()
}

#[test]
fn a_task_s_ledger_and_its_slow_wait_are_those_of_a_known_workload() {
    require!(Root);
    let daemon = daemon(&[]);
    let mut parent = workload("vforker", &["vfork", "400000"]);
    let before = date("now");
    parent.go();
    assert_eq!(parent.read_line(), "done");
    let after = date("now");
    parent.stop();
    let stopped = date("now");

    let pid = parent.pid();
    let task =
        eventually("the stop", || items(&daemon, &format!("tasks?pid={pid}&state=other")).pop());
    let (states, blocked) = (&task["states"], &task["states"]["blocked"]);
    assert_eq!(task["name"], "vforker");
    assert_eq!(number(&states["running"]["count"]) as u64, Schedstat::of(pid).runs as u64);
    let (longest, when) = (number(&blocked["longest"]), date(blocked["when"].as_str().unwrap()));
    assert!(0.3 < longest && longest <= number(&blocked["total"]), "{blocked}");
    assert!(before < when && when + longest < after, "{before} {blocked} {after}");
    // The stop is still open: it is in the total and is the longest, but is not counted.
    let other = &states["other"];
    assert_eq!([&other["total"], &other["longest"]], [&task["open"]; 2]);
    let began = date(other["when"].as_str().unwrap());
    assert!(other["count"] == 0 && began < stopped, "{other}");
    assert!(began + number(&task["open"]) > before, "{other}");

    let route = format!("waits?tid={pid}&state=blocked&sort=duration");
    let wait = eventually("the slow wait", || items(&daemon, &route).into_iter().next());
    assert_eq!([&wait["duration_seconds"], &wait["group"]], [&blocked["longest"], &task["group"]]);
    assert!(wait["kernel_stack"].to_string().contains("clone"), "{wait}");
    assert_eq!(items(&daemon, &format!("waits?tid={pid}&state=blocked&search=VFORK")).len(), 1);
    assert!(items(&daemon, &format!("waits?tid={pid}&search=absent")).is_empty());
    assert!(items(&daemon, &format!("waits?tid={pid}&state=iowait")).is_empty());
}

#[test]
fn windows_and_history_add_up_to_the_totals_and_to_cpu_stat() {
    require!(Root);
    let cgroup = Cgroup::new("limited");
    cgroup.set_quota(10);
    let daemon = daemon(&["--cgroups", &cgroup.path]);
    let spinner = start_in(&cgroup, "spinner", &["spin"]);
    let group = |query: &str| items(&daemon, &format!("groups?process=spinner&{query}")).pop();
    let id = eventually("the group", || group(""))["id"].clone();
    let history = || items(&daemon, &format!("history?group={id}&order=asc"));
    eventually("two steps", || (history().len() >= 2).then_some(()));
    spinner.stop();

    let total = eventually("the stop", || group("").filter(|group| group["threads"]["other"] == 1));
    let throttled = number(&total["time"]["throttled"]);
    assert_within("throttled", throttled, cgroup.throttled(), 0.05);
    assert_eq!(total["finding"]["kind"], "throttled");
    let whole = group("window=15m&histograms=true").unwrap();
    assert_eq!(whole["time"]["throttled"], total["time"]["throttled"]);
    assert_eq!(whole["runqueue"], total["runqueue"]);
    let scraped = daemon.scrape().sum(
        "schedmon_state_duration_seconds_count",
        &[("process", "spinner"), ("state", "throttled")],
    );
    assert_eq!(whole["histograms"]["throttled"]["count"], scraped as u64);
    let steps = history().iter().map(|step| number(&step["time"]["throttled"])).sum();
    assert_within("the steps' sum", steps, throttled, 1e-9);
    assert!(number(&group("window=1s").unwrap()["time"]["throttled"]) < throttled);
}

#[test]
fn a_search_finds_the_same_workload_on_every_route() {
    require!(Root);
    let parent = Cgroup::new("search");
    let [shop, other] = ["Checkout.service", "other"].map(|name| parent.child(name));
    // Neither the cgroup's path nor the process's name is a label, and the pid is only a label.
    let daemon = daemon(&["--cgroups", &parent.path, "--group-by=unit,pid", "--slow.blocked=5ms"]);
    let tasks = [(&shop, "cashier"), (&other, "bystander")]
        .map(|(cgroup, name)| start_in(cgroup, name, &["vfork", "20000"]));
    let pid = tasks[0].pid().to_string();
    let group_of = |route: &str| {
        let mut ids: Vec<_> = items(&daemon, route).iter().map(|it| it["group"].clone()).collect();
        ids.dedup();
        ids
    };
    let group = eventually("the waits", || {
        let ids = group_of(&format!("waits?pid={pid}&state=blocked"));
        (ids.len() == 1 && items(&daemon, &format!("groups?pid={pid}")).len() == 1).then_some(ids)
    });
    for words in ["checkout", "search/check", "CASHIER", "cashier+checkout"] {
        let words = format!("search={words}+{pid}");
        assert_eq!(group_of(&format!("tasks?{words}")), group, "{words}");
        assert_eq!(group_of(&format!("waits?{words}")), group, "{words}");
        let groups = items(&daemon, &format!("groups?{words}"));
        assert_eq!(groups.iter().map(|it| it["id"].clone()).collect::<Vec<_>>(), group, "{words}");
    }
    for route in ["groups", "tasks", "waits"] {
        assert!(
            items(&daemon, &format!("{route}?search=bystander+checkout")).is_empty(),
            "{route}"
        );
    }
}

#[test]
fn lists_are_filtered_sorted_and_paged() {
    require!(Root);
    let cgroup = Cgroup::new("lists");
    let daemon = daemon(&["--cgroups", &cgroup.path]);
    let _pool = start_in(&cgroup, "Pool", &["threads", "24", "1", "600000000"]);
    let _busy = start_in(&cgroup, "busy", &["duty", "2000", "2000"]);
    let column = |route: &str, name: &str| -> Vec<Value> {
        items(&daemon, route).iter().map(|item| item[name].clone()).collect()
    };
    eventually("the threads", || {
        (column("tasks?search=WORK+pool", "tid").len() == 24).then_some(())
    });
    eventually("the work", || {
        (column("groups?sort=running", "name") == ["busy", "Pool"]).then_some(())
    });

    let pages = (0..5)
        .flat_map(|page| column(&format!("tasks?sort=tid&limit=7&offset={}", 7 * page), "tid"));
    let tids: Vec<_> = pages.map(|tid| tid.as_u64().unwrap()).collect();
    assert!(tids.len() == 26 && tids.is_sorted_by(|a, b| a < b), "{tids:?}");
    assert_eq!(ask(&daemon, "tasks?limit=1").1["total"], 26);
    assert_eq!(column("groups?sort=threads", "name"), ["Pool", "busy"]);
    assert_eq!(column("groups?sort=name&order=desc", "name"), ["Pool", "busy"]);
    assert_eq!(column(&format!("groups?cgroup={}&search=poo", cgroup.path), "name"), ["Pool"]);
    assert!(column("groups?process=poo", "name").is_empty());
    let id = &column("groups?process=busy", "id")[0];
    assert_eq!(column(&format!("tasks?group={id}"), "name"), ["busy"]);
}

#[test]
fn a_bad_query_gets_its_reason() {
    require!(Root);
    let (daemon, forgetful) = (daemon(&[]), daemon(&["--web.disable-history"]));
    for (daemon, route, status, reason) in [
        (&daemon, "groups?limit=1001", 400, "`limit` must be a number from 1 to 1000"),
        (&daemon, "groups?offset=18446744073709551615", 400, "`offset` must be"),
        (&daemon, "groups?from=03:12", 400, "`from` must be a time in RFC 3339"),
        (&daemon, "waits?from=2026-01-02T00:00:00Z&to=2026-01-01T00:00:00Z", 400, "before `to`"),
        (&daemon, "findings?finding=slow", 400, "`throttled`"),
        (&daemon, "groups?window=60", 400, "such as 30s"),
        (&daemon, "groups?sort=size", 400, "one of waiting, running"),
        (&daemon, "groups?proces=sh", 400, "unknown parameter `proces`; this route takes cgroup"),
        (&daemon, "tasks?pid=-1", 400, "`pid` must be a whole number, not `-1`"),
        (&daemon, "tasks?pid=1&pid=2", 400, "given twice"),
        (&daemon, "tasks?state=%ff%00", 400, "one of running, woken"),
        (&daemon, "waits?group=", 400, "`group` must be"),
        (&daemon, "history?order=up", 400, "one of asc, desc"),
        (&daemon, "history?group=999999", 404, "no group 999999"),
        (&daemon, "nothing", 404, "no such route"),
        (&forgetful, "history", 404, "--web.disable-history"),
        (&forgetful, "groups?window=1m", 404, "--web.disable-history"),
    ] {
        let (got, answer) = ask(daemon, route);
        let error = answer["error"].as_str().unwrap_or_default();
        assert!(got == status && error.contains(reason), "{route}: {got} {answer}");
    }
    assert!(!items(&forgetful, "groups").is_empty());
}

#[test]
fn a_percentile_is_within_five_percent() {
    require!(Root);
    let daemon = daemon(&["--group-by", "thread", "--filter", "steady-napper"]);
    let mut napper = workload("steady-napper", &["sleep", "9", "125600"]);
    napper.go();
    assert_eq!(napper.read_line(), "done");
    let sleeps = eventually("the sleeps", || {
        let sleeps =
            items(&daemon, "groups?histograms=true").pop()?["histograms"]["sleeping"].take();
        (number(&sleeps["count"]) >= 9.0).then_some(sleeps)
    });
    schedmon_tests::assert_within("the median", number(&sleeps["p50"]), 0.1256, 0.05);
}

#[test]
fn a_culprit_in_the_same_cgroup_has_a_name() {
    require!(Root);
    let cgroup = Cgroup::new("shared");
    let daemon = daemon(&["--cgroups", &cgroup.path]);
    let tasks = ["tenant", "flatmate"].map(|name| start_in(&cgroup, name, &["spin"]));
    for task in &tasks {
        schedmon_tests::pin_to(task.pid(), 1);
    }
    let own = eventually("a wait for the other", || {
        let culprits = items(&daemon, "groups?process=tenant").pop()?["culprits"].take();
        let own = culprits.as_array()?.iter().find(|culprit| culprit["cause"] == "self")?.clone();
        (number(&own["seconds"]) > 0.1).then_some(own)
    });
    assert_eq!(own["group"]["name"], "flatmate", "{own}");
}
