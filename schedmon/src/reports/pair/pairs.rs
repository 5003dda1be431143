//! Matches each end with its start, and keeps the delays.

use std::collections::BTreeMap;

use super::roles::{Role, Side};
use super::saved::{Saved, UntracedEvents};
use super::starts::{MAX_OPEN, MAX_SAVED_BYTES, Start, Starts};
use crate::events::Event;
use crate::events::language::Faults;
use crate::model::{Distribution, Period};
use crate::reports::top::{Cell, Column, Table};
use crate::symbols::Kernel;

const STATISTICS: [&str; 6] = ["total", "min", "p50", "p95", "p99", "max"];

pub struct Pairs {
    /// There is a role for each format.
    pub roles: Vec<Role>,
    pub starts: Starts,
    pub untraced: UntracedEvents,
    /// A pair is slow when its delay is over this many nanoseconds.
    than: Option<u64>,
    /// This interval's delays, by the formats of the start and of the end.
    delays: BTreeMap<(usize, usize), Distribution>,
    /// Events before this time may have gone missing.
    pub last_loss: u64,
    /// These counts run from the start, across intervals.
    events: u64,
    lost: u64,
    without_start: u64,
    across_a_loss: u64,
}

/// The delays of one interval.
pub struct Delays {
    title: String,
    by_events: BTreeMap<(usize, usize), Distribution>,
}

impl Delays {
    pub fn merge(&mut self, later: Self) {
        self.title = later.title;
        for (events, delays) in later.by_events {
            self.by_events.entry(events).or_default().merge(&delays);
        }
    }
}

/// A pair whose delay is over the threshold.
pub struct Slow {
    pub start: Box<Saved>,
    pub key: u64,
}

impl Pairs {
    pub fn new(roles: Vec<Role>, than: Option<u64>) -> Self {
        Self {
            roles,
            starts: Starts::default(),
            untraced: UntracedEvents::default(),
            than,
            delays: BTreeMap::new(),
            last_loss: 0,
            events: 0,
            lost: 0,
            without_start: 0,
            across_a_loss: 0,
        }
    }

    #[inline]
    pub fn add(&mut self, event: &Event, kernel: &Kernel) -> Option<Slow> {
        self.events += 1;
        let role = &mut self.roles[event.index];
        match role.side {
            Side::Start => {
                let key = role.key(event, kernel)?;
                let size = role.size.as_mut().and_then(|size| size.evaluate(event));
                let saves = self.than.is_some() || role.reports_outstanding;
                let start = Start {
                    time: event.time,
                    index: event.index,
                    bytes: size.map_or(0, |size| size.max(0) as u64),
                    saved: saves.then(|| Saved::new(event).into()),
                };
                self.starts.insert(key, start);
            }
            Side::End => {
                let key = role.key(event, kernel)?;
                return self.end(key, event);
            }
            Side::Untraced if self.than.is_some() => {
                let key = if role.has_own_key() { Some(role.key(event, kernel)?) } else { None };
                self.untraced.push(Saved::new(event), key);
            }
            Side::Untraced | Side::Unpaired => {}
        }
        None
    }

    #[inline]
    fn end(&mut self, key: u64, event: &Event) -> Option<Slow> {
        let Some(start) = self.starts.remove(key) else {
            self.without_start += 1;
            return None;
        };
        // Its own end and a later start may both be among the lost, which would make a long delay.
        if start.time < self.last_loss {
            self.across_a_loss += 1;
            return None;
        }
        let delay = event.time.saturating_sub(start.time);
        self.delays.entry((start.index, event.index)).or_default().record(delay.into());
        let start = start.saved.filter(|_| self.than.is_some_and(|than| delay > than))?;
        Some(Slow { start, key })
    }

    pub fn note_loss(&mut self, time: u64, count: u64) {
        self.last_loss = self.last_loss.max(time);
        self.lost = self.lost.saturating_add(count);
    }

    pub fn take_delays(&mut self) -> Delays {
        let title = Table::title(
            format!("sample {} events", self.events),
            &[
                (self.starts.open().len() as u64, "open"),
                (self.starts.replaced, "started again"),
                (self.without_start, "ends without a start"),
                (self.starts.dropped, "starts dropped"),
                (self.lost, "lost"),
                (self.faults().map(Faults::total).sum(), "faults"),
            ],
        );
        Delays { title, by_events: std::mem::take(&mut self.delays) }
    }

    pub fn table(&self, Delays { title, by_events }: Delays, period: Period) -> Table {
        let names = ["start", "end"].map(Column::text).into_iter();
        let statistics = STATISTICS.map(Column::microseconds);
        let columns = names.chain([Column::number("CALLS", "calls")]).chain(statistics).collect();
        let row = |((start, end), delays): ((usize, usize), Distribution)| {
            let [p50, p95, p99] =
                [50, 95, 99].map(|percent| delays.percentile(percent).unwrap_or(0));
            let names = [start, end].map(|at| Cell::Text(self.roles[at].name.clone())).into_iter();
            let statistics = [delays.sum, delays.min, p50, p95, p99, delays.max].map(Cell::Nanos);
            names.chain([Cell::Integer(delays.count.into())]).chain(statistics).collect()
        };
        let rows = by_events.into_iter().map(row).collect();
        Table { kind: "delays", period, title, columns, rows, explanations: Vec::new() }
    }

    fn faults(&self) -> impl Iterator<Item = &Faults> {
        self.roles.iter().flat_map(Role::faults)
    }

    pub fn warn(&self) {
        self.faults().for_each(Faults::warn);
        if self.across_a_loss > 0 {
            let count = self.across_a_loss;
            tracing::warn!(
                "{count} pairs were not measured, since events were lost while they were open"
            );
        }
        if let Starts { dropped: dropped @ 1.., dropped_bytes, .. } = self.starts {
            tracing::warn!(
                "the oldest {dropped} starts, of {dropped_bytes} bytes, were dropped to stay within \
                 {MAX_OPEN} open starts and {} MiB of their events; check the key, or add a filter",
                MAX_SAVED_BYTES >> 20
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::language::sample::Sample;
    use crate::reports::pair::Plan;

    struct Rig(Pairs, Sample);

    impl Rig {
        fn new(start: &str, end: &str) -> Self {
            let sample = Sample::typical();
            let plan = Plan::parse(&[start.into(), end.into()], None, false).unwrap();
            let roles = plan.roles(&[(0, &sample.format), (1, &sample.format)], true).unwrap();
            Self(Pairs::new(roles, Some(10)), sample)
        }

        /// Gives the start's time if that made a slow pair.
        fn add(&mut self, index: usize, time: u64, tid: u32, cpu: u32) -> Option<u64> {
            let event = Event { time, cpu, tid, index, ..self.1.event() };
            self.0.add(&event, &Kernel::from_kallsyms(b"")).map(|slow| slow.start.time)
        }
    }

    #[test]
    fn a_thread_pairs_across_cpus_but_each_cpu_s_idle_task_is_its_own() {
        let mut rig = Rig::new("a:b", "a:c");
        for (time, tid, cpu) in [(1, 0, 0), (2, 0, 1), (3, 1, 0)] {
            rig.add(0, time, tid, cpu);
        }
        let ends = [(0, 0), (1, 1), (0, 1), (0, 1)].map(|(tid, cpu)| rig.add(1, 50, tid, cpu));
        assert_eq!(ends, [Some(1), Some(3), Some(2), None]);
        assert_eq!(rig.0.without_start, 1);
    }

    #[test]
    fn equal_thread_ids_of_different_senders_pair_apart() {
        let mut rig = Rig::new("a:b", "a:c");
        let events = [(0, 1, 0), (0, 2, 1), (0, 3, 2), (1, 50, 1), (1, 60, 0), (1, 70, 2)];
        let slow = events.map(|(index, time, sender)| {
            let event = Event { time, index, sender, ..rig.1.event() };
            rig.0.add(&event, &Kernel::from_kallsyms(b"")).map(|slow| slow.start.time)
        });
        assert_eq!(slow[3..], [Some(2), Some(1), Some(3)]);
    }

    #[test]
    fn a_guest_s_threads_on_one_vcpu_pair_apart() {
        let vm = "//pull=1/vm=00000000-0000-0000-0000-000000000000/";
        let mut rig = Rig::new(&format!("a:b{vm}"), &format!("a:c{vm}"));
        let slow =
            [(0, 1, 7), (0, 2, 8), (1, 50, 7), (1, 60, 8)].map(|(index, time, guest_tid)| {
                rig.1.set("common_pid", guest_tid);
                let event = Event { time, tid: 500, vcpu: Some(0), index, ..rig.1.event() };
                rig.0.add(&event, &Kernel::from_kallsyms(b"")).map(|slow| slow.start.time)
            });
        assert_eq!(slow, [None, None, Some(1), Some(2)]);
    }

    #[test]
    fn the_latest_start_counts_and_the_threshold_is_strict() {
        let mut rig = Rig::new("a:b//key=path/", "a:c//key='\"/etc\"'/");
        let events = [(0, 1), (0, 20), (1, 30), (0, 40), (1, 51)];
        let slow = events.map(|(index, time)| rig.add(index, time, time as u32, 0));
        assert_eq!(slow, [None, None, None, None, Some(40)]);
        let delays = rig.0.take_delays();
        let table = rig.0.table(delays, Period::default());
        assert_eq!(table.rows[0][2..5], [Cell::Integer(2), Cell::Nanos(21), Cell::Nanos(10)]);
        assert_eq!(table.title, "sample 5 events, 1 started again");
    }

    #[test]
    fn no_delay_is_measured_across_a_loss() {
        let mut rig = Rig::new("a:b", "a:c");
        rig.add(0, 1, 7, 0);
        rig.0.note_loss(2, 2);
        assert_eq!((rig.add(1, 99, 7, 0), rig.0.across_a_loss), (None, 1));
        assert!(rig.0.take_delays().by_events.is_empty());
    }
}
