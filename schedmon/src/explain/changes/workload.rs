//! The changes of one workload, in sentences.

use std::collections::BTreeMap;

use schedmon_common::State;

use super::profile::{Delay, GroupProfile, Lost, Profile, Sums};
use super::{Change, ChangeKind};
use crate::explain::words::{duration, percent};

/// A delay must grow by this factor for each second of work. Healthy runs differ by less.
const DELAY_FACTOR: f64 = 1.75;
/// The added delay must be this much of each second of the span, and this many seconds in all.
const LEAST_RATE: f64 = 0.01;
const LEAST_SECONDS: f64 = 0.1;
/// Waiting for a disk or its turn is a kernel thread's job.
const LEAST_KERNEL_RATE: f64 = 0.25;
/// The use of CPUs must change by this factor, and by this many CPUs.
const LOAD_FACTOR: f64 = 1.5;
const LEAST_CPUS: f64 = 0.03;
/// With this factor in wakeups, a change in the use of CPUs is one of load.
const WAKEUP_FACTOR: f64 = 1.3;
/// Below so many a second, wakeups say nothing about load.
const LEAST_WAKEUPS: f64 = 2.0;
/// A workload that comes or goes is worth a line from this many threads awake, over the whole span.
const LEAST_AWAKE: f64 = 0.1;
/// A reason's share of the time asleep must move by this much.
const LEAST_SHIFT: f64 = 0.3;

/// Whether the baseline is the same workload earlier, or another one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tense {
    Past,
    Other,
}

/// One workload in one profile.
pub(super) struct Side<'a> {
    sums: Sums,
    /// The length of the whole span.
    span: f64,
    /// Its busiest group, if it has any.
    main: Option<&'a GroupProfile>,
}

impl<'a> Side<'a> {
    pub fn new(profile: &Profile, groups: &[&'a GroupProfile]) -> Self {
        let main = groups.iter().copied().max_by(|a, b| a.sums.awake().total_cmp(&b.sums.awake()));
        Self { sums: profile.sum(groups.iter().copied()), span: profile.seconds, main }
    }

    fn rate(&self, seconds: f64) -> f64 {
        seconds / self.sums.seconds.max(1e-9)
    }

    fn share(&self, seconds: f64) -> f64 {
        seconds / self.sums.awake().max(1e-9)
    }

    fn cpus(&self) -> f64 {
        self.rate(self.sums.work())
    }

    fn lost(&self, delay: Delay) -> Lost {
        self.sums.delays.get(&delay).cloned().unwrap_or_default()
    }
}

struct Pair<'a> {
    before: &'a Side<'a>,
    after: &'a Side<'a>,
    main: &'a GroupProfile,
    tense: Tense,
}

pub(super) fn changes(before: &Side, after: &Side, tense: Tense) -> Vec<Change> {
    let Some(main) = after.main.or(before.main) else { return Vec::new() };
    let pair = Pair { before, after, main, tense };
    if before.main.is_none() || after.main.is_none() {
        return Vec::from_iter(pair.arrival());
    }
    let mut delays: Vec<_> = before.sums.delays.keys().chain(after.sums.delays.keys()).collect();
    delays.sort_unstable();
    delays.dedup();
    let mut changes: Vec<_> = delays.into_iter().filter_map(|&delay| pair.delay(delay)).collect();
    // What is held up gets less done, which is no change of its load.
    let follows_from =
        if after.cpus() < before.cpus() { ChangeKind::Slower } else { ChangeKind::Faster };
    if !changes.iter().any(|change| change.kind == follows_from) {
        changes.extend(pair.load());
    }
    if changes.is_empty() {
        changes.extend(pair.sleep());
    }
    changes
}

impl Delay {
    /// The start of a sentence, and the least share by which it must lengthen the time awake. A
    /// quota stops a workload for tens of milliseconds at a time, so a little of that is felt.
    fn meaning(self) -> (&'static str, f64) {
        match self {
            Self::Throttled => ("was throttled", 0.04),
            Self::Cpu => ("waited for a CPU", 0.2),
            Self::Io => ("waited for I/O", 0.25),
            Self::Blocked => ("was blocked in the kernel", 0.25),
            Self::Interrupt => ("lost its CPU to interrupts", 0.25),
            Self::Steal => ("lost its CPU to the hypervisor", 0.25),
            Self::Reclaim => ("reclaimed memory", 0.15),
            Self::Chain => ("waited for others", 0.25),
        }
    }

    fn state(self, worse: &Sums) -> (State, Option<&'static str>) {
        let time = |state: State| worse.time[state as usize];
        match self {
            Self::Throttled => (State::Throttled, None),
            Self::Cpu if time(State::Woken) >= time(State::Preempted) => (State::Woken, None),
            Self::Cpu => (State::Preempted, None),
            Self::Io => (State::IoWait, None),
            Self::Blocked => (State::Blocked, None),
            Self::Interrupt => (State::Running, Some("interrupt")),
            Self::Steal => (State::Running, Some("steal")),
            Self::Reclaim => (State::Running, Some("reclaim")),
            Self::Chain => (State::Sleeping, None),
        }
    }
}

impl Pair<'_> {
    /// `seconds` are those before and after.
    fn change(&self, kind: ChangeKind, state: State, seconds: [f64; 2], deed: &str) -> Change {
        let GroupProfile { name, place, labels, .. } = self.main;
        let subject = if place.is_empty() { name } else { &format!("{name} in {place}") };
        let (before, after) = (self.before.rate(seconds[0]), self.after.rate(seconds[1]));
        Change {
            kind,
            name: name.clone(),
            place: place.clone(),
            labels: labels.clone(),
            state,
            reason: None,
            culprit: None,
            root: None,
            before,
            after,
            before_share: self.before.share(seconds[0]),
            after_share: self.after.share(seconds[1]),
            text: format!("{subject} {deed}."),
            severity: (after - before).abs(),
        }
    }

    /// Such as "up from 3 %".
    fn against(&self, has_grown: bool, before: &str) -> String {
        match (self.tense, has_grown) {
            (Tense::Other, _) => format!("against {before}"),
            (Tense::Past, true) => format!("up from {before}"),
            (Tense::Past, false) => format!("down from {before}"),
        }
    }

    fn delay(&self, delay: Delay) -> Option<Change> {
        let (earlier, later) = (self.before.lost(delay), self.after.lost(delay));
        let has_grown =
            later.harm() / self.after.sums.work() > earlier.harm() / self.before.sums.work();
        let mut sides = [(self.before, &earlier), (self.after, &later)];
        if !has_grown {
            sides.reverse();
        }
        let [(better, little), (worse, much)] = sides;
        // What the worse side would have lost, had each second of its work gone as on the better.
        let scale = worse.sums.work() / better.sums.work();
        let added = much.harm() - little.harm() * scale;
        let (verb, least_share) = delay.meaning();
        let least_rate = if self.main.is_kernel { LEAST_KERNEL_RATE } else { LEAST_RATE };
        if much.harm() < DELAY_FACTOR * little.harm() * scale
            || much.seconds < DELAY_FACTOR.sqrt() * little.seconds * scale
            || added < least_share * better.sums.awake() * scale
            || added < LEAST_SECONDS.max(least_rate * worse.span)
        {
            return None;
        }
        let main_part = |parts: fn(&Lost) -> &BTreeMap<String, f64>| {
            let growth = |(name, seconds): (&String, &f64)| {
                (name.clone(), seconds - parts(little).get(name).unwrap_or(&0.0) * scale)
            };
            let most = parts(much).iter().map(growth).max_by(|a, b| a.1.total_cmp(&b.1));
            most.filter(|&(_, growth)| growth >= added / 3.0).map(|(name, _)| name)
        };
        let (state, lost_to) = delay.state(&worse.sums);
        let (reason, culprit) = (main_part(|it| &it.reasons), main_part(|it| &it.culprits));

        let root = main_part(|it| &it.roots);
        let share = |side: &Side, lost: &Lost| match delay {
            Delay::Chain => lost.seconds / side.sums.with_work(),
            _ => side.share(lost.seconds),
        };
        let (before_share, after_share) = (share(self.before, &earlier), share(self.after, &later));
        let mut deed = format!(
            "{verb}{} {} of the time that it {}, {}",
            reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default(),
            percent(after_share),
            if delay == Delay::Chain { "had work" } else { "was awake" },
            self.against(has_grown, &percent(before_share)),
        );
        let part = if has_grown { "the added wait was" } else { "the wait had been" };
        let clauses = [
            (delay == Delay::Throttled).then(|| self.limits()).flatten(),
            (delay == Delay::Io).then(|| self.each_wait(main_part(|it| &it.devices))).flatten(),
            culprit.as_ref().map(|culprit| format!("{part} behind {culprit}")),
            root.as_ref().map(|root| format!("{part} for {root}")),
            has_grown.then(|| self.load_meanwhile()),
        ];
        clauses.iter().flatten().for_each(|clause| deed.extend(["; ", clause]));
        let kind = if has_grown { ChangeKind::Slower } else { ChangeKind::Faster };
        Some(Change {
            reason: reason.or(lost_to.map(String::from)),
            culprit,
            root,
            before_share,
            after_share,
            // As for a finding, neither a large workload nor a tiny one is favored.
            severity: added / worse.span * (added / worse.sums.with_work()),
            ..self.change(kind, state, [earlier.seconds, later.seconds], &deed)
        })
    }

    fn limits(&self) -> Option<String> {
        let cpus = |limit: f64| format!("{} CPU", (limit * 1e3).round() / 1e3);
        let [before, after] = [self.before, self.after].map(|it| it.main?.limit_cpus.map(cpus));
        Some(match (before, after) {
            (None, None) => return None,
            (None, Some(limit)) if self.tense == Tense::Past => {
                format!("it has a new limit of {limit}")
            }
            (Some(limit), None) if self.tense == Tense::Past => {
                format!("its limit of {limit} is gone")
            }
            (Some(before), Some(after)) if before == after => {
                format!("its limit is the same, {after}")
            }
            (before, after) => {
                let [before, after] = [before, after].map(|it| it.unwrap_or_else(|| "none".into()));
                format!("its limit is {after}, against {before}")
            }
        })
    }

    fn each_wait(&self, device: Option<String>) -> Option<String> {
        let mean = |side: &Side| {
            Some(side.lost(Delay::Io)).filter(|it| it.count > 0.0).map(|it| it.seconds / it.count)
        };
        let device = device.map(|device| format!(" for {device}")).unwrap_or_default();
        let after = mean(self.after)?;
        let before =
            mean(self.before).map(|it| format!(", {}", self.against(after > it, &duration(it))));
        Some(format!("a wait{device} took {}{}", duration(after), before.unwrap_or_default()))
    }

    fn load_meanwhile(&self) -> String {
        if self.after.cpus() < LOAD_FACTOR * self.before.cpus() {
            return "more load does not explain it".into();
        }
        format!("it also used {}", self.use_of_cpus())
    }

    fn use_of_cpus(&self) -> String {
        let (before, after) = (self.before.cpus(), self.after.cpus());
        format!("{after:.2} CPUs, {}", self.against(after > before, &format!("{before:.2}")))
    }

    fn load(&self) -> Option<Change> {
        let has_grown = self.after.cpus() > self.before.cpus();
        let (low, high) =
            if has_grown { (self.before, self.after) } else { (self.after, self.before) };
        let added = high.cpus() - low.cpus();
        // A command that lived for a moment of the span has hardly changed it.
        let least = if self.main.is_kernel { LEAST_KERNEL_RATE } else { LEAST_CPUS };
        if high.cpus() < LOAD_FACTOR * low.cpus()
            || added * high.sums.seconds.min(high.span) < LEAST_SECONDS.max(least * high.span)
        {
            return None;
        }
        let wakeups = |side: &Side| side.rate(side.sums.wakeups);
        let each = |side: &Side| duration(side.sums.work() / side.sums.wakeups);
        let (more, cpus) = (if has_grown { "more" } else { "less" }, self.use_of_cpus());
        let (kind, deed) = if wakeups(high) < LEAST_WAKEUPS {
            (ChangeKind::Load, format!("used {cpus}"))
        } else if wakeups(high) >= WAKEUP_FACTOR * wakeups(low) {
            let before = self.against(has_grown, &format!("{:.0}", wakeups(self.before)));
            let woke = format!("woke {:.0} times a second, {before}", wakeups(self.after));
            (ChangeKind::Load, format!("had {more} load: it {woke}, and used {cpus}"))
        } else {
            let before = self.against(has_grown, &each(self.before));
            let ran = format!("ran {} each time that it woke, {before}", each(self.after));
            (
                ChangeKind::Work,
                format!("needed {more} CPU time for its work: it {ran}, and used {cpus}"),
            )
        };
        let running = [self.before, self.after].map(|side| side.sums.running());
        Some(self.change(kind, State::Running, running, &deed))
    }

    /// A sleep may be idleness, so this is only stated, and only of a workload that is at work.
    fn sleep(&self) -> Option<Change> {
        let asleep = |side: &Side| side.sums.time[State::Sleeping as usize];
        let time = |side: &Side, reason: &str| side.sums.sleeps.get(reason).copied().unwrap_or(0.0);
        let share = |side, reason| time(side, reason) / asleep(side);
        let counts = |side: &Side| {
            side.sums.work() >= LEAST_RATE * side.span
                && asleep(side) >= LEAST_AWAKE * side.span
                && !side.sums.sleeps.is_empty()
        };
        if self.main.is_kernel || !counts(self.before) || !counts(self.after) {
            return None;
        }
        let shift = |reason| share(self.after, reason) - share(self.before, reason);
        let reasons = self.after.sums.sleeps.keys().map(String::as_str);
        let reason = reasons.max_by(|a, b| shift(a).total_cmp(&shift(b)))?;
        let [before_share, after_share] = [self.before, self.after].map(|it| share(it, reason));
        let deed = format!(
            "slept for the reason {reason} {} of the time that it was asleep, {}",
            percent(after_share),
            self.against(true, &percent(before_share))
        );
        let seconds = [self.before, self.after].map(|side| time(side, reason));
        let change = self.change(ChangeKind::Sleep, State::Sleeping, seconds, &deed);
        (shift(reason) >= LEAST_SHIFT).then(|| Change {
            reason: Some(reason.into()),
            before_share,
            after_share,
            ..change
        })
    }

    /// Of a workload that is on one side only.
    fn arrival(&self) -> Option<Change> {
        let (kind, side, words) = match self.after.main {
            Some(_) => (ChangeKind::New, self.after, "is new, and used"),
            None => (ChangeKind::Gone, self.before, "is gone; it had used"),
        };
        let running = [self.before, self.after].map(|side| side.sums.running());
        let waited = percent(1.0 - side.share(side.sums.running()));
        let deed = format!(
            "{words} {:.2} CPUs, waiting {waited} of the time that it was awake",
            side.rate(side.sums.running())
        );
        (side.sums.awake() >= LEAST_AWAKE * side.span)
            .then(|| self.change(kind, State::Running, running, &deed))
    }
}
