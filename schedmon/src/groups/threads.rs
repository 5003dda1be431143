//! What has been counted for each thread, so that no interval is counted twice.
//!
//! A thread leaves the kernel's list before its last switch, so absence from a poll is not death.
//! Death is its last record in the ring or, when the ring was full, in a CPU's spill. The spill is
//! an anonymous sum that includes what earlier polls have counted, so it is released to the node's
//! totals only as far as no absent thread could account for it.

use bytemuck::Zeroable;
use rustc_hash::FxHashMap;
use schedmon_common::culprit::Cause;
use schedmon_common::record::{Finished, OTHER_POSITION, Record, Sample, Totals};
use schedmon_common::{Nanos, PerState, State, ThreadId, Who, buckets};

use super::counters::{Bucket, Counters, Delta};
use super::table::GroupId;

/// This long after a poll first missed a thread, its last record is taken to be in the spill.
const FORGET_AFTER: Nanos = 30_000_000_000;

pub struct Thread {
    pub who: Who,
    /// `None` while it is not selected, or its cgroup awaits its name.
    pub group: Option<GroupId>,
    /// `Throttled` when a quota holds it back right now.
    pub state: State,
    /// How long it has been in `state`.
    pub open: Nanos,
    /// When polls began to miss it.
    missing_since: Option<Nanos>,
    seen: bool,
    counted: Counted,
}

/// The last totals that were read, and the time that was reported with open intervals included.
#[derive(Default)]
struct Counted {
    time: PerState<Nanos>,
    states: PerState<Finished>,
    causes: [Nanos; Cause::COUNT],
    migrations: u32,
    other_count: u32,
    buckets: Vec<Bucket>,
}

impl Counted {
    fn advance(&mut self, totals: Option<&Totals>, open: &PerState<Nanos>, delta: &mut Delta) {
        let mut buckets = std::mem::take(&mut delta.buckets);
        buckets.clear();
        *delta = Delta { buckets, ..Delta::default() };
        if let Some(totals) = totals {
            self.advance_finished(totals, delta);
        }
        for (state, &open) in open.iter().enumerate() {
            // An open wait can turn out shorter, or more throttled, than it looked. What was
            // reported then stands, and the state has to grow past it.
            delta.time[state] =
                raise(&mut self.time[state], self.states[state].sum.saturating_add(open));
        }
    }

    fn advance_finished(&mut self, totals: &Totals, delta: &mut Delta) {
        for (state, finished) in totals.states.iter().enumerate() {
            delta.finished[state] = finished.sum.wrapping_sub(self.states[state].sum);
        }
        for (cause, &time) in totals.causes.iter().enumerate() {
            delta.causes[cause] = raise(&mut self.causes[cause], time);
        }
        delta.migrations = totals.migrations.wrapping_sub(self.migrations).into();
        (self.states, self.migrations, self.other_count) =
            (totals.states, totals.migrations, totals.counts[OTHER_POSITION]);

        let mut next = 0;
        for (position, &count) in (0..).zip(&totals.counts[..OTHER_POSITION]) {
            if self.buckets.get(next).is_none_or(|known| known.position != position) {
                if count == 0 {
                    continue;
                }
                self.buckets.insert(next, Bucket { position, count: 0 });
            }
            let growth =
                count.wrapping_sub(std::mem::replace(&mut self.buckets[next].count, count));
            if growth > 0 {
                delta.buckets.push(Bucket { position, count: growth });
            }
            next += 1;
        }
    }

    fn add_to(&self, counters: &mut Counters) {
        let finished = self.states.map(|state| state.sum);
        counters.add(&Delta {
            time: self.time,
            finished,
            buckets: self.buckets.clone(),
            ..Delta::default()
        });
    }
}

fn raise(mark: &mut Nanos, value: Nanos) -> Nanos {
    let growth = value.saturating_sub(*mark);
    *mark += growth;
    growth
}

impl Thread {
    /// Its time in `state`, the open interval included.
    pub fn time(&self, state: State) -> Nanos {
        self.counted.time[state as usize]
    }

    pub fn finished(&self, state: State) -> Finished {
        self.counted.states[state as usize]
    }

    /// Its finished intervals in `state`, modulo 2³² in each bucket.
    pub fn count(&self, state: State) -> u64 {
        if state == State::Other {
            return self.counted.other_count.into();
        }
        let of_state =
            |bucket: &&Bucket| usize::from(bucket.position) / buckets::COUNT == state as usize;
        self.counted.buckets.iter().filter(of_state).map(|bucket| u64::from(bucket.count)).sum()
    }
}

#[derive(Default)]
pub struct Threads {
    by_id: FxHashMap<ThreadId, Box<Thread>>,
    /// What has been read of each CPU's spill.
    spills: Vec<Counted>,
    /// Spilled, and not yet released.
    spilled: Counters,
    delta: Delta,
}

impl Threads {
    /// Starts a poll. `spills` must have been read before any of its samples.
    pub fn begin_poll<'a>(&mut self, spills: impl ExactSizeIterator<Item = &'a Totals>) {
        self.spills.resize_with(spills.len(), Counted::default);
        for (counted, totals) in self.spills.iter_mut().zip(spills) {
            counted.advance(Some(totals), &[0; _], &mut self.delta);
            // A spill's sums wrap, so its time has no high-water mark.
            self.delta.time = self.delta.finished;
            self.spilled.add(&self.delta);
        }
    }

    pub fn observe(&mut self, sample: &Sample, totals: Option<&Totals>) -> (&mut Thread, &Delta) {
        let has = |flag| sample.flags & flag != 0;
        let mut is_new = false;
        let thread = self.by_id.entry(sample.who.id).or_insert_with(|| {
            is_new = true;
            let counted = Counted::default();
            Box::new(Thread {
                who: Who::zeroed(),
                group: None,
                state: State::Other,
                open: 0,
                missing_since: None,
                seen: false,
                counted,
            })
        });
        let mut open = [0; State::COUNT];
        let state = State::from_index(sample.state as u8);
        if !has(Sample::TORN) {
            open[State::Throttled as usize] = sample.open_throttled.min(sample.open);
            open[state as usize] = sample.open - open[State::Throttled as usize];
        }
        thread.counted.advance(totals, &open, &mut self.delta);
        if is_new && has(Sample::SENT_BEFORE) {
            // It was given up for dead, and what it had then was counted.
            self.delta = Delta::default();
        }
        thread.state = if has(Sample::THROTTLED) { State::Throttled } else { state };
        (thread.who, thread.open) = (sample.who, open[thread.state as usize]);
        (thread.seen, thread.missing_since) = (true, None);
        (thread, &self.delta)
    }

    /// A dead thread's last growth. `None` when it comes so late that the thread was forgotten.
    pub fn bury(&mut self, record: &Record) -> Option<&Delta> {
        let mut counted = match self.by_id.remove(&record.who.id) {
            Some(thread) => thread.counted,
            None if record.sent == Record::NEVER_SENT => Counted::default(),
            None => return None,
        };
        counted.advance(Some(&record.totals), &[0; _], &mut self.delta);
        Some(&self.delta)
    }

    /// Ends a poll, once the ring is drained. It gives the spilled time that is surely uncounted.
    pub fn end_poll(&mut self, now: Nanos) -> Counters {
        let (mut absent, mut forgotten) = (Counters::default(), Counters::default());
        self.by_id.retain(|_, thread| {
            if std::mem::take(&mut thread.seen) {
                return true;
            }
            let keep = now - *thread.missing_since.get_or_insert(now) < FORGET_AFTER;
            thread.counted.add_to(if keep { &mut absent } else { &mut forgotten });
            keep
        });
        if self.by_id.capacity() > 4 * self.by_id.len() {
            self.by_id.shrink_to_fit();
        }
        self.spilled.subtract(&forgotten);
        let mut released = self.spilled.clone();
        released.subtract(&absent);
        self.spilled.subtract(&released);
        released
    }

    /// Those that the last poll saw, and that have not died since.
    pub fn live(&self) -> impl Iterator<Item = &Thread> {
        self.by_id.values().map(Box::as_ref).filter(|thread| thread.missing_since.is_none())
    }
}

#[cfg(test)]
mod tests {
    use schedmon_common::ledger::Ledger;

    use super::*;

    const SECOND: Nanos = 1_000_000_000;
    const SLEEPING: usize = State::Sleeping as usize;

    fn slept(lengths: &[Nanos]) -> Totals {
        let mut totals = Totals::zeroed();
        for &length in lengths {
            totals.book(&Ledger::new(State::Sleeping, 0).open(length));
        }
        totals
    }

    fn sample(state: State, open: Nanos, open_throttled: Nanos) -> Sample {
        Sample { state: state as u32, open, open_throttled, ..Sample::zeroed() }
    }

    #[test]
    fn an_interval_seen_open_is_not_counted_again_when_it_ends() {
        let mut threads = Threads::default();
        assert_eq!(
            threads.observe(&sample(State::Sleeping, 30, 0), Some(&slept(&[]))).1.time[SLEEPING],
            30
        );
        assert_eq!(threads.observe(&sample(State::Sleeping, 70, 0), None).1.time[SLEEPING], 40);
        let last = Record { sent: 2, totals: slept(&[100]), ..Record::zeroed() };
        let delta = threads.bury(&last).unwrap();
        assert_eq!(
            (delta.time[SLEEPING], delta.finished[SLEEPING], delta.buckets.len()),
            (30, 100, 1)
        );
        assert!(threads.bury(&last).is_none());
    }

    #[test]
    fn a_wait_that_turns_out_throttled_takes_nothing_back() {
        let mut threads = Threads::default();
        let preempted = State::Preempted as usize;
        assert_eq!(threads.observe(&sample(State::Preempted, 50, 0), None).1.time[preempted], 50);
        assert_eq!(threads.observe(&sample(State::Preempted, 60, 20), None).1.time[preempted], 0);
        assert_eq!(threads.observe(&sample(State::Preempted, 90, 20), None).1.time[preempted], 20);
    }

    #[test]
    fn a_bucket_that_wraps_keeps_counting() {
        let (mut threads, mut node, mut totals) =
            (Threads::default(), Counters::default(), Totals::zeroed());
        for count in [u32::MAX - 1, 0, 0, 5] {
            totals.counts[SLEEPING * buckets::COUNT + 9] = count;
            node.add(threads.observe(&sample(State::Running, 0, 0), Some(&totals)).1);
        }
        assert_eq!(node.histograms[SLEEPING].counts[9], (1 << 32) + 5);
    }

    #[test]
    fn a_spilled_thread_adds_only_what_no_poll_had_seen() {
        let (mut threads, mut node) = (Threads::default(), Counters::default());
        threads.begin_poll([slept(&[])].iter());
        node.add(threads.observe(&sample(State::Sleeping, 5, 0), Some(&slept(&[100]))).1);
        node.merge(&threads.end_poll(SECOND));
        // It dies after one more sleep, beside a thread that no poll saw.
        let spill = [slept(&[100, 20, 7])];
        for seconds in [2, 3, 100, 200, 300] {
            threads.begin_poll(spill.iter());
            node.merge(&threads.end_poll(seconds * SECOND));
            assert_eq!((node.time[SLEEPING], node.histograms[SLEEPING].count()), (127, 3));
        }
        assert!(threads.by_id.is_empty());
    }
}
