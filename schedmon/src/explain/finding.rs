//! The verdict on one group, in sentences.

use schedmon_common::State;
use serde::Serialize;

use super::blame::Victim;
use super::chains::WaitsFor;
use super::loss::{Loss, Losses, NOTABLE};
use super::words::{duration, list, percent};
use crate::groups::Named;

/// A group that was awake for no more of the window than this is idle.
const IDLE: f64 = 0.001;
/// Once there is a finding, a loss gets a sentence from this share of the time awake.
const WORTH_A_SENTENCE: f64 = 0.03;
const MOST_VICTIMS_NAMED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Idle,
    Fine,
    /// It has no thread left, and had no trouble.
    Ended,
    Throttled,
    Contended,
    Memory,
    Interrupts,
    Steal,
    Disk,
    IoWait,
    Blocked,
    /// It waits for another group that is in trouble.
    Chain,
    /// Its processes queue for a lock.
    Lock,
    /// It causes more waiting than it suffers.
    Cause,
    /// It is the group `(other)`.
    Overflow,
}

/// Findings are ranked in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Victim,
    KernelVictim,
    Cause,
    Notice,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub text: String,
    pub remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<WaitsFor>,
    /// Its place among the window's findings, from 1. A group that is idle or fine has none.
    pub rank: Option<u32>,
    /// What a victim's worst loss comes from, in a few words, if that is known.
    #[serde(skip)]
    pub root_cause: Option<String>,
    #[serde(skip)]
    pub(super) role: Option<Role>,
    /// It orders the findings of one role.
    #[serde(skip)]
    pub(super) severity: f64,
}

impl Finding {
    pub(super) fn new(losses: &Losses, victims: &[Victim]) -> Self {
        let subject = losses.subject;
        if !victims.is_empty() {
            Self::of_cause(losses, victims)
        } else if losses.is_harmed() {
            Self::of_victim(losses)
        } else if subject.ended.is_some() {
            // It may have ended before the window began, and so have no time in it.
            let was_awake =
                subject.usage.counters.awake() > 0 && losses.awake > IDLE * subject.span();
            let past = was_awake.then(|| Self::of_healthy(losses).text);
            let text = format!("It has ended. {}", past.unwrap_or_default());
            Self::unranked(Kind::Ended, text.trim_end().into())
        } else if losses.awake <= IDLE * subject.span() {
            Self::unranked(Kind::Idle, "Asleep nearly all the time.".into())
        } else {
            Self::of_healthy(losses)
        }
    }

    pub fn is_of_victim(&self) -> bool {
        matches!(self.role, Some(Role::Victim | Role::KernelVictim))
    }

    pub(super) fn unranked(kind: Kind, text: String) -> Self {
        Self {
            kind,
            text,
            remedy: None,
            waits_for: None,
            rank: None,
            root_cause: None,
            role: None,
            severity: 0.0,
        }
    }

    fn of_victim(losses: &Losses) -> Self {
        let named = worth_naming(losses);
        let worst = named[0];
        let remedy = worst.blamed.first().map_or(&worst.remedy, |blamed| &blamed.remedy);
        // Seconds alone would favor a large workload that is hardly slowed, and the share alone a
        // tiny one. A stall slows whatever waited for it by all of its length.
        let stall =
            named.iter().filter(|it| it.is_stall()).map(|it| it.longest.seconds.min(it.harm));
        let felt = stall.fold(losses.harm().powi(2) / losses.awake, f64::max);
        Self {
            remedy: Some(remedy.clone()),
            waits_for: named.iter().find_map(|loss| loss.waits_for.clone()),
            root_cause: worst.root_cause(),
            role: Some(if losses.subject.is_kernel { Role::KernelVictim } else { Role::Victim }),
            severity: felt / losses.subject.span(),
            ..Self::unranked(worst.kind, sentences(losses, &named))
        }
    }

    fn of_cause(losses: &Losses, victims: &[Victim]) -> Self {
        let subject = losses.subject;
        let caused: f64 = victims.iter().map(|victim| victim.seconds).sum();
        let names = victims.iter().map(|victim| Named::new(&victim.subject.labels).name);
        let cpus = subject.time(&[State::Running]) / subject.span();
        let (deed, remedy) = match victims[0].kind {
            Kind::Disk => (
                "kept a disk busy".into(),
                "Limit its I/O with io.max or io.weight, or move it to another disk.",
            ),
            _ => (
                format!("used {cpus:.2} CPUs"),
                "Lower its weight, give it a limit, or move it away from its victims.",
            ),
        };
        let mut text = format!(
            "Made {} wait for {}, while it {deed}.",
            list(names.collect(), MOST_VICTIMS_NAMED),
            duration(caused),
        );
        if losses.is_harmed() {
            text = format!("{text} {}", sentences(losses, &worth_naming(losses)));
        }
        Self {
            remedy: Some(remedy.into()),
            role: Some(Role::Cause),
            severity: victims.iter().map(|it| it.seconds / it.subject.span()).sum(),
            ..Self::unranked(Kind::Cause, text)
        }
    }

    /// It says why a large share of waiting is no finding.
    fn of_healthy(losses: &Losses) -> Self {
        let running = percent(losses.subject.time(&[State::Running]) / losses.awake);
        let mut text = vec![format!("Ran {running} of the time that it was awake.")];
        if losses.harm() >= NOTABLE * losses.awake {
            text.push(format!("It lost only {} in all.", duration(losses.harm())));
        }
        let excused = losses.all.iter().filter(|it| it.seconds - it.harm >= NOTABLE * losses.awake);
        text.extend(excused.filter_map(|loss| loss.excuse.map(String::from)));
        Self::unranked(Kind::Fine, text.join(" "))
    }
}

/// The losses of a group that is harmed, the worst first. There is at least one.
fn worth_naming<'a>(losses: &'a Losses) -> Vec<&'a Loss> {
    let least =
        (WORTH_A_SENTENCE * losses.awake).min(losses.harm() / (1 + losses.all.len()) as f64);
    let is_notable = losses.is_notable();
    let matters = |loss: &&Loss| loss.is_stall() || is_notable && loss.harm >= least;
    let mut named: Vec<_> = losses.all.iter().filter(matters).collect();
    named.sort_by(|a, b| b.harm.total_cmp(&a.harm));
    named
}

fn sentences(losses: &Losses, named: &[&Loss]) -> String {
    let mut text = Vec::new();
    let share = |seconds| percent(seconds / losses.awake);
    if losses.is_notable() && named[0].harm < NOTABLE * losses.awake {
        text.push(format!("Lost {} of the time that it was awake.", share(losses.harm())));
    }
    for loss in named {
        let of = match (&loss.by, text.is_empty()) {
            (Some(by), _) => &format!("the time awake by {by}"),
            (None, true) => "the time that it was awake",
            (None, false) if named[0].sentence.is_some() => "the time that it had work",
            (None, false) => "it",
        };
        let blame = loss.blamed.first().map_or_else(String::new, |blamed| {
            format!("; {} of that wait was {}", percent(blamed.share), blamed.phrase)
        });
        let from_verb = || format!("{} {} of {of}{blame}.", loss.verb, share(loss.seconds));
        text.push(loss.sentence.clone().unwrap_or_else(from_verb));
        if loss.is_stall() {
            let length = duration(loss.longest.seconds);
            text.push(if loss.longest.is_open {
                format!("One wait has lasted {length} so far.")
            } else {
                format!("One wait lasted {length}.")
            });
        }
        text.extend(loss.notes.iter().cloned());
    }
    text.join(" ")
}
