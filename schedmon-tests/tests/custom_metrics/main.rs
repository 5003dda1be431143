//! `schedmon serve -e`: selectors as metrics.

use std::fs;
use std::process::{Command, Stdio};

use schedmon_tests::{
    Daemon, Process, Prometheus, Schedstat, Scrape, binary, eventually, require, schedmon, workload,
};

/// So few that one ring holds them all, however late the daemon gets a CPU.
const CALLS: u64 = 4000;

/// Waits for [`Process::go`]. Gives the selector of its calls, up to the attributes.
fn caller(arguments: &[&str]) -> (Process, String) {
    let mut command = Command::new(binary("calls"));
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let process = Process::spawn(&mut command);
    let selector = format!("syscalls:sys_enter_fadvise64/common_pid=={}", process.pid());
    (process, selector)
}

/// A series with a key is absent until its first event. Every caller expects more than zero.
fn count(scrape: &Scrape, name: &str, labels: &[(&str, &str)]) -> u64 {
    let exists = scrape.samples.iter().any(|sample| sample.name == name);
    if exists { scrape.sum_or_zero(name, labels) as u64 } else { 0 }
}

fn lost(scrape: &Scrape, reason: &str) -> u64 {
    scrape.sum("schedmon_lost_events_total", &[("reason", reason)]) as u64
}

fn await_scrape(daemon: &Daemon, what: &str, wanted: impl Fn(&Scrape) -> bool) -> Scrape {
    eventually(what, || Some(daemon.scrape()).filter(&wanted))
}

#[test]
fn prometheus_scrapes_a_known_workload_s_counter_and_histogram() {
    require!(Root, Program("prometheus"));
    let (mut calls, event) = caller(&["advise", &CALLS.to_string()]);
    let selector = format!("{event}/alias=advice/key=fd/top-add=len/num=offset/");
    let daemon = Daemon::start(&["-e", &selector]);
    let [classic, native] =
        [false, true].map(|native| Prometheus::scraping(daemon.address(), native));
    calls.go();
    let offsets: u64 = (0..CALLS).sum();
    for (prometheus, query, expected) in [
        (&classic, "sum(schedmon_event_advice_total)", CALLS),
        (&classic, "schedmon_event_advice_total{key='1001'}", CALLS / 4),
        (&classic, "sum(schedmon_event_advice_len_total)", 3 * CALLS),
        (&classic, "sum(schedmon_event_advice_values_count)", CALLS),
        (&classic, "sum(schedmon_event_advice_values_sum)", offsets),
        (&classic, "sum(schedmon_event_advice_values_bucket{le=~'256(.0)?'})", 257),
        (&native, "sum(schedmon_event_advice_total)", CALLS),
        (&native, "histogram_count(sum(schedmon_event_advice_values))", CALLS),
        (&native, "histogram_sum(sum(schedmon_event_advice_values))", offsets),
        (&native, "histogram_fraction(128, 512, sum(schedmon_event_advice_values)) * 4000", 384),
    ] {
        prometheus.await_value(&format!("sum(schedmon_event_advice_total) >= {CALLS}"));
        assert_eq!(prometheus.await_value(query).round() as u64, expected, "{query}");
    }
}

#[test]
fn the_file_takes_selectors_and_labels_are_capped_and_faults_counted() {
    require!(Root);
    let (mut calls, event) = caller(&["advise", &CALLS.to_string()]);
    let config = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "[[event]]\nselector = '{event}/alias=wide/key=offset/'\n\
         [[event]]\nselector = '{event}/alias=share/top-by=(6/(fd-1000))/'\n"
    );
    fs::write(&config, text).unwrap();
    let daemon = Daemon::start(&["--config", config.path().to_str().unwrap()]);
    let before = daemon.scrape();
    assert_eq!(before.select("schedmon_event_share_total", &[]).count(), 1);
    calls.go();
    let scrape = await_scrape(&daemon, "every call", |scrape| {
        ["wide", "share"]
            .iter()
            .all(|name| count(scrape, &format!("schedmon_event_{name}_total"), &[]) == CALLS)
            && lost(scrape, "custom_value") == CALLS / 4
    });
    assert_eq!(scrape.select("schedmon_event_wide_total", &[]).count(), 257);
    assert_eq!(count(&scrape, "schedmon_event_wide_total", &[("key", "(other)")]), CALLS - 256);
    assert_eq!(
        count(&scrape, "schedmon_event_share_6_fd_1000_total", &[]),
        (6 + 3 + 2) * CALLS / 4
    );
    assert!(daemon.log().contains("division by zero"));
}

#[test]
fn a_hostile_name_stays_a_label() {
    require!(Root);
    let mut sleeper = workload("a\"\\\n\u{1b}", &["sleep", "3", "1000"]);
    let selector = format!("sched:sched_switch/prev_pid=={}/comm=prev_comm/", sleeper.pid());
    let daemon = Daemon::start(&["-e", &selector]);
    sleeper.go();
    await_scrape(&daemon, "its switches", |scrape| {
        count(scrape, "schedmon_event_sched_switch_total", &[("comm", r#"a"\\x0a\x1b"#)]) >= 3
    });
}

#[test]
#[ignore = "slow: it is a flood of events"]
fn a_flood_is_shed_and_counted_while_the_scheduler_s_metrics_stay_exact() {
    require!(Root);
    let (mut calls, event) = caller(&["flood"]);
    let daemon = Daemon::start(&["-e", &format!("{event}/alias=flood/")]);
    let mut sleeper = workload("flood-witness", &["sleep", "200", "1000"]);
    let (before, kernel_before) = (daemon.scrape(), Schedstat::of(sleeper.pid()));
    calls.go();
    sleeper.go();
    assert_eq!(sleeper.read_line(), "done");
    sleeper.await_state('S');
    let runs = Schedstat::of(sleeper.pid()).since(kernel_before).runs as u64;
    await_scrape(&daemon, "events to be shed", |scrape| lost(scrape, "custom_shed") > 0);
    calls.go();
    let made: u64 = calls.read_line().parse().unwrap();
    await_scrape(&daemon, "every event to be counted or shed", |scrape| {
        count(scrape, "schedmon_event_flood_total", &[]) + lost(scrape, "custom_shed") == made
    });
    await_scrape(&daemon, "the witness's runs", |scrape| {
        let labels = [("process", "flood-witness"), ("state", "running")];
        count(&scrape.since(&before), "schedmon_state_duration_seconds_count", &labels) == runs
    });
}

#[test]
#[ignore = "slow: it is a flood of events"]
fn a_flood_of_one_metric_costs_another_no_event() {
    require!(Root);
    let (mut flood, flooding) = caller(&["flood"]);
    let (mut calls, steady) = caller(&["sleep", "1000", "500"]);
    let daemon = Daemon::start(&["-e", &format!("{flooding}/alias=flood/,{steady}/alias=steady/")]);
    flood.go();
    await_scrape(&daemon, "events to be shed", |scrape| lost(scrape, "custom_shed") > 0);
    calls.go();
    await_scrape(&daemon, "every steady call", |scrape| {
        count(scrape, "schedmon_event_steady_total", &[]) == 1000
    });
    let log = daemon.log();
    assert!(log.contains("schedmon_event_flood_total is shedding") && !log.contains("steady"));
}

#[test]
fn the_rings_of_several_metrics_shrink_to_what_may_be_locked() {
    require!(Root, Program("prlimit"), Program("setpriv"));
    let (mut calls, event) = caller(&["advise", "100"]);
    let names = ["one", "two", "three"];
    let mut limited = Command::new("prlimit");
    limited
        .args(["--memlock=65536", "setpriv", "--bounding-set=-ipc_lock"])
        .arg(binary("schedmon"));
    let daemon = Daemon::start_with(limited.args(names.map(|it| format!("-e{event}/alias={it}/"))));
    calls.go();
    await_scrape(&daemon, "every call", |scrape| {
        names.iter().all(|name| count(scrape, &format!("schedmon_event_{name}_total"), &[]) == 100)
    });
}

#[test]
fn without_selectors_there_is_no_thread_and_no_perf_event() {
    require!(Root);
    let costs = |flags: &[&str]| {
        let daemon = Daemon::start(flags);
        let process = procfs::process::Process::new(daemon.process.pid() as i32).unwrap();
        let mut names = process.tasks().unwrap().flatten().filter_map(|task| task.stat().ok());
        let mut files = process.fd().unwrap().flatten();
        [
            names.any(|stat| stat.comm == "custom-metrics"),
            files.any(|file| format!("{:?}", file.target).contains("perf_event")),
        ]
    };
    assert_eq!(costs(&["-e", "sched:sched_process_exec"]), [true; 2]);
    assert_eq!(costs(&[]), [false; 2]);
}

#[test]
fn bad_selectors_are_refused_at_start() {
    require!(Root);
    for (selector, expected) in [
        ("sched:sched_switch//alias=my-switches/", "only ASCII letters, digits and `_`"),
        (
            "sched:sched_switch//alias=x/,sched:sched_wakeup//alias=x/",
            "two metrics would be named schedmon_event_x;",
        ),
        ("sched:sched_switch//push=9000/", "serve has no use for `push`"),
        ("sched:sched_switch//pull=9000/", "serve has no use for `pull`"),
        ("sched:sched_switch//vm=guest/", "serve has no use for `vm`"),
        ("sched:sched_swich", "did you mean `sched:sched_switch`?"),
        ("sched:sched_switch//key=prev_pdi/", "did you mean `prev_pid`?"),
    ] {
        let mut command = schedmon();
        command
            .args(["serve", "--web.listen-address=127.0.0.1:0", "-e", selector])
            .stderr(Stdio::piped());
        let mut daemon = Process::spawn(&mut command);
        assert_eq!(daemon.wait().code(), Some(2), "{selector}");
        let stderr = std::io::read_to_string(daemon.child.stderr.take().unwrap()).unwrap();
        assert!(stderr.contains(expected), "{stderr}");
    }
}
