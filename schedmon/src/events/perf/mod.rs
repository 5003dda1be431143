//! perf's records, which the kernel's rings, `perf.data` files and pushed streams all hold.
//!
//! Reading: `frames` cuts an input's bytes into records, a queue orders those, and
//! `decoder` makes each a [`Record`](super::Record). `header` reads what precedes them, and
//! `reader` drives it all. Writing: `encoder` makes records, and `writer` a file of them.
//!
//! The `linux-perf-data` crate is not used. It needs the sections at a file's end, which a cut file
//! or that of a killed recorder lacks, and it gives no turn to the caller while a pipe is quiet. It
//! also neither writes the format nor reads live rings, which need the same queue and decoder.

mod decoder;
mod encoder;
mod frames;
mod header;
mod late_formats;
mod layout;
mod reader;
mod targets;
#[cfg(test)]
mod tests;
mod threads;
mod tracing_data;
mod wire;
mod writer;

pub(super) use decoder::Decoder;
pub(super) use encoder::Encoder;
pub(super) use layout::Layout;
pub use reader::PerfData;
pub use tracing_data::MAGIC as TRACE_DAT_MAGIC;
pub(super) use wire::{kind, sample};
pub use writer::{Writer, create_recording};
