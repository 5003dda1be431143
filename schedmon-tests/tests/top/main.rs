//! `schedmon top` on the running kernel.

mod scheduler;
mod screen;

use std::io::Read;
use std::process::{Command, Stdio};

use schedmon_tests::{Process, binary, output_of, pin_to, require, schedmon, workload};
use serde_json::{Value, json};

const ADVISE: &str = "syscalls:sys_enter_fadvise64";
/// So few that one ring holds them all, however late `top` gets a CPU.
const CALLS: u64 = 16_000;

fn top(flags: &[&str]) -> Command {
    let mut command = schedmon();
    command.arg("top").args(flags).stdin(Stdio::null());
    command
}

/// `top` around a command that makes `CALLS` calls, in one interval.
fn top_of_calls(flags: &[&str]) -> Command {
    let mut command = top(flags);
    command.args(["-i", "1h", "--"]).arg(binary("calls")).args(["advise", &CALLS.to_string()]);
    command
}

fn rows(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn columns(rows: &[Value], names: &[&str]) -> Value {
    rows.iter().map(|row| names.iter().map(|&name| row[name].clone()).collect::<Value>()).collect()
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn perf_prof_s_command_lines_run_as_typed() {
    require!(Root);
    let mut on_cpu_0 = workload("top-duty", &["duty", "100", "10000"]);
    pin_to(on_cpu_0.pid(), 0);
    on_cpu_0.go();
    for (line, headings) in [
        ("-e kvm:kvm_exit//key=exit_reason/ -i 1000", "EXIT_REASON KVM_EXIT"),
        ("-e irq:irq_handler_entry//key=irq/ -C 0", "IRQ IRQ_HANDLER_ENTRY"),
        (
            "-e sched:sched_stat_runtime//top-by=runtime/,\
             sched:sched_switch//key=prev_pid/comm=prev_comm/ -C 0 -i 1000",
            "PID RUNTIME SCHED_SWITCH COMM",
        ),
    ] {
        let mut top = Process::spawn(top(&words(line)).stdout(Stdio::piped()));
        assert!(top.read_line().contains(" sample "));
        assert_eq!(words(&top.read_line()), words(headings));
        if headings.starts_with("PID") {
            let runtime: u64 = words(&top.read_line())[1].parse().unwrap();
            assert!(runtime > 0);
        }
        top.signal(nix::sys::signal::Signal::SIGINT);
        assert!(top.wait().success());
    }
}

#[test]
fn n_calls_give_n_with_and_without_a_filter() {
    require!(Root);
    for (filter, expected) in
        [("", CALLS), ("/fd==1001/", CALLS / 4), ("/offset<7 || offset==99/", 8)]
    {
        let event = format!("{ADVISE}{filter}");
        let rows = rows(&output_of(&mut top_of_calls(&["--json", "-e", &event])));
        assert_eq!(columns(&rows, &["sys_enter_fadvise64", "comm"]), json!([[expected, "calls"]]));
    }
}

#[test]
fn sums_and_distributions_are_those_of_the_calls() {
    require!(Root);
    let event = format!("{ADVISE}//top-add=len/top-by='offset/1'/num=offset/alias=bytes/");
    let rows = rows(&output_of(&mut top_of_calls(&["--json", "-k", "fd", "-e", &event])));
    let names =
        ["key", "bytes", "offset/1", "offset_count", "offset_min", "offset_avg", "offset_max"];
    let expected = (0..4).rev().map(|first| {
        let (count, sum) = (CALLS / 4, (first..CALLS).step_by(4).sum::<u64>());
        json!([
            1000 + first,
            3 * count,
            sum,
            count,
            first,
            sum as f64 / count as f64,
            CALLS - 4 + first
        ])
    });
    assert_eq!(columns(&rows, &names), expected.collect::<Value>());
    let p99 = rows[0]["offset_p99"].as_u64().unwrap();
    assert!((CALLS * 99 / 100 - 1..CALLS * 998 / 1000).contains(&p99), "{p99}");
}

#[test]
fn intervals_reset_their_rows_and_add_up_to_the_title() {
    require!(Root);
    let mut command = top(&["--only-comm", "-i", "50", "-e", ADVISE, "--"]);
    let text = output_of(command.arg(binary("calls")).args(["sleep", "40", "10000"]));
    let counts: Vec<u64> = (text.lines().filter_map(|line| line.strip_prefix("calls ")))
        .map(|count| count.trim().parse().unwrap())
        .collect();
    assert!(counts.len() > 3 && counts.iter().sum::<u64>() == 40, "{text}");
    assert!(
        text.lines().rfind(|line| line.contains("sample")).unwrap().ends_with("sample 40 events")
    );
    assert!(!text.contains('\x1b'));
}

#[test]
fn a_recording_by_perf_gives_the_same_counts() {
    require!(Root, Program("perf"));
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "mount -t tracefs nodev /sys/kernel/tracing; \
         perf record -o perf.data -q -m 1024 -e {ADVISE} -- {} advise {CALLS} </dev/null",
        binary("calls").display()
    );
    output_of(Command::new("unshare").args(["-m", "sh", "-c", &script]).current_dir(&folder));
    let event = format!("{ADVISE}/fd>1001/key=fd/");
    let mut command = top(&["--json", "--input", "perf.data", "-i", "1h", "-e", &event]);
    let rows = rows(&output_of(command.current_dir(&folder)));
    let expected = json!([[1002, CALLS / 4], [1003, CALLS / 4]]);
    assert_eq!(columns(&rows, &["key", "sys_enter_fadvise64"]), expected);
}

#[test]
fn faults_are_counted_and_reported() {
    require!(Root);
    let past_the_end = "((char *)&common_type)[offset < 5 ? 9999 : 0] & 0";
    let event = format!("{ADVISE}//top-by=(6/(fd-1000))/top-add={past_the_end}/alias=share/");
    let output = top_of_calls(&["--json", "-e", &event]).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stderr}");
    assert_eq!(rows(&stdout)[0]["share"], (6 + 3 + 2) * CALLS / 4);
    assert!(stderr.contains(&format!("{} of its events: division by zero", CALLS / 4)), "{stderr}");
    assert!(stderr.contains("5 of its events: a read out of bounds"), "{stderr}");
}

#[test]
fn a_mistake_is_marked_and_exits_with_2() {
    require!(Root);
    let deep = format!("sched:sched_switch//key={}1{}/", "(".repeat(999), ")".repeat(999));
    let long = format!("sched:sched_switch//key=1{}/", " + 1".repeat(2000));
    for (event, expected) in [
        (
            "sched:sched_swtich",
            "column 1: unknown event `sched:sched_swtich`; did you mean `sched:sched_switch`?",
        ),
        (
            "sched:sched_switch//key=prev_pdi/",
            "column 25: unknown sched:sched_switch field `prev_pdi`; did you mean `prev_pid`?",
        ),
        (
            "sched:sched_switch//top-bye=1/",
            "column 21: unknown attribute `top-bye`; did you mean `top-by`?",
        ),
        ("sched:sched_switch//stack/", "column 21: top has no use for `stack`"),
        ("sched:sched_switch//top-by=prev_comm/", "column 28: expected a number"),
        ("sched:sched_switch/prev_pdi==1/", "`prev_pid`"),
        ("sched:sched_switch/prev_pid~1/", "prev_pid~1"),
        (&deep, "nested over 64"),
        (&long, "over 4096 bytes"),
    ] {
        let output = top(&["-e", event, "--", "echo", "ran"]).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.contains(expected) && stderr.ends_with("^\n"), "{stderr}");
        assert_eq!((output.status.code(), &*output.stdout), (Some(2), &b""[..]), "{stderr}");
    }
}

#[test]
fn help_lists_fields_and_attributes() {
    require!(Root);
    let text = output_of(&mut top(&["-e", "sched:sched_process_exec", "help"]));
    let lines: Vec<_> = text.lines().map(words).collect();
    for expected in [["filename", "char[]"], ["filename_offset", "int"], ["old_pid", "pid_t"]] {
        assert!(lines.contains(&expected.into()), "{text}");
    }
    assert!(text.contains("top-by=EXPR") && !text.contains("untraced"), "{text}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    require!(Root);
    let mut command = top(&["-e", "sched:sched_switch", "-i", "20"]);
    let mut top = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    drop(top.child.stdout.take());
    assert!(top.wait().success());
    let mut stderr = String::new();
    top.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    assert_eq!(stderr, "");
}

#[test]
fn a_run_of_whole_intervals_ends_without_a_sliver_and_rows_say_their_length() {
    require!(Root);
    let mut napper = workload("top-napper", &["duty", "10", "5000"]);
    napper.go();
    let sleep = "syscalls:sys_enter_clock_nanosleep";
    let wake = "syscalls:sys_exit_clock_nanosleep";
    let commands: [&[&str]; 4] = [
        &["top"],
        &["top", "-e", sleep],
        &["pair", "-e", sleep, "-e", wake],
        &["task-state", "-S", "--than", "1h"],
    ];
    let pid = napper.pid().to_string();
    let runs = commands.map(|command| {
        let mut run = schedmon();
        run.args(command).args(["--json", "-i", "1s", "--duration", "2s", "-p", &pid]);
        std::thread::spawn(move || rows(&output_of(&mut run)))
    });
    for (command, run) in commands.iter().zip(runs) {
        let mut rows = run.join().unwrap();
        rows.retain(|row| row["type"] != "total" && row["type"] != "statistics");
        let lengths: Vec<_> =
            rows.iter().map(|row| row["interval_seconds"].as_f64().unwrap()).collect();
        // On a busy machine, the reports that read the kernel's counters can be late in doing so.
        assert_eq!(lengths.len(), 2, "{command:?}: {lengths:?}");
        assert!(
            lengths.iter().all(|length| (0.2..2.0).contains(length)),
            "{command:?}: {lengths:?}"
        );
        if command.contains(&"-e") {
            assert_eq!(lengths, [1.0, 1.0], "{command:?}");
        }
    }
}
