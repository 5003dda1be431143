//! The load on each CPU, and the advice on pinning and on weights, proved by taking it. The witnesses
//! are `/proc/TID/schedstat` and `/proc/stat`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use procfs::CurrentSI;
use schedmon_tests::{
    Cgroup, Cpuset, Process, Schedstat, assert_within, eventually, output_of, pin_to, require,
};
use serde_json::Value;

use crate::Watch;
use crate::staged::{arena, start};

const QUEUE: &str = "schedmon_cpu_runqueue_wait_seconds_total";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The shares of the next second and a half in which the process's threads run and wait.
fn measure(task: &Process) -> [f64; 2] {
    let process = procfs::process::Process::new(task.pid() as i32).unwrap();
    let sums = || {
        let threads = process.tasks().unwrap().map(|it| Schedstat::of(it.unwrap().tid as u32));
        threads.fold([0.0; 2], |[ran, waited], it| [ran + it.running, waited + it.waiting])
    };
    let (start, before) = (Instant::now(), sums());
    sleep(Duration::from_millis(1500));
    let after = sums();
    [0, 1].map(|at| (after[at] - before[at]) / start.elapsed().as_secs_f64())
}

fn idle_seconds() -> f64 {
    let all = procfs::KernelStats::current().unwrap().total;
    (all.idle_ms() + all.iowait_ms().unwrap_or(0)) as f64 / 1e3
}

#[test]
#[ignore = "slow: it needs the machine for 3 s"]
fn a_cpu_s_queue_holders_and_idle_time_agree_with_the_kernel() {
    require!(Root);
    let parent = arena("queue");
    let tasks = ["one", "two", "two"].map(|name| start(&parent, name, &["spin"]));
    let watch = Watch::start(&parent, &[]);
    let waited = || tasks.iter().map(|task| Schedstat::of(task.pid()).waiting).sum::<f64>();
    let (before, started) = (watch.daemon.scrape(), (Instant::now(), waited(), idle_seconds()));
    watch.until(2.5);
    let (grown, witness) = (watch.daemon.scrape().since(&before), waited() - started.1);
    let idle_cpus = (idle_seconds() - started.2) / started.0.elapsed().as_secs_f64();

    let node = grown.sum_states("schedmon_node_state_seconds_total", &[], &["woken", "preempted"]);
    assert_within("all CPUs against the node", grown.sum(QUEUE, &[]), node, 0.05);
    // Other work on the machine may have waited for that CPU too.
    let queue = grown.sum(QUEUE, &[("cpu", "1")]);
    assert!(queue > 0.95 * witness && grown.sum(QUEUE, &[("cpu", "0")]) < node - 0.9 * witness);

    let answer = watch.get("cpus?window=1m");
    println!("{answer:#}");
    let cpu = &answer["items"][1];
    assert!(number(&cpu["busy"]) > 0.97 && number(&cpu["queue"]) > 1.9, "{cpu}");
    for (holder, (name, share)) in [("two", 2.0 / 3.0), ("one", 1.0 / 3.0)].iter().enumerate() {
        assert_eq!(cpu["holders"][holder]["name"], *name);
        assert_within(name, number(&cpu["holders"][holder]["share"]), *share, 0.25);
    }
    assert!(number(&cpu["steps"][0]["queue"]) > 1.5, "{cpu}");
    let headroom = &answer["headroom"];
    assert!((number(&headroom["idle_cpus"]) - idle_cpus).abs() < 0.2, "{idle_cpus}");
    assert!(number(&headroom["worst"]["idle_cpus"]) <= number(&headroom["idle_cpus"]));
}

#[test]
#[ignore = "slow: it needs the machine for 6 s"]
fn the_wait_beside_an_idle_cpu_follows_that_cpu_s_idle_time() {
    require!(Root);
    let parent = arena("beside");
    let _waiters = [(); 2].map(|()| start(&parent, "waiter", &["spin"]));
    let others = 2..procfs::KernelStats::current().unwrap().cpu_time.len();
    let _others: Vec<_> = others
        .map(|cpu| (start(&parent, "filler", &["spin"]), cpu))
        .inspect(|(task, cpu)| pin_to(task.pid(), *cpu))
        .collect();
    let half = start(&parent, "half", &["duty", "7000", "3000"]);
    pin_to(half.pid(), 0);
    let watch = Watch::start(&parent, &[]);
    let before = (Instant::now(), idle_seconds());
    // Each poll brings its own samples.
    for _ in 0..16 {
        sleep(Duration::from_millis(250));
        watch.daemon.scrape();
    }
    let witness = (idle_seconds() - before.1) / before.0.elapsed().as_secs_f64();
    let share = number(&watch.items("groups?process=waiter")[0]["cpu"]["idle_cpu_share"]);
    println!("{share:.3} against {witness:.3}");
    assert!((share - witness).abs() < 0.12);
}

#[test]
#[ignore = "slow: it needs the machine for 10 s"]
fn a_pinning_is_named_by_its_cause_and_lifting_it_ends_the_wait() {
    require!(Root, Program("taskset"));
    let cgroup = arena("pinned");
    let cpuset = Cpuset::new(&cgroup, "0-1");
    let tasks = [(); 2].map(|()| start(&cgroup, "pinned", &["spin"]));
    let watch = Watch::start(&cgroup, &[]);
    let await_cause = |cause: &str| {
        let words = format!("It was pinned to CPU 1 by its {cause}, while CPU");
        eventually(&words, || {
            sleep(Duration::from_millis(500));
            let answer = watch.get("groups?process=pinned&window=1s");
            answer["items"][0]["finding"].to_string().contains(&words).then_some(answer)
        })
    };
    let first = await_cause("affinity");
    let group = &first["items"][0];
    println!("{}", group["finding"]);
    assert_eq!(group["cpu"]["allowed_cpus"], "1");
    assert!(!group["finding"].to_string().contains("own cgroup"));

    cpuset.set("1");
    for task in &tasks {
        cpuset.add(task.pid());
        output_of(Command::new("taskset").args(["-pc", "0,1", &task.pid().to_string()]));
    }
    let remedy = await_cause("cpuset")["items"][0]["finding"]["remedy"].to_string();
    assert!(remedy.contains("by widening its cpuset"), "{remedy}");
    assert!(measure(&tasks[0])[1] > 0.4);
    watch.daemon.scrape();

    cpuset.set("0-1");
    eventually("the wait to end", || (measure(&tasks[0])[1] < 0.15).then_some(()));
    // The history still knows what was wrong.
    let [from, to] = ["from", "to"].map(|key| first[key].as_str().unwrap());
    let past = watch.items(&format!("groups?process=pinned&from={from}&to={to}")).remove(0);
    assert!(past["finding"].to_string().contains("It was pinned to CPU 1"), "{}", past["finding"]);
    assert_eq!(watch.items("groups?process=pinned")[0]["cpu"]["allowed_cpus"], "0-1");
}

/// Starves a task in `home` with a hog in `rival`, lets `take` follow the advice for its group, and
/// checks that the task then gets what it did alone.
fn prove(watch: &Watch, [home, rival]: [&Cgroup; 2], work: &[&str], take: impl Fn(&Value)) {
    let task = start(home, "starved", work);
    let [demand, _] = measure(&task);
    let _hog = start(rival, "hog", &["spin"]);
    // The quiet time ends with a poll of its own, as it does when Prometheus scrapes.
    watch.daemon.scrape();
    let [starved, _] = measure(&task);
    measure(&task);
    let group = watch.items("groups?process=starved").remove(0);
    println!("{}\n{}", group["finding"], group["cpu"]);
    take(&group);
    // The rest of the machine may take a share of one trial.
    let mut trials = (0..3).map(|_| measure(&task)[0]);
    let got = trials.find(|&got| got > 0.85 * demand).expect("the advice was not enough");
    println!("it ran {demand:.2} alone, {starved:.2} beside the hog, and then {got:.2}");
    // It is told enough, and not so much that nothing is left for the others.
    assert!(starved < 0.7 * demand && got < 0.99);
}

fn set_weight(cgroup: &Cgroup, group: &Value) {
    let enough = &group["cpu"]["enough_weight"];
    let (setting, value) = (enough["setting"].as_str().unwrap(), &enough["value"]);
    let remedy = format!("et {setting} on {} to {value} or more", cgroup.path);
    assert!(group["finding"]["remedy"].as_str().unwrap().contains(&remedy));
    fs::write(cgroup.file(setting), value.to_string()).unwrap();
}

#[test]
#[ignore = "slow: it needs the machine for 7 s"]
fn the_advised_weight_covers_the_demand_of_a_workload_that_sleeps() {
    require!(Root);
    let parent = arena("weight");
    let [light, heavy] = ["light", "heavy"].map(|name| parent.child(name));
    light.set_weight(20);
    let watch = Watch::start(&parent, &[]);
    prove(&watch, [&light, &heavy], &["bursts", "1", "20000", "30000"], |group| {
        assert_eq!(group["cpu"]["weight"]["cgroup"], light.path);
        assert!([20.0, 204.0].contains(&number(&group["cpu"]["weight"]["value"])));
        set_weight(&light, group);
    });
}

#[test]
#[ignore = "slow: it needs the machine for 7 s"]
fn the_advice_is_for_the_slice_when_that_is_what_loses() {
    require!(Root);
    let parent = arena("slice");
    let [slice, heavy] = ["slice", "heavy"].map(|name| parent.child(name));
    let service = slice.child("service");
    service.set_weight(5000);
    slice.set_weight(30);
    let watch = Watch::start(&parent, &[]);
    prove(&watch, [&service, &heavy], &["spin"], |group| set_weight(&slice, group));
}

#[test]
#[ignore = "slow: it needs the machine for 7 s"]
fn a_pod_is_advised_a_request() {
    require!(Root);
    let parent = arena("request");
    let kubepods = parent.child("kubepods");
    let uid = |digit: &str| format!("{}-93b2-4d6e-8a41-7c2d9e0b3f15", digit.repeat(8));
    let pods = ["1", "2"].map(|digit| kubepods.child(&format!("pod{}", uid(digit))));
    let links = tempfile::TempDir::new().unwrap();
    let [container, rival] = [(0, "1"), (1, "2")].map(|(pod, digit)| {
        let (id, log) =
            (digit.repeat(64), format!("/var/log/pods/shop_p{digit}_{}/app/0.log", uid(digit)));
        symlink(log, links.path().join(format!("p{digit}_shop_app-{id}.log"))).unwrap();
        pods[pod].child(&id)
    });
    // This is how the kubelet turns a request into a weight.
    let request = |pod: &Cgroup, millis: u64| {
        let shares = millis * 1024 / 1000;
        let weight = 1 + (shares - 2) * 9999 / 262_142;
        fs::write(pod.file("cpu.shares"), shares.to_string())
            .or_else(|_| fs::write(pod.file("cpu.weight"), weight.to_string()))
            .unwrap();
    };
    request(&pods[0], 50);
    request(&pods[1], 200);
    let watch = Watch::start(&parent, &["--kubelet-links", links.path().to_str().unwrap()]);
    prove(&watch, [&container, &rival], &["bursts", "1", "20000", "30000"], |group| {
        let remedy = group["finding"]["remedy"].as_str().unwrap();
        let rest = remedy.split_once("CPU request to ").unwrap().1;
        request(&pods[0], rest.split_once('m').unwrap().0.parse().unwrap());
    });
}

#[test]
#[ignore = "slow: it needs the machine for 5 s"]
fn a_light_workload_that_is_only_late_is_advised_the_weight_that_ends_most_of_its_wait() {
    require!(Root);
    let parent = arena("late");
    let [light, heavy] = ["light", "heavy"].map(|name| parent.child(name));
    light.set_weight(20);
    let _hog = start(&heavy, "hog", &["spin"]);
    let task = start(&light, "late", &["bursts", "1", "300", "40000"]);
    let watch = Watch::start(&parent, &[]);
    let waits = || [measure(&task)[1], measure(&task)[1]];
    let before = waits().iter().sum::<f64>() / 2.0;
    let group = watch.items("groups?process=late").remove(0);
    println!("{}", group["finding"]);
    set_weight(&light, &group);
    // One wait behind the rest of the machine can outweigh all the others.
    let after = waits().into_iter().fold(f64::MAX, f64::min);
    println!("it waited {before:.4} of the time, and then {after:.4}");
    assert!(after < before / 2.0);
}
