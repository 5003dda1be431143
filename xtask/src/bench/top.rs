//! `top` and `pair` beside `perf record -a`, on the same flood of system calls.
//!
//! Each tool traces the whole machine with its default rings. Its CPU time counts from when it is
//! tracing to its exit, so start-up is left out for all. What it did not count, it lost.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::sys::time::TimeValLike;
use schedmon_tests::{Process, Schedstat, binary, output_of, pin_to, schedmon};

use super::median;

pub(super) const ENTER: &str = "syscalls:sys_enter_fadvise64";
pub(super) const EXIT: &str = "syscalls:sys_exit_fadvise64";
pub(super) const CALLS: u64 = 1_000_000;
pub(super) const ROUNDS: usize = 5;

pub(super) struct Cost {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub stdout: String,
}

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let both = format!("{ENTER},{EXIT}");
    let mut rounds = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        rounds[0].push(perf_record(&both, folder.path())?);
        rounds[1].push(report(&["top", "-e", &both])?);
        rounds[2].push(report(&["pair", "-e", ENTER, "-e", EXIT])?);
    }
    println!("{} events, the median of {ROUNDS} rounds, and the losses of all", 2 * CALLS);
    println!(
        "{:16} {:>9} {:>8} {:>8} {:>9} {:>9}",
        "", "ns/event", "x perf", "x top", "lost", "peak MiB"
    );
    let middle = |tool: usize, figure: fn(&Cost) -> f64| {
        median(rounds[tool].iter().map(|(cost, _)| figure(cost)).collect())
    };
    let nanos =
        [0, 1, 2].map(|tool| middle(tool, |cost| cost.cpu_seconds) * 1e9 / (2 * CALLS) as f64);
    for (tool, name) in ["perf record -a", "schedmon top", "schedmon pair"].into_iter().enumerate()
    {
        let lost: u64 =
            rounds[tool].iter().map(|(_, seen)| (2 * CALLS).saturating_sub(*seen)).sum();
        let [own, perf, top] = [nanos[tool], nanos[0], nanos[1]];
        let peak = middle(tool, |cost| cost.peak_mib);
        println!("{name:16} {own:9.1} {:8.2} {:8.2} {lost:9} {peak:9.1}", own / perf, own / top);
    }
    memory()
}

fn memory() -> Result<()> {
    println!("\nPeak memory when {CALLS} calls fall in one interval");
    for (what, attributes) in [
        ("top, 4 keys", "key=fd"),
        ("top, 10,000 keys", "key=offset%10000"),
        ("top, a key per call", "key=offset"),
        ("top, 20,000 keys, num=", "key=offset%20000/num=offset*offset"),
    ] {
        let (cost, _) = report(&["top", "-i", "3s", "-e", &format!("{ENTER}//{attributes}/")])?;
        println!("{what:36} {:6.1} MiB", cost.peak_mib);
    }
    let (start, end) = (format!("{ENTER}//key=offset/"), format!("{EXIT}/ret==1/key=ret/"));
    for (what, flags) in
        [("pair, no start ends", &[][..]), ("pair, no start ends, --than", &["--than", "1s"])]
    {
        let (cost, _) = report(&[&["pair", "-e", &start, "-e", &end], flags].concat())?;
        println!("{what:36} {:6.1} MiB", cost.peak_mib);
    }
    Ok(())
}

/// With the number of events that the last table's title gives.
pub(super) fn report(arguments: &[&str]) -> Result<(Cost, u64)> {
    let cost = measure(schedmon().args(arguments))?;
    let (_, title) = cost.stdout.rsplit_once(" sample ").context("no table was printed")?;
    let seen = title.split(' ').next().unwrap_or_default().parse()?;
    Ok((cost, seen))
}

/// With the number of samples in its file.
fn perf_record(events: &str, folder: &Path) -> Result<(Cost, u64)> {
    let script = format!(
        "mount -t tracefs nodev /sys/kernel/tracing; rm -f perf.data; \
         exec perf record -a -o perf.data -q -B -N --no-bpf-event -e {events} -- sh -c 'echo; exec sleep 600'"
    );
    let cost =
        measure(Command::new("unshare").args(["-m", "sh", "-c", &script]).current_dir(folder))?;
    let totals = output_of(
        Command::new("perf").args(["report", "-i", "perf.data", "--stats"]).current_dir(folder),
    );
    let (_, samples) = totals.split_once(" SAMPLE events:").context("perf recorded nothing")?;
    Ok((cost, samples.split_whitespace().next().unwrap_or_default().parse()?))
}

/// The tool's first line of output shows that it is tracing.
fn measure(command: &mut Command) -> Result<Cost> {
    let mut tool = Process::spawn(command.stdout(Stdio::piped()).stderr(Stdio::null()));
    let mut output = BufReader::new(tool.child.stdout.take().context("stdout is piped")?);
    let mut stdout = String::new();
    output.read_line(&mut stdout)?;
    let reader = std::thread::spawn(move || output.read_to_string(&mut stdout).map(|_| stdout));
    let start_up = Schedstat::of(tool.pid()).running;

    let mut calls = Command::new(binary("calls"));
    calls.args(["advise", &CALLS.to_string()]).stdin(Stdio::piped()).stderr(Stdio::null());
    let mut calls = Process::spawn(&mut calls);
    pin_to(calls.pid(), 0);
    drop(calls.child.stdin.take());
    calls.wait();

    let reaped = children_seconds()?;
    let process = procfs::process::Process::new(tool.pid() as i32)?;
    let mut peak_kib = 0;
    tool.signal(Signal::SIGINT);
    while let Some(kib) = process.status()?.vmhwm {
        peak_kib = kib;
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    tool.wait();
    Ok(Cost {
        cpu_seconds: children_seconds()? - reaped - start_up,
        peak_mib: peak_kib as f64 / 1024.0,
        stdout: reader.join().expect("reading does not panic")?,
    })
}

fn children_seconds() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
