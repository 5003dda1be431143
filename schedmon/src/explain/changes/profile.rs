//! What a comparison needs of a window. It is plain data, as one side may come from a daemon and the
//! other from a file.

use std::collections::BTreeMap;

use schedmon_common::lost::LostTo;
use schedmon_common::{PerState, Reason, State};
use serde::{Deserialize, Serialize};

use crate::explain::{
    Culprit, Finding, Kind, Subject, Window, chains, culprits, disk_culprits, findings,
};
use crate::groups::quota::Limit;
use crate::groups::{Circumstance, Counters, Dimension, GroupId, Named};
use crate::model::seconds;

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub(super) seconds: f64,
    pub(super) groups: Vec<GroupProfile>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct GroupProfile {
    pub id: u64,
    pub name: String,
    pub place: String,
    pub labels: BTreeMap<String, String>,
    pub is_selected: bool,
    pub is_kernel: bool,
    pub limit_cpus: Option<f64>,
    pub sums: Sums,
}

/// All in seconds, but for the counts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sums {
    /// For how long it lived.
    pub seconds: f64,
    pub time: PerState<f64>,
    /// How often it woke from a sleep by choice, which for most services follows their requests.
    pub wakeups: f64,
    pub sleeps: BTreeMap<String, f64>,
    pub delays: BTreeMap<Delay, Lost>,
}

/// A way in which work takes longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Delay {
    Throttled,
    Cpu,
    Io,
    Blocked,
    Interrupt,
    Steal,
    Reclaim,
    /// Sleeps whose chains lead to another workload's trouble, or to a queue at a lock.
    Chain,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Lost {
    pub seconds: f64,
    /// The part that a healthy workload has too.
    pub harmless: f64,
    /// The finished waits.
    pub count: f64,
    /// Its parts, by the names of each.
    pub reasons: BTreeMap<String, f64>,
    pub culprits: BTreeMap<String, f64>,
    pub devices: BTreeMap<String, f64>,
    pub roots: BTreeMap<String, f64>,
}

impl Profile {
    /// It holds the groups that are not selected too, as one may be the same workload under a former
    /// name.
    pub fn of(window: &Window, is_selected: impl Fn(&Subject) -> bool) -> Self {
        let subjects = window.subjects.iter().zip(findings(window));
        let groups = subjects
            .filter(|(subject, _)| subject.id != GroupId::OTHER)
            .map(|(subject, finding)| GroupProfile::new(subject, &finding, is_selected(subject)));
        Self { seconds: window.seconds(), groups: groups.collect() }
    }

    /// Each pod, unit or cgroup adds the time for which it lived, so rates are those of one of them.
    pub(super) fn sum<'a>(&self, groups: impl Iterator<Item = &'a GroupProfile>) -> Sums {
        let (mut sums, mut lives) = (Sums::default(), BTreeMap::new());
        for group in groups {
            sums.add(&group.sums);
            let place = group.labels.get("pod").unwrap_or(&group.place);
            *lives.entry(place).or_insert(0.0) += group.sums.seconds;
        }
        Sums { seconds: lives.values().map(|life| life.min(self.seconds)).sum(), ..sums }
    }
}

impl GroupProfile {
    fn new(subject: &Subject, finding: &Finding, is_selected: bool) -> Self {
        let (usage, counters) = (&subject.usage, &subject.usage.counters);
        let Named { name, place, labels } = Named::new(&subject.labels);
        let labels = labels.iter().filter(|&(by, _)| by != Dimension::Selected);
        let harmless = Circumstance::HARMLESS.map(|(it, _)| counters.circumstances[it as usize]);
        let devices = counters.disks.devices().iter();
        let lost_to = |to| Lost { seconds: seconds(counters.lost.to(to)), ..Lost::default() };
        let cpu = Lost {
            harmless: seconds(harmless.iter().sum::<u128>()),
            culprits: by_name(culprits(usage)),
            ..Lost::of(counters, &[State::Woken, State::Preempted])
        };
        let io = Lost {
            culprits: by_name(disk_culprits(usage)),
            devices: devices.map(|it| (it.device.to_string(), seconds(it.total()))).collect(),
            ..Lost::of(counters, &[State::IoWait])
        };
        let delays = [
            (Delay::Throttled, Lost::of(counters, &[State::Throttled])),
            (Delay::Cpu, cpu),
            (Delay::Io, io),
            (Delay::Blocked, Lost::of(counters, &[State::Blocked])),
            (Delay::Interrupt, lost_to(LostTo::Interrupt)),
            (Delay::Steal, lost_to(LostTo::Steal)),
            (Delay::Reclaim, lost_to(LostTo::Reclaim)),
            (Delay::Chain, Lost::of_chains(subject, finding)),
        ];
        let sleeps = Lost::of(counters, &[State::Sleeping]);
        Self {
            id: subject.id.0,
            name,
            place,
            labels: labels.map(|(by, value)| (by.name().into(), value.into())).collect(),
            is_selected,
            is_kernel: subject.is_kernel,
            limit_cpus: subject.limits.first().map(Limit::cpus),
            sums: Sums {
                seconds: subject.span(),
                time: counters.time.map(seconds),
                wakeups: sleeps.count,
                sleeps: sleeps.reasons,
                delays: delays.into_iter().filter(|(_, lost)| lost.seconds > 0.0).collect(),
            },
        }
    }
}

impl Sums {
    pub fn running(&self) -> f64 {
        self.time[State::Running as usize]
    }

    pub fn awake(&self) -> f64 {
        let asleep = self.time[State::Sleeping as usize] + self.time[State::Other as usize];
        self.time.iter().sum::<f64>() - asleep
    }

    /// Its time awake, and asleep behind others against its will.
    pub fn with_work(&self) -> f64 {
        self.awake() + self.delays.get(&Delay::Chain).map_or(0.0, |lost| lost.seconds)
    }

    /// Its own work, by which delays are measured: the time that it ran and did not lose.
    pub fn work(&self) -> f64 {
        let lost = [Delay::Interrupt, Delay::Steal, Delay::Reclaim];
        let lost = lost.iter().filter_map(|delay| self.delays.get(delay));
        (self.running() - lost.map(|lost| lost.seconds).sum::<f64>()).max(1e-6)
    }

    fn add(&mut self, other: &Self) {
        self.time.iter_mut().zip(other.time).for_each(|(sum, more)| *sum += more);
        self.wakeups += other.wakeups;
        add_parts(&mut self.sleeps, &other.sleeps);
        for (&delay, more) in &other.delays {
            let sum = self.delays.entry(delay).or_default();
            sum.seconds += more.seconds;
            sum.harmless += more.harmless;
            sum.count += more.count;
            add_parts(&mut sum.reasons, &more.reasons);
            add_parts(&mut sum.culprits, &more.culprits);
            add_parts(&mut sum.devices, &more.devices);
            add_parts(&mut sum.roots, &more.roots);
        }
    }
}

impl Lost {
    fn of(counters: &Counters, states: &[State]) -> Self {
        let histograms = states.iter().filter_map(|&state| counters.histogram(state));
        let reasons = states.iter().flat_map(|&state| counters.by_reason(state));
        let reasons = reasons.filter(|&(reason, time)| time > 0 && reason != Reason::Other);
        Self {
            seconds: states.iter().map(|&state| seconds(counters.time[state as usize])).sum(),
            count: histograms.map(|histogram| histogram.count() as f64).sum(),
            reasons: reasons.map(|(reason, time)| (reason.name().into(), seconds(time))).collect(),
            ..Self::default()
        }
    }

    /// Every service waits for others. That is harm only where its finding says so.
    fn of_chains(subject: &Subject, finding: &Finding) -> Self {
        let mut lost = Self::default();
        for root in &subject.usage.roots.all {
            let name = Named::new(&root.labels);
            let words = match root.state {
                State::Sleeping => format!("a lock that {name} held"),
                _ if root.labels == subject.labels => continue,
                _ => format!("{name}, which {}", chains::trouble(root).1),
            };
            lost.seconds += seconds(root.waited);
            *lost.roots.entry(words).or_default() += seconds(root.waited);
        }
        if finding.waits_for.is_none() && finding.kind != Kind::Lock {
            lost.harmless = lost.seconds;
        }
        lost
    }

    pub fn harm(&self) -> f64 {
        (self.seconds - self.harmless).max(0.0)
    }
}

fn by_name(culprits: Vec<Culprit>) -> BTreeMap<String, f64> {
    let mut named = BTreeMap::new();
    for Culprit { group, seconds, .. } in culprits {
        if let Some(group) = group {
            *named.entry(group.to_string()).or_default() += seconds;
        }
    }
    named
}

fn add_parts(sums: &mut BTreeMap<String, f64>, more: &BTreeMap<String, f64>) {
    for (name, seconds) in more {
        *sums.entry(name.clone()).or_default() += seconds;
    }
}
