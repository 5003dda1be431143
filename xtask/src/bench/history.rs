//! What a day of history costs to write, and how long questions about it take.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use schedmon_tests::{Daemon, output_of, schedmon};
use serde_json::Value;
use tempfile::TempDir;

use super::median;

const DAY: f64 = 86_400.0;
const ROUNDS: usize = 5;

pub fn run() -> Result<()> {
    let [few, many] = [50, 500].map(with_groups);
    println!("ten times the groups take `why` {:.1} times as long", many? / few?);
    Ok(())
}

/// It gives the time that `why` takes for the whole day.
fn with_groups(groups: usize) -> Result<f64> {
    let state = TempDir::new()?;
    let mut generate = schedmon();
    generate.args(["generate-history", "--groups", &groups.to_string()]).arg(state.path());
    let cost: Value = serde_json::from_str(&output_of(&mut generate))?;
    let figure = |name: &str| cost[name].as_f64().context("generate-history gave no figures");
    println!(
        "a day of {groups} busy groups: {:.3} % of a CPU, {:.2} GB written, {:.0} MiB kept",
        figure("cpu_seconds")? / DAY * 100.0,
        figure("written_bytes")? / 1e9,
        size_of(state.path())? as f64 / f64::from(1 << 20)
    );
    let start = Instant::now();
    let daemon = Daemon::with_api(&[&format!("--state-dir={}", state.path().display())]);
    schedmon_tests::eventually("the database", || {
        daemon.api("status")["history"]["disk"]["bytes"].as_u64()
    });
    println!("  started and checked in {:.0} ms", start.elapsed().as_secs_f64() * 1e3);
    let day = daemon.api("groups?window=24h&limit=1&namespace=team-1");
    ensure!(day["seconds"].as_f64() > Some(0.97 * DAY), "the day is not whole: {day}");
    let id = &day["items"][0]["id"];

    let why = |flags: &[&str]| {
        let mut command = schedmon();
        command.arg("why").arg("--socket").arg(&daemon.socket).args(flags);
        timed(&format!("why {}", flags.join(" ")), || drop(output_of(&mut command)))
    };
    let whole = why(&["--since", "24h"]);
    why(&["--since", "17h 23m"]);
    why(&["--at", &ago(6 * 60)?, "--for", "2m"]);
    let [first, middle, last] = [23 * 60, 12 * 60, 60].map(ago);
    let (first, middle, last) = (first?, middle?, last?);
    for route in [
        format!("changes?baseline_from={first}&baseline_to={middle}&from={middle}&to={last}"),
        "groups?window=24h".into(),
        "waits?window=24h".into(),
        "history?window=24h&points=240&limit=1000".into(),
        format!("history?window=24h&points=240&limit=1000&group={id}"),
    ] {
        let name = route.split_once('?').map_or("", |(name, _)| name);
        let of_group = if route.contains("group=") { " of one group" } else { "" };
        timed(&format!("{name}{of_group}, for the day"), || drop(daemon.api(&route)));
    }
    let status = procfs::process::Process::new(daemon.process.pid() as i32)?.status()?;
    println!("  resident at the peak: {:.0} MB", status.vmhwm.unwrap_or(0) as f64 * 1024.0 / 1e6);
    Ok(whole)
}

fn timed(name: &str, mut work: impl FnMut()) -> f64 {
    let round = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    let seconds = median((0..ROUNDS).map(round).collect());
    println!("  {name}: {:.0} ms", seconds * 1e3);
    seconds
}

fn ago(minutes: u32) -> Result<String> {
    let mut date = Command::new("date");
    date.args(["--utc", "+%FT%TZ", "--date", &format!("{minutes} minutes ago")]);
    Ok(String::from_utf8(date.output()?.stdout)?.trim().into())
}

fn size_of(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?.map(|file| Ok(file?.metadata()?.len())).sum()
}
