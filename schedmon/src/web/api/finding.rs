//! The sentence that says what a group's numbers mean.
//!
//! Shares are of the time that its threads were awake: running or waiting, and not asleep by
//! choice. Otherwise a pool of idle threads would hide the one that suffers.

use schedmon_common::culprit::Cause;
use schedmon_common::{PerState, State};
use serde::Serialize;

use super::json::{Named, WAITING, seconds};
use crate::web::history::Usage;

/// A group that was awake for less of the window than this is idle.
const IDLE: f64 = 0.001;
/// A wait is worth a sentence from this share on.
const NOTABLE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Idle,
    Fine,
    Throttled,
    Contended,
    IoWait,
    Blocked,
}

#[derive(Serialize)]
pub struct Finding {
    kind: Kind,
    text: String,
}

/// Who held the CPU during a part of the finished run-queue waits.
#[derive(Serialize)]
pub struct Culprit {
    cause: &'static str,
    /// For another group that has a name.
    group: Option<Named>,
    pub seconds: f64,
    share: f64,
    #[serde(skip)]
    phrase: String,
}

/// Worst first.
pub fn culprits(usage: &Usage) -> Vec<Culprit> {
    let mut unnamed = usage.counters.causes;
    for culprit in &usage.culprits {
        let rest = &mut unnamed[culprit.cause as usize];
        *rest = rest.saturating_sub(culprit.wait);
    }
    let named = usage.culprits.iter();
    let whole = seconds(named.clone().map(|culprit| culprit.wait).chain(unnamed).sum::<u128>());

    let unnamed = Cause::ALL.into_iter().zip(unnamed).map(|(cause, wait)| (cause, None, wait));
    let named = named.map(|it| (it.cause, Some(Named::new(&it.labels)), it.wait));
    let mut all: Vec<_> = named.chain(unnamed).filter(|&(.., wait)| wait > 0).collect();
    all.sort_by_key(|&(.., wait)| std::cmp::Reverse(wait));
    let describe = |(cause, group, wait): (Cause, Option<Named>, u128)| Culprit {
        cause: cause.name(),
        phrase: phrase(cause, group.as_ref()),
        group,
        seconds: seconds(wait),
        share: seconds(wait) / whole,
    };
    all.into_iter().map(describe).collect()
}

fn phrase(cause: Cause, group: Option<&Named>) -> String {
    match (cause, group) {
        (_, Some(Named { name, place, .. })) if place.is_empty() => format!("behind {name}"),
        (_, Some(Named { name, place, .. })) => format!("behind {name} in {place}"),
        (Cause::Own, _) => "behind tasks of its own cgroup or pod".into(),
        (Cause::Neighbor, _) => "behind other workloads".into(),
        (Cause::Kernel, _) => "behind kernel threads".into(),
        (Cause::Idle, _) => "for an idle CPU to wake up".into(),
        (Cause::Unattributed, _) => "behind tasks that are not known".into(),
    }
}

pub fn waiting(time: &PerState<f64>) -> f64 {
    WAITING.iter().map(|&state| time[state as usize]).sum()
}

/// The share of the time awake that went to `states`.
pub fn share(time: &PerState<f64>, states: &[State]) -> f64 {
    let awake = time[State::Running as usize] + waiting(time);
    states.iter().map(|&state| time[state as usize]).sum::<f64>() / awake.max(f64::MIN_POSITIVE)
}

impl Finding {
    pub fn new(time: &PerState<f64>, window: f64, worst: Option<&Culprit>) -> Self {
        if time[State::Running as usize] + waiting(time) <= IDLE * window {
            return Self { kind: Kind::Idle, text: "Asleep nearly all the time.".into() };
        }
        let blame = worst.map_or_else(String::new, |Culprit { phrase, share, .. }| {
            format!("; {:.0} % of that wait was {phrase}", share * 100.0)
        });
        let mut waits = [
            (Kind::Throttled, &[State::Throttled][..], "Held back by its own CPU limit", ""),
            (Kind::Contended, &[State::Woken, State::Preempted], "Waited for a CPU", &blame),
            (Kind::IoWait, &[State::IoWait], "Waited for I/O", ""),
            (Kind::Blocked, &[State::Blocked], "Blocked in the kernel", ""),
        ]
        .map(|(kind, states, verb, more)| (kind, share(time, states), verb, more));
        waits.sort_by(|a, b| b.1.total_cmp(&a.1));
        if waits[0].1 < NOTABLE {
            let running = share(time, &[State::Running]) * 100.0;
            let text = format!("Ran {running:.0} % of the time that it was awake.");
            return Self { kind: Kind::Fine, text };
        }
        let notable = waits.iter().filter(|wait| wait.1 >= NOTABLE).enumerate();
        let sentences = notable.map(|(rank, (_, share, verb, more))| {
            let of = if rank == 0 { "the time that it was awake" } else { "it" };
            format!("{verb} {:.0} % of {of}{more}.", share * 100.0)
        });
        Self { kind: waits[0].0, text: sentences.collect::<Vec<_>>().join(" ") }
    }
}

#[cfg(test)]
mod tests {
    use State::{Blocked, IoWait, Preempted, Running, Sleeping, Throttled, Woken};

    use super::*;

    fn finding(parts: &[(State, f64)]) -> (Kind, String) {
        let mut time = [0.0; _];
        for &(state, seconds) in parts {
            time[state as usize] = seconds;
        }
        let mut usage = Usage::default();
        usage.counters.causes[Cause::Kernel as usize] = 300;
        usage.counters.causes[Cause::Idle as usize] = 100;
        let Finding { kind, text } = Finding::new(&time, 100.0, culprits(&usage).first());
        (kind, text)
    }

    #[test]
    fn sleeping_threads_do_not_dilute_a_wait() {
        let text = "Held back by its own CPU limit 62 % of the time that it was awake.";
        assert_eq!(
            finding(&[(Running, 37.0), (Throttled, 62.0), (Woken, 1.0), (Sleeping, 9000.0)]),
            (Kind::Throttled, text.into())
        );
    }

    #[test]
    fn every_notable_wait_is_named_and_the_worst_comes_first() {
        let text = "Waited for I/O 50 % of the time that it was awake. \
                    Waited for a CPU 30 % of it; 75 % of that wait was behind kernel threads.";
        assert_eq!(
            finding(&[
                (Running, 3.0),
                (Woken, 2.0),
                (Preempted, 4.0),
                (IoWait, 10.0),
                (Blocked, 1.0)
            ]),
            (Kind::IoWait, text.into())
        );
    }

    #[test]
    fn a_sleeper_s_few_microseconds_are_no_finding() {
        assert_eq!(finding(&[(Running, 0.001), (Woken, 0.009), (Sleeping, 99.99)]).0, Kind::Idle);
        assert_eq!(finding(&[]).0, Kind::Idle);
        let text = "Ran 95 % of the time that it was awake.";
        assert_eq!(finding(&[(Running, 95.0), (Woken, 5.0)]), (Kind::Fine, text.into()));
    }
}
