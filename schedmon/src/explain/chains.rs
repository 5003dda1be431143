//! Time that a group spent waiting for other tasks, by where its chains led.
//!
//! Every service waits for others, so that is harm only when the root is in trouble itself.

use schedmon_common::{Nanos, State};
use serde::Serialize;

use super::DETECTORS;
use super::finding::Kind;
use super::loss::{Loss, Losses, NOTABLE, Unclaimed};
use super::window::{Subject, Window};
use super::words::{duration, percent};
use crate::groups::{Named, Root};
use crate::model::seconds;

/// A root matters from this share of the window. Healthy services have reached 4 %.
const FLOOR: f64 = 0.05;
/// The same for a wait for a CPU or a disk by a root that the daemon does not watch.
const FLOOR_IF_UNSEEN: f64 = 0.25;
/// A lock matters when so many threads queue for it on average.
const LONG_QUEUE: f64 = 3.0;
/// A queue that stood for only a part of the window must have stood for about so many seconds.
const LEAST_PART_OF_A_WINDOW: f64 = 10.0;

/// The group at the root of a finding's chains.
#[derive(Clone, Debug, Serialize)]
pub struct WaitsFor {
    #[serde(flatten)]
    pub group: Named,
    /// The root's own trouble.
    pub kind: Kind,
    /// The sum of the waits, and the time in which at least one of them went on.
    pub seconds: f64,
    pub wall_seconds: f64,
}

fn wall(root: &Root, subject: &Subject) -> f64 {
    seconds(root.wall).min(subject.span())
}

/// The roots that were in trouble for long enough, the worst first.
pub fn troubled(subject: &Subject) -> Vec<&Root> {
    let matters = |root: &&Root| {
        root.state != State::Sleeping && wall(root, subject) >= FLOOR * subject.span()
    };
    let mut roots: Vec<_> = subject.usage.roots.all.iter().filter(matters).collect();
    roots.sort_by_key(|root| std::cmp::Reverse(root.wall));
    roots
}

/// The kinds of loss that have the root's state, and what the root did in words.
pub fn trouble(root: &Root) -> (&'static [Kind], &'static str) {
    match root.state {
        State::Throttled => (&[Kind::Throttled], "was throttled"),
        State::IoWait => (&[Kind::IoWait, Kind::Disk, Kind::Memory], "waited for I/O"),
        _ => (&[Kind::Contended], "waited for a CPU"),
    }
}

/// Waits for another group that is in trouble.
pub fn detect_root(subject: &Subject, window: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let mut others = troubled(subject).into_iter().filter(|root| root.labels != subject.labels);
    let (root, mut loss) = others.find_map(|root| Some((root, behind(root, subject, window)?)))?;
    let asleep = loss.seconds * (1.0 - root.blocked as f64 / root.waited.max(1) as f64);
    unclaimed.take(&[State::Sleeping], asleep);
    // Time in D is time awake, so it counts for every thread.
    let blocked = unclaimed.take(&[State::Blocked], seconds(root.blocked));
    (loss.seconds, loss.harm) = (asleep + blocked, asleep + blocked);
    if blocked > subject.time(&[State::Blocked]) / 2.0 {
        loss.longest = subject.longest(&[State::Blocked]);
    }
    Some(loss)
}

fn behind(root: &Root, subject: &Subject, window: &Window) -> Option<Loss> {
    let ((kinds, deed), group) = (trouble(root), Named::new(&root.labels));
    let (mut wall, name) = (wall(root, subject), &group.name);
    let cause = match window.subjects.iter().find(|it| it.labels == root.labels) {
        Some(of_root) => {
            let cause = own_loss(of_root, window, kinds)?;
            wall = wall.min(cause.seconds);
            cause
        }
        None if root.state == State::Throttled || wall >= FLOOR_IF_UNSEEN * subject.span() => {
            Loss::new(kinds[0], "", wall, "The daemon's selection leaves it out.")
        }
        None => return None,
    };
    let how = match (&cause.by, cause.blamed.first()) {
        (Some(by), _) => format!(" by {by}"),
        (None, Some(blamed)) => format!(", mostly {}", blamed.phrase),
        (None, None) => String::new(),
    };
    let deed =
        cause.verb.strip_prefix("Waited").map_or(deed.into(), |rest| format!("waited{rest}"));
    let mut notes = cause.notes.clone();
    if seconds(root.waited) > 1.5 * wall {
        let sum = duration(seconds(root.waited));
        notes.push(format!("That is {sum} over all of its threads and connections."));
    }
    let remedy = cause.blamed.first().map_or(&cause.remedy, |blamed| &blamed.remedy);
    Some(Loss {
        floor: FLOOR,
        sentence: Some(format!("Waited {} for {group}, which {deed}{how}.", duration(wall))),
        notes,
        remedy: format!("The cause is in {name}. {remedy}"),
        waits_for: Some(WaitsFor {
            group,
            kind: cause.kind,
            seconds: seconds(root.waited),
            wall_seconds: wall,
        }),
        ..Loss::new(Kind::Chain, "", wall, "")
    })
}

/// The root's own loss of one of these kinds, if that would be a finding.
fn own_loss(root: &Subject, window: &Window, kinds: &[Kind]) -> Option<Loss> {
    let losses = Losses::detect(root, window, DETECTORS);
    let least = if losses.is_harmed() { NOTABLE / 2.0 * losses.awake } else { f64::INFINITY };
    let of_kind = losses.all.into_iter().filter(|loss| kinds.contains(&loss.kind));
    of_kind.filter(|loss| loss.harm >= least).max_by(|a, b| a.harm.total_cmp(&b.harm))
}

/// A convoy: many threads queue for a lock whose holders are not held up much themselves.
pub fn detect_queue(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let roots = &subject.usage.roots.all;
    let is_queue = |root: &&Root| root.state == State::Sleeping;
    let queued: Nanos = roots.iter().filter(is_queue).map(|root| root.waited).sum();
    let has_other_cause = roots.iter().any(|root| !is_queue(&root) && root.waited >= queued / 2);
    let span = subject.span();
    let stood =
        seconds(roots.iter().filter(is_queue).map(|root| root.wall).sum::<Nanos>()).min(span);
    let least = (FLOOR * span).max(LEAST_PART_OF_A_WINDOW).min(span);
    if has_other_cause || seconds(queued) < LONG_QUEUE * stood.max(least) {
        return None;
    }
    let waited = unclaimed.take(&[State::Sleeping], seconds(queued));
    let holder = roots.iter().filter(is_queue).max_by_key(|root| root.waited)?;
    let whom = if holder.labels == subject.labels {
        "each other".into()
    } else {
        Named::new(&holder.labels).to_string()
    };
    let (length, during) = match stood {
        _ if stood == 0.0 || stood > 0.8 * span => (span, String::new()),
        // A round whose few walks all miss the queue adds nothing to its time.
        _ => (stood, format!(" for at least {}", duration(stood))),
    };
    let sentence = format!(
        "Its processes wait for {whom}: {} of the time that they had work went to queueing for a \
         lock, with {:.0} waiting on average{during}.",
        percent(waited / (subject.awake() + waited)),
        waited / length,
    );
    let remedy = "Hold the lock for less time, spread the work over more rows or locks, or run \
                  fewer clients at once. More CPUs will not help much.";
    Some(Loss { sentence: Some(sentence), ..Loss::new(Kind::Lock, "", waited, remedy) })
}

/// Where a group's threads wait for one of its own that is in trouble, that trouble is the finding.
pub fn note_own_roots(losses: &mut Losses) {
    let subject = losses.subject;
    for root in troubled(subject).into_iter().filter(|root| root.labels == subject.labels) {
        let of_kind = losses.all.iter_mut().filter(|loss| trouble(root).0.contains(&loss.kind));
        if let Some(loss) = of_kind.max_by(|a, b| a.harm.total_cmp(&b.harm)) {
            let held = duration(wall(root, subject).min(loss.seconds));
            loss.notes.push(format!(
                "For {held} of that, others of its threads slept until the delayed one woke them."
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{group, judge, labels, nanos};
    use super::*;

    fn root(name: &str, state: State, times: [f64; 3]) -> Root {
        let [waited, wall, blocked] = times.map(nanos);
        Root { labels: labels(name), state, waited, wall, blocked }
    }

    #[test]
    fn time_on_a_kernel_lock_goes_to_the_trouble_of_its_holder() {
        let mut waiter = group("waiter", 1.0).spent(State::Blocked, 100.0, 0.05);
        waiter.usage.roots.add(&root("holder", State::Throttled, [90.0, 30.0, 90.0]));
        let holder = group("holder", 6.0).spent(State::Throttled, 40.0, 0.05);
        let judged = judge(vec![waiter, holder]);
        let (_, finding) = judged.iter().find(|(name, _)| name == "waiter").unwrap();
        assert!(finding.text.starts_with("Waited 30 s for holder, which was throttled"));
        assert!(finding.text.contains("Blocked in the kernel 10 %"), "{}", finding.text);
        assert!(finding.remedy.as_ref().unwrap().starts_with("The cause is in holder."));
    }

    #[test]
    fn a_convoy_is_found_in_a_long_window_and_a_short_queue_is_not() {
        let text = |waited, wall| {
            let mut db = group("db", 100.0).spent(State::Sleeping, 9000.0, 0.01);
            db.usage.end = nanos(900.0);
            db.usage.roots.add(&root("db", State::Sleeping, [waited, wall, 0.0]));
            let finding = judge(vec![db]).into_iter().find(|(_, it)| it.kind == Kind::Lock);
            finding.map(|(_, finding)| finding.text)
        };
        assert!(
            text(1200.0, 30.0).unwrap().ends_with("with 40 waiting on average for at least 30 s.")
        );
        assert!(text(3600.0, 900.0).unwrap().ends_with("with 4 waiting on average."));
        assert_eq!([text(1200.0, 800.0), text(80.0, 2.0)], [None, None]);
    }
}
