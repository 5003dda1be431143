//! The daemon on a live kernel, against the kernel's own counters and workloads with known answers.
//!
//! `kernels` runs this same program, and the same daemon, on Debian's kernels in QEMU.

#![expect(clippy::float_cmp, reason = "Prometheus has counts as floats, and they are exact")]

mod clock;
mod cpus;
mod culprits;
mod faults;
mod groups;
mod hierarchies;
mod interrupts;
mod kernels;
mod lifetimes;
mod log;
mod machine;
mod memory;
mod pid_namespace;
mod prometheus;
mod quotas;
mod realtime;
mod reasons;
mod refusals;
mod regrouping;
mod settings;
mod slots;
mod states;
mod throttling;
mod versus_perf;

use std::time::Duration;

use schedmon_tests::{Daemon, Process, Scrape, workload};

const TIME: &str = "schedmon_state_seconds_total";
const SUM: &str = "schedmon_state_duration_seconds_sum";
const COUNT: &str = "schedmon_state_duration_seconds_count";
const BUCKET: &str = "schedmon_state_duration_seconds_bucket";
const NODE_TIME: &str = "schedmon_node_state_seconds_total";
const LOST: &str = "schedmon_lost_events_total";
const RUNNING_LOST: &str = "schedmon_running_lost_seconds_total";
const RUNQUEUE: [&str; 2] = ["woken", "preempted"];

/// A daemon with a group for each thread name that matches.
fn watching(names: &str) -> Daemon {
    Daemon::start(&["--group-by", "thread", "--filter", names])
}

/// The value for one thread name and state.
#[track_caller]
fn of(scrape: &Scrape, metric: &str, thread: &str, state: &str) -> f64 {
    scrape.sum_states(metric, &[("thread", thread)], &[state])
}

/// The kind and the text of the finding for one thread name.
fn finding(daemon: &Daemon, thread: &str) -> (String, String) {
    // The API may answer from the last poll, and a scrape makes a new one.
    daemon.scrape();
    let answer = daemon.api("groups?limit=500");
    let groups = answer["items"].as_array().unwrap();
    let finding = &groups.iter().find(|it| it["labels"]["thread"] == thread).unwrap()["finding"];
    println!("{thread}: {finding}");
    ["kind", "text"].map(|key| finding[key].as_str().unwrap().to_owned()).into()
}

/// Lets a workload do its work, and gives what grew meanwhile.
fn during(daemon: &Daemon, work: &mut Process) -> Scrape {
    let before = daemon.scrape();
    finish(work);
    daemon.scrape().since(&before)
}

fn finish(work: &mut Process) {
    work.go();
    assert_eq!(work.read_line(), "done");
    work.await_state('S');
}

/// A task that will spin on `cpu` once it is let go.
fn spinner(name: &str, cpu: usize) -> Process {
    let spinner = workload(name, &["spin"]);
    schedmon_tests::pin_to(spinner.pid(), cpu);
    spinner
}

/// Lets these run together for a while, then stops them so that their counters hold still.
fn race(tasks: &mut [Process], millis: u64) {
    tasks.iter_mut().for_each(Process::go);
    pause(millis);
    tasks.iter().for_each(Process::stop);
}

fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// No counter of `earlier` is lower in `later`.
#[track_caller]
fn assert_monotonic(earlier: &Scrape, later: &Scrape) {
    for sample in later.since(earlier).samples {
        let is_counter =
            ["_total", "_bucket", "_sum", "_count"].iter().any(|end| sample.name.ends_with(end));
        assert!(!is_counter || sample.value >= 0.0, "went backwards: {sample:?}");
    }
}

/// The node's time is the groups' time, with that of the removed ones and what no group got.
#[track_caller]
fn assert_all_there(scrape: &Scrape) {
    let accounted = scrape.sum(TIME, &[])
        + scrape.sum("schedmon_unattributed_seconds_total", &[])
        + scrape.sum("schedmon_removed_seconds_total", &[]);
    schedmon_tests::assert_within(
        "the groups against the node",
        accounted,
        scrape.sum(NODE_TIME, &[]),
        1e-9,
    );
}
