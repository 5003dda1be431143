//! All that the daemon costs per context switch, beside all that runqlat costs.
//!
//! A tool's cost is the net time of its eBPF programs plus the CPU time of its process. The daemon
//! may put work off until it is asked, so each round ends with a scrape. A second scrape follows at
//! once and shows what scraping costs in itself, and only that much is left out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nix::sys::signal::Signal;
use schedmon_tests::{Daemon, Process, Scrape, schedmon};

use super::per_switch::{Meter, cpu_time, start_attached};
use super::workloads::{Started, Workload};
use super::{Args, median};

/// One round of one tool. The costs are nanoseconds a switch.
#[derive(Default)]
struct Round {
    programs: BTreeMap<String, f64>,
    process: f64,
    /// The part of `process` that was put off until the closing scrape.
    deferred: f64,
    switches: f64,
    scrape_seconds: f64,
    lost: BTreeMap<String, f64>,
    colliding: Option<f64>,
}

impl Round {
    fn kernel(&self) -> f64 {
        self.programs.values().sum()
    }

    fn total(&self) -> f64 {
        self.kernel() + self.process
    }
}

pub fn runqlat() -> Process {
    start_attached(Command::new("runqlat").arg("3600"))
}

pub fn run(args: &Args) -> Result<()> {
    let mut binaries = vec![PathBuf::from(schedmon().get_program())];
    binaries.extend(args.beside.iter().cloned());
    let chosen =
        if args.workloads.is_empty() { Workload::value_variants() } else { &args.workloads };
    let costed: Vec<_> = chosen.iter().filter(|&&it| it != Workload::RedisRate).collect();
    if !costed.is_empty() {
        let meter = Meter::start()?;
        println!(
            "ns a switch, net of {:.0} ns a run for the statistics; medians of {}",
            meter.empty_run, args.rounds
        );
        for &workload in costed {
            compare_costs(&meter, workload, &binaries, args.rounds)?;
        }
    }
    // The statistics are off again here, as they would slow Redis down.
    if chosen.contains(&Workload::RedisRate) {
        compare_rates(&binaries, args.rounds)?;
    }
    Ok(())
}

/// Runs `work` beside a daemon, and then ends the daemon as its users would.
fn with_daemon<T>(
    binary: &Path,
    workload: Workload,
    work: impl FnOnce(&Daemon) -> Result<T>,
) -> Result<T> {
    let mut daemon = Daemon::start_with(Command::new(binary).envs(workload.daemon_variables()));
    let outcome = work(&daemon);
    daemon.process.signal(Signal::SIGTERM);
    ensure!(daemon.process.wait().success(), "the daemon failed: {}", daemon.log());
    outcome
}

fn compare_costs(
    meter: &Meter,
    workload: Workload,
    binaries: &[PathBuf],
    rounds: u32,
) -> Result<()> {
    let started = workload.start()?;
    let mut peer = Vec::new();
    let mut ours: Vec<Vec<Round>> = binaries.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        peer.push(measure(meter, runqlat().pid(), &started, || ())?);
        for (binary, rounds) in binaries.iter().zip(&mut ours) {
            let round = |daemon: &Daemon| measure_daemon(meter, daemon, &started);
            rounds.push(with_daemon(binary, workload, round)?);
        }
    }
    let name = workload.to_possible_value().map(|value| value.get_name().to_owned());
    let switches = median_of(&peer, |round| round.switches);
    let title = format!("{}, {switches:.0} switches a round", name.unwrap_or_default());
    println!("\n{title:<36}   eBPF + process =  total  ratio");
    print_costs("runqlat", &peer, &peer);
    for (binary, rounds) in binaries.iter().zip(&ours) {
        print_costs(&name_of(binary), rounds, &peer);
        print_remarks(rounds);
    }
    Ok(())
}

/// `catch_up` makes the tool finish the work that the round has caused.
fn measure(meter: &Meter, pid: u32, work: &Started, catch_up: impl FnOnce()) -> Result<Round> {
    let mut before = 0.0;
    let (programs, switches) = meter.measure_each(pid, || {
        before = cpu_time(pid)?;
        work.run()
    })?;
    let at_end = cpu_time(pid)?;
    catch_up();
    let after = cpu_time(pid)?;
    Ok(Round {
        process: (after - before) * 1e9 / switches,
        deferred: (after - at_end) * 1e9 / switches,
        programs: programs.into_iter().map(|(name, nanos)| (name, nanos / switches)).collect(),
        switches,
        ..Round::default()
    })
}

fn measure_daemon(meter: &Meter, daemon: &Daemon, work: &Started) -> Result<Round> {
    let pid = daemon.process.pid();
    // The texts are parsed later, so that the scrapes follow each other closely.
    let scrape = || daemon.get("/metrics").1;
    let first = scrape();
    let mut round = measure(meter, pid, work, || drop(scrape()))?;
    let before = cpu_time(pid)?;
    let last = scrape();
    round.scrape_seconds = cpu_time(pid)? - before;
    let scraping = (round.scrape_seconds * 1e9 / round.switches).min(round.deferred);
    round.process -= scraping;
    round.deferred -= scraping;

    let last = Scrape::parse(&last);
    let grown = last.since(&Scrape::parse(&first));
    let losses = grown.select("schedmon_lost_events_total", &[]).filter(|loss| loss.value > 0.0);
    round.lost = losses.map(|loss| (loss.label("reason").into(), loss.value)).collect();
    let colliding = last.samples.iter().find(|it| it.name == "schedmon_colliding_threads");
    round.colliding = colliding.map(|sample| sample.value);
    Ok(round)
}

fn median_of(rounds: &[Round], figure: impl Fn(&Round) -> f64) -> f64 {
    median(rounds.iter().map(figure).collect())
}

fn name_of(binary: &Path) -> String {
    binary.file_name().unwrap_or_default().display().to_string()
}

fn print_costs(tool: &str, rounds: &[Round], peer: &[Round]) {
    let (kernel, process) = (median_of(rounds, Round::kernel), median_of(rounds, |it| it.process));
    let (total, peer_total) = (median_of(rounds, Round::total), median_of(peer, Round::total));
    let ratios = || rounds.iter().zip(peer).map(|(ours, theirs)| ours.total() / theirs.total());
    println!(
        "  {tool:<34} {kernel:6.0} + {process:7.0} = {total:6.0}  {:.2} x ({:.2} to {:.2})",
        total / peer_total,
        ratios().fold(f64::MAX, f64::min),
        ratios().fold(0.0, f64::max)
    );
    let shares = rounds[0].programs.keys().filter_map(|name| {
        let nanos = median_of(rounds, |round| round.programs[name]);
        (nanos.abs() >= 0.5).then(|| format!("{name} {nanos:.0}"))
    });
    println!("      {}", shares.collect::<Vec<_>>().join(", "));
}

fn print_remarks(rounds: &[Round]) {
    let mut lost: BTreeMap<&str, f64> = BTreeMap::new();
    for (reason, count) in rounds.iter().flat_map(|round| &round.lost) {
        *lost.entry(reason).or_default() += count;
    }
    let lost: Vec<_> = lost.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let colliding = rounds[0].colliding.map(|count| format!("; {count} threads collide"));
    println!(
        "      {:.0} ns of the process's came in the closing scrape, beyond the {:.1} ms that a \
         repeated one takes\n      lost in all rounds: {}{}",
        median_of(rounds, |round| round.deferred),
        median_of(rounds, |round| round.scrape_seconds) * 1e3,
        if lost.is_empty() { "nothing".into() } else { lost.join(", ") },
        colliding.unwrap_or_default()
    );
}

fn compare_rates(binaries: &[PathBuf], rounds: u32) -> Result<()> {
    let redis = Workload::RedisRate.start()?;
    let mut rates = vec![Vec::new(); 2 + binaries.len()];
    for _ in 0..rounds {
        rates[0].push(redis.requests_per_second()?);
        let peer = runqlat();
        rates[1].push(redis.requests_per_second()?);
        drop(peer);
        for (binary, rates) in binaries.iter().zip(&mut rates[2..]) {
            rates.push(with_daemon(binary, Workload::RedisRate, |_| redis.requests_per_second())?);
        }
    }
    println!("\nRedis with one client, requests a second; medians of {rounds}");
    let names = ["no tool", "runqlat"].map(String::from).into_iter();
    let alone = median(rates[0].clone());
    for (name, mut rates) in names.chain(binaries.iter().map(|it| name_of(it))).zip(rates) {
        rates.sort_by(f64::total_cmp);
        let (least, most, rate) = (rates[0], rates[rates.len() - 1], median(rates));
        let change = (rate / alone - 1.0) * 100.0;
        println!("  {name:<34} {rate:6.0} {change:+5.1} % ({least:.0} to {most:.0})");
    }
    Ok(())
}
