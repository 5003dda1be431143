//! The daemon's memory, CPU time and scrape time as threads and cgroups multiply.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use procfs::Current;
use schedmon_tests::{Cgroup, Daemon, Process, eventually, http, workload};

use super::per_switch::{Meter, cpu_time, descriptors, names};
use super::{median, switch};

const RING: Option<u64> = Some(27);
const TASK_STORAGE: Option<u64> = Some(29);
const MEGABYTE: f64 = 1e6;
const MEBIBYTE: f64 = 1024.0 * 1024.0;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
const TEXT: &str = "application/openmetrics-text";
const PROTOBUF: &str = "application/vnd.google.protobuf;encoding=delimited";

/// Threads that each wake every two seconds, so that every record has changed at every scrape.
pub struct Crowd {
    _processes: Vec<Process>,
    _cgroups: Vec<Cgroup>,
    _parent: Cgroup,
}

impl Crowd {
    pub fn start(threads: usize, groups: usize) -> Self {
        let parent = Cgroup::new("crowd");
        let cgroups: Vec<Cgroup> =
            (0..groups).map(|number| parent.child(&format!("workload-{number}"))).collect();
        let workers = (threads / groups - 1).to_string();
        let start = |cgroup: &Cgroup| {
            let mut process = workload("crowd", &["threads", &workers, "100000", "2000000"]);
            cgroup.add(process.pid());
            process.go();
            process
        };
        let processes: Vec<Process> = cgroups.iter().map(start).collect();
        for process in &processes {
            let tasks = format!("/proc/{}/task", process.pid());
            eventually("the threads", || {
                (fs::read_dir(&tasks).ok()?.count() == threads / groups).then_some(())
            });
        }
        Self { _processes: processes, _cgroups: cgroups, _parent: parent }
    }
}

pub fn run() -> Result<()> {
    let starts = (0..5).map(|_| timed(|| Daemon::start(&[])).0).collect();
    println!("attached and ready: {:.0} ms", median(starts) * 1e3);
    with_crowd(1000, 100)?;
    with_crowd(10_000, 500)
}

fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let outcome = work();
    (start.elapsed().as_secs_f64(), outcome)
}

/// As Prometheus asks.
fn scrape(daemon: &Daemon, accept: &str) -> Result<usize> {
    let request = http()
        .get(format!("{}/metrics", daemon.url))
        .header("Accept", accept)
        .header("Accept-Encoding", "gzip");
    Ok(request.call()?.body_mut().read_to_vec()?.len())
}

fn with_crowd(threads: usize, groups: usize) -> Result<()> {
    let _crowd = Crowd::start(threads, groups);
    // Records of earlier daemons are freed after a grace period.
    thread::sleep(Duration::from_secs(3));
    let slab = procfs::Meminfo::current()?.slab;
    let (ready, daemon) = timed(|| Daemon::start(&["--max-groups", "600"]));
    let records = procfs::Meminfo::current()?.slab as f64 - slab as f64;
    println!("{threads} threads in {groups} groups, ready in {:.0} ms", ready * 1e3);

    for (name, accept) in [("text", TEXT), ("protobuf", PROTOBUF)] {
        let mut times = Vec::new();
        for _ in 0..3 {
            thread::sleep(Duration::from_secs(2));
            let (seconds, outcome) = timed(|| scrape(&daemon, accept));
            times.push(outcome.map(|_| seconds)?);
        }
        println!("  a scrape, {name} with gzip: {:.1} ms", median(times) * 1e3);
    }
    let (start, used) = (Instant::now(), cpu_time(daemon.process.pid())?);
    for _ in 0..2 {
        thread::sleep(SCRAPE_INTERVAL);
        scrape(&daemon, TEXT)?;
    }
    let share = (cpu_time(daemon.process.pid())? - used) / start.elapsed().as_secs_f64();
    println!("  scraped every 15 s: {:.2} % of a CPU", share * 100.0);
    let status = procfs::process::Process::new(daemon.process.pid() as i32)?.status()?;
    let [anonymous, peak] = [status.rssanon, status.vmhwm].map(|kib| kib.unwrap_or(0) * 1024);
    let [resident, anonymous, rings, peak] =
        [daemon.resident(), anonymous, map_bytes(&daemon, RING, "max_entries:")?, peak]
            .map(|bytes| bytes as f64 / MEGABYTE);
    println!(
        "  resident: {resident:.1} MB, of which {anonymous:.1} are anonymous and {rings:.1} count \
         the rings twice; at the peak {peak:.1} MB"
    );
    let last = daemon.scrape();
    println!("  {} series in {} groups", last.samples.len(), last.sum("schedmon_groups", &[]));
    println!("  {} threads collide", last.sum("schedmon_colliding_threads", &[]));
    print_kernel_memory(&daemon, records, last.sum("schedmon_threads", &[]))
}

/// Task storage is in the `slab` that the daemon's start took. Rings and logs do not grow with the
/// threads; every other map is charged to them, however empty it is.
fn print_kernel_memory(daemon: &Daemon, slab: f64, threads: f64) -> Result<()> {
    let (names, mut maps) = (names("map")?, BTreeMap::new());
    for info in descriptors(daemon.process.pid())? {
        if let Some((id, bytes)) = info.field("map_id:").zip(info.field("memlock:"))
            && info.field("map_type:") != TASK_STORAGE
        {
            let is_log =
                info.field("map_type:") == RING || names[&id].to_lowercase().contains("log");
            maps.insert(id, (is_log, bytes as f64));
        }
    }
    let sum = |logs| maps.values().filter(|map| map.0 == logs).map(|map| map.1).sum::<f64>();
    let [all, slab, tables] =
        [slab + sum(false), slab, sum(false)].map(|bytes| bytes / threads / 1024.0);
    println!(
        "  kernel: {all:.2} KiB a thread ({slab:.2} in slab, {tables:.2} in tables), \
         and {:.1} MiB of logs and rings",
        sum(true) / MEBIBYTE
    );
    let large = maps.iter().filter(|(_, map)| map.1 > 0.05 * MEBIBYTE);
    let large = large.map(|(id, map)| format!("{} {:.1}", names[id], map.1 / MEBIBYTE));
    println!("  maps in MiB: {}", large.collect::<Vec<_>>().join(", "));
    Ok(())
}

/// What the kernel says that the daemon's maps take. Only some kernels count task storage's values.
pub fn map_memory(daemon: &Daemon) -> Result<u64> {
    map_bytes(daemon, None, "memlock:")
}

/// The sum of a field over the daemon's maps of one type, or of any.
fn map_bytes(daemon: &Daemon, map_type: Option<u64>, field: &str) -> Result<u64> {
    let mut maps = HashMap::new();
    for info in descriptors(daemon.process.pid())? {
        if map_type.is_none_or(|wanted| info.field("map_type:") == Some(wanted)) {
            maps.extend(info.field("map_id:").zip(info.field(field)));
        }
    }
    Ok(maps.values().sum())
}

pub fn with_dead_cgroups() -> Result<()> {
    let (daemon, parent) = (Daemon::start(&[]), Cgroup::new("dead"));
    println!("cgroups made and removed");
    for made in 1..=4000 {
        let cgroup = parent.child(&format!("job-{made}"));
        cgroup.add(workload("job", &["spin"]).pid());
        if made % 1000 == 0 {
            let series = daemon.scrape().samples.len();
            println!(
                "  {made}: {series} series, {:.1} MB resident",
                daemon.resident() as f64 / MEGABYTE
            );
        }
    }
    let meter = Meter::start()?;
    let five = |pid| (0..5).map(|_| meter.per_switch(pid)).collect::<Result<_>>().map(median);
    let ours = five(daemon.process.pid())?;
    drop(daemon);
    let theirs = five(switch::runqlat().pid())?;
    println!("  afterwards, eBPF time a switch: {ours:.0} ns, {:.2} x runqlat's", ours / theirs);
    Ok(())
}
