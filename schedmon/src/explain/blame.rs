//! Tells a victim from its cause.
//!
//! Groups that share a CPU each wait for the other, and a hog can wait for as many seconds as its
//! victims do. What tells them apart is the share of each one's time that the other takes.

use std::collections::HashMap;
use std::sync::Arc;

use schedmon_common::State;

use super::finding::Kind;
use super::loss::{Blamed, Loss, Losses, NOTABLE};
use super::window::Subject;
use crate::groups::{Histogram, Labels};

/// Of two groups, one holds the other up when it takes this many times the share that it gives.
const LOPSIDED: f64 = 1.5;
/// A cause answers for at least this share of its victim's harm.
const LEAST_PART: f64 = 0.25;
/// A group that is awake for this many seconds for each sleep takes all the CPU that it can get.
const TIRELESS: f64 = 1.0;

/// A group that another has harmed.
pub struct Victim<'a> {
    pub subject: &'a Subject,
    pub seconds: f64,
    /// The kind of most of that harm.
    pub kind: Kind,
}

/// The harm that one group did to another, by their positions as `(victim, culprit)`.
type Harms = HashMap<(usize, usize), f64>;

/// Takes out of each group's losses its waits for those that it holds up. It gives each group's
/// victims, the worst first, if that group causes more waiting than it suffers.
pub fn settle<'a>(groups: &mut [Losses<'a>]) -> Vec<Vec<Victim<'a>>> {
    let positions: HashMap<&Arc<Labels>, usize> =
        groups.iter().map(|losses| &losses.subject.labels).zip(0..).collect();
    let position = |blamed: &Blamed| positions.get(blamed.group.as_ref()?).copied();
    let mut harms = Harms::new();
    for (victim, losses) in groups.iter().enumerate() {
        for loss in &losses.all {
            for (culprit, blamed) in loss.blamed.iter().filter_map(|it| Some((position(it)?, it))) {
                *harms.entry((victim, culprit)).or_default() += loss.harm * blamed.share;
            }
        }
    }
    let lopsided: Harms =
        harms.clone().into_iter().filter(|&(pair, _)| is_held_up(groups, &harms, pair)).collect();

    for (culprit, losses) in groups.iter_mut().enumerate() {
        let is_victim = |blamed: &Blamed| {
            position(blamed).is_some_and(|victim| lopsided.contains_key(&(victim, culprit)))
        };
        losses.all.iter_mut().for_each(|loss| excuse(loss, is_victim));
    }
    let mut victims: Vec<Vec<Victim>> = groups.iter().map(|_| Vec::new()).collect();
    for ((victim, culprit), seconds) in lopsided {
        let losses = &groups[victim];
        if losses.is_harmed() && seconds >= LEAST_PART * losses.harm() {
            let part = |loss: &Loss| {
                let blamed = loss.blamed.iter().filter(|it| position(it) == Some(culprit));
                loss.harm * blamed.map(|it| it.share).sum::<f64>()
            };
            let worst = losses.all.iter().max_by(|a, b| part(a).total_cmp(&part(b)));
            let kind = worst.map_or(Kind::Contended, |loss| loss.kind);
            victims[culprit].push(Victim { subject: losses.subject, seconds, kind });
        }
    }
    for (victims, losses) in victims.iter_mut().zip(&*groups) {
        victims
            .sort_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.subject.id.cmp(&b.subject.id)));
        if !causes_more_than_it_suffers(losses, victims) {
            victims.clear();
        }
    }
    let is_cause = |blamed: &Blamed| position(blamed).is_some_and(|it| !victims[it].is_empty());
    for loss in groups.iter_mut().flat_map(|losses| &mut losses.all) {
        put_cause_first(&mut loss.blamed, is_cause);
    }
    victims
}

/// The victims of one hog also queue behind each other. Naming one of them would mislead.
fn put_cause_first(blamed: &mut [Blamed], is_cause: impl Fn(&Blamed) -> bool) {
    if let Some(cause) = blamed.iter().position(is_cause)
        && blamed[cause].share >= blamed[0].share / 2.0
    {
        blamed[..=cause].rotate_right(1);
    }
}

fn is_held_up(groups: &[Losses], harms: &Harms, (victim, culprit): (usize, usize)) -> bool {
    let share = |one: usize, other| harms.get(&(one, other)).unwrap_or(&0.0) / groups[one].awake;
    let (taken, given) = (share(victim, culprit), share(culprit, victim));
    if taken.max(given) >= LOPSIDED * taken.min(given) {
        return taken > given;
    }
    // They take turns. A hog is then the one that never sleeps, or that has far more threads awake.
    let [victim, culprit] = [victim, culprit].map(|position| groups[position].subject);
    let demand = |subject: &Subject| subject.awake() / subject.span();
    is_tireless(culprit) && (!is_tireless(victim) || demand(culprit) > 2.5 * demand(victim))
}

fn is_tireless(subject: &Subject) -> bool {
    let sleeps = subject.usage.counters.histogram(State::Sleeping).map_or(0, Histogram::count);
    subject.awake() >= TIRELESS * sleeps as f64
}

fn excuse(loss: &mut Loss, is_victim: impl Fn(&Blamed) -> bool) {
    let share: f64 = loss.blamed.extract_if(.., |it| is_victim(it)).map(|it| it.share).sum();
    let excused = loss.harm * share.min(1.0);
    loss.harm -= excused;
    if excused > loss.seconds / 2.0 {
        loss.excuse = Some("It gave way only to workloads that wait more than it does.");
    }
}

/// What a group's threads do to each other is not suffering here, or a hog with many would be the
/// worst victim on the machine.
fn causes_more_than_it_suffers(losses: &Losses, victims: &[Victim]) -> bool {
    let from_others = |loss: &Loss| {
        let (own, all) = loss.blamed.iter().fold((0.0, 0.0), |(own, all), blamed| {
            (own + if blamed.is_self { blamed.share } else { 0.0 }, all + blamed.share)
        });
        if own > 0.0 { loss.harm * (1.0 - own / all) } else { loss.harm }
    };
    let suffered: f64 = losses.all.iter().map(from_others).sum();
    let caused: f64 = victims.iter().map(|victim| victim.seconds).sum();
    let is_spared = suffered < NOTABLE * losses.awake;
    (is_spared || caused > suffered) && !losses.all.iter().any(Loss::is_stall)
}
