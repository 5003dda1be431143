//! `schedmon pair` on the running kernel.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{Process, assert_within, binary, output_of, require, schedmon};
use serde_json::Value;

const ENTER: &str = "syscalls:sys_enter_clock_nanosleep";
const EXIT: &str = "syscalls:sys_exit_clock_nanosleep";
const ADVISE: &str = "syscalls:sys_enter_fadvise64";
const ADVISED: &str = "syscalls:sys_exit_fadvise64";

/// `pair` around `calls`, in one interval.
fn pair(flags: &[&str], calls: &str) -> Command {
    let mut command = schedmon();
    command.arg("pair").args(flags).args(["-i", "1h", "--"]).arg(binary("calls"));
    command.args(calls.split(' ')).stdin(Stdio::null());
    command
}

fn of_type(text: &str, kind: &str) -> Vec<Value> {
    let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["type"] == kind).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[test]
fn known_sleeps_are_as_long_as_the_sleeper_found_them() {
    require!(Root);
    let output = pair(&["--json", "-e", ENTER, "-e", EXIT], "sleep 25 40000").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let [row] = &of_type(&stdout, "delays")[..] else { panic!("{stdout}{stderr}") };
    assert_eq!(
        (&row["start"], &row["end"], &row["calls"]),
        (&ENTER.into(), &EXIT.into(), &25.into())
    );
    let ascending = ["min_seconds", "p50_seconds", "p95_seconds", "p99_seconds", "max_seconds"]
        .map(|name| number(&row[name]));
    assert!(ascending[0] >= 0.04 && ascending.is_sorted(), "{row}");
    let own: f64 =
        stderr.split_once("done in ").unwrap().1.split_once(' ').unwrap().0.parse().unwrap();
    let own = own / 1e9;
    assert!(number(&row["total_seconds"]) <= own);
    assert_within("time asleep", number(&row["total_seconds"]), own, 0.05);
}

#[test]
fn only_slow_pairs_print_and_untraced_events_stand_between() {
    require!(Root);
    let ends = format!("{EXIT},{ENTER}//untraced/,{ADVISED}//untraced/");
    let text = output_of(&mut pair(&["-e", ADVISE, "-e", &ends, "--than", "5ms"], "sleep 3 6000"));
    let events =
        text.split_whitespace().filter(|word| *word == "==" || word.starts_with("syscalls:"));
    let events: Vec<_> = events.map(|word| word.trim_end_matches(':')).collect();
    let slow = ["==", ADVISE, EXIT, ADVISE, ADVISED, ENTER, EXIT];
    assert_eq!(events, [&slow[..], &slow, &slow, &[ADVISE, EXIT]].concat(), "{text}");

    let text = output_of(&mut pair(
        &["--json", "-e", ADVISE, "-e", &ends, "--than", "1h"],
        "sleep 3 6000",
    ));
    assert!(of_type(&text, "slow").is_empty());
    assert_eq!(of_type(&text, "delays")[0]["calls"], 3);
}

#[test]
fn keys_pair_across_calls_and_a_keyed_untraced_event_keeps_to_its_pair() {
    require!(Root);
    let start = format!("{ADVISE}//key=offset/stack/");
    let end = format!("{ADVISE}//key=offset-4/,{ADVISE}//untraced/key=offset-2/");
    let text =
        output_of(&mut pair(&["--json", "-e", &start, "-e", &end, "--than", "0"], "advise 100"));
    let slow = of_type(&text, "slow");
    assert_eq!(slow.len(), 96);
    for (first, pair) in slow.iter().enumerate() {
        let [between] = &pair["between"].as_array().unwrap()[..] else { panic!("{pair}") };
        let offsets =
            [&pair["start"], between, &pair["end"]].map(|event| event["fields"]["offset"].clone());
        assert_eq!(offsets, [first, first + 2, first + 4].map(Value::from));
        assert!(pair["start"]["stack"].to_string().contains("fadvise"), "{pair}");
    }
}

#[test]
fn a_trigger_prints_itself_and_the_table_at_once() {
    require!(Root);
    let trigger = format!("{ADVISE}/offset==3/trigger/");
    let text =
        output_of(&mut pair(&["--json", "-e", ENTER, "-e", EXIT, "-e", &trigger], "sleep 10 100"));
    let calls: Vec<_> = of_type(&text, "delays").iter().map(|row| row["calls"].clone()).collect();
    assert_eq!(calls, [3, 7]);
    assert_eq!(of_type(&text, "trigger")[0]["event"]["fields"]["offset"], 3);
}

#[test]
fn memory_that_is_held_open_is_outstanding_by_stack() {
    require!(Root);
    let report = tempfile::NamedTempFile::new().unwrap();
    let flags =
        ["--json", "-e", "kmem:kmalloc", "-e", "kmem:kfree", "-o", report.path().to_str().unwrap()];
    let mut command = pair(&flags, "hold 500 300");
    let mut pair = Process::spawn(command.stdin(Stdio::piped()).stderr(Stdio::piped()));
    pair.go();
    let mut messages = BufReader::new(pair.child.stderr.take().unwrap()).lines();
    assert!(messages.any(|line| line.unwrap().starts_with("done")));
    pair.signal(Signal::SIGINT);
    assert!(pair.wait().success());

    let sites = of_type(&fs::read_to_string(&report).unwrap(), "outstanding");
    assert!(sites.is_sorted_by_key(|site| -number(&site["bytes"])));
    let is_eventfd = |site: &&Value| {
        let functions =
            site["stack"].as_array().unwrap().iter().map(|frame| frame["function"].to_string());
        let mut callers = functions.skip_while(|function| function.contains("malloc"));
        callers.next().is_some_and(|caller| caller.contains("eventfd"))
    };
    let site = sites.iter().find(is_eventfd).unwrap_or_else(|| panic!("{sites:#?}"));
    assert_eq!((&site["count"], &site["comm"]), (&300.into(), &"calls".into()));
    let each = number(&site["bytes"]) / 300.0;
    assert!([64.0, 96.0, 128.0].contains(&each), "{each} is no slab size for an eventfd");
}

#[test]
fn ptr_and_size_say_what_is_held() {
    require!(Root);
    let start = format!("{ADVISE}//ptr=offset+1/size=len*10/");
    let end = format!("{ADVISE}/fd!=1000/ptr=offset/");
    let text = output_of(&mut pair(&["-e", &start, "-e", &end], "advise 400"));
    assert!(text.contains("3000 bytes outstanding in 100 starts"), "{text}");
}

#[test]
fn a_mistake_is_marked_and_exits_with_2() {
    require!(Root);
    for (flags, expected) in [
        ("-e kmem:kmalloc", "-e START -e END"),
        ("-e kmem:kmalloc -e kmem:kfree -e kmem:kfree", "join ends with commas"),
        ("-e kmem:kmalloc -e kmem:kfree//size=1/", "only a start has a size"),
        ("-e kmem:kmalloc//top-by=1/ -e kmem:kfree", "pair has no use for `top-by`"),
        ("-e kmem:kmalloc//ptr=ptr/ -e sched:sched_switch", "add ptr=EXPR"),
        ("-e kmem:kmalloc -e kmem:kfree -k pointer", "`ptr`"),
    ] {
        let output = pair(&flags.split(' ').collect::<Vec<_>>(), "advise 1").output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(stderr.contains(expected) && stderr.ends_with("^\n"), "{stderr}");
        assert_eq!(output.status.code(), Some(2), "{stderr}");
    }
}
