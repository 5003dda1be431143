//! Recordings of some CPUs, of some tasks, and of buffers that wrapped.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use schedmon_tests::{binary, output_of, require};
use serde_json::Value;
use tempfile::TempDir;

use crate::text::Layout;
use crate::writer::{file_of, trace};
use crate::{Outcome, run};

/// The longest waits for a CPU, as `name microseconds`.
fn waits(analysis: &Outcome) -> Vec<String> {
    let waits = analysis.json("wait").into_iter();
    let waits = waits.filter(|wait| wait["state"] == "woken" || wait["state"] == "preempted");
    let micros = |wait: &Value| (wait["duration_seconds"].as_f64().unwrap() * 1e6).round();
    waits.map(|wait| format!("{} {}", wait["name"].as_str().unwrap(), micros(&wait))).collect()
}

fn note(analysis: &Outcome) -> String {
    analysis.json("total")[0]["note"].as_str().unwrap_or_default().into()
}

#[test]
fn a_stay_on_a_cpu_that_was_not_recorded_is_no_wait() {
    // `moved` is seen to go to CPU 1. That CPU takes `pulled` with no event here, and `asleep` may
    // have been woken there.
    let script = "
        0      0 switch asleep:4 D moved:1
        100    0 switch moved:1 R+ pulled:2
        110    0 migrate pulled:2 moved:1 0 1
        200    0 switch pulled:2 R+ stays:3
        300    0 switch stays:3 R+ hog:5
        2300   0 switch hog:5 Z stays:3
        2400   0 switch stays:3 Z idle:0
        900000 0 switch idle:0 R moved:1
        900100 0 switch moved:1 Z pulled:2
        900200 0 switch pulled:2 Z idle:0";
    for file in [trace(script), file_of(Layout::Tracefs.print(script).as_bytes())] {
        let analysis = run("analyze --json", file.path());
        assert_eq!((waits(&analysis), analysis.json("wait").len()), (vec!["stays 2000".into()], 1));
        let unseen: Vec<_> =
            analysis.json("cpu").iter().map(|it| it["unseen_ns"].clone()).collect();
        assert_eq!(unseen, [0, 900_200_000]);
        let expected = "50.0% of the CPUs' time was not seen, as CPU 1 was not recorded.";
        assert!(run("analyze", file.path()).text().contains(expected));

        let timehist = run("timehist -S --json --filter moved,pulled", file.path());
        assert!(timehist.json("switch").iter().all(|row| row["delay_ns"].is_null()));
        assert!(timehist.stderr.contains(expected), "{}", timehist.stderr);
        assert!(run("timehist -s", file.path()).text().contains("CPU  1 was not recorded"));
    }
}

#[test]
fn a_cpu_that_is_only_quiet_hides_nothing() {
    let script = "
        0    0 switch stuck:2 D a:1
        9000 0 switch a:1 S idle:0";
    let analysis = run("analyze --json", trace(script).path());
    assert_eq!((note(&analysis), &*analysis.stderr), (String::new(), ""));
    assert_eq!(analysis.json("wait")[0]["duration_seconds"], 0.009);
}

#[test]
fn a_cpu_that_starts_late_hides_nothing_when_a_header_says_that_no_event_is_missing() {
    let script = "
        0    1 switch idle:0 R a:1
        100  1 waking a:1 b:2
        300  1 switch a:1 S b:2
        900  1 switch b:2 S idle:0
        2000 0 switch idle:0 R c:3";
    // The task last ran on CPU 0, which has had no event yet.
    let print = |layout: Layout| layout.print(script).replace("target_cpu=001", "target_cpu=000");
    let delay = |text: &str| {
        let rows = run("timehist --json -t 2", file_of(text.as_bytes()).path()).json("switch");
        rows[0]["delay_ns"].as_u64()
    };
    let (report, tracefs) = (print(Layout::Raw), print(Layout::Tracefs));
    assert_eq!(delay(&report), Some(200_000));
    let whole = format!("# entries-in-buffer/entries-written: 5/5\n{tracefs}");
    assert_eq!(delay(&whole), Some(200_000));
    for doubtful in [whole.replace("5/5", "5/9"), report.replace("cpus=2\n", ""), tracefs] {
        assert_eq!(delay(&doubtful), None, "{doubtful}");
    }
}

#[test]
fn a_loss_in_text_ends_at_the_next_event_of_any_kind() {
    let script = "
        0    0 switch idle:0 R a:1
        100  1 lost 5
        100  1 iowait b:2 c:3
        200  0 switch a:1 S idle:0
        500  1 switch b:2 S idle:0
        600  0 waking idle:0 a:1
        700  0 switch idle:0 R a:1
        900  0 switch a:1 S idle:0";
    let text = Layout::Raw.print(script).replace("sched_stat_iowait", "sched_stat_runtime");
    for file in [trace(script), file_of(text.as_bytes())] {
        let rows = run("timehist --json -t 1", file.path()).json("switch");
        assert_eq!(rows[1]["wait_ns"], 500_000);
    }
}

#[test]
fn a_buffer_that_wrapped_later_than_another_hides_its_cpu_until_then() {
    // `a` is pulled to CPU 1, whose events from then have been overwritten.
    let script = "
        0    0 switch a:1 R+ hog:2
        5000 1 switch b:3 S idle:0
        8000 0 switch hog:2 R+ a:1
        9000 0 switch a:1 Z hog:2
        9900 1 switch idle:0 R b:3
        10000 0 switch hog:2 Z idle:0";
    let text = Layout::Tracefs.print(script);
    let (before, after) = text.split_at(text.find("               b-3").unwrap());
    for wrapped in [
        format!("# entries-in-buffer/entries-written: 6/900   #P:2\n{text}"),
        format!("{before}##### CPU 1 buffer started ####\n{after}"),
    ] {
        let analysis = run("analyze --json", file_of(wrapped.as_bytes()).path());
        assert_eq!(waits(&analysis), ["hog 1000"]);
        assert!(note(&analysis).starts_with("25.0% of the CPUs' time was not seen"));
    }
    assert_eq!(waits(&run("analyze --json", file_of(text.as_bytes()).path()))[0], "a 8000");
}

#[test]
fn a_recording_of_one_task_keeps_its_waits_and_invents_none_for_others() {
    // As from `trace-cmd record -P 1`. Each `x` runs unseen after `a` wakes it or takes its CPU.
    let mut script = String::new();
    for round in 0..8 {
        let (time, x) = (round * 10_000, round + 10);
        writeln!(script, "{time} 0 switch y:{} R+ a:1", x + 10).unwrap();
        writeln!(script, "{} 0 waking a:1 x:{}", time + 10, x + 20).unwrap();
        writeln!(script, "{} 0 switch a:1 R+ x:{x}", time + 1000).unwrap();
    }
    let analysis = run("analyze --json", trace(&script).path());
    assert_eq!(waits(&analysis), ["a 9000"]);
    assert!(note(&analysis).contains("only some tasks were recorded"), "{}", note(&analysis));
    for row in run("timehist --json", trace(&script).path()).json("switch") {
        let expected = if row["task"]["tid"] == 1 { 1_000_000.into() } else { Value::Null };
        assert_eq!(row["run_ns"], expected, "{row}");
    }
}

/// Records while `workload` sleeps for 300 ms on CPU 1, between two short stays on CPU 0.
fn record(folder: &Path, flags: &str) -> Outcome {
    const HOPPER: &str = r#"
        taskset -p 1 $$; sleep 0.01; taskset -p 2 $$; sleep 0.3; taskset -p 1 $$; sleep 0.01
        echo | taskset -c 0 "$0" yielder yield 3000"#;
    let script = format!(
        r#"mount -t tracefs nodev /sys/kernel/tracing; rm -rf out; cp /bin/sh hopper
        exec perf {flags} -q -B -N --no-bpf-event -o out -- ./hopper -c "$1" "$0""#
    );
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", &script]).arg(binary("workload")).arg(HOPPER);
    output_of(command.current_dir(folder));
    run("analyze --json --filter hopper,sleep", &folder.join("out"))
}

#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn perf_s_partial_recordings_say_what_they_lack() {
    const EVENTS: &str = "record -e sched:sched_switch,sched:sched_waking";
    require!(Root, Program("perf"));
    let folder = TempDir::new().unwrap();
    for (flags, words) in [
        ("sched record -C 0", "not recorded"),
        (EVENTS, "only some tasks were recorded"),
        (&format!("{EVENTS} -a --overwrite -m 4"), "events were lost or overwritten"),
    ] {
        let analysis = record(folder.path(), flags);
        assert!(note(&analysis).contains(words), "{flags}: {}", note(&analysis));
        let longest = analysis.json("wait").into_iter().map(|it| it["duration_seconds"].as_f64());
        assert!(longest.flatten().all(|seconds| seconds < 0.25), "{flags}: {}", analysis.text());
    }
}

#[test]
#[ignore = "slow: it needs the machine for 4 s"]
fn perf_s_folders_give_the_events_that_perf_script_gives() {
    require!(Root, Program("perf"));
    let folder = TempDir::new().unwrap();
    let out = folder.path().join("out");
    for flags in ["sched record --threads", "sched record --threads -z"] {
        record(folder.path(), flags).text();
        let mut perf = Command::new("perf");
        let perfs = output_of(perf.args(["script", "--ns", "-F", "time", "-i"]).arg(&out));
        let nanos = |line: &str| line.replace(['.', ':', ' '], "").parse::<u64>().unwrap();
        let mut perfs: Vec<_> = perfs.lines().map(nanos).collect();
        perfs.sort_unstable();
        for input in [out.clone(), out.join("data")] {
            let ours = run("trace --json", &input);
            let lines =
                ours.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let events = lines.filter(|line| line["lost"].is_null());
            let times: Vec<_> = events.map(|line| line["time_ns"].as_u64().unwrap()).collect();
            assert!(times == perfs && times.len() > 20, "{flags}: {} {}", times.len(), perfs.len());
        }
    }
    std::fs::remove_file(out.join("data.0")).unwrap();
    assert!(run("timehist", &out).stderr.contains("copy the whole folder"));

    // This is the layout of `--kcore`, which needs a kernel that has /proc/kcore.
    record(folder.path(), "sched record -g");
    let kcore = folder.path().join("kcore");
    std::fs::create_dir_all(kcore.join("kcore_dir")).unwrap();
    std::fs::rename(&out, kcore.join("data")).unwrap();
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let symbols = symbols.replace(" do_nanosleep\n", " renamed\n");
    std::fs::write(kcore.join("kcore_dir/kallsyms"), symbols).unwrap();
    assert!(run("timehist --filter sleep", &kcore).text().contains(" renamed <- "));
}
