//! Files from Debian's trace-cmd, beside what `trace-cmd report` finds in them.

use std::fs;
use std::path::Path;
use std::process::Command;

use schedmon_tests::vm::{Kernel, Vm};
use schedmon_tests::{find_program, output_of, require};
use serde_json::Value;

use crate::writer::file_of;
use crate::{run, squeezed};

/// The pause is too long for an event's header. Most of kallsyms is hidden to keep the files small.
const RECORD: &str = r#"
    mount -t tracefs nodev /sys/kernel/tracing
    grep -E ' [tT] (__schedule|schedule|do_nanosleep|hrtimer_nanosleep|.*raw_event_sched_switch)$' /proc/kallsyms >/tmp/kallsyms
    mount --bind /tmp/kallsyms /proc/kallsyms
    echo 'for cpus in 1 2; do taskset $cpus seq 10000 | cat >/dev/null; done; sleep 0.2' >/tmp/load
    cd /tmp
    record() { name=$1; shift; trace-cmd record -o /out/$name "$@" sh /tmp/load; }
    record v6 --file-version 6 -e sched
    record v7 --file-version 7 --compression none -e sched
    record v7-zstd --file-version 7 --compression zstd -e sched
    record v6-instances --file-version 6 -e sched_waking -B second -e sched_switch
    record v7-instances --file-version 7 -B first -e sched_waking -B second -e sched_switch
    record twice -e sched_switch -B second -e sched_switch
    record one-cpu -M 1 -e sched
    record stacks -T -e sched_switch
    trace-cmd reset
    trace-cmd start -b 8 -e sched
    for turn in 1 2 3 4; do sh /tmp/load; done
    trace-cmd stop
    cp /sys/kernel/tracing/trace /out/overrun.txt
    echo 1 >/sys/kernel/tracing/options/record-tgid
    echo 0 >/sys/kernel/tracing/options/irq-info
    cp /sys/kernel/tracing/trace /out/overrun-tgids.txt
    echo 1 >/sys/kernel/tracing/options/latency-format
    cp /sys/kernel/tracing/trace /out/overrun-latency.txt
    echo 0 >/sys/kernel/tracing/options/latency-format
    trace-cmd extract -o /out/overrun
"#;

/// An event as `tid cpu nanoseconds name`, and its fields.
type Event = (String, String);

fn reported(file: &Path) -> Vec<Event> {
    let report = output_of(Command::new("trace-cmd").args(["report", "-N", "-t", "-i"]).arg(file));
    let event = |line: &String| {
        let (task, rest) = line.split_once(" [")?;
        let (cpu, rest) = rest.split_once("] ")?;
        let (time, rest) = rest.split_once(": ")?;
        let (name, fields) = rest.split_once(':')?;
        let [cpu, time] =
            [cpu, &time.replace('.', "")].map(|number| number.parse::<u64>().unwrap());
        Some((format!("{} {cpu} {time} {name}", task.rsplit_once('-')?.1), fields.trim().into()))
    };
    squeezed(&report).iter().filter(|line| !line.starts_with("CPU:")).filter_map(event).collect()
}

/// Asserts that each event has the same task, CPU, time, name and fields, in the same order.
fn assert_same_events(file: &Path) -> Vec<Value> {
    let lines = run("trace --json", file);
    let lines = lines.text().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let (ours, losses): (Vec<_>, _) = lines.partition(|line| line["lost"].is_null());
    let theirs = reported(file);
    for (ours, (head, fields)) in ours.iter().zip(&theirs) {
        let name = ours["event"].as_str().unwrap().split_once(':').unwrap().1;
        assert_eq!(&format!("{} {} {} {name}", ours["tid"], ours["cpu"], ours["time_ns"]), head);
        assert_eq!(ours["text"], *fields, "{head}");
    }
    assert!(ours.len() == theirs.len() && ours.len() > 50, "{} of {}", ours.len(), theirs.len());
    println!("{}: {} events", file.file_name().unwrap().display(), ours.len());
    losses
}

/// Asserts that each layout of `trace-cmd report` gives the times that the file itself gives.
fn assert_text_is_read_alike(file: &Path) {
    let times = |file: &Path| -> Vec<_> {
        let rows = run("timehist --json", file).json("switch");
        let keys = ["time_ns", "cpu", "wait_ns", "delay_ns", "run_ns"];
        rows.iter().map(|row| keys.map(|key| row[key].as_u64())).collect()
    };
    let expected = times(file);
    for flags in ["-t", "-tN", "-tR", "-tl"] {
        let text = output_of(Command::new("trace-cmd").args(["report", flags, "-i"]).arg(file));
        let read = times(file_of(text.as_bytes()).path());
        let difference = read.iter().zip(&expected).find(|(read, expected)| read != expected);
        assert_eq!((difference, read.len()), (None, expected.len()), "{flags} {}", file.display());
    }
}

fn switch_times(flags: &str, file: &Path) -> Vec<u64> {
    let rows = run(&format!("timehist {flags}"), file).json("switch");
    rows.iter().map(|row| row["time_ns"].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "slow: it boots a guest"]
fn each_kind_of_file_gives_the_events_that_trace_cmd_reports() {
    require!(Vm, Program("trace-cmd"));
    let mut guest =
        Vm::new(Kernel::V6_12).program(&find_program("trace-cmd").unwrap()).start(RECORD);
    guest.finish();
    let files = guest.files();

    for name in ["v6", "v7", "v7-zstd", "v6-instances", "v7-instances"] {
        let file = files.join(name);
        assert_eq!(fs::read(&file).unwrap()[10], name.as_bytes()[1]);
        assert_eq!(assert_same_events(&file), [] as [Value; 0]);
        let switches = reported(&file).into_iter().filter(|(head, _)| head.ends_with("switch"));
        assert_eq!(switch_times("--json", &file).len(), switches.count(), "{name}");
        let analysis = run("analyze --json --filter seq", &file);
        assert_eq!((analysis.json("task").len(), &*analysis.stderr), (2, ""), "{name}");
    }

    let overrun = files.join("overrun");
    let report = output_of(Command::new("trace-cmd").args(["report", "-i"]).arg(&overrun));
    let losses = assert_same_events(&overrun);
    assert_eq!(losses.len(), report.matches("EVENTS DROPPED").count());
    assert!(!losses.is_empty(), "the buffer did not overrun");

    for name in ["overrun.txt", "overrun-tgids.txt", "overrun-latency.txt"] {
        let (file, text) = (files.join(name), fs::read_to_string(files.join(name)).unwrap());
        assert_eq!(switch_times("--json", &file).len(), text.matches("sched_switch:").count());
        assert!(run("analyze", &file).text().contains("lost or overwritten"), "{name}");
    }
    for name in ["v7", "v7-instances", "twice", "stacks", "overrun"] {
        assert_text_is_read_alike(&files.join(name));
    }
    let one_cpu = run("analyze", &files.join("one-cpu"));
    assert!(one_cpu.text().contains("CPU 1 was not recorded"), "{}", one_cpu.text());

    // A switch that two instances hold counts once.
    let twice = files.join("twice");
    let [top, second] =
        ["top", "second"].map(|name| switch_times(&format!("--json --instance {name}"), &twice));
    assert!(top != second && [top, second].contains(&switch_times("--json", &twice)));
    assert!(run("timehist", &twice).stderr.contains("choose with --instance"));

    let stacks = run("timehist --filter sleep,sh", &files.join("stacks"));
    assert!(stacks.text().contains("    do_nanosleep <- hrtimer_nanosleep"), "{}", stacks.text());

    for name in ["v6", "v7", "v7-zstd"] {
        let (file, bytes) = (files.join(name), fs::read(files.join(name)).unwrap());
        let cut = (bytes.len() - 1) / 4096 * 4096 - if name == "v7-zstd" { 0 } else { 5000 };
        let part = file_of(&bytes[..cut]);
        assert!(run("timehist", part.path()).stderr.contains(&format!("at byte {cut}")), "{name}");
        let (some, all) = (switch_times("--json", part.path()), switch_times("--json", &file));
        assert!(some.len() > 10 && some.iter().all(|time| all.contains(time)), "{name}");
    }
}
