//! The flags of `serve` for its history and its socket.

use std::path::PathBuf;
use std::time::Duration;

use crate::cli::duration;
use crate::history::Options;
use crate::web::{DEFAULT_SOCKET, Socket};

const LEAST_BYTES: u64 = 256 << 10;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "History")]
pub struct Args {
    /// Where `schedmon why` and `schedmon status` find this daemon; `off` for nowhere
    #[arg(long, value_name = "PATH", default_value = DEFAULT_SOCKET)]
    socket: PathBuf,
    /// Keep the history in this folder, so that it outlives a restart; `off` for only in memory
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// How far back the history goes
    #[arg(long = "history.retention", value_name = "DURATION", default_value = "24h", value_parser = duration::or_seconds)]
    retention: Duration,
    /// The most that it takes on disk; older steps are merged to stay within that
    #[arg(long = "history.max-size", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    max_size: u64,
}

impl Args {
    pub fn options(&self, keeps_sums: bool) -> Options {
        let state_dir =
            self.state_dir.clone().filter(|path| keeps_sums && path.as_os_str() != "off");
        Options { state_dir, retention: self.retention, max_bytes: self.max_size, keeps_sums }
    }

    /// A daemon with no socket still serves its metrics, so a failure is only logged.
    pub fn socket(&self) -> Option<Socket> {
        if self.socket.as_os_str() == "off" {
            return None;
        }
        let warn = |error| {
            tracing::warn!(
                "`schedmon why` and `schedmon status` cannot ask this daemon, as it has no socket \
                 at {}: {error:#}. Give --socket another path, or `off`",
                self.socket.display()
            );
        };
        Socket::bind(&self.socket).map_err(warn).ok()
    }
}

/// Takes the units of Prometheus, systemd and Kubernetes.
fn size(text: &str) -> Result<u64, String> {
    const REMEDY: &str = "write a size such as 256MiB or 1GB";
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (prefix, base) = match unit.strip_suffix('b').unwrap_or(unit) {
        prefix if prefix.len() == 2 && prefix.ends_with('i') => (&prefix[..1], 1024_f64),
        prefix => (prefix, 1000.0),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix);
    let (number, power) = number.trim().parse::<f64>().ok().zip(power).ok_or(REMEDY)?;
    let bytes = (number * base.powi(power as i32)) as u64;
    if bytes < LEAST_BYTES {
        return Err(format!("it must be at least {}KiB; {REMEDY}", LEAST_BYTES >> 10));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let sizes = ["256MiB", " 256 Mi ", "1.5gb", "2M", "1048576", "512KiB"].map(size);
        let expected = [256 << 20, 256 << 20, 1_500_000_000, 2_000_000, 1 << 20, 512 << 10];
        assert_eq!(sizes, expected.map(Ok));
        for text in ["", "256", "-1GB", "MiB", "1,5GB", "9 parsecs", "9éi", "nan"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
