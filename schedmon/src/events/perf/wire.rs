//! The numbers of perf's format, from `linux/perf_event.h` and perf's `perf.data-file-format.txt`.

use crate::events::Endian;

/// Written as an integer, so that it tells the byte order.
pub const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
pub const PIPE_HEADER_SIZE: u64 = 16;
pub const FILE_HEADER_SIZE: u64 = 104;
/// A record starts with its kind (32 bits), flags (16) and size (16).
pub const RECORD_HEADER_SIZE: usize = 8;

pub const TYPE_TRACEPOINT: u32 = 2;
/// Places among an attribute's bit fields.
pub const SAMPLE_ID_ALL: u32 = 18;
pub const USE_CLOCKID: u32 = 25;
pub const WRITE_BACKWARD: u32 = 27;

/// C lays bit fields out from the most significant end on a big-endian machine.
pub fn attribute_flag(endian: Endian, place: u32) -> u64 {
    1 << if endian == Endian::Little { place } else { 63 - place }
}

/// Kinds of record. The kernel writes those below `HEADER_ATTR`.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const THREAD_MAP: u32 = 73;
    pub const CPU_MAP: u32 = 74;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

/// The kinds of record that Android's simpleperf adds.
pub mod simpleperf {
    pub const KINDS: std::ops::Range<u32> = 32_768..33_000;
    /// A record too long for its header comes in pieces, and an empty one ends them.
    pub const SPLIT: u32 = 32_772;
    pub const SPLIT_END: u32 = 32_773;
    pub const TRACING_DATA: u32 = 32_777;
}

/// A record's flags.
pub mod misc {
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// The parts that a sample can have.
pub mod sample {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The parts of a sample's counter values.
pub mod read {
    pub const TIME_ENABLED: u64 = 1 << 0;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// Entries of a call chain that say whose frames follow.
pub mod context {
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    pub const LOWEST: u64 = -4095_i64 as u64;
}

/// The optional parts of a header.
pub mod feature {
    pub const TRACING_DATA: u64 = 1;
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OSRELEASE: u64 = 4;
    pub const VERSION: u64 = 5;
    pub const NRCPUS: u64 = 7;
    pub const CMDLINE: u64 = 11;
    pub const SAMPLE_TIME: u64 = 21;
    pub const DIR_FORMAT: u64 = 24;
    pub const CLOCK_DATA: u64 = 29;
}

/// How the `VERSION` feature starts in what schedmon writes.
pub const OUR_NAME: &str = "schedmon";
/// A pushed stream says how far it has got with `SAMPLE_TIME`, and with this that it is complete.
pub const END_OF_TIME: u64 = u64::MAX;
