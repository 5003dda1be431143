//! Runs each test in a process of its own: first those that may share the machine, then the rest.
//!
//! `cargo test` runs one suite after another, so their idle waits could not overlap. cargo-nextest
//! could do this, but takes longer to install than the quick tier takes to run.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use super::suite::Suite;
use super::{Args, side_by_side};
use crate::shell::as_root;

pub struct Job {
    pub suite: Suite,
    pub tests: Vec<String>,
}

struct Outcome {
    job: Job,
    seconds: f64,
    passed: bool,
    skipped: bool,
}

pub fn run(jobs: Vec<Job>, args: &Args) -> Result<()> {
    let rank = |job: &Job| side_by_side::rank(&job.title(), args.slow);
    let (mut shared, alone): (Vec<_>, _) = jobs.into_iter().partition(|job| rank(job).is_some());
    shared.sort_by_key(rank);
    let start = Instant::now();
    let mut outcomes = run_queue(shared, side_by_side::width(args.slow), args)?;
    let together = start.elapsed().as_secs_f64();
    outcomes.extend(run_queue(alone, 1, args)?);

    print_suites(&outcomes);
    println!(
        "{together:.0} s side by side, then {:.0} s one at a time",
        start.elapsed().as_secs_f64() - together
    );
    let titles = |keep: fn(&Outcome) -> bool| -> String {
        let kept = outcomes.iter().filter(|outcome| keep(outcome));
        kept.flat_map(|outcome| ["\n  ".into(), outcome.job.title()]).collect()
    };
    let (skipped, failed) = (titles(|it| it.skipped), titles(|it| !it.passed));
    if !skipped.is_empty() {
        println!("*** SKIPPED, since this machine lacks what they need ***{skipped}");
    }
    ensure!(failed.is_empty(), "these tests failed:{failed}");
    Ok(())
}

/// Starts the jobs in order, and keeps `width` of them running.
fn run_queue(jobs: Vec<Job>, width: usize, args: &Args) -> Result<Vec<Outcome>> {
    let queue = Mutex::new(jobs.into_iter());
    let next = || queue.lock().unwrap().next();
    let work = || std::iter::from_fn(next).map(|job| job.run(args)).collect::<Vec<_>>();
    thread::scope(|scope| {
        let workers: Vec<_> = (0..width).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    })
}

fn print_suites(outcomes: &[Outcome]) {
    let mut suites: BTreeMap<&str, (usize, f64)> = BTreeMap::new();
    for Outcome { job, seconds, .. } in outcomes {
        let suite = suites.entry(&job.suite.name).or_default();
        *suite = (suite.0 + job.tests.len(), suite.1 + seconds);
    }
    println!("\nsuite             tests  seconds");
    for (name, (tests, seconds)) in suites {
        println!("{name:<16} {tests:6} {seconds:8.1}");
    }
}

impl Job {
    /// Such as `daemon states::a_yield_is_a_preemption`.
    fn title(&self) -> String {
        match &self.tests[..] {
            [test] => format!("{} {test}", self.suite.name),
            tests => format!("{} ({} unit tests)", self.suite.name, tests.len()),
        }
    }

    fn run(self, args: &Args) -> Result<Outcome> {
        // A file and not a pipe, which a child that outlives a failed test would hold open.
        let log = NamedTempFile::new()?;
        let start = Instant::now();
        let status = as_root("timeout")
            .args(["--foreground", "--verbose", if args.slow { "20m" } else { "3m" }])
            .arg(&self.suite.program)
            .args(["--include-ignored", "--exact", "--no-capture"])
            .args(&self.tests)
            .env("SCHEDMON_CACHE", schedmon_tests::cache())
            .current_dir(&self.suite.folder)
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .status()?;
        let seconds = start.elapsed().as_secs_f64();
        let output = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        let passed = status.success() && output.contains(&format!(" {} passed;", self.tests.len()));
        let skipped = output.contains("*** SKIPPED");
        let verdict = match (passed, skipped) {
            (false, _) => "FAILED",
            (true, true) => "SKIPPED",
            (true, false) => "ok",
        };
        let details = if verdict != "ok" || args.show_output { &output } else { "" };
        print!("{verdict:<7} {seconds:6.1} s  {}\n{details}", self.title());
        Ok(Outcome { job: self, seconds, passed, skipped })
    }
}
