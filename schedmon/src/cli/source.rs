//! The flags that say where events come from, and the one function that opens them.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{duration, select};
use crate::events::stream::{Request, Source};
use crate::identity::Selection;

#[derive(clap::Args, Clone, Default)]
#[group(id = "source")]
#[command(next_help_heading = "Source")]
pub struct Args {
    /// Read a perf.data or trace.dat file instead of this machine; `-` is stdin
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, alias = "cpu", value_name = "LIST")]
    pub cpus: Option<String>,
    /// Stop after this long; a bare number is seconds
    #[arg(long, value_name = "TIME", value_parser = duration::or_seconds)]
    pub duration: Option<Duration>,
    #[command(flatten)]
    pub tasks: select::Tasks,
    /// Run this command once tracing is on, and stop when it exits
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// Whose events a command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those that the selected tasks cause on the selected CPUs.
    Selected,
    /// Everybody's on all CPUs, since other tasks wake and preempt the selected ones. The report
    /// applies the selection itself.
    Machine,
}

pub struct Opened {
    /// Its formats are those of the requests, in order, less the optional ones that are missing.
    pub source: Box<dyn Source>,
    pub tasks: Selection,
    /// `-C`, sorted.
    pub cpus: Option<Vec<u32>>,
    /// The pid of `-- COMMAND`.
    pub command: Option<u32>,
}

impl Args {
    /// With no requests, a file gives all of its events. `rows_follow` says whether the report
    /// prints while it reads, which a progress bar must not disturb.
    pub fn open(&self, _requests: &[Request], _scope: Scope, _rows_follow: bool) -> Result<Opened> {
        anyhow::bail!("not built yet")
    }

    /// Where the report goes. Flush it at each tick and at the end.
    pub fn output(&self) -> Result<BufWriter<Box<dyn Write>>> {
        let sink: Box<dyn Write> = match &self.output {
            Some(path) if path.as_os_str() != "-" => Box::new(
                File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
            ),
            _ => Box::new(io::stdout()),
        };
        Ok(BufWriter::with_capacity(1 << 16, sink))
    }
}
