//! `schedmon generate-history`: a made-up day, for `cargo xtask bench history`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::duration;
use crate::history::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// A new folder, which then serves as a --state-dir
    #[arg(value_name = "DIR")]
    state_dir: PathBuf,
    #[arg(long, value_name = "N", default_value_t = 500)]
    groups: usize,
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration::or_seconds)]
    duration: Duration,
}

pub fn run(Args { state_dir, groups, duration }: Args) -> Result<()> {
    if state_dir.read_dir().is_ok_and(|mut files| files.next().is_some()) {
        return Err(super::usage("that folder is not empty; name a new one"));
    }
    let options = Options { state_dir: Some(state_dir), ..Options::default() };
    let cpu = history::generate(&options, groups, duration)?;
    let written = procfs::process::Process::myself()?.io()?.wchar;
    let cost = serde_json::json!({ "cpu_seconds": cpu.as_secs_f64(), "written_bytes": written });
    Ok(writeln!(io::stdout(), "{cost}")?)
}
