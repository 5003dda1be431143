//! Threads whose place in the table is taken, and a thread's first state and first wait.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use schedmon_tests::{Schedstat, assert_within, eventually, pin_to, require};

use crate::*;

/// The threads of a process but its leader, once they all sleep.
fn sleeping_threads(process: &Process) -> Vec<u32> {
    let pid = process.pid() as i32;
    eventually("its threads to sleep", || {
        let tasks = procfs::process::Process::new(pid).unwrap().tasks().unwrap().flatten();
        let others = tasks.filter(|task| task.tid != pid);
        others.map(|task| (task.stat().unwrap().state == 'S').then_some(task.tid as u32)).collect()
    })
}

#[test]
fn threads_that_collide_keep_their_own_time() {
    require!(Root);
    let flags = ["--thread-slots", "3", "--group-by", "tid", "--filter", "collider"];
    let daemon = Daemon::start(&flags);
    let mut tasks: Vec<Process> = (1..=8)
        .map(|step| workload("collider", &["sleep", &(10 * step).to_string(), "2000"]))
        .collect();
    for task in &tasks {
        task.await_state('S');
    }
    let kernel: Vec<_> = tasks.iter().map(|task| Schedstat::of(task.pid())).collect();
    let before = daemon.scrape();
    assert!(before.sum("schedmon_colliding_threads", &[]) >= 5.0);
    tasks.iter_mut().for_each(Process::go);
    for task in &mut tasks {
        assert_eq!(task.read_line(), "done");
        task.await_state('S');
    }
    let grown = daemon.scrape().since(&before);
    for ((step, task), kernel) in (1..).zip(&tasks).zip(kernel) {
        let tid = task.pid().to_string();
        let of = |metric, state| grown.sum(metric, &[("tid", &tid), ("state", state)]);
        assert_within(
            "runs",
            of(COUNT, "running"),
            Schedstat::of(task.pid()).since(kernel).runs,
            0.0,
        );
        assert!(of(SUM, "sleeping") > 0.015 * f64::from(step), "{}", of(SUM, "sleeping"));
    }
}

#[test]
fn places_are_given_up_and_taken_again_without_mixing_threads() {
    require!(Root);
    let daemon =
        Daemon::start(&["--thread-slots", "509", "--group-by", "thread", "--filter", "brief"]);
    lifetimes::assert_forks_are_counted(&daemon, 2000);
}

/// Each thread has its first event while polls look at it, long after the daemon adopted it.
#[test]
fn an_adopted_sleeper_never_turns_out_to_have_waited() {
    require!(Root);
    let mut sleepers = workload("sleepers", &["parked", "3000"]);
    pin_to(sleepers.pid(), 1);
    sleepers.go();
    assert_eq!(sleepers.read_line(), "parked");
    let tids = sleeping_threads(&sleepers);
    let waited =
        || tids.iter().chain([&sleepers.pid()]).map(|&tid| Schedstat::of(tid).waiting).sum::<f64>();
    let (before, pid) = (waited(), sleepers.pid());
    let daemon = Daemon::start(&["-p", &pid.to_string(), "--group-histograms", "none"]);
    pause(700);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                daemon.get("/metrics");
            }
        });
        finish(&mut sleepers);
        sleeping_threads(&sleepers);
        is_done.store(true, Relaxed);
    });
    let kernel =
        tids.iter().chain([&pid]).map(|&tid| Schedstat::of(tid).waiting).sum::<f64>() - before;
    let ours = daemon.scrape().sum_states(TIME, &[], &RUNQUEUE);
    assert!((ours - kernel).abs() < 0.3, "{ours} s of waiting, and {kernel} s by schedstat");
}

/// Two other tasks keep the CPU switching fast, so that its clock takes the short cut.
#[test]
fn a_new_thread_s_first_wait_agrees_with_schedstat() {
    require!(Root);
    let daemon = Daemon::start(&["--group-by", "tid", "--filter", "newborn"]);
    let mut rally = workload("rally", &["ping-pong", "100000000"]);
    let mut parent = workload("newborn", &["parked", "100"]);
    for task in [&mut rally, &mut parent] {
        pin_to(task.pid(), 1);
        task.go();
    }
    assert_eq!(parent.read_line(), "parked");
    let tids = sleeping_threads(&parent);
    drop(rally);
    let scrape = daemon.scrape();
    let (mut ours, mut kernel) = (0.0, 0.0);
    for tid in tids {
        let label = tid.to_string();
        let labels = [("tid", label.as_str())];
        assert!(scrape.sum_states(TIME, &labels, &["woken"]) > 0.0, "{tid} never waited");
        ours += scrape.sum_states(TIME, &labels, &RUNQUEUE);
        kernel += Schedstat::of(tid).waiting;
    }
    // The kernel leaves out the microseconds between a preempting wakeup and its switch.
    assert!((0.98 * kernel..1.02 * kernel + 100.0 * 30e-6).contains(&ours), "{ours} {kernel}");
}
