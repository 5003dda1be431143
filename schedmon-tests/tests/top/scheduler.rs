//! `top` with no events, against the kernel's own counters.

use std::process::Stdio;

use nix::sys::signal::Signal;
use schedmon_tests::{
    Process, Schedstat, assert_within, binary, output_of, pin_to, require, workload,
};
use serde_json::Value;

use crate::{rows, top, words};

fn percent(row: &Value, states: &[&str]) -> f64 {
    states.iter().map(|state| row[format!("{state}_percent")].as_f64().unwrap()).sum()
}

#[test]
fn shares_are_those_of_the_kernel_s_counters() {
    require!(Root);
    let mut spinners = ["top-spin-a", "top-spin-b"].map(|name| workload(name, &["spin"]));
    let sleeper = workload("top-sleeper", &["spin"]);
    for spinner in &mut spinners {
        pin_to(spinner.pid(), 0);
        spinner.go();
        spinner.stop();
    }
    let before = Schedstat::of(spinners[0].pid());
    let mut command = top(&["--json", "-i", "1h", "--filter", "top-s*", "-a", "--"]);
    command.args(["sh", "-c", "echo; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut top = Process::spawn(&mut command);
    top.read_line();
    for spinner in &spinners {
        spinner.signal(Signal::SIGCONT);
    }
    std::thread::sleep(std::time::Duration::from_secs(2));
    spinners.iter().for_each(Process::stop);
    let kernel = Schedstat::of(spinners[0].pid()).since(before);
    drop(top.child.stdin.take());

    let rows = rows(&[(); 3].map(|()| top.read_line()).join("\n"));
    let row = rows.iter().find(|row| row["pid"] == spinners[0].pid()).unwrap();
    let waited = percent(row, &["woken", "preempted"]);
    let share = waited / (waited + percent(row, &["running"]));
    assert_within(
        "share of waiting",
        share,
        kernel.waiting / (kernel.waiting + kernel.running),
        0.05,
    );
    let p99 = row["p99_wait_seconds"].as_f64().unwrap();
    assert!(
        (kernel.waiting / kernel.runs / 2.0..kernel.waiting).contains(&p99),
        "{row} {kernel:?}"
    );
    assert_eq!(
        (&rows[2]["pid"], &rows[2]["process"]),
        (&sleeper.pid().into(), &"top-sleeper".into())
    );
    assert!(percent(&rows[2], &["sleeping"]) > 99.9 && rows[2]["p99_wait_seconds"].is_null());
    assert!(top.wait().success());
}

#[test]
fn rows_can_be_threads_even_of_a_command_that_has_exited() {
    require!(Root);
    let mut command = top(&["--json", "-i", "1h", "--group-by", "tid,thread", "--"]);
    let text =
        output_of(command.arg(binary("workload")).args(["boss", "threads", "3", "2", "1000"]));
    let rows = rows(text.strip_prefix("ready\ndone\n").unwrap());
    assert_eq!(rows.iter().filter(|row| row["thread"] == "worker").count(), 3, "{text}");
    // The command had two names before its own, and each worker began under the boss's.
    let mut names: Vec<_> = rows.iter().map(|row| row["thread"].as_str().unwrap()).collect();
    names.sort_unstable();
    let expected = "boss boss boss boss schedmon worker worker worker workload";
    assert_eq!(names.join(" "), expected, "{text}");
}

#[test]
fn rows_can_be_cgroups() {
    require!(Root);
    let me = std::process::id().to_string();
    let text = output_of(&mut top(&["--group-by", "cgroup", "-p", &me, "--duration", "0.1"]));
    let lines: Vec<_> = text.lines().map(words).collect();
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    assert_eq!(lines[1].last(), Some(&"CGROUP"));
    assert!(cgroups.contains(&format!(":{}\n", lines[2].last().unwrap())), "{text}{cgroups}");
}

#[test]
fn flags_for_events_need_events() {
    for flags in ["-C 0", "-k pid", "--input perf.data", "help", "--group-by tid -e a:b"] {
        assert_eq!(top(&words(flags)).output().unwrap().status.code(), Some(2), "{flags}");
    }
}
