//! The log under pressure: what it keeps, and what stays exact when it is full.

use std::thread;

use nix::sys::signal::Signal;
use procfs::CurrentSI;
use schedmon_tests::{Schedstat, assert_within, eventually, pin_to, require};

use crate::*;

#[test]
#[ignore = "slow: it takes a million switches"]
fn time_and_the_node_s_histograms_stay_exact_while_the_daemon_is_stopped() {
    require!(Root);
    let daemon = Daemon::start(&["--group-by", "tid", "--filter", "storm"]);
    let mut storm = [(); 2].map(|()| workload("storm", &["yield", "100000000"]));
    for task in &storm {
        pin_to(task.pid(), 1);
    }
    race(&mut storm, 20);
    let switches = || procfs::KernelStats::current().unwrap().ctxt as f64;
    let schedstats = |storm: &[Process; 2]| storm.each_ref().map(|task| Schedstat::of(task.pid()));
    let (all_before, kernel_before, before) = (switches(), schedstats(&storm), daemon.scrape());
    let runs = || {
        let now = schedstats(&storm);
        now[0].since(kernel_before[0]).runs + now[1].since(kernel_before[1]).runs
    };

    daemon.process.stop();
    for task in &storm {
        task.signal(Signal::SIGCONT);
    }
    eventually("a million switches", || (runs() > 1e6).then_some(()));
    storm.iter().for_each(Process::stop);
    daemon.process.signal(Signal::SIGCONT);
    let grown = daemon.scrape().since(&before);

    let node = grown.sum("schedmon_node_state_duration_seconds_count", &[("state", "running")]);
    assert!((runs()..=switches() - all_before).contains(&node), "{node} runs of {}", runs());
    let (in_groups, lost) =
        (grown.sum(COUNT, &[("state", "running")]), grown.sum(LOST, &[("reason", "log_full")]));
    assert!(lost > 800_000.0 && in_groups + lost >= runs(), "{in_groups} and {lost} lost");
    for (task, kernel_before) in storm.iter().zip(kernel_before) {
        let (tid, kernel) =
            (task.pid().to_string(), Schedstat::of(task.pid()).since(kernel_before));
        let labels = [("tid", tid.as_str())];
        let waited = grown.sum_states(TIME, &labels, &RUNQUEUE);
        assert_within("its wait", waited, kernel.waiting, 0.01);
        let causes = grown.sum("schedmon_runqueue_wait_seconds_total", &labels);
        assert_within("its causes", causes, waited, 1e-4);
    }
}

#[test]
#[ignore = "slow: it polls 10,000 threads"]
fn nothing_is_lost_during_large_polls_and_a_hundred_scrapes_at_once() {
    require!(Root);
    let daemon = Daemon::start(&[]);
    let mut crowd = workload("crowd", &["threads", "10000", "1000", "1000000"]);
    crowd.go();
    eventually("the threads", || {
        let threads = daemon.scrape().sum_or_zero("schedmon_threads", &[("process", "crowd")]);
        (threads > 10_000.0).then_some(())
    });
    let before = daemon.scrape();
    let logged = |scrape: &Scrape| scrape.sum_states(COUNT, &[("process", "crowd")], &["running"]);
    // With the switches to idle, that is more than the logs hold.
    let last = eventually("150,000 runs", || {
        thread::scope(|scope| {
            for _ in 0..100 {
                scope.spawn(|| assert_eq!(daemon.get("/metrics").0, 200));
            }
        });
        Some(daemon.scrape()).filter(|scrape| logged(&scrape.since(&before)) > 150_000.0)
    });
    for reason in ["log_full", "unknown_group", "exit_ring_full"] {
        assert_eq!(last.since(&before).sum(LOST, &[("reason", reason)]), 0.0, "{reason}");
    }
}
