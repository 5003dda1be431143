//! Opens a recording of any kind. Its content says which, and its name does not.

use std::path::Path;

use anyhow::{Result, ensure};

use super::input::{Input, Origin};
use super::perf::TRACE_DAT_MAGIC;
use super::{PerfData, Source, text, trace_dat};

/// A `perf.data` stands apart, so that its reader can be inlined into whatever wraps it.
pub enum OpenFile {
    Perf(Box<PerfData>),
    Other(Box<dyn Source>),
}

/// `instance` picks one buffer of a `trace.dat`. `rows_follow` is for the progress bar.
pub fn open_file(path: &Path, instance: Option<&str>, rows_follow: bool) -> Result<OpenFile> {
    let mut input = Input::open(path, rows_follow)?;
    let start = input.peek()?;
    let (is_trace_dat, is_text) = (start.starts_with(TRACE_DAT_MAGIC), text::begins_as(start));
    if is_trace_dat && let Origin::File { file, size, progress } = input.origin {
        return trace_dat::open(&input.name, file, size, progress, instance).map(OpenFile::Other);
    }
    ensure!(instance.is_none(), NoInstances);
    if is_text {
        return Ok(OpenFile::Other(Box::new(text::Trace::open(input)?)));
    }
    Ok(OpenFile::Perf(Box::new(PerfData::open(input)?)))
}

/// An instance was asked of a source that has none.
#[derive(Debug, thiserror::Error)]
#[error("--instance applies only to a trace.dat given with --input")]
pub struct NoInstances;
