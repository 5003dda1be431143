//! What `task-state` prints about waits whose answers are known.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{
    Cgroup, Process, Schedstat, assert_within, eventually, output_of, pin_to, require, schedmon,
    workload,
};
use serde_json::Value;

use crate::support::{
    Tracer, functions, has_frame, json_lines, play, seconds, waiter, waits_in, whole_waits,
};

/// The sum of a column over these states, in the last table.
fn total(lines: &[Value], states: &[&str], column: &str) -> f64 {
    let rows = lines.iter().filter(|row| row["type"] == "total" && row["tid"].is_null());
    let rows = rows.filter(|row| states.iter().any(|state| row["state"] == *state));
    rows.map(|row| row[column].as_f64().unwrap()).sum()
}

#[test]
fn a_nap_has_its_length_its_frames_and_an_interrupt_for_a_waker() {
    require!(Root);
    // The timer's interrupt hits this task, which must not be blamed.
    let mut bystander = workload("bystander", &["spin"]);
    let mut napper = waiter("napper", "nap 5 50");
    for process in [&bystander, &napper] {
        pin_to(process.pid(), 0);
    }
    let mut tracer = Tracer::start(&format!("-p {} -SD --than 20ms -g --json", napper.pid()));
    bystander.go();
    let by_its_clock = play(&mut napper);
    drop(bystander);
    let lines = json_lines(&tracer.finish());

    let naps = waits_in(&lines, "waiter::take_a_nap");
    assert_eq!(naps.len(), 5, "{lines:#?}");
    for (nap, at_most) in naps.iter().zip(by_its_clock) {
        assert!((0.045..=at_most).contains(&seconds(nap)), "{at_most} {nap:#}");
        assert_eq!((&nap["name"], &nap["state"]), (&"napper".into(), &"sleeping".into()));
        assert!(has_frame(&nap["kernel_stack"], "nanosleep"), "{nap:#}");
        assert!(has_frame(&nap["user_stack"], "waiter::main"), "{nap:#}");
        let waker = &nap["wakeup"]["waker"];
        assert_eq!(waker["context"], "interrupt", "{nap:#}");
        assert!(has_frame(&waker["kernel_stack"], "hrtimer_wakeup"), "{nap:#}");
        assert!(waker["tid"].is_null() && functions(&waker["user_stack"]).is_empty(), "{nap:#}");
    }
    assert!(whole_waits(&lines).into_iter().all(|wait| seconds(wait) > 0.020));
    assert!(total(&lines, &["sleeping"], "calls") > 5.0, "the table counts the blinks too");
    assert!(total(&lines, &["running", "woken", "preempted"], "calls") < 1.0);
}

#[test]
fn a_pipe_s_writer_is_the_waker_and_a_new_thread_is_followed() {
    require!(Root);
    let mut reader = waiter("reader", "pipe 4 60");
    let mut tracer = Tracer::start(&format!("-t {} -S --than 20ms -g --json", reader.pid()));
    play(&mut reader);
    let lines = json_lines(&tracer.finish());

    let feeder = lines.iter().find(|line| line["name"] == "feeder").expect("the feeder's sleeps");
    let reads = waits_in(&lines, "waiter::await_the_pipe");
    assert!(reads.len() >= 3, "{lines:#?}");
    for read in reads {
        assert!(has_frame(&read["kernel_stack"], "pipe_read"), "{read:#}");
        let waker = &read["wakeup"]["waker"];
        assert_eq!((&waker["context"], &waker["tid"]), (&"task".into(), &feeder["tid"]));
        assert!(has_frame(&waker["kernel_stack"], "pipe_write"), "{read:#}");
        assert!(has_frame(&waker["user_stack"], "waiter::feed_the_pipe"), "{read:#}");
    }
}

#[test]
fn a_wait_that_is_open_at_exit_is_listed_with_both_stacks() {
    require!(Root);
    let blocker = &mut waiter("blocker", "block 1 600000");
    let mut tracer = Tracer::start(&format!("-p {} -D -g --json", blocker.pid()));
    blocker.go();
    blocker.await_state('D');
    let lines = json_lines(&tracer.finish());
    let open = lines.iter().find(|line| line["open"] == true).expect("an open wait");
    assert_eq!((&open["tid"], &open["state"]), (&blocker.pid().into(), &"blocked".into()));
    assert!(has_frame(&open["kernel_stack"], "clone"), "{open:#}");
    assert!(has_frame(&open["user_stack"], "waiter::block_on_a_child"), "{open:#}");
}

#[test]
fn run_queue_waits_and_the_table_agree_with_schedstat() {
    require!(Root);
    let mut hogs = ["victim", "hog"].map(|name| workload(name, &["spin"]));
    let victim = hogs[0].pid();
    let mut tracer = Tracer::start(&format!("-p {victim} --json --perins -i 100"));
    let before = Schedstat::of(victim);
    for hog in &mut hogs {
        pin_to(hog.pid(), 0);
        hog.go();
    }
    eventually("waiting", || (Schedstat::of(victim).since(before).waiting > 1.0).then_some(()));
    hogs[0].stop();
    let witness = Schedstat::of(victim).since(before);
    let lines = json_lines(&tracer.finish());

    let queued = ["woken", "preempted"];
    let waited = total(&lines, &queued, "total_seconds");
    assert_within("run-queue wait", waited, witness.waiting, 0.03);
    assert_within("runs", total(&lines, &["running"], "calls"), witness.runs, 0.0);
    let sum = |keep: &dyn Fn(&Value) -> bool, column: &str| -> f64 {
        let rows = lines.iter().filter(|row| queued.iter().any(|state| row["state"] == *state));
        rows.filter(|row| keep(row)).map(|row| row[column].as_f64().unwrap()).sum()
    };
    let printed = sum(&|row| row["type"] == "wait", "duration_seconds");
    let intervals = sum(&|row| row["type"] == "interval" && row["tid"].is_null(), "total_seconds");
    let by_thread = sum(&|row| row["type"] == "total" && row["tid"] == victim, "total_seconds");
    for (what, sum) in [("printed", printed), ("intervals", intervals), ("--perins", by_thread)] {
        assert_within(what, sum, waited, 1e-9);
    }
    let switch_in =
        &lines.iter().rfind(|wait| wait["state"] == "preempted" && wait["type"] == "wait").unwrap()
            ["switch_in"];
    assert!(switch_in["cpu"] == 0 && switch_in["other"]["tid"] != victim, "{switch_in}");
}

#[test]
fn throttled_time_agrees_with_cpu_stat() {
    require!(Root);
    let cgroup = Cgroup::new("quota");
    cgroup.set_quota(5);
    let mut hog = workload("hog", &["spin"]);
    pin_to(hog.pid(), 0);
    cgroup.add(hog.pid());
    let mut tracer = Tracer::start(&format!("-p {} -R --than 20ms --json", hog.pid()));
    hog.go();
    eventually("throttling", || (cgroup.throttled() > 1.0).then_some(()));
    hog.stop();
    let witness = cgroup.throttled();
    let lines = json_lines(&tracer.finish());
    assert_within("throttled", total(&lines, &["throttled"], "total_seconds"), witness, 0.15);
    assert!(lines.iter().any(|wait| wait["throttled_seconds"].as_f64() > Some(0.02)));
}

#[test]
fn the_flame_graph_weighs_the_time_waited_and_names_stay_text() {
    require!(Root, Program("xmllint"));
    let folder = tempfile::tempdir().unwrap();
    let stem = folder.path().join("waits");
    let mut napper = waiter(OsStr::from_bytes(b"<a>&;\x1b[2J\xff 7"), "nap 6 50");
    let flags = format!("-p {} -S --than 20ms --flame-graph {}", napper.pid(), stem.display());
    let mut tracer = Tracer::start(&flags);
    let by_its_clock: f64 = play(&mut napper).iter().sum();
    let text = tracer.finish();

    let header = format!(r"== <a>&;\x1b[2J\xff 7 {} WAIT ", napper.pid());
    let millis = text.lines().filter_map(|line| line.strip_prefix(&header)?.split(' ').next());
    let printed: f64 = millis.map(|millis| millis.parse::<f64>().unwrap() / 1e3).sum();
    assert!(!text.contains(|character: char| character.is_control() && character != '\n'));

    let folded = fs::read_to_string(stem.with_extension("folded")).unwrap();
    let weight = |part: &str| -> f64 {
        let lines = folded.lines().filter(|line| line.contains(part));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap() / 1e6).sum()
    };
    assert_within("all weights", weight(""), printed, 1e-3);
    assert!((0.27..=by_its_clock).contains(&weight("take_a_nap")), "{folded}");
    assert!(folded.contains("_[k];--;try_to_wake_up"), "{folded}");

    let titles = "//*[local-name()='title']/text()";
    let titles = output_of(
        Command::new("xmllint").args(["--xpath", titles]).arg(stem.with_extension("svg")),
    );
    assert!(titles.contains(r"&lt;a&gt;&amp;:\x1b[2J\xff_7 ("), "{titles}");
}

#[test]
fn events_lost_to_a_stalled_reader_are_counted_and_the_table_loses_nothing() {
    require!(Root);
    let mut sleeper = workload("sleeper", &["sleep", "8000", "1"]);
    let mut tracer = Tracer::start(&format!("-p {} -S -g --json", sleeper.pid()));
    let switches = || {
        let process = procfs::process::Process::new(sleeper.pid() as i32).unwrap();
        process.status().unwrap().voluntary_ctxt_switches.unwrap() as f64
    };
    let before = switches();
    let process = procfs::process::Process::new(sleeper.pid() as i32).unwrap();
    tracer.process.stop();
    sleeper.go();
    assert_eq!(sleeper.read_line(), "done");
    sleeper.await_state('S');
    // The last sleep is still open.
    let sleeps = process.status().unwrap().voluntary_ctxt_switches.unwrap() as f64 - before - 1.0;
    tracer.process.signal(Signal::SIGCONT);
    tracer.process.signal(Signal::SIGUSR1);
    eventually("statistics", || tracer.messages().contains("waits printed").then_some(()));
    let lines = json_lines(&tracer.finish());

    let statistics = lines.last().unwrap();
    let [printed, lost] =
        ["waits_printed", "waits_lost"].map(|key| statistics[key].as_f64().unwrap());
    assert!(lost > 0.0 && tracer.messages().contains(&format!("{lost} lost")), "{statistics}");
    let calls = total(&lines, &["sleeping"], "calls");
    // A sleep whose events the kernel skipped is not in the table, but is counted as missed.
    let missed = statistics["events_missed"].as_f64().unwrap();
    assert_within("sleeps", sleeps.clamp(calls, calls + missed), sleeps, 0.002);
    // The first wait and the last are printed, and are in no table.
    assert_within("printed and lost", printed + lost, calls + 2.0, 0.0);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    require!(Root);
    let mut command = schedmon();
    command.args(["task-state", "-i", "10"]).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut tracer = Process::spawn(&mut command);
    drop(tracer.child.stdout.take());
    assert!(tracer.wait().success());
}
