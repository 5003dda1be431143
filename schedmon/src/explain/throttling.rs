//! Time that a CPU quota took, and the limit that would have been enough.

use schedmon_common::State;

use super::finding::Kind;
use super::loss::{Loss, Unclaimed};
use super::quota::{self, Advice, Basis};
use super::window::{Subject, Window};
use crate::groups::Dimension;
use crate::groups::quota::{Limit, Millicpus};

const REMEDY: &str = "Raise its CPU limit, or that of its pod or slice. More CPUs will not help.";

/// No healthy workload is throttled, so all of it is harm and the floor is low.
pub fn detect(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let seconds = unclaimed.take_all(&[State::Throttled])?;
    let mut loss = Loss {
        floor: 0.001,
        longest: subject.longest(&[State::Throttled]),
        by: Some("a CPU limit".into()),
        ..Loss::new(Kind::Throttled, "Throttled", seconds, REMEDY)
    };
    if let Some((limit, then)) = quota::binding(subject) {
        let unit = if then > 1000 { "CPUs" } else { "CPU" };
        loss.by = Some(format!("its limit of {} {unit}", cpus(then)));
        let advice = Advice::new(subject, limit).map(|advice| sentence(advice, then));
        loss.remedy = remedy(subject, limit, advice.as_ref().map(|&(wanted, _)| wanted));
        loss.notes.extend(advice.map(|(_, sentence)| sentence));
        if limit.millicpus() != then {
            loss.notes.push(format!("The limit is now {}.", cpus(limit.millicpus())));
        }
    }
    Some(loss)
}

fn cpus(millicpus: Millicpus) -> f64 {
    f64::from(millicpus) / 1e3
}

/// The limit to set for a workload that was throttled `under` another, and the words for it.
fn sentence(Advice { enough, peak, basis }: Advice, under: Millicpus) -> (Millicpus, String) {
    let wanted = if enough > under { enough } else { peak };
    let limit = cpus(wanted);
    let text = match basis {
        Basis::NeverIdle => format!("It was never idle, so it needs a limit of at least {limit}."),
        Basis::Incomplete => format!("It needs a limit of at least {limit}."),
        Basis::Bursts if enough > under => format!("A limit of {limit} would have been enough."),
        Basis::Bursts => {
            format!("Its bursts are rare, and a limit of {limit} would have covered the largest.")
        }
    };
    (wanted, text)
}

fn remedy(subject: &Subject, limit: &Limit, wanted: Option<Millicpus>) -> String {
    if wanted.is_some_and(|wanted| wanted <= limit.millicpus()) {
        return "The present limit covers all the demand that was seen.".into();
    }
    let to = wanted.map_or_else(String::new, |wanted| format!(" to {} or more", cpus(wanted)));
    let is_own = subject.labels.iter().any(|label| label == (Dimension::Cgroup, &*limit.path));
    let raise = if is_own {
        format!("Raise its CPU limit{to}.")
    } else {
        format!("Raise the CPU limit of {}{to}; all tasks there share it.", limit.path)
    };
    // A pod's limit must rise with its container's, and so must a slice's that is as tight.
    let is_above = |outer: &&Limit| {
        limit.path.strip_prefix(&*outer.path).is_some_and(|rest| rest.starts_with('/'))
    };
    let next = subject.limits.iter().find(is_above);
    let too =
        next.filter(|outer| Some(outer.millicpus()) < wanted).map_or_else(String::new, |it| {
            format!(" The limit of {} on {} must rise too.", cpus(it.millicpus()), it.path)
        });
    format!("{raise}{too} More CPUs will not help.")
}

#[cfg(test)]
mod tests {
    use schedmon_common::cgroup::CgroupId;

    use super::*;
    use crate::explain::findings;
    use crate::explain::tests::group;
    use crate::groups::quota::Demand;

    /// Samples by the limit that they needed, and periods that were throttled under a limit.
    fn demand(needed: &[(Millicpus, u32)], throttled: (Millicpus, u32)) -> Demand {
        let mut demand = Demand { held_back: 100, caught_up: 10, ..Demand::default() };
        for &(cpus, count) in needed {
            demand.needed.add(cpus, count);
        }
        demand.throttled.add(throttled.0, throttled.1);
        demand
    }

    /// The text and the remedy for a group under these limits.
    fn finding(limits: &[(&str, u64, Demand)]) -> (String, String) {
        let mut subject = group("app", 5.9).spent(State::Throttled, 4.1, 0.08);
        for (cgroup, (path, millicpus, demand)) in (1..).map(CgroupId).zip(limits) {
            let (quota, period) = (millicpus * 100_000, 100_000_000);
            subject.limits.push(Limit { cgroup, path: (*path).into(), quota, period });
            subject.usage.demands.add(cgroup, demand);
        }
        let finding =
            findings(&Window { subjects: vec![subject], max_groups: 9, ..Window::default() })
                .remove(0);
        (finding.text, finding.remedy.unwrap())
    }

    fn advice(demand: Demand) -> String {
        finding(&[("/app", 200, demand)]).0.split_once("CPU. ").unwrap().1.into()
    }

    #[test]
    fn one_period_in_a_hundred_may_need_more_than_the_advice() {
        let bursts = demand(&[(100, 600), (600, 390), (900, 10)], (200, 50));
        let text = "Throttled 41 % of the time awake by its limit of 0.2 CPU. \
                    A limit of 0.6 would have been enough.";
        assert_eq!(finding(&[("/app", 200, bursts)]).0, text);
    }

    #[test]
    fn a_limit_that_was_lifted_since_is_still_named() {
        let window = |subject| Window { subjects: vec![subject], ..Window::default() };
        let mut subject = group("app", 5.9).spent(State::Throttled, 4.1, 0.08);
        let (cgroup, quota, period) = (CgroupId(1), 20_000_000, 100_000_000);
        subject.limits.push(Limit { cgroup, path: "/app".into(), quota, period });
        subject.usage.demands.add(cgroup, &demand(&[(600, 1000)], (200, 50)));
        let mut night = window(subject);
        night.merge(window(group("app", 1.0)));
        let text = findings(&night).remove(0).text;
        assert!(text.ends_with("of 0.2 CPU. A limit of 0.6 would have been enough."), "{text}");
    }

    #[test]
    fn hidden_demand_is_a_lower_bound() {
        let bursts = || demand(&[(1000, 800)], (200, 500));
        let never_idle = advice(Demand { caught_up: 0, ..bursts() });
        assert_eq!(never_idle, "It was never idle, so it needs a limit of at least 1.");
        assert_eq!(advice(Demand { uncertain: 9, ..bursts() }), "It needs a limit of at least 1.");
    }

    #[test]
    fn the_limit_that_throttled_is_never_called_enough() {
        let rare = advice(demand(&[(10, 4800), (620, 8)], (200, 3)));
        assert_eq!(
            rare,
            "Its bursts are rare, and a limit of 0.62 would have covered the largest."
        );
        assert_eq!(advice(demand(&[(10, 4800)], (200, 90))), "It needs a limit of at least 0.21.");
    }

    #[test]
    fn a_wider_limit_is_named_when_it_is_the_one_that_throttles() {
        let own = ("/slice/app", 1000, demand(&[(500, 800)], (1000, 0)));
        let (text, remedy) = finding(&[own, ("/slice", 2000, demand(&[(3500, 800)], (2000, 60)))]);
        assert!(
            text.ends_with("limit of 2 CPUs. A limit of 3.5 would have been enough."),
            "{text}"
        );
        assert!(remedy.starts_with("Raise the CPU limit of /slice to 3.5 or more;"), "{remedy}");
    }

    #[test]
    fn an_outer_limit_that_would_throttle_next_is_named_too() {
        let bursts = || demand(&[(600, 800)], (200, 50));
        let (_, remedy) = finding(&[("/pod/app", 200, bursts()), ("/pod", 300, bursts())]);
        assert!(remedy.contains("The limit of 0.3 on /pod must rise too."), "{remedy}");
    }

    #[test]
    fn a_limit_that_has_been_raised_is_not_blamed() {
        let (text, remedy) = finding(&[("/app", 700, demand(&[(600, 800)], (200, 50)))]);
        assert!(text.contains("limit of 0.2 CPU") && text.ends_with("is now 0.7."), "{text}");
        assert!(remedy.starts_with("The present limit covers"), "{remedy}");
    }
}
