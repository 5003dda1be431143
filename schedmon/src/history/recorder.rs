//! From what happened between polls to stored steps, and from those to longer ones.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiff::Timestamp;
use schedmon_common::Nanos;

use super::index::{Entry, LEVELS, Run, THIS_RUN, WallTime};
use super::step::{Parts, Step};
use super::store::Store;
use super::{Options, lock};
use crate::groups::slow::Thresholds;
use crate::os::clock;

const SECOND: Nanos = 1_000_000_000;
/// A step lasts long enough for its bytes to keep to a rate a second, however many groups there are.
/// On disk that keeps a day's writes under 1 GB. In memory it only has to bound the CPU time.
const RATE_ON_DISK: u64 = 3000;
const RATE_IN_MEMORY: u64 = 20_000;
/// The shortest and the longest step.
const STEP: (Nanos, Nanos) = (2 * SECOND, 120 * SECOND);
/// What a commit writes besides the step.
const COMMIT_BYTES: u64 = 3000;
const LARGE_STEP_BYTES: u64 = 50_000;
/// So many steps make one of the next level.
const FAN_IN: usize = 6;
/// The clocks' differences are followed once they have moved this far. That keeps the steps of a
/// run exactly adjacent.
const CLOCK_SLACK: u64 = 10_000_000;

/// How the clocks stand to each other.
#[derive(Clone, Copy)]
pub struct Clocks {
    /// From the monotonic clock to the boot clock.
    pub suspended: i64,
    /// From the boot clock to the wall clock.
    pub wall_offset: i64,
}

impl Clocks {
    /// A thread can be preempted between two readings, so it takes the closest of a few.
    pub fn read() -> Self {
        let read = |()| {
            let (before, boot) = (clock::monotonic(), clock::since_boot() as i64);
            let wall_offset = Timestamp::now().as_nanosecond() as i64 - boot;
            (clock::monotonic() - before, Self { suspended: boot - before as i64, wall_offset })
        };
        let [first, second, third] = [(); 3].map(read);
        [second, third].into_iter().fold(first, |a, b| if b.0 < a.0 { b } else { a }).1
    }
}

pub struct Recorder {
    pub run: Run,
    suspended: i64,
    pub thresholds: Thresholds,
    /// No step is summed up into one longer than this, so that old time does expire.
    longest: Nanos,
    rate: u64,
    open: Step,
    packed: Option<(Entry, Arc<Parts>)>,
    /// The open step ends at the first poll after it is this long.
    pub step_length: Nanos,
    /// Steps that were too large for the database in memory.
    pub refused: u64,
}

impl Recorder {
    pub fn new(start: Nanos, clocks: Clocks, thresholds: Thresholds, options: &Options) -> Self {
        let Clocks { suspended, wall_offset } = clocks;
        let start = start as i64 + suspended;
        Self {
            run: Run { start, end: start, wall_offset },
            suspended,
            thresholds,
            longest: options.retention.as_nanos() as Nanos / 3,
            rate: if options.state_dir.is_some() { RATE_ON_DISK } else { RATE_IN_MEMORY },
            open: Step::default(),
            packed: None,
            step_length: STEP.0,
            refused: 0,
        }
    }

    /// Packing such a step leaves megabytes of free memory behind.
    pub fn has_large_steps(&self) -> bool {
        self.step_length * self.rate / SECOND >= LARGE_STEP_BYTES
    }

    pub fn end_on_wall(&self) -> WallTime {
        self.run.end + self.run.wall_offset
    }

    pub fn is_in_open_step(&self, time: Timestamp) -> bool {
        let age = i128::from(self.end_on_wall()) - time.as_nanosecond();
        let period = self.open.window.period;
        (0..period.end.since(period.start).into()).contains(&age)
    }

    /// Adds to the open step. It is true when that is now long enough.
    pub fn add(&mut self, step: Step, clocks: Clocks) -> bool {
        if clocks.suspended > self.suspended + CLOCK_SLACK as i64 {
            self.suspended = clocks.suspended;
        }
        if clocks.wall_offset.abs_diff(self.run.wall_offset) > CLOCK_SLACK {
            self.run.wall_offset = clocks.wall_offset;
        }
        self.open.merge(step, &self.thresholds);
        self.packed = None;
        let period = self.open.window.period;
        self.run.end = self.run.end.max(period.end.monotonic as i64 + self.suspended);
        // Polls come a little early as often as a little late.
        period.end.since(period.start) + SECOND / 10 >= self.step_length
    }

    /// The open step as it stands, unless it is empty.
    pub fn pack_open(&mut self) -> Option<(Entry, Arc<Parts>)> {
        if self.packed.is_none() && self.open.window.seconds() > 0.0 {
            let packed = pack(&mut self.open, self.suspended).ok();
            self.packed = packed.map(|(entry, parts)| (entry, parts.into()));
        }
        self.packed.clone()
    }

    /// Stores the open step, and each longer step that it completes.
    pub fn close(&mut self, memory: &Mutex<Store>) -> Result<()> {
        let Some((entry, parts)) = self.pack_open() else { return Ok(()) };
        (self.open, self.packed) = (Step::default(), None);
        let paced = (entry.size() + COMMIT_BYTES) * SECOND / self.rate;
        self.step_length = paced.clamp(STEP.0, STEP.1);
        let mut memory = lock(memory);
        memory.set_run(self.run);
        self.refused += u64::from(!memory.insert(0, entry, &parts)?);
        for level in 1..LEVELS {
            let Some(entries) = self.next_to_sum(&memory, level) else { break };
            let mut sum = Step::default();
            for entry in &entries {
                sum.merge(Step::unpack(&memory.read_all(entry)?, None)?, &self.thresholds);
            }
            let (entry, parts) = pack(&mut sum, entries[0].suspended)?;
            memory.insert(level, entry, &parts)?;
        }
        Ok(())
    }

    /// The newest steps below `level`, if they are enough, adjacent, and in no step of that level.
    fn next_to_sum(&self, store: &Store, level: usize) -> Option<Vec<Entry>> {
        let below = store.index.level(level - 1);
        let entries: Vec<_> = below.range(below.len().checked_sub(FAN_IN)?..).copied().collect();
        let (start, end) = (entries[0].start, entries[FAN_IN - 1].end);
        let is_new = (level..LEVELS)
            .all(|above| store.index.level(above).back().is_none_or(|last| last.end <= start));
        let are_adjacent = entries.windows(2).all(|pair| pair[0].end == pair[1].start);
        (is_new && are_adjacent && end.abs_diff(start) <= self.longest).then_some(entries)
    }

    /// The entry of a recording that is made now.
    pub fn recording(&self, id: u64, time: Range<Nanos>, severity: Nanos) -> Entry {
        let (start, recording) = (self.run.end, (id as i64, severity as i64));
        let reach = (time.start as i64 + self.suspended, time.end as i64 + self.suspended);
        Entry { run: THIS_RUN, start, end: start, reach, recording, ..Entry::default() }
    }
}

fn pack(step: &mut Step, suspended: i64) -> Result<(Entry, Parts)> {
    let (parts, period, reach) = (step.pack()?, step.window.period, step.reach());
    let on_boot_clock = |time: Nanos| time as i64 + suspended;
    let entry = Entry {
        run: THIS_RUN,
        start: on_boot_clock(period.start.monotonic),
        end: on_boot_clock(period.end.monotonic),
        reach: (on_boot_clock(reach.0), on_boot_clock(reach.1)),
        suspended,
        bytes: parts.each_ref().map(|part| part.len() as u32),
        ..Entry::default()
    };
    Ok((entry, parts))
}
