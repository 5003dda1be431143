//! A build host: 20 new names and cgroups a second, beside a few steady services.
//!
//! Memory and series should level off, the services should keep their names, and so should one
//! that starts late.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use schedmon_tests::{Cgroup, Daemon, Process, Scrape, workload};

use super::Args;

const JOBS_PER_SECOND: u32 = 20;
const SERVICES: usize = 4;
const SCRAPE_SECONDS: u32 = 15;
const TIME: &str = "schedmon_state_seconds_total";

/// It works for a twentieth of the time, in a cgroup of its own.
struct Service {
    name: String,
    _process: Process,
    cgroup: Cgroup,
}

impl Service {
    fn start(parent: &Cgroup, name: String) -> Self {
        let cgroup = parent.child(&format!("{name}.service"));
        let mut process = workload(&name, &["duty", "500", "9500"]);
        cgroup.add(process.pid());
        process.go();
        Self { name, _process: process, cgroup }
    }

    fn has_run_by_name(&self, grown: &Scrape) -> bool {
        let labels =
            [("cgroup", &*self.cgroup.path), ("process", &self.name), ("state", "running")];
        grown.sum_or_zero(TIME, &labels) > 0.0
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (daemon, parent) = (Daemon::start(&[]), Cgroup::new("churn"));
    let steady: Vec<_> =
        (0..SERVICES).map(|number| Service::start(&parent, format!("steady-{number}"))).collect();
    let (start, mut previous, mut jobs, mut unnamed) = (Instant::now(), daemon.scrape(), 0, 0);
    println!(
        "seconds  jobs  resident MB  series  groups  steady named  newcomer  groups/node  lost"
    );
    for turn in 0..args.minutes.unwrap_or(7) * 60 / SCRAPE_SECONDS {
        let newcomer = Service::start(&parent, format!("late-{turn}"));
        for _ in 0..SCRAPE_SECONDS * JOBS_PER_SECOND {
            jobs += 1;
            run_job(&parent, jobs)?;
            let due = Duration::from_secs(1) * jobs / JOBS_PER_SECOND;
            thread::sleep(due.saturating_sub(start.elapsed()));
        }
        let scrape = daemon.scrape();
        let grown = scrape.since(&previous);
        let named = steady.iter().filter(|service| service.has_run_by_name(&grown)).count();
        let is_named = newcomer.has_run_by_name(&grown);
        unnamed += SERVICES - named + usize::from(!is_named);
        // A group that comes and goes between two scrapes would take its time out of this sum.
        let accounted =
            grown.sum(TIME, &[]) + grown.sum("schedmon_unattributed_seconds_total", &[]);
        println!(
            "{:7.0} {jobs:5} {:12.1} {:7} {:7} {named:8} of {SERVICES} {:>9} {:12.4} {:5}",
            start.elapsed().as_secs_f64(),
            daemon.resident() as f64 / 1e6,
            scrape.samples.len(),
            scrape.sum("schedmon_groups", &[]),
            if is_named { "named" } else { "UNNAMED" },
            accounted / grown.sum("schedmon_node_state_seconds_total", &[]),
            scrape.sum("schedmon_lost_events_total", &[]),
        );
        previous = scrape;
    }
    println!("a service went without its name {unnamed} times");
    Ok(())
}

fn run_job(parent: &Cgroup, number: u32) -> Result<()> {
    let name = format!("job-{number}");
    let cgroup = parent.child(&name);
    let mut job = workload(&name, &["sleep", "5", "1000"]);
    cgroup.add(job.pid());
    job.go();
    ensure!(job.read_line() == "done", "{name} failed");
    Ok(())
}
