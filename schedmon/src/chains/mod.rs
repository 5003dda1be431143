//! Follows a sleep to the task that it was for, and on to time that explains itself.
//!
//! A wrong root is worse than none, so the walk stops wherever it cannot tell that one task held
//! another up. `picker` chooses the waits, `turns` reads the log, `direction` tells idle from held
//! up, and `walk` applies the rules. `path` makes a walk into a chain, and `credit` into sums.

mod credit;
mod critical;
mod direction;
mod path;
mod picker;
#[cfg(test)]
mod tests;
mod turns;
mod walk;

use rustc_hash::FxHashMap;
use schedmon_common::{GroupHash, Nanos, State, ThreadId};

pub use self::credit::Credit;
use self::credit::Credits;
pub use self::critical::{CriticalPath, critical_path};
pub use self::path::Path;
pub use self::picker::Picker;
use self::picker::{Pick, Sample, Wait};
use self::turns::Turns;
use self::walk::{Tree, Walker};
use crate::schedule::timeline::Log;

/// For every 8 CPUs, a walk reads so many records, one more for each so many nanoseconds of its
/// wait, and at most so many.
const READS_PER_WALK: (u64, Nanos, u64) = (1024, 250_000, 8192);
/// Where the budget is short, many shallow walks of a sample are better than a few whole ones.
const LEAST_PART_OF_A_WALK: u64 = 8;

/// How many records the walks may read.
#[derive(Clone, Copy)]
pub struct Budget {
    pub in_all: u64,
    pub for_each_sample: u64,
}

impl Budget {
    pub fn in_all(reads: u64) -> Self {
        Self { in_all: reads, for_each_sample: reads }
    }
}

#[derive(Default)]
pub struct Explained {
    /// Each group's longest sleep that held it up, and its longest that may have been idle.
    pub paths: Vec<Path>,
    pub credits: Vec<Credit>,
    /// How many records it read.
    pub reads: u64,
    /// The waits that were to be walked as their groups' longest, and for which there was no room
    /// or no budget.
    pub skipped: u64,
}

/// Walks each group's longest sleeps, and as much of its samples as the budget allows.
pub fn explain(log: &dyn Log, picker: Picker, budget: Budget) -> Explained {
    let (mut skipped, samples) = (picker.refused, picker.into_samples());
    let (mut walker, mut worst) = (Walker::new(Turns::new(log)), Worst::default());
    for Sample { longest, .. } in &samples {
        if walker.turns.reads < budget.in_all {
            worst.walk(&mut walker, longest, reads_for(longest.length, log));
        } else {
            skipped += 1;
        }
    }
    let left = budget.in_all.saturating_sub(walker.turns.reads);
    let sampled = samples.iter().filter(|sample| !sample.picks.is_empty()).count();
    let each = budget.for_each_sample.min(left / sampled.max(1) as u64).max(1);
    let mut credits = Credits::default();
    for sample in &samples {
        let (until, mut trees) = (walker.turns.reads.saturating_add(each), Vec::new());
        for (pick, to_come) in sample.walkable().iter().zip((1..=sample.walkable().len()).rev()) {
            let left = until.min(budget.in_all).saturating_sub(walker.turns.reads);
            if left == 0 {
                break;
            }
            let whole = reads_for(pick.length, log);
            let reads = (left / to_come as u64).clamp(whole / LEAST_PART_OF_A_WALK, whole);
            trees.push(worst.walk(&mut walker, pick, reads));
        }
        sample.picks.iter().for_each(|pick| credits.cover(pick));
        for (weight, tree) in sample.weights(trees.len()).zip(trees) {
            tree.inspect(|tree| credits.add(tree, weight));
        }
    }
    let (paths, credits) = (worst.0.into_values().collect(), credits.finish());
    Explained { paths, credits, reads: walker.turns.reads, skipped }
}

/// The longest path so far, by group and by whether it may be idle.
#[derive(Default)]
struct Worst(FxHashMap<(GroupHash, bool), Path>);

impl Worst {
    fn walk(&mut self, walker: &mut Walker, pick: &Pick, reads: u64) -> Option<Tree> {
        let tree = match &pick.wait {
            Wait::Sleep(turn) => walker.sleep(turn, reads)?,
            Wait::Reply(reply) => walker.reply(reply, reads),
        };
        let is_longest = |may_be_idle| {
            let known = self.0.get(&(tree.wait.group, may_be_idle));
            known.is_none_or(|known| known.spans[0].length() < tree.wait.length())
        };
        // The longest waits in D are found with those for a CPU, and get their chains by `path_of`.
        if tree.wait.state == State::Sleeping
            && (is_longest(false) || is_longest(true))
            && let Some(path) = Path::new(&tree, &mut walker.turns)
            && is_longest(path.may_be_idle)
        {
            self.0.insert((tree.wait.group, path.may_be_idle), path);
        }
        Some(tree)
    }
}

/// The path of the sleep that `thread` ended at `end`, unless it explains itself or was idle, and
/// how many records that read.
pub fn path_of(log: &dyn Log, thread: ThreadId, end: Nanos) -> (Option<Path>, u64) {
    let mut walker = Walker::new(Turns::new(log));
    let turn = walker.turns.after_sleep(thread, end);
    let tree =
        turn.and_then(|turn| walker.sleep(&turn, reads_for(end.saturating_sub(turn.start()), log)));
    (tree.and_then(|tree| Path::new(&tree, &mut walker.turns)), walker.turns.reads)
}

/// The search for a thread's last turn goes through the CPUs.
fn reads_for(length: Nanos, log: &dyn Log) -> u64 {
    let (least, nanos_per_read, most) = READS_PER_WALK;
    (least + length / nanos_per_read).min(most) * log.cpu_count().div_ceil(8) as u64
}
