//! Works out what the tasks under one quota would have used in each period without it.
//!
//! A throttled cgroup uses just its quota, so its use says nothing. But its bursts are still there,
//! stretched by the time that they were held back. This replays its past with that time cut out.
//!
//! 1. Runs and waits are summed in short bins. A wait counts once for each CPU, and only while no
//!    other task of the cgroup ran there, so a pool is never thought to be wider than its CPUs.
//! 2. A bin shrinks to the time that its work would have taken on all the CPUs that wanted to run.
//!    One that was wholly throttled vanishes, and an idle one keeps its length.
//! 3. A window of one period slides over the result, and each position is a sample of demand.
//!
//! Work that arrived during a throttle is replayed as if it came at once, which errs upwards.

use schedmon_common::Nanos;

use super::demand::{Demand, Millicpus, PHASES, round_up};

/// A period has 8 to 16 bins, so they cover at least 16 periods.
const BINS: u64 = 256;
/// The log tells of a wait when it ends, so a bin is replayed only after this many periods.
const PATIENCE: Nanos = 8;
/// A bin is idle in part when runs and waits cover less of it than this.
const BUSY: f32 = 0.75;
/// A backlog that has lasted this many periods is no burst, and what is behind it is unknown.
const LONGEST_BURST: Nanos = 50;
/// Bursts vary a little, and the kernel charges a task for some time that the log does not.
const MARGIN: f32 = 1.02;
/// Each CPU draws on the quota in slices. This is `sched_cfs_bandwidth_slice_us` as kernels ship it.
const SLICE: f32 = 5e6;

/// Nanoseconds, summed over the CPUs.
#[derive(Clone, Copy, Default)]
struct Bin {
    ran: f32,
    throttled: f32,
    queued: f32,
}

/// A part of a period in the replay.
#[derive(Clone, Copy, Default)]
struct Phase {
    work: f32,
    /// The work, multiplied by the number of CPUs that were busy with it.
    work_by_width: f32,
}

pub struct Timeline {
    period: Nanos,
    /// A bin is 2 to this power nanoseconds long, so that a record needs no division.
    shift: u32,
    bins: Box<[Bin; BINS as usize]>,
    /// The number of the oldest bin that has not been replayed.
    first: u64,
    /// How far each CPU's time is in the bins.
    booked_until: Box<[Nanos]>,
    /// The last period of the replay, oldest first, and how much of its last phase has passed.
    phases: [Phase; PHASES],
    elapsed: f32,
    /// The bins since the tasks were last idle, and whether they were held back in any.
    busy_bins: u64,
    has_backlog: bool,
    /// The log covers only a part of the first period, so what looks idle before this may not be.
    whole_from: Nanos,
    /// Up to when a sample may span a gap in the log.
    doubtful_until: Nanos,
    demand: Demand,
}

impl Timeline {
    pub fn new(period: Nanos, cpus: usize, now: Nanos) -> Self {
        let shift = (period / 8).max(1).ilog2();
        Self {
            period,
            shift,
            bins: Box::new([Bin::default(); _]),
            first: now >> shift,
            booked_until: vec![now; cpus].into(),
            phases: Default::default(),
            elapsed: 0.0,
            busy_bins: 0,
            has_backlog: false,
            whole_from: now + period,
            doubtful_until: 0,
            demand: Demand::default(),
        }
    }

    /// A task ran on `cpu`. A part of the run that is known already is not counted again.
    #[inline]
    pub fn ran(&mut self, cpu: usize, from: Nanos, to: Nanos) {
        let from = self.claim(cpu, from, to);
        self.spread(from, to, |bin| &mut bin.ran);
    }

    /// A task waited for `cpu`, and was throttled for some of that time.
    #[inline]
    pub fn waited(&mut self, cpu: usize, from: Nanos, to: Nanos, throttled: Nanos) {
        let from = self.claim(cpu, from, to);
        let released = (from + throttled).min(to);
        self.spread(from, released, |bin| &mut bin.throttled);
        self.spread(released, to, |bin| &mut bin.queued);
    }

    /// The start of the part of this stretch that `cpu` has not booked yet.
    #[inline]
    fn claim(&mut self, cpu: usize, from: Nanos, to: Nanos) -> Nanos {
        let booked = self.booked_until[cpu];
        self.booked_until[cpu] = booked.max(to);
        from.max(booked)
    }

    #[inline]
    fn spread(&mut self, from: Nanos, to: Nanos, sum: impl Fn(&mut Bin) -> &mut f32) {
        let mut from = from.max(self.first << self.shift);
        while from < to {
            let number = from >> self.shift;
            if number >= self.first + BINS {
                self.replay_before(number - BINS / 2);
            }
            let end = ((number + 1) << self.shift).min(to);
            *sum(&mut self.bins[(number % BINS) as usize]) += (end - from) as u32 as f32;
            from = end;
        }
    }

    /// The demand since the last call. `had_gaps` says that the log has refused records meanwhile.
    pub fn collect(&mut self, now: Nanos, had_gaps: bool) -> Demand {
        if had_gaps {
            self.doubtful_until = now + self.period;
            self.demand.uncertain = self.demand.needed.total();
        }
        self.replay_before(now.saturating_sub(PATIENCE * self.period) >> self.shift);
        std::mem::take(&mut self.demand)
    }

    #[cold]
    fn replay_before(&mut self, end: u64) {
        // Past the ring all is idle, and a second lap of that is more than a window remembers.
        let last = end.min(self.first + 2 * BINS);
        while self.first < last {
            let bin = std::mem::take(&mut self.bins[(self.first % BINS) as usize]);
            self.replay(bin);
            self.first += 1;
        }
        self.first = self.first.max(end);
    }

    fn replay(&mut self, Bin { ran, throttled, queued }: Bin) {
        let length = (1_u64 << self.shift) as f32;
        self.demand.held_back += u64::from(throttled > 0.0);
        self.has_backlog |= throttled > 0.0;
        self.busy_bins += 1;
        if ran + throttled + queued < BUSY * length && self.first << self.shift >= self.whole_from {
            self.demand.caught_up += u64::from(self.has_backlog);
            (self.busy_bins, self.has_backlog) = (0, false);
        }
        let width = ((ran + throttled) / length).max(1.0);
        self.advance((length - throttled / width).max(0.0), ran, width);
    }

    /// Lets `length` pass in the replay, in which `width` CPUs did `work`.
    fn advance(&mut self, mut length: f32, mut work: f32, width: f32) {
        let phase_length = self.period as f32 / PHASES as f32;
        loop {
            let room = phase_length - self.elapsed;
            let part = if length > room { work * (room / length) } else { work };
            let phase = &mut self.phases[PHASES - 1];
            phase.work += part;
            phase.work_by_width += part * width;
            if length <= room {
                self.elapsed += length;
                return;
            }
            self.sample();
            self.phases.copy_within(1.., 0);
            (self.phases[PHASES - 1], self.elapsed) = (Phase::default(), 0.0);
            (length, work) = (length - room, work - part);
        }
    }

    fn sample(&mut self) {
        let work: f32 = self.phases.iter().map(|phase| phase.work).sum();
        if work <= 0.0 {
            return;
        }
        let width = self.phases.iter().map(|phase| phase.work_by_width).sum::<f32>() / work;
        // One CPU can run dry while each of the others holds a part of a slice. On average that is
        // half of one, and this allows for the spread too.
        let others = (width - 1.0).max(0.0);
        let stranded = SLICE * f32::midpoint(others, others.sqrt());
        let cpus = ((work * MARGIN + stranded) / self.period as f32).min(width);
        // Rounding errors must not turn one busy CPU into 1.05.
        self.demand.needed.add(round_up((cpus * 998.0) as Millicpus), 1);
        let is_endless =
            self.has_backlog && self.busy_bins << self.shift > LONGEST_BURST * self.period;
        let is_doubtful = self.first << self.shift < self.doubtful_until;
        self.demand.uncertain += u64::from(is_endless || is_doubtful);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MILLI: Nanos = 1_000_000;
    const PERIOD: Nanos = 100 * MILLI;

    /// Threads that each work for `burst` ms and then all sleep for `pause` ms.
    #[derive(Clone, Copy, Debug)]
    struct Pool {
        threads: usize,
        cpus: usize,
        burst: Nanos,
        pause: Nanos,
    }

    /// Runs the pool for a minute under a quota of so many ms, on a scheduler that decides each
    /// millisecond. It gives the demand, and the share of the periods that were throttled.
    fn simulate(pool: Pool, quota: Nanos) -> (Demand, f64) {
        let mut timeline = Timeline::new(PERIOD, pool.cpus, 0);
        // Each thread's work that is left, the start of its wait, and the throttled part of that.
        let mut threads = vec![(0, 0, 0); pool.threads];
        let (mut wakes_at, mut left, mut throttled_periods) = (37 * MILLI, 0, Vec::new());
        for now in (0..60_000).map(|millis| millis * MILLI) {
            left = if now % PERIOD == 0 { quota } else { left };
            if now == wakes_at {
                threads.fill((pool.burst, now, 0));
            }
            for cpu in 0..pool.cpus {
                let queue = threads.iter_mut().skip(cpu).step_by(pool.cpus).filter(|it| it.0 > 0);
                if left == 0 {
                    queue.for_each(|thread| {
                        thread.2 += MILLI;
                        throttled_periods.push(now / PERIOD);
                    });
                } else if let Some(thread) = queue.min_by_key(|thread| thread.1) {
                    timeline.waited(cpu, thread.1, now, thread.2);
                    timeline.ran(cpu, now, now + MILLI);
                    (*thread, left) = ((thread.0 - 1, now + MILLI, 0), left - 1);
                }
            }
            if now >= wakes_at && threads.iter().all(|thread| thread.0 == 0) {
                wakes_at = now + (1 + pool.pause) * MILLI;
            }
        }
        throttled_periods.dedup();
        (timeline.collect(600 * PERIOD, false), throttled_periods.len() as f64 / 600.0)
    }

    fn enough(demand: &Demand) -> Millicpus {
        demand.needed.exceeded_by(demand.needed.total() / 100).unwrap()
    }

    #[test]
    fn a_burst_needs_the_same_whatever_limit_hid_it() {
        let thread = Pool { threads: 1, cpus: 1, burst: 60, pause: 440 };
        for quota in [5, 20, 50, 100] {
            let (demand, _) = simulate(thread, quota);
            assert_eq!((enough(&demand), demand.uncertain), (620, 0), "{quota}");
            assert_eq!(demand.caught_up > 0, quota < 60);
        }
    }

    #[test]
    fn a_pool_is_as_wide_as_its_cpus_and_no_wider() {
        let on = |cpus| enough(&simulate(Pool { threads: 8, cpus, burst: 50, pause: 900 }, 40).0);
        assert_eq!([1, 2, 8].map(on), [1000, 2000, 4400]);
    }

    #[test]
    fn a_thread_that_never_sleeps_never_catches_up() {
        let (demand, _) = simulate(Pool { threads: 1, cpus: 1, burst: 60_000, pause: 0 }, 20);
        assert_eq!((enough(&demand), demand.caught_up), (1000, 0));
        assert!(demand.uncertain > demand.needed.total() / 2);
    }

    #[test]
    fn a_start_in_the_middle_of_a_bin_is_no_idle_moment() {
        for start in (0..20).map(|millis| PERIOD + millis * MILLI) {
            let mut timeline = Timeline::new(PERIOD, 1, start);
            timeline.waited(0, 0, 5 * PERIOD, 5 * PERIOD);
            timeline.ran(0, 5 * PERIOD, 15 * PERIOD);
            let demand = timeline.collect(15 * PERIOD, false);
            assert_eq!((demand.held_back > 0, demand.caught_up), (true, 0), "{start}");
        }
    }

    #[test]
    fn a_run_counts_once_however_often_it_is_told_and_a_gap_leaves_doubt() {
        let mut timeline = Timeline::new(PERIOD, 1, 0);
        let start = 86_400_000 * MILLI;
        for millis in [10, 20, 30] {
            timeline.ran(0, start, start + millis * MILLI);
        }
        let mut demand = timeline.collect(start + PERIOD, true);
        demand.merge(&timeline.collect(start + 20 * PERIOD, false));
        assert_eq!((enough(&demand), demand.uncertain), (310, demand.needed.total()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, ..crate::seeded() })]

        #[test]
        fn the_advice_ends_the_throttling_and_two_thirds_of_it_would_not(
            (threads, cpus, burst, pause) in (1..5_usize, 1..5_usize, 25..90_u64, 100..400_u64),
        ) {
            let pool = Pool { threads, cpus, burst, pause };
            let advice = Nanos::from(enough(&simulate(pool, 20).0) / 10);
            prop_assert!(simulate(pool, advice).1 < 0.01);
            prop_assert!(simulate(pool, advice * 2 / 3).1 > 0.01);
        }
    }
}
