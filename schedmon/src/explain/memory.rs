//! Time that a shortage of memory took: in reclaim on a CPU, and asleep for the reason `memory`.

use schedmon_common::lost::{LostTo, MemoryLimit};
use schedmon_common::{Reason, State};

use super::finding::Kind;
use super::loss::{Loss, Unclaimed};
use super::window::{Subject, Window};
use crate::model::seconds;

/// Of a limit and the machine, the lesser is named too from this share of the shortages.
const WORTH_NAMING: f64 = 0.25;
/// Whoever streams a file through a full cache frees a page for each one that it takes. Without
/// waits for memory, reclaim is harm only from this share of the time awake.
const RECLAIM_ALONE: f64 = 0.5;
/// It has such waits when they are this part of its reclaim.
const WAITS_TOO: f64 = 0.05;

pub fn detect(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let counters = &subject.usage.counters;
    let reclaim = unclaimed.take(&[State::Running], seconds(counters.lost.to(LostTo::Reclaim)));
    let (mut waited, mut longest) = (0.0, Vec::new());
    for state in [State::IoWait, State::Blocked] {
        let time = unclaimed.take(&[state], seconds(counters.time_for(state, Reason::Memory)));
        waited += time;
        longest.extend((time > subject.time(&[state]) / 2.0).then_some(state));
    }
    let lost = Some(reclaim + waited).filter(|&lost| lost > 0.0)?;
    let is_harm = waited >= WAITS_TOO * reclaim || reclaim >= RECLAIM_ALONE * subject.awake();
    let (note, remedy) = shortage(subject);
    Some(Loss {
        harm: if is_harm { lost } else { 0.0 },
        longest: subject.longest(&longest),
        notes: vec![note],
        excuse: Some("It freed cache as it went, and did not have to read it back."),
        ..Loss::new(Kind::Memory, "Stalled on memory", lost, remedy)
    })
}

/// A sentence on what had no room, and the remedy.
fn shortage(subject: &Subject) -> (String, &'static str) {
    let lost = &subject.usage.counters.lost;
    let (by_limit, by_machine) = lost.shortages();
    let is_named = |count: u128| count as f64 > WORTH_NAMING * (by_limit + by_machine) as f64;
    let limit = describe(lost.limit);
    match (is_named(by_limit), is_named(by_machine)) {
        (true, false) => (
            format!("It has run into {limit}."),
            "Raise that memory limit, or shrink what it keeps in use. A larger machine will not help.",
        ),
        (false, true) => (
            "The machine is short of memory.".into(),
            "Find what takes the machine's memory, and limit or move it. `memory.low` protects this \
             workload. Raising its limit will not help.",
        ),
        (true, true) => (
            format!("It has run into {limit}, and the machine is short of memory too."),
            "Make room on the machine first, then raise that memory limit.",
        ),
        (false, false) => (
            "Neither a limit nor the machine was seen to be full.".into(),
            "Its pages were swapped out earlier, or on request. See its cgroup's `memory.stat`.",
        ),
    }
}

fn describe(limit: MemoryLimit) -> String {
    let mebibytes = (limit.pages() * procfs::page_size()) as f64 / f64::from(1 << 20);
    let size = match mebibytes {
        ..10_240.0 => format!("{mebibytes:.0} MiB"),
        _ => format!("{:.0} GiB", mebibytes / 1024.0),
    };
    let what = if limit.is_high() { "`memory.high`" } else { "memory limit" };
    match limit {
        MemoryLimit::NONE => "the memory limit of its cgroup, or of one above it".into(),
        _ if limit.is_inherited() => format!("the {what} of {size} on a cgroup above its own"),
        _ => format!("its own {what} of {size}"),
    }
}

#[cfg(test)]
mod tests {
    use schedmon_common::reason::Pair;

    use super::super::tests::{alone, group};
    use super::*;

    /// It reclaimed and waited for so many seconds, in 30 of running.
    fn verdict(reclaim: f64, waited: f64, shortages: [u128; 2]) -> (Kind, String) {
        let mut subject = group("a", 30.0).spent(State::IoWait, waited, 0.0005);
        let counters = &mut subject.usage.counters;
        counters.reasons[Pair::index(State::IoWait, Reason::Memory).unwrap()] =
            (waited * 1e9) as u128;
        counters.lost.sums[LostTo::Reclaim as usize] = (reclaim * 1e9) as u128;
        counters.lost.sums[4..6].copy_from_slice(&shortages);
        counters.lost.limit = MemoryLimit::new((32 << 20) / procfs::page_size(), false, false);
        alone(subject)
    }

    #[test]
    fn the_finding_says_whose_memory_is_short() {
        let start = "Stalled on memory 50 % of the time that it was awake.";
        for (shortages, end) in [
            ([900, 10], "It has run into its own memory limit of 32 MiB."),
            ([10, 900], "The machine is short of memory."),
            ([0, 0], "Neither a limit nor the machine was seen to be full."),
        ] {
            assert_eq!(verdict(5.0, 20.0, shortages), (Kind::Memory, format!("{start} {end}")));
        }
    }

    #[test]
    fn streaming_through_a_full_cache_is_no_finding() {
        assert_eq!(verdict(8.0, 0.0, [900, 0]).0, Kind::Fine);
        assert_eq!(verdict(25.0, 0.0, [900, 0]).0, Kind::Memory);
    }
}
