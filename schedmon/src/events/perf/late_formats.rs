//! The formats of a file whose header has none.
//!
//! Android's simpleperf keeps them among the first records. perf writes them last, so a file that is
//! cut short has lost them. Tracepoints are numbered anew in each build of a kernel, so those of the
//! running one are the file's own only if the file shows that this very kernel made it.

use anyhow::{Context, Result, ensure};

use super::frames::{Frames, Step};
use super::tracing_data;
use super::wire::{RECORD_HEADER_SIZE, kind, simpleperf};
use crate::events::endian::Cursor;
use crate::events::{Endian, Format, Machine, Tracefs, UNKNOWN};

const MISSING: &str =
    "its event formats are missing, as when it is cut short or its recorder was killed";

/// What the records before the first sample say.
#[derive(Default)]
pub struct Preamble {
    pub formats: Option<Vec<Format>>,
    /// Where the recording kernel's code began and ended.
    kernel: Option<(u64, u64)>,
}

impl Preamble {
    /// A record that simpleperf has split may grow to `max_size`.
    pub fn read(
        frames: &mut Frames,
        endian: Endian,
        machine: &mut Machine,
        max_size: usize,
    ) -> Self {
        let (mut preamble, mut joined) = (Self::default(), Vec::new());
        while let Ok(Step::Record(record_kind)) = frames.advance() {
            let body = &frames.record()[RECORD_HEADER_SIZE..];
            match record_kind {
                kind::SAMPLE => break,
                kind::MMAP | kind::MMAP2 if preamble.kernel.is_none() => {
                    preamble.kernel = kernel_code(body, endian);
                }
                simpleperf::SPLIT if joined.len() < max_size => joined.extend_from_slice(body),
                simpleperf::SPLIT_END => {
                    let record = std::mem::take(&mut joined);
                    let body = record.get(RECORD_HEADER_SIZE..).unwrap_or_default();
                    preamble.formats = formats(body, machine);
                }
                kind::HEADER_TRACING_DATA | simpleperf::TRACING_DATA => {
                    preamble.formats = formats(body, machine);
                }
                _ => {}
            }
            if preamble.formats.is_some() {
                break;
            }
        }
        preamble
    }

    /// The running kernel's formats with these ids, if it made the recording.
    pub fn running_kernels_formats(&self, name: &str, ids: &[u64]) -> Result<Vec<Format>> {
        ensure!(
            self.kernel.is_some_and(is_running),
            "{MISSING}. Only the kernel that made it can tell its events apart, and that is not \
             known to be this one; read it as root on its own machine, before that reboots"
        );
        let formats = Tracefs::find().and_then(|tracefs| tracefs.formats_by_id(ids));
        let formats = formats.with_context(|| format!("{MISSING}, and tracefs cannot be read"))?;
        tracing::warn!(
            "{name} has lost its event formats; the running kernel made it, and has them"
        );
        Ok(formats)
    }
}

/// The body has a size of 32 bits, and then the data.
fn formats(body: &[u8], machine: &mut Machine) -> Option<Vec<Format>> {
    tracing_data::read(body.get(4..)?, machine)
}

fn kernel_code(map: &[u8], endian: Endian) -> Option<(u64, u64)> {
    memchr::memmem::find(map, b"[kernel.kallsyms]")?;
    let mut map = Cursor { rest: map, endian };
    let (pid, _tid, start, length) = (map.u32()?, map.u32()?, map.u64()?, map.u64()?);
    (pid == UNKNOWN && start != 0).then_some((start, start.checked_add(length)?))
}

/// A kernel starts elsewhere at each boot, and its length differs between builds. Versions of perf
/// measure that between different symbols.
fn is_running((start, end): (u64, u64)) -> bool {
    let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let is_at = |address: u64, names: [&str; 2]| {
        let address = format!("{address:016x} ");
        let mut symbols = kallsyms.lines().filter_map(|line| line.strip_prefix(&address)?.get(2..));
        symbols.any(|symbol| names.contains(&symbol))
    };
    is_at(start, ["_text", "_stext"]) && is_at(end, ["_etext", "_edata"])
}
