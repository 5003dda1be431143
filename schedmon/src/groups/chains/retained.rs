//! The retained log: the CPUs' rings themselves, where a record stays until the next lap.
//!
//! Keeping it therefore costs neither time nor memory.

use std::ops::Range;

use schedmon_common::Nanos;
use schedmon_common::exchange::Exchange;
use schedmon_common::log::Record;

use crate::os::clock;
use crate::probe::CpuLog;
use crate::schedule::timeline::Log;

/// The rings as of one instant. The oldest records may vanish while it is read.
pub struct Retained<'a> {
    logs: &'a [CpuLog],
    positions: Vec<Range<u64>>,
    /// Every other lap looks the same, so a record that is newer than this has replaced another.
    newest: Nanos,
    exchanges: &'a [Exchange],
}

impl<'a> Retained<'a> {
    pub fn new(logs: &'a [CpuLog], exchanges: &'a [Exchange]) -> Self {
        let positions = logs.iter().map(CpuLog::retained).collect();
        Self { logs, positions, newest: clock::monotonic() + 100_000, exchanges }
    }

    /// How far back the shortest of the full rings reaches.
    pub fn reach(&self) -> Option<Nanos> {
        let full = self.positions.iter().enumerate().filter(|(_, positions)| positions.start > 0);
        let age = |(cpu, positions): (usize, &Range<u64>)| {
            self.record(cpu, positions.start).map_or(0, |oldest| self.newest - oldest.time())
        };
        full.map(age).min()
    }

    /// The position of a CPU's last record up to `time`, or else of its oldest.
    pub fn position_at(&self, cpu: usize, time: Nanos) -> u64 {
        let Range { mut start, mut end } = self.positions(cpu);
        while start + 1 < end {
            let middle = start.midpoint(end);
            if self.record(cpu, middle).is_none_or(|record| record.time() <= time) {
                start = middle;
            } else {
                end = middle;
            }
        }
        start
    }
}

impl Log for Retained<'_> {
    fn cpu_count(&self) -> usize {
        self.logs.len()
    }

    fn positions(&self, cpu: usize) -> Range<u64> {
        self.positions[cpu].clone()
    }

    fn record(&self, cpu: usize, position: u64) -> Option<Record> {
        self.logs[cpu].at(position).filter(|record| record.time() <= self.newest)
    }

    fn exchanges(&self) -> &[Exchange] {
        self.exchanges
    }
}
