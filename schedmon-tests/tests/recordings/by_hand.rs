//! Small made-up traces, with answers worked out by hand.

use std::fmt::Write;

use crate::writer::{Shape, busy_script, file_of, trace};
use crate::{run, squeezed};

/// A line per task: its states as `name microseconds/count`, in the order of tids.
fn ledgers(script: &str) -> Vec<String> {
    let describe = |task: serde_json::Value| {
        let mut line =
            format!("{}:{}", task["task"]["name"].as_str().unwrap(), task["task"]["tid"]);
        for state in ["running", "woken", "preempted", "blocked", "iowait", "sleeping", "other"] {
            let stat = &task["states"][state];
            if stat["count"] != 0 {
                let micros = stat["total_ns"].as_u64().unwrap() / 1000;
                write!(line, " {state} {micros}/{}", stat["count"]).unwrap();
            }
        }
        if task["discarded"] != 0 {
            write!(line, " discarded {}", task["discarded"]).unwrap();
        }
        line
    };
    let analysis = run("analyze --json --sort tid", trace(script).path());
    analysis.json("task").into_iter().map(describe).collect()
}

/// What `timehist` prints below its heading.
fn rows(line: &str, script: &str) -> Vec<String> {
    squeezed(run(line, trace(script).path()).text()).split_off(3)
}

#[test]
fn a_reused_tid_is_a_new_task_and_inherits_nothing() {
    let script = "
        0    0 switch idle:0 R old:7
        100  0 switch old:7 Z sh:5
        9000 0 fork sh:5 new:7
        9010 0 new sh:5 new:7
        9050 0 switch sh:5 S new:7
        9250 0 switch new:7 S idle:0";
    let expected = [
        "sh:5 running 8950/1 sleeping 200/1",
        "old:7 running 100/1",
        "new:7 running 200/1 woken 40/1",
    ];
    assert_eq!(ledgers(script), expected);
    assert_eq!(rows("timehist", script)[3], "100.009250 [0000] new[7] 0.000 0.040 0.200");
    let summary = rows("timehist -s", script);
    assert_eq!(summary[2], "new[7] 5 1 0.200 0.200 0.200 0.200 0.00 0");
    assert_eq!(summary[3..5], ["Terminated tasks:", "old[7] -1 1 0.100 0.100 0.100 0.100 0.00 0"]);

    let without_forks: Vec<_> = script.lines().filter(|line| !line.contains("fork")).collect();
    assert_eq!(ledgers(&without_forks.join("\n")), expected);
}

#[test]
fn a_wakeup_before_the_switch_out_makes_the_wait_one_for_a_cpu() {
    let script = "
        0   0 switch idle:0 R a:1
        0   1 switch idle:0 R b:2
        99  1 waking b:2 a:1
        100 0 switch a:1 S hog:3
        600 0 switch hog:3 R a:1
        700 0 switch a:1 Z hog:3";
    assert_eq!(ledgers(script)[0], "a:1 running 200/2 woken 500/1 sleeping 0/1");
}

#[test]
fn a_wakeup_of_a_task_that_never_slept_starts_no_wait() {
    let script = "
        0    0 switch idle:0 R a:1
        0    1 switch idle:0 R b:2
        99   1 waking b:2 a:1
        100  0 switch a:1 S idle:0
        5000 1 waking b:2 a:1
        5010 0 switch idle:0 R a:1
        5020 0 switch a:1 R+ c:3
        5030 1 waking b:2 a:1
        5050 0 switch c:3 S a:1
        5060 0 switch a:1 Z idle:0";
    assert_eq!(ledgers(script)[0], "a:1 running 120/3 woken 10/1 preempted 30/1 sleeping 4900/1");
    let expected = [
        "100.000100 [0000] a[1] 0.000 0.000 0.100 S",
        "100.005020 [0000] a[1] 4.910 0.010 0.010 R",
        "100.005060 [0000] a[1] 0.030 0.030 0.010 Z",
    ];
    assert_eq!(rows("timehist --state -t 1", script), expected);
}

#[test]
fn a_missing_switch_stretches_nothing() {
    // Somewhere from 100 to 9000, b gave way to a.
    let script = "
        0    0 switch idle:0 R a:1
        100  0 switch a:1 R b:2
        9000 0 switch a:1 S c:3
        9100 0 waking c:3 b:2
        9200 0 switch c:3 S b:2
        9300 0 switch b:2 Z idle:0";
    let expected = [
        "a:1 running 100/1 sleeping 300/1 discarded 1",
        "b:2 running 100/1 woken 100/1 discarded 1",
        "c:3 running 200/1 sleeping 100/1",
    ];
    assert_eq!(ledgers(script), expected);
    let analysis = run("analyze", trace(script).path());
    assert!(analysis.stderr.contains("missing switches: 1"), "{}", analysis.stderr);
    assert!(analysis.text().contains("  a[1] *\n") && analysis.text().contains("  c[3]\n"));
}

#[test]
fn a_task_whose_switch_out_is_missing_is_not_blamed_for_the_gap() {
    let script = "
        0    0 switch idle:0 R a:1
        50   0 switch a:1 R b:2
        100  0 waking b:2 c:3
        9000 0 switch a:1 S c:3";
    let wait = run("analyze --json -t 3", trace(script).path()).json("wait").remove(0);
    let nobody = serde_json::json!([{"cause": "unattributed", "seconds": 0.0089}]);
    assert_eq!((&wait["duration_seconds"], &wait["culprits"]), (&0.0089.into(), &nobody));
}

#[test]
fn lost_events_discard_what_they_could_have_touched() {
    let script = "
        0    0 switch idle:0 R a:1
        0    1 switch idle:0 R elsewhere:3
        100  0 switch a:1 D b:2
        9000 0 lost 7
        9000 0 waking b:2 a:1
        9050 0 switch b:2 S a:1
        9100 0 switch a:1 Z idle:0";
    let expected = [
        "a:1 running 150/2 woken 50/1 discarded 1",
        "b:2 running 50/1 sleeping 50/1 discarded 1",
        "elsewhere:3 running 9100/1",
    ];
    assert_eq!(ledgers(script), expected);
    let expected = [
        "100.009000 lost 7 events on cpu 0",
        "100.009050 [0000] b[2] 0.000 0.000 0.000",
        "100.009100 [0000] a[1] 0.000 0.050 0.050",
    ];
    assert_eq!(rows("timehist", script)[3..], expected);
    assert!(
        run("analyze", trace(script).path()).text().contains("Lost events: at least 7, in 1 gap")
    );
}

#[test]
fn a_wait_that_ends_on_another_cpu_during_a_gap_is_not_stretched() {
    // a may have run on CPU 0 at any time from 100 on. c has had nothing to do with that CPU.
    let script = "
        0    0 switch idle:0 R a:1
        0    1 switch idle:0 R c:3
        100  0 switch a:1 R b:2
        5000 1 switch c:3 R a:1
        5100 1 switch a:1 Z c:3
        9000 0 lost 7
        9000 0 switch b:2 Z idle:0";
    let (trace_dat, perf_data) = (trace(script), tempfile::NamedTempFile::new().unwrap());
    let mut record = schedmon_tests::schedmon();
    record.args(["record", "-o", "-", "--input"]).arg(trace_dat.path());
    assert!(record.stdout(perf_data.reopen().unwrap()).status().unwrap().success());
    for file in [trace_dat.path(), perf_data.path()] {
        let waits = run("analyze --json", file).json("wait");
        let waits: Vec<_> = waits.iter().map(|it| (&it["name"], &it["duration_seconds"])).collect();
        assert_eq!(waits, [(&"c".into(), &0.0001.into())]);
        let last = run("timehist --json -t 1", file).json("switch").pop().unwrap();
        assert!(last["delay_ns"].is_null() && last["run_ns"] == 100_000, "{last}");
    }
}

#[test]
fn a_second_waking_shows_a_run_in_a_gap_that_is_reported_only_later() {
    let script = "
        0    0 switch idle:0 R w:1
        0    1 switch idle:0 R a:2
        50   1 switch a:2 S idle:0
        100  0 waking w:1 a:2
        5000 0 waking w:1 a:2
        5010 0 switch w:1 S a:2
        5020 0 switch a:2 Z idle:0
        9000 1 lost 2
        9000 1 switch idle:0 R b:3";
    assert_eq!(ledgers(script)[1], "a:2 running 60/2 woken 10/1 sleeping 50/1 discarded 1");
}

#[test]
fn an_idle_kernel_thread_is_not_preempted() {
    let script = "
        0    0 switch idle:0 R kworker/0:1:9
        10   0 switch kworker/0:1:9 I idle:0
        5000 0 waking idle:0 kworker/0:1:9
        5002 0 switch idle:0 R kworker/0:1:9
        5012 0 switch kworker/0:1:9 P idle:0
        6012 0 switch idle:0 R a:1";
    assert_eq!(ledgers(script)[0], "kworker/0:1:9 running 20/2 woken 2/1 other 5990/2");
    let rows = rows("timehist --state -t 9", script);
    assert!(rows[0].ends_with(" I") && rows[1].ends_with("4.992 0.002 0.010 P"), "{rows:?}");
}

#[test]
fn a_next_pid_that_looks_like_a_state_is_no_state() {
    // The low bits of these tids read as R, S and D, and each one's switch-out is missing.
    for tid in [4096, 4097, 4098] {
        let script = format!(
            "0    0 switch idle:0 R a:{tid}
             100  0 switch a:{tid} T b:5
             200  0 waking b:5 a:{tid}
             300  0 switch b:5 S a:{tid}
             8000 1 switch idle:0 R a:{tid}
             8100 1 switch a:{tid} Z idle:0"
        );
        let expected = format!("a:{tid} running 200/2 woken 100/1 other 100/1 discarded 1");
        assert_eq!(ledgers(&script)[1], expected);
    }
}

#[test]
fn either_kind_of_wakeup_will_do_and_none_is_owned_up_to() {
    let script = |wakeups: &str| {
        format!(
            "0 0 switch a:1 S b:2\n{wakeups}\n100 0 switch b:2 Z a:1\n110 0 switch a:1 Z idle:0"
        )
    };
    let a = |wakeups| ledgers(&script(wakeups)).remove(0);
    assert_eq!(a("60 0 wakeup b:2 a:1"), "a:1 running 10/2 woken 40/1 sleeping 60/1");
    assert_eq!(
        a("50 0 waking b:2 a:1\n60 0 wakeup b:2 a:1"),
        "a:1 running 10/2 woken 50/1 sleeping 50/1"
    );
    assert_eq!(a(""), "a:1 running 10/2 sleeping 100/1");
    assert!(run("analyze", trace(&script("")).path()).text().contains("No wakeups were recorded"));
}

/// `db` waits for a disk, and then behind two others on CPU 0, until CPU 1 takes it.
const STORY: &str = "
    0     0 switch idle:0 R db:10
    0     1 switch idle:0 R stuck:13
    1000  0 switch db:10 D hog:11
    2000  1 switch stuck:13 D idle:0
    4000  0 waking hog:11 db:10
    4001  0 iowait hog:11 db:10
    7000  0 switch hog:11 R cron:12 100
    8000  0 switch cron:12 Z hog:11
    8000  1 migrate idle:0 db:10 0 1
    8000  1 switch idle:0 R db:10
    10000 1 switch db:10 S idle:0";

#[test]
fn analyze_opens_with_the_worst_waits_and_their_culprits() {
    let expected = "
        Total time: 0.010000 s, from 100.000000 to 100.010000
        Longest waits for a CPU
            Time State Where CPU Task
            0.004000 Wakeup 100.004000 1 db[10]
                CPU held by hog[11] 75%, cron[12] 25%
                woken by hog[11]
            0.001000 Preempted 100.007000 0 hog[11]
                CPU held by cron[12] 100%
        Longest waits in uninterruptible sleep
            Time State Where CPU Task
            0.008000 Blocked 100.002000 1 stuck[13], still waiting at the end
            0.003000 I/O wait 100.001000 0 db[10]
                woken by hog[11]
        Idle time
            Time Share CPU
            0.000000 0.00% 0
            0.006000 60.00% 1
        Tasks by run time
            Time Share Task
            0.008000 80.00% hog[11]
            0.006000 60.00% (3 more)
        CPU 0
            Never idle
            Time Share Task
            0.008000 80.00% hog[11]
            0.002000 20.00% (2 more)
        CPU 1
            State Total Count Avg Longest Where
            Idle 0.006000 1 0.006000 0.006000 100.002000
            Time Share Task
            0.002000 20.00% db[10]
            0.002000 20.00% (1 more)
        Task db[10]
            Runtime: 0.003000 Migrations: 1
            State Total Count Avg Longest Where
            Wakeup 0.004000 1 0.004000 0.004000 100.004000
            I/O wait 0.003000 1 0.003000 0.003000 100.001000";
    let analysis = run("analyze --sort runqueue --limit 1", trace(STORY).path());
    assert_eq!(squeezed(analysis.text()), squeezed(expected));
}

#[test]
fn a_task_that_still_holds_the_cpu_is_blamed_when_another_cpu_ends_the_wait() {
    let script = "
        0    0 switch a:1 R hog:2
        900  1 migrate idle:0 a:1 0 1
        1000 1 switch idle:0 R a:1";
    let analysis = run("analyze", trace(script).path());
    assert!(analysis.text().contains("CPU held by hog[2] 90%, <idle> 10%"), "{}", analysis.text());
}

#[test]
fn tasks_and_cpus_can_be_selected() {
    let tids = |flags| -> Vec<_> {
        let tasks = run(&format!("analyze --json {flags}"), trace(STORY).path()).json("task");
        tasks.iter().map(|task| task["task"]["tid"].as_u64().unwrap()).collect()
    };
    assert_eq!(tids("--filter c*,h?g"), [11, 12]);
    assert_eq!(tids("-C 1 --sort tid"), [10, 13]);
    assert_eq!(tids("--sort blocked --limit 2"), [13, 10]);
    let moved = run("analyze --json -C 1 -t 10", trace(STORY).path()).json("task").remove(0);
    assert_eq!(moved["migrations"], 1);
    // Those who were not selected are still blamed.
    let wait = run("analyze --json -t 10", trace(STORY).path()).json("wait").remove(0);
    assert_eq!(wait["culprits"][0]["name"], "hog");
    assert_eq!(wait["culprits"][0]["seconds"], 0.003);
}

#[test]
fn timehist_shows_priorities_idle_periods_and_json() {
    let hog = rows("timehist --show-prio -t 11", STORY);
    assert_eq!(hog, ["100.007000 [0000] hog[11] 120->100 0.000 0.000 6.000"]);
    let idle = run("timehist -I -s --json", trace(STORY).path()).json("task");
    assert_eq!(
        (&idle[0]["task"]["name"], &idle[0]["total_ns"]),
        (&"stuck".into(), &6_000_000.into())
    );
    let selected = run("timehist -I -s --json -t 13", trace(STORY).path()).json("task");
    assert_eq!(selected[0]["total_ns"], 6_000_000);
    let last = run("timehist --json", trace(STORY).path()).json("switch").pop().unwrap();
    let times = ["wait_ns", "delay_ns", "run_ns"].map(|time| last[time].as_u64().unwrap());
    assert_eq!(times, [7_000_000, 4_000_000, 2_000_000]);
    assert!(rows("timehist -s", STORY).contains(&"CPU 0 idle for 0.000 msec ( 0.00%)".into()));
}

#[test]
fn names_stay_text() {
    let script = "0 0 switch idle:0 R \x1b[2J\"\\:1\n5 0 switch \x1b[2J\"\\:1 S idle:0";
    for line in ["timehist -S -n", "analyze"] {
        let text = run(line, trace(script).path()).text().to_owned();
        assert!(text.contains(r#"\x1b[2J"\[1]"#) && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn every_version_byte_order_and_word_size_gives_the_same_answers() {
    let script = busy_script();
    let expected = [
        "a:10 running 168/8 woken 71/8 sleeping 1599832/8",
        "b:11 running 224/16 woken 238/15 iowait 40/8 sleeping 1599568/8",
    ];
    assert_eq!(ledgers(&script)[..2], expected);
    let script = script + "1600100 1 lost 5\n1600100 1 switch b:11 S idle:0";
    let report = |shape: Shape| run("timehist -SwM", file_of(&shape.write(&script)).path());
    let plain = report(Shape::PLAIN);
    for shape in Shape::all() {
        let other = report(shape);
        assert_eq!((other.text(), &other.stderr), (plain.text(), &plain.stderr), "{shape:?}");
    }
}
