//! Culprits and wakers against perf's recording of the same run.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::process::{Command, Stdio};

use schedmon_tests::{Cgroup, assert_within, eventually, output_of, pin_to, require};
use serde_json::Value;

use crate::*;

struct Event {
    /// The thread that was running.
    tid: u32,
    time: f64,
    fields: String,
}

impl Event {
    fn field(&self, key: &str) -> Option<&str> {
        self.fields.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    fn tid_in(&self, key: &str) -> Option<u32> {
        self.field(key)?.parse().ok()
    }
}

/// What perf records with these flags while `work` runs.
fn record(flags: &str, work: impl FnOnce()) -> Vec<Event> {
    let folder = tempfile::tempdir().unwrap();
    let line = format!(
        "mount -t tracefs none /sys/kernel/tracing && \
         exec perf record -q -o perf.data -m 2048 -k monotonic {flags} -- sh -c 'echo ready; read line'"
    );
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", &line]).current_dir(&folder);
    let mut perf = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    assert_eq!(perf.read_line(), "ready");
    work();
    perf.go();
    assert!(perf.wait().success());
    let script = output_of(
        Command::new("perf")
            .args(["script", "-i", "perf.data", "--ns", "-F", "tid,time,trace"])
            .current_dir(&folder),
    );
    let event = |line: &str| {
        let (head, fields) = line.split_once(": ")?;
        let (tid, time) = head.trim().split_once(' ')?;
        Some(Event {
            tid: tid.parse().unwrap_or(0),
            time: time.trim().parse().ok()?,
            fields: fields.into(),
        })
    };
    script.lines().filter_map(event).collect()
}

/// Each thread's wait for each other one, from one CPU's switches and wakeups.
fn waits_by_holder(events: &[Event]) -> HashMap<(u32, u32), f64> {
    let (mut waiting, mut waits) = (HashMap::new(), HashMap::new());
    for event in events {
        if let Some((holder, next)) = event.tid_in("prev_pid").zip(event.tid_in("next_pid")) {
            for (&waiter, since) in waiting.iter_mut().filter(|&(&waiter, _)| waiter != holder) {
                *waits.entry((waiter, holder)).or_default() +=
                    event.time - std::mem::replace(since, event.time);
            }
            waiting.remove(&next);
            waiting.remove(&holder);
            if event.field("prev_state").unwrap().starts_with('R') {
                waiting.insert(holder, event.time);
            }
        } else if let Some(woken) = event.tid_in("pid") {
            waiting.entry(woken).or_insert(event.time);
        }
    }
    waits
}

#[test]
fn each_wait_is_divided_among_its_holders_as_perf_saw_it() {
    require!(Root, Program("perf"), Program("unshare"));
    let duties = [["3000", "500"], ["700", "900"], ["200", "300"], ["50", "400"]];
    let cgroups = ["w", "x", "y", "z"].map(Cgroup::new);
    let mut tasks = duties.map(|[busy, idle]| workload("sharer", &["duty", busy, idle]));
    for (task, cgroup) in tasks.iter().zip(&cgroups) {
        pin_to(task.pid(), 1);
        cgroup.add(task.pid());
    }
    race(&mut tasks, 10);
    let daemon = Daemon::start(&["--group-by", "tid", "--filter", "sharer"]);
    let wakeups = "-e sched:sched_wakeup --filter target_cpu==1";
    let events = record(&format!("-a -e sched:sched_switch --filter CPU==1 {wakeups}"), || {
        for task in &tasks {
            task.signal(nix::sys::signal::SIGCONT);
        }
        pause(1500);
        tasks.iter().for_each(Process::stop);
    });
    let (scrape, by_perf) = (daemon.scrape(), waits_by_holder(&events));
    for waiter in tasks.each_ref().map(Process::pid) {
        let whole: f64 = by_perf.iter().filter(|(pair, _)| pair.0 == waiter).map(|it| it.1).sum();
        assert!(whole > 0.1, "{whole}");
        for holder in tasks.iter().map(Process::pid).filter(|&holder| holder != waiter) {
            let [victim, culprit] = [waiter, holder].map(|tid| tid.to_string());
            let pair = [("tid", victim.as_str()), ("culprit_tid", &culprit)];
            let ours = scrape.sum("schedmon_neighbor_wait_seconds_total", &pair);
            let theirs = by_perf[&(waiter, holder)];
            assert_within(&format!("{waiter} behind {holder}"), ours, theirs, 0.02);
        }
    }
}

/// Every wait is slow here, so the log of slow waits shows each one's waker.
fn wakers_agree(receiver_cpu: usize, busy_cpus: &[usize]) {
    require!(Root, Program("perf"), Program("unshare"));
    let log = tempfile::NamedTempFile::new().unwrap();
    let flags = ["--slow.runqueue", "1ns", "--slow.limit", "1000", "--filter", "relay"];
    let daemon =
        Daemon::start(&[&flags[..], &["--slow.log", log.path().to_str().unwrap()]].concat());
    let mut hogs: Vec<_> = busy_cpus.iter().map(|&cpu| spinner("hog", cpu)).collect();
    let mut relay = workload("relay", &["relay", "40", &receiver_cpu.to_string()]);
    pin_to(relay.pid(), 0);
    let events = record(r#"-a -e sched:sched_waking --filter 'comm~"relay*"'"#, || {
        hogs.iter_mut().for_each(Process::go);
        finish(&mut relay);
        hogs.clear();
    });
    let mut daemon = daemon;
    daemon.process.signal(nix::sys::signal::SIGTERM);
    daemon.process.wait();

    let mut contexts: BTreeMap<(String, String), u32> = BTreeMap::new();
    let text = eventually("the log", || fs::read_to_string(log.path()).ok());
    for wait in text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let start = wait["start_clock_seconds"].as_f64().unwrap();
        let is_its = |event: &&Event| {
            event.tid_in("pid").is_some_and(|tid| wait["tid"] == tid) && event.time < start + 1e-5
        };
        let Some(waking) = events.iter().rfind(is_its).filter(|_| wait["state"] == "woken") else {
            continue;
        };
        let context = wait["waker"]["context"].as_str().unwrap_or_else(|| panic!("{wait}"));
        assert!(context != "task" || wait["waker"]["tid"] == waking.tid, "{wait} {}", waking.tid);
        *contexts.entry((wait["name"].as_str().unwrap().into(), context.into())).or_default() += 1;
    }
    // A timer is never mistaken for the hog that it interrupts, nor the sender for an interrupt.
    let count = |name: &str, context: &str| {
        contexts.get(&(name.into(), context.into())).copied().unwrap_or(0)
    };
    assert!(count("relay", "interrupt") >= 30 && count("relay", "task") <= 5, "{contexts:?}");
    assert!(count("relayed", "task") >= 20 && count("relayed", "interrupt") <= 2, "{contexts:?}");
}

#[test]
fn wakers_agree_while_the_other_cpu_is_idle() {
    wakers_agree(1, &[]);
}

#[test]
fn wakers_agree_while_both_cpus_are_busy() {
    wakers_agree(1, &[0, 1]);
}

#[test]
fn wakers_agree_on_one_cpu() {
    wakers_agree(0, &[0]);
}
