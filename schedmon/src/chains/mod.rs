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
mod turns;
mod walk;

use rustc_hash::FxHashMap;
use schedmon_common::{Nanos, State, ThreadId};

pub use self::credit::Credit;
use self::credit::Credits;
pub use self::critical::{CriticalPath, critical_path};
pub use self::path::Path;
pub use self::picker::Picker;
use self::picker::{Pick, Wait};
use self::turns::Turns;
use self::walk::{Tree, Walker};
use crate::schedule::timeline::Log;

/// One walk reads at most this many records for every 8 CPUs.
const READS_PER_WALK: u64 = 4096;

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

/// Walks what `picker` has, until it has read about `budget` records.
pub fn explain(log: &dyn Log, picker: Picker, budget: u64) -> Explained {
    let (mut skipped, samples) = (picker.refused, picker.into_samples());
    let (mut walker, reads) = (Walker::new(Turns::new(log)), reads_per_walk(log));
    let mut worst = FxHashMap::<_, Path>::default();
    let mut walk = |walker: &mut Walker, pick: &Pick| {
        let tree = match &pick.wait {
            Wait::Sleep(turn) => walker.sleep(turn, reads)?,
            Wait::Reply(reply) => walker.reply(reply, reads),
        };
        let is_worst = |worst: &FxHashMap<_, Path>, may_be_idle| {
            let known = worst.get(&(tree.wait.group, may_be_idle));
            known.is_none_or(|known| known.spans[0].length() < tree.wait.length())
        };
        // The longest waits in D are found without chains.
        if tree.wait.state == State::Sleeping
            && (is_worst(&worst, false) || is_worst(&worst, true))
            && let Some(path) = Path::new(&tree, &mut walker.turns)
            && is_worst(&worst, path.may_be_idle)
        {
            worst.insert((tree.wait.group, path.may_be_idle), path);
        }
        Some(tree)
    };
    for sample in &samples {
        if walker.turns.reads < budget {
            walk(&mut walker, &sample.longest);
        } else {
            skipped += 1;
        }
    }
    // The samples take turns, so that each is cut at about the same size.
    let mut trees: Vec<Vec<Option<Tree>>> = samples.iter().map(|_| Vec::new()).collect();
    for rank in 0..samples.iter().map(|sample| sample.walkable().len()).max().unwrap_or(0) {
        for (sample, trees) in samples.iter().zip(&mut trees) {
            if let Some(pick) = sample.walkable().get(rank).filter(|_| walker.turns.reads < budget)
            {
                trees.push(walk(&mut walker, pick));
            }
        }
    }
    let mut credits = Credits::default();
    for (sample, trees) in samples.iter().zip(trees) {
        let least = sample.picks.get(trees.len()).map_or(0, |next| next.priority);
        for (pick, tree) in sample.picks.iter().zip(trees) {
            tree.inspect(|tree| credits.add(tree, pick.weight.max(least)));
        }
    }
    let (paths, credits) = (worst.into_values().collect(), credits.finish());
    Explained { paths, credits, reads: walker.turns.reads, skipped }
}

/// The path of the sleep that `thread` ended at `end`, unless it explains itself or was idle, and
/// how many records that read.
pub fn path_of(log: &dyn Log, thread: ThreadId, end: Nanos) -> (Option<Path>, u64) {
    let mut walker = Walker::new(Turns::new(log));
    let turn = walker.turns.after_sleep(thread, end);
    let tree = turn.and_then(|turn| walker.sleep(&turn, reads_per_walk(log)));
    (tree.and_then(|tree| Path::new(&tree, &mut walker.turns)), walker.turns.reads)
}

/// The search for a thread's last turn goes through the CPUs.
fn reads_per_walk(log: &dyn Log) -> u64 {
    READS_PER_WALK * log.cpu_count().div_ceil(8) as u64
}
