//! Spans of the past, after the workloads and the daemon have gone.

use schedmon_tests::{
    Cgroup, Daemon, Schedstat, assert_within, eventually, pin_to, require, workload,
};
use tempfile::TempDir;

use crate::{end_of_step, items, now, number, start_in, text};

#[test]
#[ignore = "slow: it takes several steps, and two daemons"]
fn an_incident_is_explained_after_its_workloads_expire_and_the_daemon_is_killed() {
    require!(Root);
    let (state, parent) = (TempDir::new().unwrap(), Cgroup::new("incident"));
    let state = format!("--state-dir={}", state.path().display());
    let flags = [&state, "--cgroups", &parent.path, "--group-expiry=1s"];
    let [limited, calm] = ["limited", "calm"].map(|name| parent.child(name));
    limited.set_quota(10);
    let _bystander = start_in(&calm, "bystander", &["duty", "100", "50000"]);
    let first = Daemon::with_api(&flags);
    let from = end_of_step(&first);
    let victim = start_in(&limited, "victim", &["spin"]);
    eventually("throttling", || (limited.throttled() > 2.0).then_some(()));
    // Only a poll that meets the victim alive learns of its limit.
    first.scrape();
    victim.stop();
    let (throttled, stopped) = (limited.throttled(), now());
    drop(victim);
    let to = end_of_step(&first);
    let span = format!("from={from}&to={to}");
    let before = items(&first, &format!("groups?{span}"));
    eventually("the expiry", || items(&first, "groups?process=victim").is_empty().then_some(()));
    let last_step = end_of_step(&first);
    drop(first);
    let killed = now();

    let second = Daemon::with_api(&flags);
    let after = items(&second, &format!("groups?{span}"));
    assert_eq!(before, after);
    let victim = after.iter().find(|group| group["name"] == "victim").unwrap();
    assert_within("throttled", number(&victim["time"]["throttled"]), throttled, 0.1);
    assert!(victim["finding"]["kind"] == "throttled" && victim["quota"]["limit_cpus"] == 0.1);
    assert!((&*stopped..=&*to).contains(&text(&victim["ended"])), "{victim}");
    assert!(after.iter().all(|group| group["seconds"] == victim["seconds"]));
    let id = &victim["id"];
    let steps = items(&second, &format!("history?group={id}&{span}"));
    let sum = steps.iter().map(|step| number(&step["time"]["throttled"])).sum();
    assert_within("the steps' sum", sum, number(&victim["time"]["throttled"]), 1e-9);
    assert!(!items(&second, &format!("waits?group={id}&state=throttled&{span}")).is_empty());
    let throttled = |span| items(&second, &format!("findings?finding=throttled&{span}")).len();
    assert_eq!([span, format!("from={to}&to={last_step}")].map(throttled), [1, 0]);

    end_of_step(&second);
    let whole = second.api("groups?window=1h&process=bystander");
    let ([gap], [bystander]) =
        (&whole["gaps"].as_array().unwrap()[..], &whole["items"].as_array().unwrap()[..])
    else {
        panic!("one gap and one group: {whole}");
    };
    assert!((&*last_step..&*killed).contains(&text(&gap["from"])), "{gap}");
    assert!(text(&gap["to"]) > &*killed && bystander["ended"].is_null(), "{whole}");
    assert_eq!(bystander["id"], items(&second, "groups?process=bystander")[0]["id"]);
}

#[test]
#[ignore = "slow: it takes several steps, and two daemons"]
fn a_burst_of_30_ms_keeps_its_culprit_after_a_restart() {
    require!(Root);
    let (state, parent) = (TempDir::new().unwrap(), Cgroup::new("burst"));
    let state = format!("--state-dir={}", state.path().display());
    // No wait is slow, however long the machine makes it.
    let flags = [&state, "--cgroups", &parent.path, "--slow.runqueue=off"];
    let [shop, batch] = ["shop", "batch"].map(|name| parent.child(name));
    batch.set_weight(10_000);
    shop.set_weight(1);
    let first = Daemon::with_api(&flags);
    let [mut victim, mut hog] = ["victim", "hog"].map(|name| workload(name, &["spin"]));
    for (process, cgroup) in [(&victim, &shop), (&hog, &batch)] {
        cgroup.add(process.pid());
        pin_to(process.pid(), 1);
    }
    let from = end_of_step(&first);
    victim.go();
    hog.go();
    eventually("the burst", || (Schedstat::of(hog.pid()).running > 0.03).then_some(()));
    drop(hog);
    let to = end_of_step(&first);
    drop((first, victim));

    let second = Daemon::with_api(&flags);
    let route = format!("waits?process=victim&sort=duration&from={from}&to={to}");
    let waits = items(&second, &route);
    let wait = waits.iter().find(|wait| wait["culprits"][0]["process"] == "hog");
    let wait = wait.unwrap_or_else(|| panic!("none is the hog's: {waits:?}"));
    assert!(number(&wait["culprits"][0]["seconds"]) > 0.01, "{wait}");
    assert!(items(&second, &format!("{route}&short=false")).is_empty());
}
