//! Questions to a running daemon.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use schedmon_tests::{Daemon, assert_within, eventually, pin_to, require};
use tempfile::TempDir;

use crate::{Outcome, favored, number, start, text, why};

/// It asks for a fifth of a CPU, in bursts.
const SERVICE: [&str; 3] = ["duty", "20000", "80000"];

fn ask(daemon: &Daemon, flags: &[&str]) -> Outcome {
    Outcome::of(why(flags).arg("--socket").arg(&daemon.socket).env("TZ", "<+0530>-5:30"))
}

/// The present as `--at` takes it, at the edge of a step.
fn mark(daemon: &Daemon) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    ask(daemon, &["--json", "--since", "1s"]);
    format!("@{:.3}", now.as_secs_f64())
}

#[test]
fn the_command_and_the_route_give_one_answer() {
    require!(Root);
    let cgroup = favored("why-one");
    cgroup.set_quota(1);
    let daemon = Daemon::with_api(&["--cgroups", &cgroup.path]);
    let spinner = start(&cgroup, "why-one", &["spin"]);
    let pid = spinner.pid().to_string();
    let summary = eventually("half a second of throttling", || {
        let run = ask(&daemon, &["--json", "-p", &pid]);
        let throttled = number(&run.lines("workload").first()?["time"]["throttled"]);
        (throttled > 0.5 && !run.lines("wait").is_empty()).then(|| run.lines("summary").remove(0))
    });
    let [from, to] = ["from", "to"].map(|key| text(&summary[key]));
    // A wait that was going on at the span's end may arrive between the two questions.
    eventually("one answer", || {
        let run = ask(&daemon, &["--json", "-p", &pid, "--at", from, "--until", to]);
        let route = daemon.api(&format!("why?pids={pid}&from={from}&to={to}"));
        assert_eq!(route["findings"][0]["kind"], "throttled");
        let keys = [("finding", "text"), ("wait", "start_clock_seconds"), ("workload", "time")];
        let agree = |(kind, key)| run.lines(kind)[0][key] == route[format!("{kind}s")][0][key];
        keys.into_iter().all(agree).then_some(())
    });

    let page = ask(&daemon, &[]).stdout;
    assert!(page.starts_with(&format!("why-one in {}: Throttled ", cgroup.path)), "{page}");
    assert!(page.contains("Worst wait: ") && page.contains(" +0530 ("), "{page}");
    ask(&daemon, &["--pod", "why-one"]).assert_refused(1, &["no task matches", "has why-one in"]);
    ask(&daemon, &["--at", "2h ago"]).assert_refused(1, &["older than the history", "begins at"]);
}

#[test]
#[ignore = "slow: it restarts a daemon"]
fn an_incident_is_explained_after_its_tasks_and_the_daemon_have_gone() {
    require!(Root);
    let (cgroup, state) = (favored("why-night"), TempDir::new().unwrap());
    cgroup.set_quota(25);
    let flags = ["--cgroups", &cgroup.path, "--state-dir", state.path().to_str().unwrap()];
    let mut first = Daemon::start(&flags);
    let spinner = start(&cgroup, "why-night", &["spin"]);
    let pid = spinner.pid().to_string();
    sleep(Duration::from_secs(3));
    first.scrape();
    drop(spinner);
    let throttled = cgroup.throttled();
    first.process.signal(Signal::SIGTERM);
    first.process.wait();
    let down = format!("@{:.3}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + 0.5);
    sleep(Duration::from_secs(2));

    let second = Daemon::start(&flags);
    sleep(Duration::from_secs(1));
    for selector in [["--filter", "why-n*"], ["-p", &pid]] {
        let run = ask(&second, &[&["--json"], &selector[..]].concat());
        assert!(text(&run.lines("finding")[0]["text"]).contains("limit of 0.25 CPU"));
        assert_eq!(run.lines("wait")[0]["pid"].to_string(), pid);
        let time = &run.lines("workload")[0]["time"];
        assert_within("the throttled time", number(&time["throttled"]), throttled, 0.2);
        assert_eq!(run.lines("summary")[0]["gaps"].as_array().unwrap().len(), 1);
    }
    assert!(ask(&second, &[]).stdout.contains("when the daemon was not running"));
    ask(&second, &["--at", &down, "--for", "1s"]).assert_refused(1, &["was not running"]);
}

#[test]
#[ignore = "slow: it compares three spans"]
fn a_new_quota_is_the_change_and_a_canary_differs_from_its_sibling() {
    require!(Root);
    let parent = favored("why-change");
    let [canary, sibling] = ["canary", "sibling"].map(|name| parent.child(name));
    let daemon = Daemon::start(&["--cgroups", &parent.path]);
    let services = [&canary, &sibling].map(|cgroup| start(cgroup, "why-service", &SERVICE));
    let span = |length: u64| {
        let from = mark(&daemon);
        sleep(Duration::from_secs(length));
        from
    };
    for (cpu, service) in services.iter().enumerate() {
        pin_to(service.pid(), cpu);
    }
    sleep(Duration::from_secs(1));
    let [first, second] = [span(5), span(4)];
    let changed = mark(&daemon);
    canary.set_quota(5);
    sleep(Duration::from_secs(5));

    let compare = |flags: &[&str]| {
        ask(&daemon, &[&["--cgroups", &canary.path, "--fail-if", "worse"], flags].concat())
    };
    let same = compare(&["--at", &second, "--until", &changed, "--baseline", &first]);
    assert!(same.status == 0 && same.stdout.starts_with("Nothing changed much."));

    let gate = ["--json", "--since", &changed, "--fail-if", "throttled > baseline + 20%"];
    for other in [["--baseline", &first], ["--versus", &format!("{}/*", parent.path)]] {
        let run = compare(&[&gate[..], &other].concat());
        let change = &run.lines("change")[0];
        assert_eq!((run.status, text(&change["state"])), (1, "throttled"));
        assert!(number(&change["before"]) == 0.0 && number(&change["after"]) > 0.05, "{change}");
        assert!(run.lines("condition").iter().all(|condition| condition["failed"] == true));
    }
    compare(&["--baseline", "1d"]).assert_refused(1, &["no baseline", "older than the history"]);
}
