//! Each kind of wait lands in its state and its bucket.

use std::io::Write;
use std::time::Instant;

use nix::sys::signal::Signal;
use schedmon_tests::{
    Daemon, Schedstat, Scrape, assert_within, eventually, pin_to, require, vm, workload,
};

use crate::*;

/// The intervals that are longer than `above` and at most `up_to`, both classic bounds.
fn between(scrape: &Scrape, thread: &str, state: &str, above: f64, up_to: f64) -> f64 {
    let labels = [("thread", thread), ("state", state)];
    let at_most = |bound: f64| {
        let mut buckets = scrape.select(BUCKET, &labels);
        buckets.find(|bucket| bucket.label("le").parse() == Ok(bound)).unwrap().value
    };
    at_most(up_to) - at_most(above)
}

pub fn three_busy_tasks_agree_with_schedstat(daemon: &Daemon) {
    let names = ["busy-a", "busy-b", "busy-c"];
    let mut tasks = names.map(|name| spinner(name, 0));
    // From Linux 6.12 a sleeper may linger on its run queue, and schedstat takes the rest of the
    // sleep for a wait if it is moved then. So the sleep in which they were pinned ends first.
    race(&mut tasks, 200);
    let (before, kernel_before) =
        (daemon.scrape(), tasks.each_ref().map(|task| Schedstat::of(task.pid())));
    for task in &tasks {
        task.signal(Signal::SIGCONT);
    }
    pause(3000);
    tasks.iter().for_each(Process::stop);
    let grown = daemon.scrape().since(&before);
    for ((name, task), kernel_before) in names.iter().zip(&tasks).zip(kernel_before) {
        let kernel = Schedstat::of(task.pid()).since(kernel_before);
        assert!(kernel.waiting > 1.0, "{kernel:?}");
        assert_within(
            "run-queue wait",
            grown.sum_states(SUM, &[("thread", name)], &RUNQUEUE),
            kernel.waiting,
            0.01,
        );
        assert_within("runs", of(&grown, COUNT, name, "running"), kernel.runs, 0.0);
    }
}

#[test]
fn run_queue_wait_and_runs_agree_with_schedstat() {
    require!(Root);
    three_busy_tasks_agree_with_schedstat(&watching("busy-*"));
}

#[test]
fn timed_sleeps_land_in_their_bucket() {
    require!(Root);
    let daemon = watching("napper");
    let mut napper = workload("napper", &["sleep", "10", "70000"]);
    // Its first sleep, until it is let go, must end in another bucket.
    pause(300);
    let grown = during(&daemon, &mut napper);
    assert_within("sleeps", of(&grown, COUNT, "napper", "sleeping"), 11.0, 0.0);
    assert_within(
        "sleeps of 70 ms",
        between(&grown, "napper", "sleeping", 0.0625, 0.25),
        10.0,
        0.0,
    );
    assert_within("wakeups", of(&grown, COUNT, "napper", "woken"), 11.0, 0.0);
}

/// 4.5 s is past 2³² ns, and D is the only state that a test can hold a task in without I/O.
#[test]
fn a_long_wait_in_d_shows_while_it_lasts_and_then_in_its_bucket() {
    require!(Root);
    let daemon = watching("long-in-d");
    let mut stuck = workload("long-in-d", &["vfork", "4500000"]);
    stuck.go();
    stuck.await_state('D');
    let open = |scrape: &Scrape| {
        [TIME, "schedmon_longest_open_seconds"]
            .map(|metric| of(scrape, metric, "long-in-d", "blocked"))
    };
    let (started, first, first_done) = (Instant::now(), daemon.scrape(), Instant::now());
    pause(1000);
    let (shortest, second, longest) = (first_done.elapsed(), daemon.scrape(), started.elapsed());
    for (before, after) in open(&first).into_iter().zip(open(&second)) {
        assert!(
            (shortest.as_secs_f64()..longest.as_secs_f64()).contains(&(after - before)),
            "{before} to {after}"
        );
    }
    assert_within(
        "blocked threads",
        of(&second, "schedmon_threads", "long-in-d", "blocked"),
        1.0,
        0.0,
    );
    assert!(of(&second, SUM, "long-in-d", "blocked") < 0.5);

    assert_eq!(stuck.read_line(), "done");
    let last = daemon.scrape();
    assert_within("waits over 4 s", between(&last, "long-in-d", "blocked", 4.0, 16.0), 1.0, 0.0);
    assert_within(
        "blocked time",
        of(&last, TIME, "long-in-d", "blocked"),
        of(&last, SUM, "long-in-d", "blocked"),
        1e-4,
    );
    assert_eq!(last.select("schedmon_longest_open_seconds", &[("state", "blocked")]).count(), 0);
}

#[test]
fn direct_io_is_iowait() {
    require!(Root);
    let mut file = tempfile::NamedTempFile::new_in(if vm::is_guest() {
        "/tmp"
    } else {
        env!("CARGO_TARGET_TMPDIR")
    })
    .unwrap();
    file.write_all(&vec![7; 1 << 20]).unwrap();
    file.as_file().sync_all().unwrap();
    let path = if vm::is_guest() { "/dev/vda" } else { file.path().to_str().unwrap() };
    let daemon = watching("reader");
    let mut reader = workload("reader", &["direct-read", "200", path]);
    let switches = |task: &Process| {
        procfs::process::Process::new(task.pid() as i32)
            .unwrap()
            .status()
            .unwrap()
            .voluntary_ctxt_switches
            .unwrap()
    };
    let before = switches(&reader);
    let grown = during(&daemon, &mut reader);
    // The kernel counts each sleep, the last one on stdin too. A read that is over at once has none.
    let waits = (switches(&reader) - before - 1) as f64;
    assert!(waits > 20.0, "the disk is too fast to test with");
    assert_within("waits for I/O", of(&grown, COUNT, "reader", "iowait"), waits, 0.02);
    assert_within("sleeps", of(&grown, COUNT, "reader", "sleeping"), 1.0, 0.0);
}

#[test]
fn a_stopped_task_is_other() {
    require!(Root);
    let daemon = watching("halted");
    let mut halted = [spinner("halted", 0)];
    let started = Instant::now();
    race(&mut halted, 0);
    let stopped = Instant::now();
    pause(500);
    let (shortest, scrape) = (stopped.elapsed(), daemon.scrape());
    let other = of(&scrape, TIME, "halted", "other");
    assert!((shortest.as_secs_f64()..started.elapsed().as_secs_f64()).contains(&other), "{other}");
    halted[0].signal(Signal::SIGCONT);
    eventually("it to leave the state", || {
        (of(&daemon.scrape(), "schedmon_threads", "halted", "other") == 0.0).then_some(())
    });
}

#[test]
fn a_yield_is_a_preemption() {
    require!(Root);
    let daemon = watching("yielder");
    let mut yielders = [(); 2].map(|()| workload("yielder", &["yield", "20000"]));
    let involuntary = |tasks: &[Process]| -> u64 {
        let status = |task: &Process| {
            procfs::process::Process::new(task.pid() as i32).unwrap().status().unwrap()
        };
        tasks.iter().map(|task| status(task).nonvoluntary_ctxt_switches.unwrap()).sum()
    };
    for yielder in &yielders {
        pin_to(yielder.pid(), 0);
    }
    let (before, kernel_before) = (daemon.scrape(), involuntary(&yielders));
    yielders.iter_mut().for_each(Process::go);
    for yielder in &mut yielders {
        assert_eq!(yielder.read_line(), "done");
        yielder.await_state('S');
    }
    let (grown, kernel) =
        (daemon.scrape().since(&before), (involuntary(&yielders) - kernel_before) as f64);
    assert!(kernel > 100.0, "{kernel}");
    assert_within("preemptions", of(&grown, COUNT, "yielder", "preempted"), kernel, 0.0);
    assert_within("sleeps", of(&grown, COUNT, "yielder", "sleeping"), 2.0, 0.0);
}

/// Sleeps of a microsecond often end before they begin, and hogs preempt the task between setting
/// its state and leaving the CPU. Neither may be booked as a sleep, or start a wait.
#[test]
fn only_real_sleeps_count_as_sleeps() {
    require!(Root);
    let daemon = watching("flicker");
    let (mut flicker, mut hog) =
        (workload("flicker", &["sleep", "20000", "1"]), workload("hog", &["duty", "200", "100"]));
    pin_to(flicker.pid(), 0);
    pin_to(hog.pid(), 0);
    std::fs::write(format!("/proc/{}/timerslack_ns", flicker.pid()), "1").unwrap();
    hog.go();
    let status = procfs::process::Process::new(flicker.pid() as i32).unwrap();
    let (before, runs) = (status.status().unwrap(), Schedstat::of(flicker.pid()));
    let grown = during(&daemon, &mut flicker);
    let (after, runs) = (status.status().unwrap(), Schedstat::of(flicker.pid()).since(runs).runs);
    let slept =
        (after.voluntary_ctxt_switches.unwrap() - before.voluntary_ctxt_switches.unwrap()) as f64;
    let asleep =
        grown.sum_states(COUNT, &[("thread", "flicker")], &["sleeping", "blocked", "iowait"]);
    assert_within("sleeps", asleep, slept, 0.0);
    assert_within("wakeups", of(&grown, COUNT, "flicker", "woken"), slept, 0.0);
    assert_within("runs", of(&grown, COUNT, "flicker", "running"), runs, 0.0);
}

#[test]
fn a_wait_belongs_to_the_waiter_and_not_to_the_task_that_it_replaces() {
    require!(Root);
    let mut meek = spinner("meek", 0);
    let mut hog = spinner("hog", 0);
    // SAFETY: it only sets a number.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, meek.pid(), 19) }, 0);
    let daemon = Daemon::start(&["--group-by", "tid", "-p", &meek.pid().to_string()]);
    let kernel = Schedstat::of(meek.pid());
    hog.go();
    meek.go();
    pause(1500);
    hog.stop();
    meek.stop();
    let (scrape, kernel) = (daemon.scrape(), Schedstat::of(meek.pid()).since(kernel));
    let tid = meek.pid().to_string();
    assert!(scrape.select(TIME, &[]).all(|sample| sample.label("tid") == tid));
    assert_within("its wait", scrape.sum_states(SUM, &[], &RUNQUEUE), kernel.waiting, 0.01);
    assert_within("its runs", scrape.sum_states(COUNT, &[], &["running"]), kernel.runs, 0.0);
}

#[test]
fn idle_tasks_are_no_tasks() {
    require!(Root);
    let started = Instant::now();
    let daemon = Daemon::start(&["--group-by", "tid", "--max-groups", "10000"]);
    pause(1000);
    let scrape = daemon.scrape();
    let elapsed = started.elapsed().as_secs_f64();
    assert_eq!(scrape.select(TIME, &[("tid", "0")]).count(), 0);
    assert!(scrape.select(TIME, &[]).all(|sample| sample.value < elapsed));
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    assert!(scrape.sum(NODE_TIME, &[("state", "running")]) < cpus * elapsed);
}

#[test]
fn migrations_agree_with_the_moves_that_were_made() {
    require!(Root);
    let daemon = watching("nomad");
    let mut nomad = spinner("nomad", 0);
    nomad.go();
    let run_a_little = |pid| {
        let before = Schedstat::of(pid).running;
        eventually("it to run", || (Schedstat::of(pid).running > before + 0.02).then_some(()));
    };
    run_a_little(nomad.pid());
    let before = daemon.scrape();
    for cpu in [1, 0, 1, 0, 1] {
        pin_to(nomad.pid(), cpu);
        run_a_little(nomad.pid());
    }
    assert_within(
        "migrations",
        daemon.scrape().since(&before).sum("schedmon_migrations_total", &[]),
        5.0,
        0.0,
    );
}
