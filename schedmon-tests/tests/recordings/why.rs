//! `why --input` on another tool's files, with answers worked out by hand.

#![expect(clippy::float_cmp, reason = "the lengths are rounded first")]

use std::fmt::Write;

use serde_json::Value;

use crate::run;
use crate::writer::trace;

/// In each tenth of a second, `client` wakes `server` and sleeps until that wakes it. The server
/// waits 90 ms for CPU 1, which `holder` has, and then runs for 5 ms.
fn requests(holder: &str) -> String {
    let mut script = format!("0 0 switch idle:0 R client:10\n0 1 switch server:20 S {holder}\n");
    for at in (0..20).map(|round| round * 100_000) {
        for (after, event) in [
            (1000, "0 waking client:10 server:20".into()),
            (1010, "0 switch client:10 S idle:0".into()),
            (91_000, format!("1 switch {holder} R server:20")),
            (96_000, "1 waking server:20 client:10".into()),
            (96_010, format!("1 switch server:20 S {holder}")),
            (96_020, String::from("0 switch idle:0 R client:10")),
        ] {
            writeln!(script, "{} {event}", at + after).unwrap();
        }
    }
    script
}

fn millis(seconds: &Value) -> f64 {
    (seconds.as_f64().unwrap() * 1e5).round() / 100.0
}

#[test]
fn it_names_the_hog_and_follows_a_sleep_to_it() {
    let file = trace(&requests("hog:30"));
    let answer = run("why --json", file.path());
    let findings = answer.json("finding");
    assert_eq!([&findings[0]["name"], &findings[0]["kind"]], ["server", "contended"]);
    assert!(findings[0]["text"].as_str().unwrap().contains("behind hog"), "{findings:?}");
    assert!(findings.iter().all(|finding| finding["name"] != "client"), "{findings:?}");
    let wait = &answer.json("wait")[0];
    assert_eq!((millis(&wait["duration_seconds"]), &wait["tid"]), (90.0, &20.into()));
    assert_eq!(wait["culprits"][0]["process"], "hog");
    assert!(answer.json("summary")[0]["notes"].to_string().contains("cannot show CPU limits"));

    for selector in ["--filter client", "-t 10"] {
        let answer = run(&format!("why --json {selector}"), file.path());
        assert_eq!(millis(&answer.json("workload")[0]["time"]["sleeping"]), 20.0 * 94.99);
        let waits = answer.json("wait");
        let root = &waits.iter().find(|wait| wait["state"] == "sleeping").unwrap()["root"];
        assert_eq!([&root["name"], &root["state"]], ["server", "woken"]);
        assert_eq!(millis(&root["duration_seconds"]), 89.99);
    }
}

#[test]
fn a_long_wait_on_an_idle_cpu_is_put_down_to_what_the_file_cannot_show() {
    let answer = run("why --json --filter server", trace(&requests("idle:0")).path());
    let finding = answer.json("finding")[0].to_string();
    assert!(finding.contains("CPU limit") && !finding.contains("idle states"), "{finding}");
}

/// `make` starts two jobs and waits. One ends after 10 ms, and the other runs for 50,
/// with one of its switches missing.
#[test]
fn a_process_that_starts_and_ends_in_the_file_gets_its_critical_path() {
    let file = trace(
        "0 0 switch idle:0 R sh:1
         0 1 switch other:9 S idle:0
         1000 0 new sh:1 make:2
         1000 0 switch sh:1 S make:2
         2000 0 new make:2 long:3
         2000 1 switch idle:0 R long:3
         3000 0 new make:2 short:4
         3000 0 switch make:2 S short:4
         13000 0 waking short:4 make:2
         13000 0 switch short:4 Z make:2
         14000 0 switch make:2 S idle:0
         20000 1 switch long:3 R other:9
         30000 1 switch long:3 R other:9
         30000 1 switch other:9 S long:3
         52000 1 waking long:3 make:2
         52000 1 switch long:3 Z idle:0
         53000 0 switch idle:0 R make:2
         55000 0 switch make:2 Z idle:0",
    );
    let path = run("why --json -p 2", file.path()).json("critical_path").remove(0);
    let processes = path["processes"].as_array().unwrap().iter();
    let parts = processes.map(|it| (it["name"].as_str().unwrap(), millis(&it["duration_seconds"])));
    assert_eq!(parts.collect::<Vec<_>>(), [("make", 4.0), ("long", 50.0)]);
    assert_eq!((millis(&path["time"]["runqueue"]), &path["complete"]), (1.0, &true.into()));
    assert!(run("why --json -p 1", file.path()).json("critical_path").is_empty());
}

#[test]
fn what_the_file_does_not_have_is_refused() {
    let file = trace(&requests("hog:30"));
    for (flags, code, reason) in [
        ("--pod web", 2, "no cgroups"),
        ("--since 1h", 2, "wall clock"),
        ("--save other.data", 2, "cannot be used with"),
        ("--filter nobody", 1, "no task matches"),
    ] {
        let outcome = run(&format!("why {flags}"), file.path());
        assert!(
            outcome.code == Some(code) && outcome.stderr.contains(reason),
            "{}",
            outcome.stderr
        );
    }
}
