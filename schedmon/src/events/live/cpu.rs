//! One CPU's ring of tracepoint events, and the count of what did not fit in it.

use super::counter::Counter;
use super::inject;
use super::ring::Ring;
use crate::events::perf::{Decoder, kind};
use crate::events::{Endian, Record};
use crate::os::clock::monotonic;

pub struct Cpu {
    pub number: u32,
    pub ring: Ring,
    /// These counters see every task on the CPU.
    pub counters: Vec<Counter>,
    pub thread_counters: Vec<Counter>,
    /// The ring and the counters tell of the same losses, and either may be first.
    lost_by_ring: u64,
    lost_reported: u64,
    may_have_lost: bool,
}

impl Cpu {
    pub fn new(number: u32, ring: Ring) -> Self {
        Self {
            number,
            ring,
            counters: Vec::new(),
            thread_counters: Vec::new(),
            lost_by_ring: 0,
            lost_reported: 0,
            may_have_lost: false,
        }
    }

    pub fn drain(&mut self, decoder: &mut Decoder) {
        self.may_have_lost |= self.ring.drain(|record_kind, record| {
            if record_kind != kind::LOST {
                return decoder.accept(record_kind, record);
            }
            self.lost_by_ring += lost_count(record);
            // The time follows the header, the id, the count and the task.
            let time = Endian::NATIVE.u64(record, 32).unwrap_or_default();
            report(&mut self.lost_reported, self.lost_by_ring, self.number, time, decoder);
        });
    }

    /// A ring tells of a loss only with its next record, which may never come.
    pub fn collect_losses(&mut self, decoder: &mut Decoder) {
        if std::mem::take(&mut self.may_have_lost) {
            let counters = self.counters.iter().chain(&self.thread_counters);
            let total = counters.filter_map(Counter::lost).sum();
            report(&mut self.lost_reported, total, self.number, monotonic(), decoder);
        }
    }
}

/// The count in a `LOST` record.
pub fn lost_count(record: &[u8]) -> u64 {
    Endian::NATIVE.u64(record, 16).unwrap_or_default()
}

fn report(reported: &mut u64, total: u64, cpu: u32, time: u64, decoder: &mut Decoder) {
    if total > *reported {
        inject(decoder, Record::Lost { time, cpu, count: total - *reported });
        *reported = total;
    }
}
