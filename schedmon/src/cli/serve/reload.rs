//! SIGHUP: the daemon rereads its files and reopens its log.
//!
//! The parts are independent, so a mistake in one file does not keep a rotated log open.

use std::sync::Arc;
use std::thread;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::settings::Settings;
use crate::cli::web::read_token;
use crate::groups::Monitor;
use crate::groups::slow::Destination;
use crate::web::{ConfigFile, Token};

/// The parts of a running daemon that a reload changes.
pub struct Reloadable {
    pub monitor: Arc<Monitor>,
    pub web_config: ConfigFile,
    pub token: Option<Token>,
    pub slow_log: Option<Destination>,
}

/// Catches the signals at once, and keeps those that come while the daemon starts.
///
/// SIGXFSZ would end the daemon when its log reaches `ulimit -f`. Caught, it only fails the write.
pub fn catch_signals() -> Result<Signals> {
    Ok(Signals::new([SIGHUP, SIGXFSZ])?)
}

impl Reloadable {
    /// Starts the thread that reloads. `started` are the settings that the daemon began with.
    pub fn watch(self, mut signals: Signals, started: Settings) -> Result<()> {
        thread::Builder::new().name("reload".into()).spawn(move || {
            let mut latest = None;
            for _ in signals.forever().filter(|&signal| signal == SIGHUP) {
                let reread = reread(&started).map(|settings| latest = Some(settings));
                let file_is_good = report(reread);
                if self.apply(latest.as_ref().unwrap_or(&started)) && file_is_good {
                    tracing::info!("reloaded");
                }
            }
        })?;
        Ok(())
    }

    /// Returns whether every part succeeded.
    fn apply(&self, Settings { args, .. }: &Settings) -> bool {
        self.monitor.set_limits(args.max_groups as usize, args.group_expiry);
        let mut succeeded = report(self.web_config.reload());
        if let Some((token, path)) = self.token.as_ref().zip(args.web.token_file.as_deref()) {
            succeeded &= report(read_token(path).map(|new| token.replace(&new)));
        }
        if let Some(log) = &self.slow_log {
            succeeded &= log.reopen(args.slow.log.as_deref());
        }
        succeeded
    }
}

/// Logs a failure, and returns whether there was none.
fn report(outcome: Result<()>) -> bool {
    outcome
        .map_err(|error| tracing::error!("cannot reload {error:#}. The old settings stay in use"))
        .is_ok()
}

/// Reads `--config` again, and names the changes that cannot take effect.
fn reread(started: &Settings) -> Result<Settings> {
    let path = started.args.config.as_deref();
    let new = Settings::load(path)?;
    ensure!(
        new.has_keys || !started.has_keys,
        "{}: it is empty, as a failed write leaves it",
        path.unwrap_or("".as_ref()).display()
    );
    let (was, is) = (&started.args, &new.args);
    // A file may be exchanged for another, but what it serves is turned on or off only at a start.
    let takes_restart = |flag: &&str| match *flag {
        "slow.log" => was.slow.log.is_none() || is.slow.log.is_none(),
        "web.token-file" => is.web.token_file.is_none(),
        "max-groups" | "group-expiry" => false,
        _ => true,
    };
    let pending: Vec<_> = started.differences(&new).filter(takes_restart).collect();
    if !pending.is_empty() {
        tracing::warn!("the change of {} takes a restart", pending.join(", "));
    }
    Ok(new)
}
