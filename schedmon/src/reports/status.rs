//! The daemon's answer to `/api/v1/status`, as text.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::explain::words::duration;
use crate::text::printable;

#[derive(Deserialize)]
pub struct Status {
    version: String,
    hostname: String,
    started: String,
    now: String,
    pub problems: Vec<String>,
    groups: u64,
    max_groups: u64,
    threads: u64,
    losses: BTreeMap<String, u64>,
    cost: Cost,
    history: Option<History>,
}

#[derive(Deserialize)]
struct Cost {
    uptime_seconds: f64,
    cpu_seconds: f64,
    resident_bytes: u64,
    poll_seconds: f64,
}

#[derive(Deserialize)]
struct History {
    seconds: f64,
    from: String,
    step_seconds: f64,
    bytes: u64,
    disk: Option<Disk>,
}

#[derive(Deserialize)]
struct Disk {
    path: String,
    bytes: Option<u64>,
    max_bytes: u64,
}

impl Status {
    pub fn parse(json: &[u8]) -> Result<Self> {
        serde_json::from_slice(json)
            .context("cannot read the daemon's answer; check that it is of the same version")
    }

    pub fn write(&self, out: &mut impl Write) -> Result<()> {
        let Self { version, hostname, groups, max_groups, threads, cost, .. } = self;
        let mut line =
            |name: &str, text: String| writeln!(out, "{name:<9} {}", printable(text.as_bytes()));
        let (since, uptime) = (local(&self.started)?, duration(cost.uptime_seconds));
        line("Daemon", format!("schedmon {version} on {hostname}, up {uptime}, since {since}"))?;
        if self.problems.is_empty() {
            line("Health", "ok".into())?;
        }
        self.problems.iter().try_for_each(|problem| line("Problem", problem.clone()))?;
        line("Watching", format!("{threads} threads in {groups} groups, of at most {max_groups}"))?;
        let losses = self.losses.iter().filter(|&(_, &count)| count > 0);
        let losses: Vec<_> = losses.map(|(reason, count)| format!("{count} {reason}")).collect();
        line("Losses", if losses.is_empty() { "none".into() } else { losses.join(", ") })?;
        let text = format!(
            "{:.2} % of a CPU besides its eBPF programs, {} resident, {} a poll",
            cost.cpu_seconds / cost.uptime_seconds * 100.0,
            size(cost.resident_bytes),
            duration(cost.poll_seconds)
        );
        line("Cost", text)?;
        let Some(history) = &self.history else {
            return Ok(line("History", "off, as --web.disable-history is set".into())?);
        };
        let age = self.now.parse::<Timestamp>()?.duration_since(history.from.parse()?);
        let text = format!(
            "back to {}, which is {} of at most {}, now in steps of {}",
            local(&history.from)?,
            duration(age.as_secs_f64().max(0.0)),
            duration(history.seconds),
            duration(history.step_seconds)
        );
        line("History", text)?;
        let kept = match &history.disk {
            Some(Disk { path, bytes: Some(bytes), max_bytes }) => {
                format!("in {path}: {} of at most {}", size(*bytes), size(*max_bytes))
            }
            Some(_) => format!("in memory only: {}", size(history.bytes)),
            None => format!(
                "in memory: {}. With --state-dir it outlives a restart",
                size(history.bytes)
            ),
        };
        Ok(line("Kept", kept)?)
    }
}

fn local(time: &str) -> Result<String> {
    Ok(time.parse::<Timestamp>()?.to_zoned(TimeZone::system()).strftime("%F %T %Z").to_string())
}

fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}
