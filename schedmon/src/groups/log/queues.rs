//! What the log says of each CPU: how long threads waited for it, who held it, and whether another
//! CPU stood idle during a wait.
//!
//! Only the first is summed over every wait. The other two are sampled, as looking at every CPU for
//! every wait would cost more than all the rest of the reader.

use rustc_hash::FxHashMap;
use schedmon_common::{GroupHash, Nanos};

/// A group's waits are laid end to end, and sampled at intervals that start at this length. Each is
/// longer than the last by this fraction, so a second of waiting takes 180 samples and an hour 450.
const FIRST_STRIDE: Nanos = 100_000;
const GROWTH: Nanos = 32;
/// A sample may look at every CPU. The reader makes one such look in this many nanoseconds, and can
/// save up for so many samples. Those past that are left out, which changes no share.
const NANOS_PER_LOOK: Nanos = 20_000;
const MOST_SAVED: Nanos = 4096;
/// A poll looks at who held each CPU at up to so many instants, and at so many for all CPUs.
const MOST_INSTANTS: (usize, usize) = (256, 8192);

/// One group's samples since the sums were last collected.
pub struct WaitSamples {
    /// The waiting that the samples stand for.
    pub sampled: Nanos,
    /// The part of that during which another CPU stood idle.
    pub beside_idle_cpu: Nanos,
    until_next: i64,
    stride: Nanos,
}

impl Default for WaitSamples {
    fn default() -> Self {
        // The first comes early, so that a group that hardly waits has one too.
        let until_next = FIRST_STRIDE as i64 / 10;
        Self { sampled: 0, beside_idle_cpu: 0, until_next, stride: FIRST_STRIDE }
    }
}

impl WaitSamples {
    pub fn add(&mut self, wait: Nanos, is_beside_idle_cpu: bool) {
        self.sampled += wait;
        self.beside_idle_cpu += wait * Nanos::from(is_beside_idle_cpu);
    }
}

struct Sample {
    group: GroupHash,
    cpu: usize,
    instant: Nanos,
    stands_for: Nanos,
}

/// One CPU, as of a poll.
pub struct CpuSums {
    /// All finished waits for it that the log has had.
    pub waited: u128,
    /// Who held it since the last poll.
    pub holders: FxHashMap<GroupHash, Nanos>,
}

pub struct Queues {
    waited: Vec<u128>,
    /// An offline CPU looks idle in its log.
    online: Vec<usize>,
    /// They wait until every log has been read as far.
    samples: Vec<Sample>,
    /// The samples so far have used up the allowance until this time.
    spent_until: Nanos,
    polled_at: Option<Nanos>,
    phase: u64,
}

impl Queues {
    pub fn new(cpus: usize) -> Self {
        let (waited, online, samples) = (vec![0; cpus], Vec::new(), Vec::new());
        Self { waited, online, samples, spent_until: 0, polled_at: None, phase: 0 }
    }

    /// A thread of `group` waited for `cpu` in this span.
    #[inline]
    pub fn add(
        &mut self,
        cpu: usize,
        (from, to): (Nanos, Nanos),
        group: GroupHash,
        samples: &mut WaitSamples,
    ) {
        self.waited[cpu] += u128::from(to - from);
        samples.until_next -= (to - from) as i64;
        if samples.until_next < 0 {
            self.sample(cpu, to, group, samples);
        }
    }

    #[cold]
    fn sample(&mut self, cpu: usize, end: Nanos, group: GroupHash, samples: &mut WaitSamples) {
        let price = NANOS_PER_LOOK * self.waited.len() as Nanos;
        self.spent_until = self.spent_until.max(end.saturating_sub(MOST_SAVED * price));
        while samples.until_next < 0 {
            if self.spent_until < end {
                self.spent_until += price;
                let instant = end.saturating_add_signed(samples.until_next + 1);
                self.samples.push(Sample { group, cpu, instant, stands_for: samples.stride });
            }
            samples.until_next += samples.stride as i64;
            samples.stride += samples.stride / GROWTH;
        }
    }

    /// For when every log has been read up to one instant. Each item is a group, the waiting that its
    /// sample stands for, and whether another CPU stood idle.
    pub fn take_samples(
        &mut self,
        holder_at: impl Fn(usize, Nanos) -> GroupHash,
    ) -> impl Iterator<Item = (GroupHash, Nanos, bool)> {
        let online = &self.online;
        self.samples.drain(..).map(move |Sample { group, cpu, instant, stands_for }| {
            let is_idle = |&it: &usize| it != cpu && holder_at(it, instant) == GroupHash::IDLE;
            (group, stands_for, online.iter().any(is_idle))
        })
    }

    /// Every possible CPU's sums, in the order of their numbers.
    pub fn poll(
        &mut self,
        now: Nanos,
        online: &[usize],
        holder_at: impl Fn(usize, Nanos) -> GroupHash,
    ) -> Vec<CpuSums> {
        self.online = online.iter().copied().filter(|&cpu| cpu < self.waited.len()).collect();
        let sums = self.waited.iter().map(|&waited| CpuSums { waited, holders: <_>::default() });
        let mut sums: Vec<_> = sums.collect();
        let Some(start) = self.polled_at.replace(now) else { return sums };
        let count = (MOST_INSTANTS.1 / self.waited.len()).clamp(1, MOST_INSTANTS.0) as Nanos;
        let part = (now - start) / count;
        for &cpu in &self.online {
            for index in 0..count {
                // Steps of the golden ratio keep in time with no periodic workload.
                self.phase = self.phase.wrapping_add(0x9e37_79b9_7f4a_7c15);
                let offset = ((u128::from(part) * u128::from(self.phase)) >> 64) as Nanos;
                let holder = holder_at(cpu, start + index * part + offset);
                *sums[cpu].holders.entry(holder).or_default() += part;
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;
    const GROUP: GroupHash = GroupHash(1 << 50);

    /// CPU 0 is always idle, CPU 1 in the first 300 µs of each millisecond, and CPU 2 is offline.
    fn holder_at(cpu: usize, instant: Nanos) -> GroupHash {
        if cpu != 1 || instant % 1_000_000 < 300_000 { GroupHash::IDLE } else { GROUP }
    }

    #[test]
    fn waits_count_by_their_length_and_only_other_online_cpus_are_looked_at() {
        let mut queues = Queues::new(3);
        queues.poll(0, &[0, 1], holder_at);
        let (mut sampled, mut beside_idle) = (0, 0);
        for second in 1..=20 {
            let mut samples = WaitSamples::default();
            for start in (second * SECOND..).step_by(1_000_000).take(900 + second as usize) {
                // Half of the waits are beside the idle CPU, and hold a quarter of the time.
                queues.add(0, (start + 10, start + 100_013 + second), GROUP, &mut samples);
                queues.add(0, (start + 400_000, start + 700_007), GROUP, &mut samples);
            }
            for (_, stands_for, is_beside_idle) in queues.take_samples(holder_at) {
                sampled += stands_for;
                beside_idle += stands_for * Nanos::from(is_beside_idle);
            }
        }
        let share = beside_idle as f64 / sampled as f64;
        assert!((share - 0.25).abs() < 0.04, "{share}");
        assert!((sampled as f64 / queues.waited[0] as f64 - 1.0).abs() < 0.04);
    }

    #[test]
    fn a_holder_that_keeps_time_with_the_polls_gets_its_share() {
        let mut queues = Queues::new(3);
        queues.poll(SECOND, &[0, 1], holder_at);
        let sums = queues.poll(SECOND + 256_000_000, &[0, 1], holder_at);
        let share = sums[1].holders[&GROUP] as f64 / 256e6;
        assert!((share - 0.7).abs() < 0.02 && sums[2].holders.is_empty(), "{share}");
    }
}
