//! Which waits are kept, and what is said of the others.

use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use schedmon_tests::{Cgroup, Daemon, assert_within, eventually, require};

use crate::{end_of_step, items, number, start_in};

#[test]
#[ignore = "slow: it takes hundreds of slow waits"]
fn noisy_workloads_leave_a_quiet_one_its_wait_and_their_own_dropped_ones_are_counted() {
    require!(Root);
    let cgroup = Cgroup::new("noisy");
    let flags = ["--cgroups", &cgroup.path, "--slow.blocked=5ms", "--slow.iowait=off"];
    let daemon = Daemon::with_api(&flags);
    let mut quiet = start_in(&cgroup, "quiet", &["vfork", "300000"]);
    assert_eq!(quiet.read_line(), "done");
    for _ in 0..150 {
        let mut noisy = [(); 4].map(|()| start_in(&cgroup, "noisy", &["vfork", "20000"]));
        for process in &mut noisy {
            assert_eq!(process.read_line(), "done");
        }
    }
    end_of_step(&daemon);
    let [quiet, noisy] =
        ["quiet", "noisy"].map(|name| daemon.api(&format!("waits?process={name}&state=blocked")));
    assert!(number(&quiet["items"][0]["duration_seconds"]) >= 0.29, "{quiet}");
    assert!(quiet["thresholds"]["blocked"] == 0.005 && quiet["thresholds"]["iowait"].is_null());
    assert!(quiet["dropped"] == 0 && number(&noisy["dropped"]) > 0.0, "{quiet}");
    let all = number(&noisy["total"]) + number(&noisy["dropped"]);
    assert_within("the kept and the dropped", all, 600.0, 0.2);
}

#[test]
#[ignore = "slow: it takes several polls, and two daemons"]
fn a_long_wait_is_one_row_that_grows_and_a_later_daemon_knows_only_a_part_of_it() {
    require!(Root);
    let cgroup = Cgroup::new("stuck");
    let flags = ["--cgroups", &cgroup.path];
    let daemon = Daemon::with_api(&flags);
    let began = Instant::now();
    let stuck = start_in(&cgroup, "stuck", &["vfork", "180000000"]);
    stuck.await_state('D');
    let late = Daemon::with_api(&flags);
    let route = format!("tasks?tid={}&state=blocked", stuck.pid());
    for (daemon, is_partial) in [(&late, true), (&daemon, false)] {
        let task = eventually("the task", || items(daemon, &route).pop());
        assert_eq!(
            [&task["lower_bound"], &task["states"]["blocked"]["lower_bound"]],
            [is_partial; 2]
        );
    }

    let row = || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let mut rows = items(&daemon, &format!("waits?tid={}&state=blocked", stuck.pid()));
        rows.retain(|row| row["reason"] == "child");
        assert!(rows.len() <= 1, "{rows:?}");
        rows.pop()
    };
    let length = |row: &serde_json::Value| number(&row["duration_seconds"]);
    let first = eventually("the open wait", row);
    let grown = eventually("it to grow", || row().filter(|it| length(it) > length(&first) + 2.0));
    // The wait is for its child, so it ends when the test says.
    let processes = procfs::process::all_processes().unwrap().flatten();
    let mut stats = processes.filter_map(|process| process.stat().ok());
    let child = stats.find(|stat| stat.ppid == stuck.pid() as i32).unwrap();
    kill(Pid::from_raw(child.pid), Signal::SIGKILL).unwrap();
    let last = eventually("its end", || row().filter(|row| row["open"] == false));
    assert!(first["open"] == true && [&first["id"], &grown["id"]] == [&last["id"]; 2], "{last}");
    let (least, length) = (length(&grown), length(&last));
    assert!((least..began.elapsed().as_secs_f64()).contains(&length), "{last}");

    let blocked = eventually("the histogram", || {
        let mut group = items(&daemon, "groups?process=stuck&window=15m&histograms=true").pop()?;
        Some(group["histograms"]["blocked"].take()).filter(|it| it["longest"].as_f64() > Some(2.0))
    });
    assert_eq!(
        [number(&blocked["p99"]), number(&blocked["longest"])].map(f64::to_bits),
        [length.to_bits(); 2]
    );
}
