//! The reader of the CPUs' logs.
//!
//! It has a thread and a lock of its own, and knows groups only by their hashes. So it never waits
//! for a poll, a scrape or the API; whoever holds its lock is reading the logs.

mod batches;
mod fold;
mod holders;
mod queues;
mod sums;
mod worst;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use schedmon_common::{Nanos, ThreadId};

pub use self::batches::BatchFolder;
use self::fold::Folder;
pub use self::fold::SlowDetails;
pub use self::queues::{CpuSums, WaitSamples};
use self::sums::Sums;
pub use self::sums::{GroupSums, Holder};
pub use self::worst::WorstWait;
use crate::chains::Picker;
use crate::groups::quota::{Demand, Plan};
use crate::os::clock;
use crate::probe::CpuLog;

/// No log gets further ahead of the others than this many records.
const RECORDS_PER_PASS: u64 = 2048;
/// How many group hashes the sums can hold, besides those of the live threads.
const SPARE_HASHES: usize = 2048;

/// The reader comes back when the busiest log should be this full.
const TARGET_FILL: f64 = 1.0 / 8.0;
/// It never stays away for longer than a burst of so many switches a second takes to fill a log.
const BURST_RATE: f64 = 2e6;
const SHORTEST_PAUSE: f64 = 0.001;
/// That rule yields on the largest machines, whose logs are small.
const LONGEST_PAUSE_AT_LEAST: f64 = 0.01;
/// Its thread takes at most this share of one CPU, or of each CPU if that is more. Beyond that the
/// logs fill, and short waits are left out of their groups' histograms and culprits.
const BUDGET: (f64, f64) = (0.1, 0.0025);

#[derive(Clone)]
pub struct LogReader(Arc<Mutex<Reader>>);

struct Reader {
    logs: Vec<CpuLog>,
    folder: Folder,
    /// The share of the busiest log that has been read since the thread's last round.
    fill: f64,
}

impl LogReader {
    pub fn new(logs: Vec<CpuLog>) -> Self {
        let folder = Folder::new(logs.len(), Sums::new(SPARE_HASHES));
        Self(Arc::new(Mutex::new(Reader { logs, folder, fill: 0.0 })))
    }

    /// Starts the thread, which ends when the last clone is dropped.
    pub fn keep_up(&self) -> Result<()> {
        let (reader, pace) = (Arc::downgrade(&self.0), Pace::new(&lock(&self.0).logs));
        thread::Builder::new().name("log".into()).spawn(move || keep_up(&reader, &pace))?;
        Ok(())
    }

    /// Everything up to now. The next sums get room for `live_hashes`, and some to spare.
    pub fn collect(&self, live_hashes: usize) -> Vec<GroupSums> {
        let mut reader = lock(&self.0);
        reader.read();
        reader.folder.worst.end_poll();
        let next = Sums::new(2 * live_hashes + SPARE_HASHES);
        std::mem::replace(&mut reader.folder.sums, next).into_groups()
    }

    /// Each CPU's waits so far, and its holders since the last call.
    pub fn poll_cpus(&self, now: Nanos, online: &[usize]) -> Vec<CpuSums> {
        lock(&self.0).folder.poll_cpus(now, online)
    }

    /// Measures these quotas from now on, and gives the demand on each since the last call.
    pub fn follow_quotas(&self, plan: Plan, now: Nanos, had_gaps: bool) -> Vec<Demand> {
        let folder = &mut lock(&self.0).folder;
        let demands = folder.meter.follow(plan, now, had_gaps);
        folder.sums.find_chains(&folder.meter);
        demands
    }

    /// Each hash's longest waits, for each poll since the last call.
    pub fn take_worst(&self) -> Vec<WorstWait> {
        lock(&self.0).folder.worst.take()
    }

    /// The sleeps that have been picked for walking since the last call.
    pub fn take_picks(&self) -> Picker {
        lock(&self.0).folder.picker.take()
    }

    pub fn needs_collecting(&self) -> bool {
        lock(&self.0).folder.sums.is_half_full()
    }

    /// What the log has on the slow wait of `thread` that ended at `end`.
    pub fn take_slow(&self, thread: ThreadId, end: Nanos) -> Option<SlowDetails> {
        let mut reader = lock(&self.0);
        if !reader.folder.slow.contains(&(thread, end)) {
            reader.read();
        }
        reader.folder.slow.pop(&(thread, end))
    }
}

impl Reader {
    /// Reads every log up to the newest record that any has now.
    fn read(&mut self) {
        let start = clock::monotonic();
        let backlogs = self.logs.iter().map(|log| (log, log.backlog()));
        let backlogs = backlogs.filter(|&(_, backlog)| backlog > 0);
        let (mut fill, mut horizon) = (0.0_f64, 0);
        for (log, backlog) in backlogs {
            fill = fill.max(backlog as f64 / log.capacity() as f64);
            // The newest may still be on its way.
            let newest = (backlog.saturating_sub(2)..backlog).filter_map(|ahead| log.peek(ahead));
            horizon = newest.map(|record| record.time()).fold(horizon, Nanos::max);
        }
        self.fill += fill;
        let mut until = 0;
        while until < horizon {
            let ahead = self.logs.iter().filter_map(|log| log.peek(RECORDS_PER_PASS));
            let next = ahead.map(|record| record.time()).fold(horizon, Nanos::min);
            until = if next > until { next } else { horizon };
            self.pass(until);
        }
        // A log that is nearly full may have refused the record that ends a run.
        if fill < 0.5 {
            self.folder.meter_open_runs(start);
        }
    }

    fn pass(&mut self, until: Nanos) {
        for (cpu, log) in self.logs.iter_mut().enumerate() {
            log.read_until(until, |record| self.folder.fold(cpu, record));
        }
        self.folder.finish_pass();
    }
}

/// How long the thread pauses between rounds, in seconds.
struct Pace {
    longest: f64,
    budget: f64,
}

impl Pace {
    fn new(logs: &[CpuLog]) -> Self {
        let capacity = logs.iter().map(CpuLog::capacity).max().unwrap_or(0);
        let online = logs.iter().filter(|log| log.capacity() == capacity).count();
        Self {
            longest: (capacity as f64 / BURST_RATE).max(LONGEST_PAUSE_AT_LEAST),
            budget: (BUDGET.1 * online as f64).clamp(BUDGET.0, 1.0),
        }
    }

    /// After a round that took `cost`, and found that a log had filled by `fill` in `elapsed`.
    fn pause(&self, elapsed: f64, fill: f64, cost: f64) -> f64 {
        let wanted = elapsed * TARGET_FILL / fill.max(f64::MIN_POSITIVE);
        wanted.clamp(SHORTEST_PAUSE, self.longest).max(cost / self.budget - cost)
    }
}

fn keep_up(reader: &Weak<Mutex<Reader>>, pace: &Pace) {
    let clocks = || [clock::monotonic(), clock::thread_cpu_time()];
    let mut before = clocks();
    while let Some(reader) = reader.upgrade() {
        let fill = {
            let mut reader = lock(&reader);
            reader.read();
            std::mem::take(&mut reader.fill)
        };
        drop(reader);
        let after = clocks();
        let [elapsed, cost] = [0, 1].map(|clock| (after[clock] - before[clock]) as f64 / 1e9);
        before = after;
        thread::sleep(Duration::from_secs_f64(pace.pause(elapsed, fill, cost)));
    }
}

fn lock(reader: &Mutex<Reader>) -> MutexGuard<'_, Reader> {
    reader.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_follows_the_rate_until_the_budget_is_spent() {
        let pace = Pace { longest: 0.064, budget: 0.1 };
        let millis = |fill, cost| (pace.pause(0.064, fill, cost) * 1e3).round() as u32;
        assert_eq!([millis(0.0, 0.0), millis(0.5, 0.001), millis(0.5, 0.02)], [64, 16, 180]);
    }
}
