//! Time in a run queue.
//!
//! A share of the time awake proves nothing here. A healthy server runs for microseconds at a time,
//! and waits about as long for its turn. So a wait is harm only when it is long or when the CPUs
//! that the thread may use are full, and never when the thread has asked to come last.

use schedmon_common::State;
use schedmon_common::culprit::Cause;

use super::culprits::{Culprit, culprits};
use super::finding::Kind;
use super::loss::{Blamed, Loss, Unclaimed};
use super::window::{Longest, Subject, Window};
use super::{interrupts, pinning, weight};
use crate::groups::{Circumstance, Named};
use crate::model::seconds;

const STATES: [State; 2] = [State::Woken, State::Preempted];
/// On full CPUs even a light workload's waits are real. Elsewhere a few long ones are chance.
const FLOOR_WHEN_FULL: f64 = 0.001;
const FLOOR: f64 = 0.03;

const REMEDY: &str = "Raise its CPU weight or request, or give it more CPUs.";

pub fn detect(subject: &Subject, window: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let waited = unclaimed.take_all(&STATES)?;
    let [low_priority, cpus_full, brief] =
        Circumstance::ALL.map(|it| seconds(subject.usage.counters.circumstances[it as usize]));
    let mut loss = Loss {
        harm: (waited - low_priority - brief).max(0.0),
        floor: FLOOR,
        longest: subject.longest(&STATES),
        blamed: culprits(&subject.usage).into_iter().map(|it| blamed(it, window)).collect(),
        excuse: Some(if low_priority > brief {
            "It asked to come last, so it waits while others want the CPU."
        } else {
            "Its waits for a CPU were brief, and there were CPUs to spare."
        }),
        ..Loss::new(Kind::Contended, "Waited for a CPU", waited, REMEDY)
    };
    // Lengths are not kept by priority. The other threads have not waited enough to own this one.
    if low_priority > 0.0 && loss.harm < 0.9 * loss.longest.seconds.min(subject.span()) {
        loss.longest = Longest::default();
    }
    if cpus_full > loss.harm / 2.0 {
        loss.floor = FLOOR_WHEN_FULL;
        loss.notes.push("The CPUs that it may use were full.".into());
    }
    weight::explain_wait(&mut loss, subject, window);
    pinning::explain_wait(&mut loss, subject);
    interrupts::explain_wait(&mut loss, subject, window);
    Some(loss)
}

fn blamed(Culprit { cause, group, share, .. }: Culprit, window: &Window) -> Blamed {
    let (phrase, remedy) = match (cause, &group) {
        (_, Some(culprit @ Named { name, .. })) => (
            format!("behind {culprit}"),
            match cause {
                Cause::Own => format!("Lower the priority of {name}, or give the two more CPUs."),
                _ => format!("Raise its CPU weight or request, or limit or move {name}."),
            },
        ),
        (Cause::Own, None) => (
            "behind tasks of its own cgroup or pod".into(),
            "Run fewer threads at once, or give it more CPUs.".into(),
        ),
        (Cause::Neighbor, None) => ("behind other workloads".into(), REMEDY.into()),
        (Cause::Kernel, None) => (
            "behind kernel threads".into(),
            "Find them with `schedmon top`, and check which CPUs take the interrupts.".into(),
        ),
        (Cause::Idle, None) if window.hides_throttling => (
            "while the CPU was idle, which is how a CPU limit looks in this recording".into(),
            "Check its CPU limit. A file from `schedmon record` would show it.".into(),
        ),
        (Cause::Idle, None) => (
            "for an idle CPU to wake up".into(),
            "Check for deep idle states, and for steal time in a virtual machine.".into(),
        ),
        (Cause::Unattributed, None) => ("behind tasks that are not known".into(), REMEDY.into()),
    };
    let is_self = cause == Cause::Own && group.is_none();
    Blamed { group: group.map(|group| group.labels), share, phrase, remedy, is_self }
}
