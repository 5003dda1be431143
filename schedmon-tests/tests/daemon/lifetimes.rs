//! Threads are counted from their birth, or the daemon's, to their death.

use std::process::Command;
use std::time::Instant;

use schedmon_tests::{Daemon, Schedstat, assert_within, eventually, output_of, require, workload};

use crate::*;

/// Every run but a thread's last leads to a wait. Unlike a count of first waits, this holds when
/// Linux 6.1 hides a wakeup from the programs.
fn deaths(scrape: &Scrape) -> f64 {
    scrape.sum_states(COUNT, &[], &["running"])
        - scrape.sum_states(COUNT, &[], &["preempted", "sleeping", "blocked", "iowait"])
}

/// For a daemon that watches the name `brief`.
pub fn assert_forks_are_counted(daemon: &Daemon, forks: u32) {
    let mut parent = workload("brief", &["fork", &forks.to_string()]);
    let before = daemon.scrape();
    finish(&mut parent);
    // A parent can reap a child just before the child's last switch.
    pause(200);
    assert_within("processes", deaths(&daemon.scrape().since(&before)), forks.into(), 0.0);
}

#[test]
fn threads_that_predate_the_daemon_start_in_their_true_state() {
    require!(Root);
    let _asleep = workload("old-asleep", &["spin"]);
    let mut blocked = workload("old-blocked", &["vfork", "600000000"]);
    blocked.go();
    blocked.await_state('D');
    let mut stopped = [spinner("old-stopped", 0)];
    race(&mut stopped, 0);
    let mut busy = [spinner("old-busy", 0), spinner("old-busy", 0)];
    busy.iter_mut().for_each(Process::go);
    for task in &busy {
        eventually("it to spin", || (Schedstat::of(task.pid()).running > 0.1).then_some(()));
    }

    let started = Instant::now();
    let scrape = watching("old-*").scrape();
    for (thread, states) in [
        ("old-asleep", &["sleeping"][..]),
        ("old-blocked", &["blocked"]),
        ("old-stopped", &["other"]),
        ("old-busy", &["running", "preempted"]),
    ] {
        let all = scrape.sum(TIME, &[("thread", thread)]);
        assert!(all > 0.0 && all < 2.0 * started.elapsed().as_secs_f64());
        assert_within(thread, scrape.sum_states(TIME, &[("thread", thread)], states), all, 1e-9);
    }
}

#[test]
fn a_thread_s_states_add_up_to_its_lifetime() {
    require!(Root);
    let daemon = watching("mortal");
    let mut hog = spinner("hog", 0);
    hog.go();
    let mortal = std::thread::Builder::new().name("mortal".into());
    // Its birth and death lie between these readings of the clock, and those that it takes itself.
    let before = Instant::now();
    let inner = mortal.spawn(|| {
        let born = Instant::now();
        schedmon_tests::pin_to(0, 0);
        while born.elapsed().as_secs() < 4 {
            let work = Instant::now();
            while work.elapsed().as_millis() < 5 {}
            pause(3);
        }
        born.elapsed()
    });
    // Polls cut through open intervals all along.
    (0..10).for_each(|_| drop((pause(200), daemon.scrape())));
    let (inner, outer) = (inner.unwrap().join().unwrap(), before.elapsed());
    let last = eventually("its death", || {
        Some(daemon.scrape()).filter(|scrape| scrape.sum_or_zero("schedmon_threads", &[]) == 0.0)
    });
    assert!(
        ["running", "sleeping", "woken"].iter().all(|state| of(&last, TIME, "mortal", state) > 0.0)
    );
    let lifetime = last.sum(TIME, &[]);
    assert_within(
        "its states",
        lifetime,
        lifetime.clamp(inner.as_secs_f64(), outer.as_secs_f64()),
        0.005,
    );
    assert_within("its intervals", last.sum(SUM, &[]), lifetime, 0.005);
}

#[test]
fn every_thread_of_a_process_is_counted() {
    require!(Root);
    let daemon = Daemon::start(&["--group-by", "process,thread", "--filter", "parent"]);
    let mut parent = workload("parent", &["threads", "8", "5", "70000"]);
    finish(&mut parent);
    let workers = [("process", "parent"), ("thread", "worker"), ("state", "sleeping")];
    let scrape = daemon.scrape();
    let short = scrape
        .select(BUCKET, &workers)
        .find(|bucket| bucket.label("le") == "0.0625")
        .unwrap()
        .value;
    assert_within("sleeps of 70 ms", scrape.sum(COUNT, &workers) - short, 40.0, 0.0);
}

#[test]
#[ignore = "slow: it is a storm of forks"]
fn short_lived_processes_are_all_counted_and_leave_no_memory_behind() {
    require!(Root);
    let forks = 10_000;
    // The history is meant to grow, within a budget of its own.
    let daemon = Daemon::start(&["--filter=brief", "--group-by=thread", "--web.disable-history"]);
    let burst = || {
        assert_forks_are_counted(&daemon, forks);
        daemon.resident() as i64
    };
    let residents: Vec<_> = std::iter::repeat_with(burst).take(6).collect();
    let scrape = daemon.scrape();
    assert_eq!(
        scrape.sum_or_zero("schedmon_threads", &[])
            + scrape.sum(LOST, &[("reason", "exit_ring_full")]),
        0.0
    );
    // A leak adds to every burst. A ring's pages and a table's growth add to only a few.
    let mut growths: Vec<_> = residents.windows(2).map(|pair| pair[1] - pair[0]).collect();
    growths.sort_unstable();
    assert!(growths[growths.len() / 2] < 64 * i64::from(forks), "resident {residents:?}");
}

#[test]
fn a_thread_that_execs_keeps_its_ledger_under_the_leader_s_tid() {
    require!(Root);
    let mut task = workload("heir", &["exec-from-thread", "sleep", "600"]);
    let pid = task.pid().to_string();
    let daemon = Daemon::start(&["--group-by", "thread,tid", "-p", &pid]);
    let started = Instant::now();
    task.go();
    let heir = [("thread", "sleep"), ("tid", pid.as_str()), ("state", "sleeping")];
    let scrape = eventually("the exec", || {
        Some(daemon.scrape()).filter(|scrape| scrape.sum_or_zero("schedmon_threads", &heir) == 1.0)
    });
    assert_within("threads", scrape.sum("schedmon_threads", &[]), 1.0, 0.0);
    assert!(scrape.sum(TIME, &[("thread", "sleep")]) < started.elapsed().as_secs_f64());
}

#[test]
fn a_zombie_is_no_thread() {
    require!(Root);
    let daemon = watching("undead");
    let mut undead = workload("undead", &["spin"]);
    undead.child.kill().unwrap();
    let gone = eventually("its death", || {
        Some(daemon.scrape()).filter(|scrape| scrape.sum_or_zero("schedmon_threads", &[]) == 0.0)
    });
    pause(300);
    let settled = daemon.scrape();
    pause(300);
    assert!(std::path::Path::new(&format!("/proc/{}", undead.pid())).exists());
    assert!(gone.sum(TIME, &[]) > 0.0 && daemon.scrape().since(&settled).sum(TIME, &[]) == 0.0);
}

#[test]
fn a_task_in_a_container_is_selected_by_the_pid_that_the_host_sees() {
    require!(Root, Program("unshare"));
    let outer = Process::spawn(Command::new("unshare").args([
        "--pid",
        "--fork",
        "--kill-child",
        "sleep",
        "600",
    ]));
    let children = format!("/proc/{0}/task/{0}/children", outer.pid());
    let pid = eventually("the child", || {
        Some(output_of(Command::new("cat").arg(&children)).trim().to_owned())
            .filter(|pid| !pid.is_empty())
    });
    let scrape = Daemon::start(&["--group-by", "pid", "-p", &pid]).scrape();
    assert_within("threads", scrape.sum("schedmon_threads", &[("pid", &pid)]), 1.0, 0.0);
}
