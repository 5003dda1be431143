//! `top` that also pushes, beside `top` alone, on the same flood of system calls.
//!
//! Over TCP the receiver is a second `top` on loopback, whose own CPU time is left out.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Stdio;
use std::thread;

use anyhow::{Context, Result};
use schedmon_tests::{Process, eventually, schedmon};

use super::median;
use super::top::{CALLS, Cost, ENTER, EXIT, ROUNDS, report};

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (file, tables) = (folder.path().join("pushed"), folder.path().join("tables"));
    let file = file.display().to_string();
    let mut rounds = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        rounds[0].push(report(&["top", "-e", &format!("{ENTER},{EXIT}")])?);
        rounds[1].push(over_tcp(&tables)?);
        let (cost, _) = report(&["top", "-e", &selectors("push", &file)])?;
        rounds[2].push((cost, received(pull(&file, &tables)?, &tables)?));
        fs::remove_file(&file)?;
    }
    println!("{} events, the median of {ROUNDS} rounds, and what did not arrive in all", 2 * CALLS);
    println!("{:20} {:>9} {:>8} {:>9} {:>9}", "", "ns/event", "x top", "lost", "peak MiB");
    let middle = |tool: usize, figure: fn(&Cost) -> f64| {
        median(rounds[tool].iter().map(|(cost, _)| figure(cost)).collect())
    };
    let nanos = |tool| middle(tool, |cost| cost.cpu_seconds) * 1e9 / (2 * CALLS) as f64;
    for (tool, name) in ["top", "top, push to TCP", "top, push to a file"].into_iter().enumerate() {
        let lost: u64 =
            rounds[tool].iter().map(|(_, seen)| (2 * CALLS).saturating_sub(*seen)).sum();
        let (own, peak) = (nanos(tool), middle(tool, |cost| cost.peak_mib));
        println!("{name:20} {own:9.1} {:8.2} {lost:9} {peak:9.1}", own / nanos(0));
    }
    Ok(())
}

fn selectors(verb: &str, endpoint: &str) -> String {
    format!("{ENTER}//{verb}='{endpoint}'/,{EXIT}//{verb}='{endpoint}'/")
}

/// The sender's cost, and the number of events that the receiver counted.
fn over_tcp(tables: &Path) -> Result<(Cost, u64)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    thread::scope(|scope| {
        // The flood starts after the sender's first table, a second from now.
        let receiver = scope.spawn(|| {
            eventually("the sender to listen", || TcpStream::connect(&address).ok());
            pull(&address, tables)
        });
        let (cost, _) = report(&["top", "-e", &selectors("push", &address)])?;
        Ok((cost, received(receiver.join().expect("the sender listens")?, tables)?))
    })
}

fn pull(endpoint: &str, tables: &Path) -> Result<Process> {
    let mut top = schedmon();
    top.args(["top", "-e", &selectors("pull", endpoint)]);
    Ok(Process::spawn(top.stdout(File::create(tables)?).stderr(Stdio::null())))
}

fn received(mut receiver: Process, tables: &Path) -> Result<u64> {
    receiver.wait();
    let tables = fs::read_to_string(tables)?;
    let (_, title) = tables.rsplit_once(" sample ").context("the receiver printed no table")?;
    Ok(title.split(' ').next().unwrap_or_default().parse()?)
}
