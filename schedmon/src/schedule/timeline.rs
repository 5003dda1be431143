//! The schedule as chains read it, whatever its source: each CPU's switches, in the order of time.
//!
//! A switch's [`Record`] says how long the incoming thread slept and waited, and when and on which
//! CPU its waker ran. That leads to the thread's previous run and to its waker's, so nothing needs
//! an index by thread.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schedmon_common::exchange::Exchange;
use schedmon_common::log::Record;
use schedmon_common::{GroupHash, Nanos, ThreadId};

use crate::model::{Moment, Task, Workload};

pub trait Log {
    fn cpu_count(&self) -> usize;

    /// The positions of the records that a CPU still has.
    fn positions(&self, cpu: usize) -> Range<u64>;

    /// `None` for a record that is gone, or has yet to come.
    fn record(&self, cpu: usize, position: u64) -> Option<Record>;

    /// In the order of their ends.
    fn exchanges(&self) -> &[Exchange];
}

/// What the ids and the times in a [`Log`] stand for.
pub trait Names {
    fn thread(&self, id: ThreadId) -> Option<ThreadName>;

    fn labels(&self, group: GroupHash) -> BTreeMap<&'static str, String>;

    fn moment(&self, time: Nanos) -> Moment;
}

#[derive(Clone, Debug)]
pub struct ThreadName {
    pub task: Task,
    pub process: Option<String>,
    pub workload: Option<Arc<Workload>>,
}

/// A stretch of the schedule in memory, with its names.
#[derive(Default)]
pub struct Timeline {
    pub cpus: Vec<Vec<Record>>,
    pub exchanges: Vec<Exchange>,
    pub threads: FxHashMap<ThreadId, ThreadName>,
    pub groups: FxHashMap<GroupHash, BTreeMap<&'static str, String>>,
    /// Any instant. It ties the records' clock to the wall clock.
    pub clock: Moment,
}

impl Timeline {
    /// Each CPU's records must come in the order of time.
    pub fn push(&mut self, cpu: usize, record: Record) {
        if cpu >= self.cpus.len() {
            self.cpus.resize(cpu + 1, Vec::new());
        }
        self.cpus[cpu].push(record);
    }

    pub fn record_count(&self) -> usize {
        self.cpus.iter().map(Vec::len).sum()
    }

    /// It keeps the switch that began each CPU's run at `time`.
    pub fn forget_before(&mut self, time: Nanos) {
        for records in &mut self.cpus {
            records.drain(..records.partition_point(|it| it.time() <= time).saturating_sub(1));
        }
        self.exchanges.drain(..self.exchanges.partition_point(|it| it.end < time));
    }
}

impl Log for Timeline {
    fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    fn positions(&self, cpu: usize) -> Range<u64> {
        0..self.cpus[cpu].len() as u64
    }

    fn record(&self, cpu: usize, position: u64) -> Option<Record> {
        self.cpus[cpu].get(position as usize).copied()
    }

    fn exchanges(&self) -> &[Exchange] {
        &self.exchanges
    }
}

impl Names for Timeline {
    fn thread(&self, id: ThreadId) -> Option<ThreadName> {
        self.threads.get(&id).cloned()
    }

    fn labels(&self, group: GroupHash) -> BTreeMap<&'static str, String> {
        self.groups.get(&group).cloned().unwrap_or_default()
    }

    fn moment(&self, time: Nanos) -> Moment {
        self.clock.moved_to(time)
    }
}
