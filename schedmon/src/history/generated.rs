//! A made-up history of busy workloads, for tests and benchmarks that cannot wait for a real day.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, State, buckets};

use super::recorder::Clocks;
use super::{History, Options, Step, lock};
use crate::explain::{Subject, Window};
use crate::groups::slow::Thresholds;
use crate::groups::{Circumstance, Dimension, GroupId, Labels, NamedWait, Usage};
use crate::model::{Culprit, Moment, Period, Task, Wait, Workload};
use crate::os::clock;

pub(super) const THRESHOLDS: Thresholds = [50_000_000; _];
/// Each state's share of a thread's time in thousandths, and the length of its usual interval.
const HABITS: [(State, u64, Nanos); 4] = [
    (State::Running, 50, 200_000),
    (State::Woken, 2, 10_000),
    (State::Preempted, 1, 100_000),
    (State::Sleeping, 947, 4_000_000),
];
/// Each histogram has so many buckets in use, which is five powers of two.
const SPREAD: usize = 40;

pub(super) struct Generator {
    pub groups: Vec<Arc<Labels>>,
    pub now: Nanos,
    random: u64,
}

/// Writes the `length` up to now. It gives the CPU time that the history took, without that of
/// making the numbers up.
pub fn generate(options: &Options, groups: usize, length: Duration) -> Result<Duration> {
    let length = length.as_nanos() as Nanos;
    let wall_offset = Timestamp::now().as_nanosecond() as i64 - length as i64;
    let clocks = Clocks { suspended: 0, wall_offset };
    let history = History::new(options, 0, clocks, THRESHOLDS)?;
    let (mut generator, mut own, start) = (Generator::new(groups), 0, clock::process_cpu_time());
    while generator.now < length {
        let before = clock::thread_cpu_time();
        let step = generator.step(lock(&history.recorder).step_length.min(length - generator.now));
        own += clock::thread_cpu_time() - before;
        history.record(step, clocks);
        history.save();
    }
    if let Some(problem) = history.status()?.disk.and_then(|disk| disk.problem) {
        bail!(problem);
    }
    Ok(Duration::from_nanos(clock::process_cpu_time() - start - own))
}

impl Generator {
    pub fn new(groups: usize) -> Self {
        let mut generator = Self { groups: Vec::new(), now: 0, random: 1 };
        generator.groups = (0..groups).map(|number| generator.labels(number)).collect();
        generator
    }

    fn below(&mut self, bound: u64) -> u64 {
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.random >> 24) % bound.max(1)
    }

    pub fn labels(&mut self, number: usize) -> Arc<Labels> {
        let labels = vec![
            (Dimension::Namespace, format!("team-{}", number % 10)),
            (Dimension::Pod, format!("service-{number}-{:010x}", self.below(1 << 40))),
            (Dimension::Container, "server".into()),
        ];
        Arc::new(labels.into())
    }

    pub fn step(&mut self, length: Nanos) -> Step {
        let start = Moment::default().moved_to(self.now);
        self.now += length;
        let period = Period { start, end: start.moved_to(self.now) };
        let empty = Usage { start: start.monotonic, end: self.now, ..Usage::default() };
        let max_groups = self.groups.len();
        let window = Window { period, node: empty.clone(), max_groups, ..Window::default() };
        let mut step = Step { window, ..Step::default() };
        for number in 0..self.groups.len() {
            let (subject, wait) = self.subject(number, empty.clone());
            step.window.node.counters.merge(&subject.usage.counters);
            step.waits.group(subject.id, &subject.labels).add(wait.into(), &THRESHOLDS);
            step.window.subjects.push(subject);
        }
        step
    }

    fn subject(&mut self, number: usize, mut usage: Usage) -> (Subject, Wait) {
        let (labels, length) = (self.groups[number].clone(), usage.end - usage.start);
        let counters = &mut usage.counters;
        for (state, share, usual) in HABITS {
            let time = length / 1000 * share + self.below(length / 10_000);
            let histogram = &mut counters.histograms[state as usize];
            (counters.time[state as usize], histogram.sum) = (time.into(), time.into());
            for bucket in (buckets::index(usual) - SPREAD / 2..).take(SPREAD) {
                histogram.add(bucket, self.below(2 * time / usual / SPREAD as u64 + 2));
            }
        }
        let waited =
            counters.time[State::Woken as usize] + counters.time[State::Preempted as usize];
        counters.causes[Cause::Neighbor as usize] = waited;
        counters.circumstances[Circumstance::Brief as usize] = waited;
        for part in 2..5 {
            let labels = self.groups[(number + part) % self.groups.len()].clone();
            let wait = waited / 2 / part as u128;
            usage.culprits.push(NamedWait { cause: Cause::Neighbor, labels, wait });
        }
        let (id, length) = (GroupId::of(&labels), 100_000 + self.below(5_000_000));
        let start =
            Moment::default().moved_to(usage.start + self.below(usage.end - usage.start) / 2);
        let task =
            Task { tid: 1000 + number as u32, pid: Some(number as u32), name: "server".into() };
        let [namespace, pod, container] =
            [Dimension::Namespace, Dimension::Pod, Dimension::Container]
                .map(|by| labels.get(by).to_owned());
        let holder = usage.culprits[0].labels.iter().map(|(by, value)| (by.name(), value.into()));
        let culprit =
            Culprit { cause: Some(Cause::Neighbor), length, task: None, labels: holder.collect() };
        let wait = Wait {
            group: Some(id.0),
            workload: Some(Workload { namespace, pod, container, ..Workload::default() }.into()),
            culprits: vec![culprit],
            ..Wait::new(task, State::Woken, start, length)
        };
        let mut threads = [0; _];
        threads[State::Sleeping as usize] = 1;
        let subject = Subject { id, labels, usage, threads, ..Subject::default() };
        (subject, wait)
    }
}
