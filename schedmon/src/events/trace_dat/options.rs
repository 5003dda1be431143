//! The options that mean the same in both versions.
//!
//! | Options | Use |
//! |---|---|
//! | `DATE`, `OFFSET`, `TSC2NSEC`, `TIME_SHIFT`, `TRACECLOCK` | They give the clock |
//! | `CPUCOUNT`, `UNAME` | They describe the machine |
//! | `CPUSTAT` | It tells of events that a full buffer refused |
//! | `LAST_BOOT_INFO` | It says where the kernel lay when a persistent buffer was written |
//! | `HOOK`, `VERSION`, `TRACEID`, `GUEST`, `STRINGS` | Skipped, as they say nothing of these events |
//! | `PROCMAPS`, `BTF_FILE`, `MODULES_FILE` | Skipped, as they name user frames and functions' arguments |
//!
//! A reader may skip any option. Forks of trace-cmd have given the same ids other meanings, so one
//! with the wrong size or content is skipped too.

use super::header::{Header, id};
use crate::events::MAX_CPUS;
use crate::text::{printable, until_nul};

/// What the options say about one instance, which they may do before it is known.
#[derive(Default)]
pub struct InstanceNotes {
    /// By CPU, how many events did not fit a buffer that keeps its oldest ones.
    pub dropped: Vec<(u32, u64)>,
    /// The address of `_text` in the boot that filled it.
    pub kernel_start: Option<u64>,
}

impl Header {
    pub fn apply(&mut self, option: u64, data: &[u8]) {
        let text = || String::from_utf8_lossy(until_nul(data));
        let word = |offset| self.abi.endian.u32(data, offset);
        let mut shift = |nanos| self.clock.offset = self.clock.offset.saturating_add(nanos);
        match option {
            id::DATE if let Some(micros) = c_integer(&text()) => {
                shift(micros.saturating_mul(1000));
                self.machine.wall_clock_offset = Some(0);
            }
            id::OFFSET if let Some(nanos) = c_integer(&text()) => shift(nanos),
            id::TSC_TO_NANOS if data.len() >= 16 => {
                self.clock.scale = word(0).filter(|&by| by != 0).zip(word(4));
            }
            id::TIME_SHIFT => drop(self.clock.read_time_shift(data, self.abi.endian)),
            id::TRACE_CLOCK => self.clock_name = Some(selected_clock(data)),
            id::UNAME if let Some(release) = text().split(' ').nth(2) => {
                self.machine.release = printable(release.as_bytes()).into();
            }
            id::CPU_COUNT if let (4, Some(count @ 1..=MAX_CPUS)) = (data.len(), word(0)) => {
                self.machine.cpus = count;
            }
            id::CPU_STAT => self.read_statistics(&text()),
            id::LAST_BOOT_INFO if let Some((instance, lines)) = text().split_once(':') => {
                let start = lines.lines().find_map(|line| line.trim().strip_suffix("[kernel]"));
                self.notes.entry(instance.into()).or_default().kernel_start =
                    start.and_then(|start| u64::from_str_radix(start.trim(), 16).ok());
            }
            _ => {}
        }
    }

    /// Each CPU has an option, and one that names the instance comes before any but the main one's.
    fn read_statistics(&mut self, text: &str) {
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        if let Some(instance) = value("Buffer:") {
            self.described_instance = instance.into();
        }
        let cpu = value("CPU:").and_then(|cpu| cpu.parse().ok());
        let dropped = value("dropped events:").and_then(|count| count.parse().ok());
        if let Some((cpu, count @ 1..)) = cpu.zip(dropped) {
            self.notes
                .entry(self.described_instance.clone())
                .or_default()
                .dropped
                .push((cpu, count));
        }
    }
}

/// Reads `[local] global counter`, where the brackets mark the clock in use.
pub fn selected_clock(clocks: &[u8]) -> String {
    printable(clocks.split(|byte| b"[]".contains(byte)).nth(1).unwrap_or_default()).into_owned()
}

/// trace-cmd prints a negative number in hexadecimal as its 64 bits.
fn c_integer(text: &str) -> Option<i64> {
    match text.trim().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok().map(u64::cast_signed),
        None => text.trim().parse().ok(),
    }
}
