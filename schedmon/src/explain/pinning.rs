//! Waits for a busy CPU by a workload that may not use a free one.

use super::loss::Loss;
use super::window::Subject;
use crate::groups::cpus::{CpuList, Pinning, Restriction};
use crate::model::seconds;

/// Names the pinning if it answers for most of the harm. It comes before any other remedy, since a
/// free CPU costs no other workload anything.
pub fn explain_wait(wait: &mut Loss, subject: &Subject) {
    let constraints = &subject.usage.constraints;
    // A kernel thread that is bound to a CPU has work that belongs there.
    let matters = !subject.is_kernel && seconds(constraints.pinned) > wait.harm / 2.0;
    let Some(Pinning { cpus, by, free }) = constraints.pinning.as_ref().filter(|_| matters) else {
        return;
    };
    let (cause, setting) = match by {
        Restriction::Affinity => {
            ("affinity", "affinity (taskset, CPUAffinity= or its own setting)")
        }
        Restriction::Cpuset => ("cpuset", "cpuset (cpuset.cpus or AllowedCPUs=)"),
        Restriction::Both => ("affinity and its cpuset", "cpuset and then its affinity"),
    };
    let (pinned_to, verb) = (named(cpus), if free.count() == 1 { "was" } else { "were" });
    let free = named(free);
    wait.notes
        .push(format!("It was pinned to {pinned_to} by its {cause}, while {free} {verb} free."));
    let remedy = format!("Let it use {free} too, by widening its {setting}.");
    for blamed in &mut wait.blamed {
        if blamed.is_self {
            blamed.phrase = "behind its own pinned tasks".into();
            blamed.remedy.clone_from(&remedy);
        } else {
            let (first, rest) = blamed.remedy.split_at(1);
            blamed.remedy = format!("{remedy} Otherwise, {}{rest}", first.to_lowercase());
        }
    }
    wait.remedy = remedy;
}

fn named(cpus: &CpuList) -> String {
    format!("{} {cpus}", if cpus.count() == 1 { "CPU" } else { "CPUs" })
}

#[cfg(test)]
mod tests {
    use super::super::tests::{alone, group, nanos};
    use super::*;

    fn text(pinned: f64, by: Restriction) -> String {
        let mut subject = group("nginx", 30.0).behind("nginx", 30.0);
        let [cpus, free] = [1..2, 2..4].map(Iterator::collect);
        subject.usage.constraints.pinning = Some(Pinning { cpus, by, free });
        subject.usage.constraints.pinned = nanos(pinned).into();
        alone(subject).1
    }

    #[test]
    fn a_pinning_is_named_when_most_of_the_wait_was_under_it() {
        assert_eq!(
            text(29.0, Restriction::Cpuset),
            "Waited for a CPU 50 % of the time that it was awake; 100 % of that wait was behind its \
             own pinned tasks. It was pinned to CPU 1 by its cpuset, while CPUs 2-3 were free."
        );
        assert!(text(5.0, Restriction::Affinity).ends_with("tasks of its own cgroup or pod."));
    }
}
