//! The live source.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{Cgroup, Process, binary, eventually, pin_to, require, schedmon, workload};

use crate::tracer::{Outcome, Tracer};

const YIELD: &str = "syscalls:sys_enter_sched_yield";
const SLEEP: &str = "syscalls:sys_enter_clock_nanosleep";
const WRITE: &str = "syscalls:sys_enter_write";

/// Traces while each workload does its work.
fn trace_while(arguments: &[&str], workloads: &mut [&mut Process]) -> Outcome {
    let tracer = Tracer::start(&[&["trace", "--json"], arguments].concat());
    for workload in workloads {
        workload.go();
        assert_eq!(workload.read_line(), "done");
    }
    tracer.finish().ended(0, "")
}

#[test]
fn a_command_that_makes_n_calls_gives_n_with_and_without_a_filter() {
    require!(Root);
    // It reads 7 bytes 3,000 times, and writes those as 4,200 blocks of 5.
    let dd =
        ["--", "dd", "if=/dev/zero", "of=/dev/null", "ibs=7", "obs=5", "count=3000", "status=none"];
    let count = |flags: &[&str]| {
        Tracer::run(&[&["trace", "--json"], flags, &dd].concat()).ended(0, "").events().len()
    };
    assert_eq!(count(&["-e", WRITE]), 4200);
    assert_eq!(count(&["-e", "syscalls:sys_enter_read/count == 7/", "--order"]), 3000);
    assert_eq!(count(&["-e", "syscalls:sys_enter_write/count != 5/"]), 0);
    assert_eq!(count(&["-e", WRITE, "-e", "syscalls:sys_e*_write/COMM == 'dd'/"]), 3 * 4200);
    assert_eq!(count(&["-e", WRITE, "-N", "17"]), 17);
}

#[test]
fn a_commands_children_are_traced_with_inherit_and_mentioned_without() {
    require!(Root);
    let run = |flags: &[&str]| {
        let command = ["--", "sh", "-c", "sleep 0.001; sleep 0.001; true"];
        Tracer::run(&[&["trace", "--json", "-e", SLEEP], flags, &command].concat())
    };
    assert_eq!(run(&[]).ended(0, "started 2 processes").events().len(), 0);
    let events = run(&["--inherit"]).ended(0, "").events();
    assert_eq!(events.iter().map(|event| &event["comm"]).collect::<Vec<_>>(), ["sleep"; 2]);
}

#[test]
fn a_process_brings_its_new_threads_under_their_own_names() {
    require!(Root);
    let [mut chosen, mut other] =
        [(); 2].map(|()| workload("parent", &["threads", "4", "25", "10"]));
    let pid = chosen.pid();
    let events =
        trace_while(&["-e", SLEEP, "-p", &pid.to_string()], &mut [&mut chosen, &mut other])
            .events();
    assert_eq!(events.len(), 100);
    assert!(events.iter().all(|it| it["pid"] == pid && it["tid"] != pid && it["comm"] == "worker"));
}

#[test]
fn each_selector_picks_its_tasks_and_no_others() {
    require!(Root);
    let name = format!("pick-{}", std::process::id());
    let cpu_cgroup = Cgroup::new("cpu-only");
    let unified = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(Path::new);
    let unified = unified.iter().find(|root| root.join("cgroup.controllers").exists()).unwrap();
    let folder = tempfile::Builder::new().prefix("schedmon-test-").tempdir_in(unified).unwrap();
    let path = format!("/{}", folder.path().file_name().unwrap().display());
    for (flag, value) in [
        ("-t", None),
        ("-C", Some("1")),
        ("--filter", Some(&*name)),
        ("--cgroups", Some(&path)),
        ("--cgroups", Some(&cpu_cgroup.path)),
    ] {
        let (mut chosen, mut other) =
            (workload(&name, &["yield", "30"]), workload("other", &["yield", "7"]));
        pin_to(chosen.pid(), 1);
        pin_to(other.pid(), 0);
        let tid = chosen.pid().to_string();
        if value == Some(&path) {
            fs::write(folder.path().join("cgroup.procs"), &tid).unwrap();
        } else {
            cpu_cgroup.add(chosen.pid());
        }
        let flags = ["-e", YIELD, flag, value.unwrap_or(&tid)];
        let events = trace_while(&flags, &mut [&mut chosen, &mut other]).events();
        let count =
            |task: &Process| events.iter().filter(|event| event["tid"] == task.pid()).count();
        assert_eq!((count(&chosen), count(&other)), (30, 0), "{flags:?}");
    }
    eventually("the cgroup to empty", || fs::remove_dir(&folder).ok());
}

#[test]
fn a_task_that_hops_between_cpus_keeps_its_order() {
    require!(Root);
    let mut calls = Command::new(binary("calls"));
    let mut calls = Process::spawn(
        calls.args(["sleep", "2000", "50"]).stdin(Stdio::piped()).stderr(Stdio::null()),
    );
    let pid = calls.pid().to_string();
    let tracer =
        Tracer::start(&["trace", "--json", "-e", "syscalls:sys_enter_fadvise64", "-p", &pid]);
    calls.go();
    for hop in 0.. {
        pin_to(calls.pid(), hop % 2);
        std::thread::sleep(std::time::Duration::from_millis(1));
        if hop % 50 == 0 && tracer.stdout().lines().count() == 2000 {
            break;
        }
        assert!(hop < 60_000, "the events never came");
    }
    let events = tracer.finish().events();
    assert!(events.iter().zip(0..).all(|(event, index)| event["fields"]["offset"] == index));
    assert!(events.array_windows().any(|[a, b]| a["cpu"] != b["cpu"]));
}

#[test]
fn what_was_printed_and_what_was_lost_add_up() {
    require!(Root);
    let mut flood = workload("flood", &["yield", "2000"]);
    let pid = flood.pid().to_string();
    let tracer = Tracer::start(&["trace", "--json", "-e", YIELD, "-p", &pid, "-m", "1"]);
    tracer.process.stop();
    flood.go();
    flood.read_line();
    tracer.process.signal(Signal::SIGCONT);
    eventually("the loss to be told while it still runs", || tracer.stdout().find("\"lost\""));
    let outcome = tracer.finish().ended(0, "events were lost; raise -m");
    let lost: u64 = outcome.objects().filter_map(|object| object["lost"].as_u64()).sum();
    assert_eq!(outcome.events().len() as u64 + lost, 2000);
}

#[test]
fn a_stack_is_named_and_kept_to_its_limit() {
    require!(Root);
    let functions = |attribute: &str| -> Vec<String> {
        let selector = format!("sched:sched_switch/prev_state == 1/{attribute}/");
        let events =
            Tracer::run(&["trace", "--json", "-e", &selector, "--", "sleep", "0.2"]).events();
        let frames = events.last().unwrap()["stack"].as_array().unwrap().iter();
        frames.map(|frame| frame["function"].as_str().unwrap_or_default().into()).collect()
    };
    let whole = functions("stack");
    for function in ["do_nanosleep", "clock_nanosleep"] {
        assert!(whole.iter().any(|name| name == function), "{whole:?}");
    }
    assert_eq!(functions("max-stack=2"), whole[..2]);
}

#[test]
fn a_signal_ends_the_run_in_good_order_and_the_command_with_it() {
    require!(Root);
    let script = "trap 'echo got TERM >&2; exit' TERM; echo on >&2; while :; do sleep 0.05; done";
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut tracer = Tracer::spawn(&["trace", "-e", WRITE, "--", "sh", "-c", script]);
        tracer.await_message("on", 1);
        tracer.process.signal(signal);
        tracer.await_message("got TERM", 1);
        assert!(tracer.finish().ended(0, "").stdout.contains(WRITE));
    }
}

#[test]
fn a_command_s_failure_is_the_exit_status_after_the_report() {
    require!(Root);
    let exit = "sched:sched_process_exit";
    let trace = ["trace", "-e", exit];
    for (report, end, code, message) in [
        (&trace[..], "exit 3", 3, "sh exited with status 3"),
        (&trace, "kill -KILL $$", 137, "sh was killed by SIGKILL"),
        (&trace, "kill -40 $$", 168, "sh was killed by signal 40"),
        (&["top", "-e", exit], "exit 4", 4, "status 4"),
        (&["top"], "exit 5", 5, "status 5"),
        (&["task-state"], "exit 6", 6, "status 6"),
        (&["timehist"], "exit 7", 7, "status 7"),
        (&["analyze"], "exit 8", 8, "status 8"),
    ] {
        let script = format!("sleep 0.01; {end}");
        let outcome = Tracer::run(&[report, &["--", "sh", "-c", &script]].concat());
        assert_ne!(outcome.ended(code, message).stdout, "", "{report:?}");
    }
    // It only answers the signal that ends its run.
    let script = "trap 'exit 9' TERM; while :; do sleep 0.05; done";
    Tracer::run(&[&trace[..], &["--duration", "0.1", "--", "sh", "-c", script]].concat())
        .ended(0, "");
}

#[test]
fn the_run_ends_with_its_tasks_its_duration_or_its_reader() {
    require!(Root);
    let target = workload("target", &["duty", "10", "1000"]);
    let mut tracer = Tracer::start(&["trace", "-e", YIELD, "-p", &target.pid().to_string()]);
    drop(target);
    assert!(tracer.process.wait().success());

    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["trace", "-e", "sched:sched_switch", "--duration", "0.2", "-o"];
    let outcome =
        Tracer::run(&[&flags[..], &[file.path().to_str().unwrap()]].concat()).ended(0, "");
    assert!(outcome.stdout.is_empty() && fs::read_to_string(&file).unwrap().contains("next_pid="));

    let mut tracer = Process::spawn(schedmon().args(&flags[..3]).stdout(Stdio::piped()));
    drop(tracer.child.stdout.take());
    assert!(tracer.wait().success());
}

#[test]
fn a_mistake_is_explained() {
    require!(Root);
    for (flags, code, message) in [
        (&["-e", "sched:sched_swich"][..], 2, "did you mean `sched:sched_switch`?"),
        (
            &["-e", "sched:sched_switch/prev_pdi > 1/"],
            2,
            "column 20: unknown field `prev_pdi`; did",
        ),
        (
            &["-e", "sched:sched_switch/prev_pid ~ 1/"],
            2,
            "`prev_pid ~ 1` is refused for sched:sched_switch: the kernel says \"Illegal operation",
        ),
        (&["-e", "sched:sched_switch//key=prev_pid/"], 2, "trace has no use for `key`"),
        (&["-e", YIELD, "-C", "8000"], 2, "CPU 8000 is not online"),
        (&["-e", YIELD, "-m", "4000000000"], 1, "ask for less"),
        (&["-e", YIELD, "--", "schedmon-test-none"], 1, "cannot run \"schedmon-test-none\""),
    ] {
        Tracer::run(&[&["trace"], flags].concat()).ended(code, message);
    }
}
