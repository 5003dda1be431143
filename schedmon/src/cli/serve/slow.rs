//! Slow waits in `serve`: their flags, and their losses in a scrape.

use std::path::PathBuf;

use clap::Parser;
use schedmon_common::waits::slow::{NEVER, Settings};
use schedmon_common::{Nanos, State};

use crate::cli::duration;
use crate::groups::slow::{Destination, SlowWaits};
use crate::metrics::Contributor;

#[derive(Parser)]
#[group(skip)]
#[command(next_help_heading = "Slow waits")]
pub struct Args {
    /// Append each slow wait to this file as a JSON line; `-` is stdout
    #[arg(long = "slow.log", value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// A wait for a CPU is slow from this length on; `off` for never
    #[arg(long = "slow.runqueue", value_name = "TIME", default_value = "50ms", value_parser = threshold)]
    runqueue: Nanos,
    /// The same for a wait that a CPU quota causes
    #[arg(long = "slow.throttled", value_name = "TIME", default_value = "50ms", value_parser = threshold)]
    throttled: Nanos,
    /// The same for uninterruptible sleep that is not for I/O
    #[arg(long = "slow.blocked", value_name = "TIME", default_value = "200ms", value_parser = threshold)]
    blocked: Nanos,
    /// The same for uninterruptible sleep for I/O
    #[arg(long = "slow.iowait", value_name = "TIME", default_value = "200ms", value_parser = threshold)]
    iowait: Nanos,
    /// Slow waits to keep per group and state in 10 seconds: the first ones, and the worst
    #[arg(long = "slow.limit", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

impl Args {
    pub fn settings(&self) -> Settings {
        let thresholds = State::ALL.map(|state| match state {
            State::Woken | State::Preempted => self.runqueue,
            State::Throttled => self.throttled,
            State::Blocked => self.blocked,
            State::IoWait => self.iowait,
            State::Running | State::Sleeping | State::Other => NEVER,
        });
        Settings { thresholds, burst: self.limit.into() }
    }
}

/// Those of a daemon with no flags.
pub fn default_settings() -> Settings {
    Args::parse_from(["serve"]).settings()
}

impl Contributor for SlowWaits {
    fn losses(&self) -> Vec<(&'static str, u64)> {
        vec![("slow_wait_limit", self.over_limit()), ("slow_wait_log", self.unlogged())]
    }
}

impl Contributor for Option<Destination> {
    fn losses(&self) -> Vec<(&'static str, u64)> {
        vec![("slow_wait_log_reopen", self.as_ref().map_or(0, Destination::misplaced_lines))]
    }
}

fn threshold(text: &str) -> Result<Nanos, String> {
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(NEVER);
    }
    // Left to be nanoseconds, as for `--than`, a bare 50 would make every wait slow.
    if text.trim().parse::<f64>().is_ok() {
        return Err("it needs a unit; write a duration such as 20ms, or `off`".into());
    }
    duration::or_nanos(text).map(|length| length.as_nanos() as Nanos)
}
