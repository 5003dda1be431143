//! What `record` and the flight recorder write, beside the kernel's counters, perf and the daemon.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use schedmon_tests::{
    Cgroup, Daemon, Process, assert_within, eventually, output_of, pin_to, require, schedmon,
    workload,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::{json_lines, run};

/// A task that spins under a limit of a fifth of a CPU, once it is told to go.
fn limited(cgroup: &Cgroup) -> Process {
    cgroup.set_quota(20);
    let task = workload("limited", &["spin"]);
    cgroup.add(task.pid());
    pin_to(task.pid(), 0);
    task
}

fn await_throttling(cgroup: &Cgroup, periods: f64) {
    eventually("throttled periods", || (cgroup.stat("nr_throttled ") >= periods).then_some(()));
}

fn seconds(nanos: &Value) -> f64 {
    nanos.as_f64().unwrap() / 1e9
}

fn perf(arguments: &str, file: &Path) -> String {
    output_of(Command::new("perf").args(arguments.split(' ')).arg("-i").arg(file))
}

/// The throttled seconds that perf lists for a task.
fn throttled_by_perf(file: &Path, tid: u32) -> f64 {
    let (text, start) = (perf("script -F event,trace", file), format!("pid={tid} delay="));
    let delays = text.lines().filter(|line| line.contains("schedmon:throttled:"));
    let delays = delays.filter_map(|line| line.split_once(&start)?.1.split(' ').next());
    delays.map(|nanos| nanos.parse::<f64>().unwrap() / 1e9).sum()
}

#[test]
#[ignore = "slow: it needs the machine for 5 s"]
fn a_recording_of_a_throttled_task_reads_throttled_everywhere() {
    require!(Root, Program("perf"));
    let (folder, cgroup) = (TempDir::new().unwrap(), Cgroup::new("recorded.service"));
    let file = &folder.path().join("perf.data");
    let mut sleeper = workload("napper", &["sleep", "20", "5000"]);
    let mut record = schedmon();
    record.args(["record", "-o"]).arg(file).args(["--", "sh", "-c", "echo on; cat"]);
    let mut recorder = Process::spawn(record.stdin(Stdio::piped()).stdout(Stdio::piped()));
    assert_eq!(recorder.read_line(), "on");
    // It is born and moved while the recording runs, and is most likely throttled at the end.
    let mut task = limited(&cgroup);
    task.go();
    sleeper.go();
    await_throttling(&cgroup, 20.0);
    recorder.child.stdin.take();
    let witness = cgroup.throttled();
    assert!(recorder.wait().success());
    // As on another machine, neither the task nor its cgroup is there when the file is read.
    let (pid, select) = (task.pid(), format!("--cgroups {}", cgroup.path));
    let unit = format!("--unit {}", &cgroup.path[1..]);
    drop((task, cgroup));

    let analysis = run(&format!("analyze --json {select}"), file);
    let [only] = &analysis.json("task")[..] else { panic!("{}", analysis.stdout) };
    let throttled = seconds(&only["states"]["throttled"]["total_ns"]);
    assert_eq!(only["task"]["tid"], pid);
    assert_within("analyze", throttled, witness, 0.25);
    assert_within("perf", throttled_by_perf(file, pid), throttled, 0.1);
    assert_eq!(analysis.json("wait")[0]["state"], "throttled");
    let summary = run(&format!("timehist -s --json {select}"), file).json("task").remove(0);
    assert_within("timehist", seconds(&summary["throttled_ns"]), throttled, 0.2);
    assert!(run(&format!("timehist {unit}"), file).text().contains("throttled: "));
    assert!(perf("sched timehist", file).contains("limited["));

    let naps = run("timehist --json --filter napper", file).json("switch");
    // Some kernels miss a switch now and then.
    let on_timer = naps.iter().filter(|row| row["reason"] == "timer").count();
    assert!((15..=20).contains(&on_timer), "{naps:?}");
    let events = run(&format!("trace --json -e sched:sched_switch {select}"), file);
    assert!(events.text().contains("limited") && !events.text().contains(r#""comm":"napper""#));

    for select in [select, unit, format!("-p {pid}")] {
        let answer = run(&format!("why --json {select}"), file);
        let text = answer.json("finding")[0]["text"].to_string();
        assert!(text.contains("by its limit of 0.2 CPU"), "{text}");
        assert_eq!(answer.json("wait")[0]["root"]["state"], "throttled");
    }

    // A recorder that is killed has saved no answer, and the events alone still say throttled.
    let bytes = fs::read(file).unwrap();
    let saved = bytes.windows(19).position(|it| it == b"schedmon evidence 1").unwrap();
    fs::write(file, &bytes[..saved]).unwrap();
    let answer = run("why --json --filter limited", file);
    assert_eq!(answer.json("finding")[0]["kind"], "throttled");
    let replayed = answer.json("workload")[0]["time"]["throttled"].as_f64().unwrap();
    assert_within("why", replayed, throttled, 0.1);
}

#[test]
#[ignore = "slow: it needs the machine for 5 s"]
fn a_stall_s_recording_outlives_the_daemon_and_gives_its_answer() {
    require!(Root, Program("perf"));
    let (folder, cgroup) = (TempDir::new().unwrap(), Cgroup::new("flight"));
    let flags = ["--state-dir", folder.path().to_str().unwrap()];
    let (file, json) = (&folder.path().join("stall.data"), &folder.path().join("stall.json"));
    let why = |daemon: &Daemon, flags: &[&str]| {
        let mut why = schedmon();
        why.args(["why", "--json", "--cgroups", &cgroup.path, "--socket"]).arg(&daemon.socket);
        output_of(why.args(flags))
    };
    let mut daemon = Daemon::with_api(&flags);
    let mut task = limited(&cgroup);
    task.go();
    await_throttling(&cgroup, 10.0);
    task.stop();
    let wait = eventually("a recording", || {
        let waits = json_lines(&why(&daemon, &["--worst", "20"]), "wait");
        waits.into_iter().find(|it| it["state"] == "throttled" && it["recording"].is_u64())
    });
    assert_eq!(daemon.get(&format!("/api/v1/recordings/{}", wait["recording"])).0, 401);
    daemon.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(daemon.process.wait().success());

    let (daemon, id) = (Daemon::with_api(&flags), wait["recording"].to_string());
    let asked = why(&daemon, &["--save", file.to_str().unwrap()]);
    why(&daemon, &["--save", json.to_str().unwrap()]);
    let saved = run(&format!("why --json --cgroups {}", cgroup.path), file);
    // Times of day are left out, as each reading of the wall clock differs by a microsecond.
    for (kind, fields) in [
        ("finding", ["/text", "/remedy", "/labels"]),
        ("workload", ["/time/throttled", "/time/running", "/p99_wait_seconds"]),
        ("wait", ["/start_clock_seconds", "/duration_seconds", "/root/state"]),
    ] {
        let [ours, daemons] = [saved.text(), &asked].map(|text| json_lines(text, kind).remove(0));
        for field in fields {
            assert_eq!(ours.pointer(field).unwrap(), daemons.pointer(field).unwrap(), "{field}");
        }
    }
    assert_eq!(saved.json("finding")[0]["kind"], "throttled");

    // The stall itself is in the schedule, to the nanosecond.
    why(&daemon, &["--recording", &id, "--save", file.to_str().unwrap()]);
    let length = (wait["duration_seconds"].as_f64().unwrap() * 1e9).round() as u64;
    let analysis = run(&format!("analyze --json --cgroups {}", cgroup.path), file);
    let throttled = &analysis.json("task")[0]["states"]["throttled"];
    assert!(throttled["longest_ns"].as_u64().unwrap() >= length - 1, "{throttled} for {wait}");
    assert!(throttled_by_perf(file, task.pid()) >= length as f64 / 1.001e9);
    assert!(perf("sched timehist", file).contains(&format!("limited[{}]", task.pid())));
    assert!(run("timehist --show-prio", file).text().contains("limited["));

    let timeline: Value = serde_json::from_slice(&fs::read(json).unwrap()).unwrap();
    let mut slices = timeline["traceEvents"].as_array().unwrap().iter();
    assert!(slices.any(|slice| slice["name"] == "throttled" && slice["tid"] == task.pid()));
    assert!(daemon.api(&format!("recordings/{id}?format=perfetto"))["traceEvents"].is_array());
    let mut missing = schedmon();
    missing.args(["why", "--recording", "1", "--save", "-", "--socket"]).arg(&daemon.socket);
    let refusal = missing.output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("there is no recording 1"));
}
