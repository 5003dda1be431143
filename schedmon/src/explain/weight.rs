//! The weight that would have covered a workload's demand.
//!
//! While it is runnable, a workload waits for its neighbors in inverse proportion to its weight. So
//! what it was short of, for each second that it ran, says by what factor the weight must rise. That
//! needs no model of the neighbors' weights, or of how the kernel spreads them over CPUs.

use schedmon_common::culprit::Cause;
use serde::Serialize;

use super::loss::Loss;
use super::window::{Subject, Window};
use super::words::percent;
use crate::groups::cpus::{Contest, Weight};
use crate::groups::quota::round_up;
use crate::identity::KubernetesLevel;
use crate::model::seconds;

/// The advice aims at running this many times what is still short. That is 92 % of the demand, as
/// no weight gives all of it.
const RAN_PER_SHORTFALL: f64 = 12.0;
/// A weight is named when it decided this share of the harm.
const LEAST_PART: f64 = 0.25;

/// The kernel's bounds on `cpu.shares` and `cpu.weight`, and what a step of nice multiplies by.
const SHARES: (f64, f64) = (2.0, 262_144.0);
const HIGHEST_WEIGHT: f64 = 10_000.0;
const NICE_STEP: f64 = 1.25;
const LOWEST_NICE: i32 = -20;

/// What a group may have of the CPUs.
#[derive(Clone, Debug, Serialize)]
pub struct Entitlement {
    /// As `taskset` writes them. It is empty when no poll has met one of its threads.
    pub allowed_cpus: String,
    pub weight: Option<Setting>,
    /// The weight that its neighbors call for, which may be that of a cgroup further up.
    pub enough_weight: Option<Setting>,
    /// The part of its wait for a CPU during which another one stood idle.
    pub idle_cpu_share: Option<f64>,
}

/// A weight as its owner would write it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[expect(clippy::struct_field_names, reason = "these are its names in JSON")]
pub struct Setting {
    /// `cpu.weight`, `cpu.shares`, `nice` or `real_time`.
    pub setting: &'static str,
    pub value: Option<i32>,
    pub cgroup: Option<String>,
}

impl Entitlement {
    pub fn of(subject: &Subject) -> Self {
        let (entitlement, constraints) = (&subject.usage.entitlement, &subject.usage.constraints);
        let share = || seconds(constraints.beside_idle_cpu) / seconds(constraints.sampled);
        Self {
            allowed_cpus: entitlement.cpus.to_string(),
            weight: entitlement.weight.as_ref().map(Setting::of),
            enough_weight: constraints.contests.first().and_then(Setting::enough),
            idle_cpu_share: (constraints.sampled > 0).then(share),
        }
    }
}

impl Setting {
    fn of(weight: &Weight) -> Self {
        let (setting, value, cgroup) = match *weight {
            Weight::Cgroup { ref path, shares, is_v2: true } => {
                ("cpu.weight", Some((f64::from(shares) / 10.24).round() as i32), Some(path))
            }
            Weight::Cgroup { ref path, shares, .. } => {
                ("cpu.shares", Some(shares as i32), Some(path))
            }
            Weight::Nice(nice) => ("nice", Some(nice), None),
            Weight::RealTime => ("real_time", None, None),
        };
        Self { setting, value, cgroup: cgroup.map(ToString::to_string) }
    }

    /// `None` when no value would do.
    fn enough(contest: &Contest) -> Option<Self> {
        let (now, factor) = (Self::of(&contest.weight), factor(contest)?);
        let value = match contest.weight {
            Weight::Cgroup { shares, is_v2, .. } => {
                let (unit, most) = if is_v2 { (10.24, HIGHEST_WEIGHT) } else { (1.0, SHARES.1) };
                let wanted = f64::from(shares) * factor / unit;
                (wanted <= most).then(|| two_digits(wanted).min(most) as i32)?
            }
            Weight::Nice(nice) => Some(nice - factor.log(NICE_STEP).ceil() as i32)
                .filter(|&nice| nice >= LOWEST_NICE)?,
            Weight::RealTime => return None,
        };
        Some(Self { value: Some(value), ..now })
    }
}

fn factor(contest: &Contest) -> Option<f64> {
    let factor = RAN_PER_SHORTFALL * seconds(contest.shortfall) / seconds(contest.ran);
    (factor.is_finite() && factor > 1.0).then_some(factor)
}

/// It rounds up.
fn two_digits(number: f64) -> f64 {
    let step = 10_f64.powf((number.log10().floor() - 1.0).max(0.0));
    (number / step).ceil() * step
}

/// The CPUs that it ran on, and those that it would have, while it lost to its neighbors.
fn got_and_wanted(contest: &Contest) -> [f64; 2] {
    let short = if contest.was_only_late { 0 } else { contest.shortfall };
    [contest.ran, contest.ran + short].map(|it| seconds(it) / seconds(contest.span))
}

/// Adds the advice to a wait that the neighbors' weights caused.
pub fn explain_wait(wait: &mut Loss, subject: &Subject, window: &Window) {
    let matters = |contest: &&Contest| seconds(contest.waited) >= LEAST_PART * wait.harm;
    let contests: Vec<_> = subject.usage.constraints.contests.iter().filter(matters).collect();
    let Some(&worst) = contests.first().filter(|_| !subject.is_kernel) else { return };
    let Some((note, remedy)) = advice(worst, subject, window) else { return };
    wait.notes.push(note);
    let cgroup = Setting::of(&worst.weight).cgroup;
    let others = contests[1..].iter().filter_map(|contest| Setting::enough(contest));
    let too = others.filter(|it| it.cgroup != cgroup).find_map(|it| {
        Some(format!(" The {} of {} must rise to {} too.", it.setting, it.cgroup?, it.value?))
    });
    let remedy = remedy + too.as_deref().unwrap_or_default();
    let is_neighbor = |labels| {
        let mut culprits = subject.usage.culprits.iter();
        culprits.any(|it| it.labels == labels && it.cause == Cause::Neighbor)
    };
    for blamed in &mut wait.blamed {
        if blamed.group.clone().map_or(blamed.remedy == wait.remedy, is_neighbor) {
            blamed.remedy.clone_from(&remedy);
        }
    }
}

/// A sentence for the finding, and the remedy.
fn advice(contest: &Contest, subject: &Subject, window: &Window) -> Option<(String, String)> {
    if contest.weight == Weight::RealTime {
        let note = "Real-time tasks held the CPU, so no weight would have helped.";
        return Some((note.into(), "Move it, or the real-time tasks, to other CPUs.".into()));
    }
    let ([got, wanted], factor) = (got_and_wanted(contest), factor(contest)?);
    let (short, cured) = if contest.was_only_late {
        (
            "It got the CPU time that it wanted, but late".into(),
            "would have ended most of that wait",
        )
    } else {
        let got = percent(got / wanted);
        (format!("It got {got} of the {wanted:.2} CPUs that it wanted"), "would have covered that")
    };
    if let Weight::Cgroup { ref path, shares, is_v2 } = contest.weight
        && let Some(level) = KubernetesLevel::of(path)
    {
        let cpus = window.node.load.cpus.len().max(subject.usage.entitlement.cpus.count());
        let [now, enough] = [1.0, factor].map(|it| request(f64::from(shares) * it, is_v2));
        let (note, remedy) = pod_advice(level, [now, enough, wanted], cpus as f64, cured);
        return Some((format!("{short}. {note}"), remedy));
    }
    let now = Setting::of(&contest.weight);
    let (setting, value) = (now.setting, now.value?);
    let of = now.cgroup.as_ref().map_or_else(String::new, |path| format!(" on {path}"));
    let Some(enough) = Setting::enough(contest).and_then(|it| it.value) else {
        let note = format!("{short}, and no value of {setting}{of} {cured}.");
        return Some((note, "Lower its neighbors' weights, limit them, or move them.".into()));
    };
    let note = format!("{short}. Setting {setting} from {value} to {enough}{of} {cured}.");
    let present = subject.usage.entitlement.weight.as_ref().map(Setting::of);
    let present = present.filter(|it| (it.setting, &it.cgroup) == (setting, &now.cgroup));
    let (sign, or) = if now.cgroup.is_some() { (1, "or more") } else { (-1, "or less") };
    let remedy = match present.and_then(|it| it.value) {
        Some(present) if sign * present >= sign * enough => {
            format!("Keep {setting} at its present {present}, which is enough.")
        }
        _ => format!("Set {setting}{of} to {enough} {or}, or limit or move its neighbors."),
    };
    Some((note, remedy))
}

/// The request, in CPUs, for which the kubelet gives a pod or a class of pods this weight.
fn request(shares: f64, is_v2: bool) -> f64 {
    let weight = shares / 10.24;
    let on_v2 = SHARES.0 + (weight - 1.0) * (SHARES.1 - SHARES.0) / (HIGHEST_WEIGHT - 1.0);
    (if is_v2 { on_v2 } else { shares }) / 1024.0
}

/// A class's weight is the sum of its pods' requests, and a pod leaves `BestEffort` by having one.
fn pod_advice(
    level: KubernetesLevel,
    [now, enough, wanted]: [f64; 3],
    cpus: f64,
    cured: &str,
) -> (String, String) {
    let millis = |cpus: f64| round_up((cpus * 1e3).ceil() as u32);
    if enough - now >= cpus {
        let note = "No request that fits this node would have outweighed its neighbors.";
        let reserve = match level {
            KubernetesLevel::Pod if now >= wanted => String::new(),
            _ => format!(
                " Request at least {}m, so that the node keeps room for it.",
                millis(wanted)
            ),
        };
        return (note.into(), format!("Limit or move its neighbors.{reserve}"));
    }
    let (request, raise) = match level {
        KubernetesLevel::Burstable => {
            let more = millis(enough - now);
            (format!("{more}m more"), format!("by {more}m"))
        }
        KubernetesLevel::Pod | KubernetesLevel::BestEffort => {
            let enough = millis(enough.max(wanted));
            (format!("{enough}m"), format!("to {enough}m"))
        }
    };
    (
        format!("A CPU request of {request} for its pod {cured}."),
        format!("Raise its pod's CPU request {raise}, or limit or move its neighbors."),
    )
}

#[cfg(test)]
mod tests {
    use super::super::tests::{group, nanos};
    use super::*;

    const POD: &str = "/kubepods/burstable/pod12345678-1234-1234-1234-123456789abc";

    fn cgroup(path: &str, shares: u32, is_v2: bool) -> Weight {
        Weight::Cgroup { path: path.into(), shares, is_v2 }
    }

    /// It got 0.2 of the 0.4 CPUs that it wanted, on a node with four.
    fn advised(weight: Weight, present: Option<Weight>) -> (String, String) {
        let [waited, ran, shortfall, span] = [30.0, 12.0, 12.0, 60.0].map(|it| nanos(it).into());
        let mut subject = group("app", 12.0).behind("hog", 30.0);
        subject.usage.entitlement.cpus = (0..4).collect();
        subject.usage.entitlement.weight = present;
        subject.usage.constraints.contests.push(Contest {
            weight,
            waited,
            ran,
            shortfall,
            span,
            was_only_late: false,
        });
        let window = Window { subjects: vec![subject], ..Window::default() };
        let finding = super::super::findings(&window).remove(0);
        (finding.text.split_once("hog. ").unwrap().1.into(), finding.remedy.unwrap())
    }

    #[test]
    fn the_advice_is_in_the_unit_that_its_owner_sets() {
        assert_eq!(
            advised(cgroup("/app", 205, true), None).0,
            "It got 50 % of the 0.40 CPUs that it wanted. \
             Setting cpu.weight from 20 to 250 on /app would have covered that."
        );
        for (weight, remedy) in [
            (cgroup("/app", 100, false), "Set cpu.shares on /app to 1200 or more,"),
            (Weight::Nice(5), "Set nice to -7 or less,"),
            (cgroup(POD, 102, false), "Raise its pod's CPU request to 1200m,"),
            // The kubelet makes a weight of 48 from 1250m.
            (cgroup(POD, 41, true), "Raise its pod's CPU request to 1250m,"),
            (cgroup("/kubepods/burstable", 102, false), "Raise its pod's CPU request by 1100m,"),
            (cgroup("/kubepods/besteffort", 2, false), "Raise its pod's CPU request to 400m,"),
        ] {
            let found = advised(weight, None).1;
            assert!(found.starts_with(remedy), "{found}");
        }
    }

    #[test]
    fn a_value_that_cannot_be_set_is_not_advised() {
        for (weight, remedy) in [
            (cgroup("/app", 10_240, true), "Lower its neighbors' weights,"),
            (Weight::Nice(-15), "Lower its neighbors' weights,"),
            (cgroup(POD, 400, false), "Limit or move its neighbors. Request at least 400m,"),
            (Weight::RealTime, "Move it, or the real-time tasks,"),
        ] {
            let found = advised(weight, None).1;
            assert!(found.starts_with(remedy), "{found}");
        }
    }

    #[test]
    fn a_weight_that_has_been_raised_is_left_alone() {
        let (_, remedy) = advised(cgroup("/app", 100, false), Some(cgroup("/app", 2000, false)));
        assert_eq!(remedy, "Keep cpu.shares at its present 2000, which is enough.");
    }
}
