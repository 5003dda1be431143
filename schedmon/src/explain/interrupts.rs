//! Running time that went to interrupts and to the hypervisor.

use schedmon_common::State;
use schedmon_common::lost::LostTo;

use super::finding::Kind;
use super::loss::{Loss, NOTABLE, Unclaimed};
use super::window::{Subject, Window};
use super::words::percent;
use crate::groups::Named;
use crate::model::seconds;

/// A thread that sends packets runs their softirqs itself, and a healthy server spends a third of
/// its time so. In a guest that steers them to another CPU, they can take half as long again as
/// the rest of its calls. So they are harm only past this multiple of its own time in the kernel.
const OWN_PER_SYSTEM: f64 = 2.0;
/// The usual time between two samples, in seconds.
const TICK: f64 = 0.004;
/// Interrupt time is sampled. Fewer seconds than this are too few ticks to judge by.
const LEAST_SAMPLED: f64 = 0.1;
/// A host is late to wake an idle guest, which costs a light workload a large share and no time.
const STEAL_FLOOR: f64 = 0.1;
/// Softirqs are named from this share of a wait, or of a culprit's running.
const CULPRIT_SHARE: f64 = 0.25;

const FLOOD: &str =
    "Its CPU is flooded with softirqs or interrupts, most often by network packets.";
const REMEDY: &str = "Find their kind and CPU in /proc/softirqs and /proc/interrupts. Then steer \
                      them to other CPUs (IRQ affinity, RPS), slow their source, or move the workload.";

/// Kernel threads get none: `ksoftirqd` does nothing else.
pub fn detect_interrupts(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let lost = take(subject, LostTo::Interrupt, unclaimed).filter(|_| !subject.is_kernel)?;
    let is_harm = exceeds_own_softirqs(lost, seconds(subject.usage.counters.lost.system()));
    Some(Loss {
        harm: if is_harm { lost } else { 0.0 },
        floor: 0.05,
        notes: vec![FLOOD.into()],
        ..Loss::new(Kind::Interrupts, "Lost its CPU to interrupts", lost, REMEDY)
    })
}

/// The time in the kernel is sampled too, so it may be three standard deviations longer than it seems.
fn exceeds_own_softirqs(lost: f64, system: f64) -> bool {
    lost >= LEAST_SAMPLED && lost > OWN_PER_SYSTEM * (system + 3.0 * (system * TICK).sqrt())
}

pub fn detect_steal(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let remedy = "The host of this virtual machine is overcommitted, or has capped it. Move to \
                  dedicated CPUs or to another host, and check a burstable instance's credits.";
    let lost = take(subject, LostTo::Steal, unclaimed)?;
    Some(Loss {
        harm: if lost >= LEAST_SAMPLED { lost } else { 0.0 },
        floor: STEAL_FLOOR,
        ..Loss::new(Kind::Steal, "Lost its CPU to the hypervisor (steal)", lost, remedy)
    })
}

/// A flood can also run in the turns of `ksoftirqd`, or of its sender. Its victim then waits for a
/// CPU, and this says what for.
pub fn explain_wait(wait: &mut Loss, subject: &Subject, window: &Window) {
    let counters = &subject.usage.counters;
    let behind_softirqs = seconds(counters.lost.wait_for_softirqs());
    let share = behind_softirqs / seconds(counters.causes.iter().sum::<u128>().max(1));
    if behind_softirqs >= LEAST_SAMPLED && share >= CULPRIT_SHARE {
        wait.notes.push(format!("ksoftirqd took {} of that wait. {FLOOD}", percent(share)));
        // Kernel threads are then the worst of those blamed.
        if let Some(kernel) = wait.blamed.first_mut().filter(|_| share > 0.5) {
            kernel.remedy = REMEDY.into();
        }
    }
    wait.notes.extend(note_on_culprit(wait, subject, window));
}

fn note_on_culprit(wait: &Loss, subject: &Subject, window: &Window) -> Option<String> {
    let worst = wait.blamed.first().filter(|_| wait.harm >= NOTABLE * subject.awake())?;
    let labels = worst.group.as_ref()?;
    let culprit = window.subjects.iter().find(|it| it.labels == *labels)?;
    let lost = seconds(culprit.usage.counters.lost.to(LostTo::Interrupt));
    let share = lost / culprit.time(&[State::Running]);
    (lost >= LEAST_SAMPLED && share >= CULPRIT_SHARE).then(|| {
        format!(
            "Interrupts, such as the softirqs of network packets, took {} of the CPU time of {}.",
            percent(share),
            Named::new(labels).name
        )
    })
}

fn take(subject: &Subject, to: LostTo, unclaimed: &mut Unclaimed) -> Option<f64> {
    let lost = seconds(subject.usage.counters.lost.to(to));
    Some(unclaimed.take(&[State::Running], lost)).filter(|&lost| lost > 0.0)
}

#[cfg(test)]
mod tests {
    use super::super::tests::{alone, group};
    use super::*;

    /// The seconds are those of interrupts, steal, reclaim and the rest of the kernel.
    fn kind(running: f64, lost: [f64; 4]) -> Kind {
        let mut subject = group("a", running);
        subject.usage.counters.lost.sums[..4].copy_from_slice(&lost.map(|it| (it * 1e9) as u128));
        alone(subject).0
    }

    #[test]
    fn the_softirqs_of_a_server_s_own_calls_are_no_finding() {
        assert_eq!(kind(60.0, [20.0, 0.0, 0.0, 25.0]), Kind::Fine);
        assert_eq!(kind(60.0, [20.0, 0.0, 0.0, 1.0]), Kind::Interrupts);
    }

    #[test]
    fn a_sender_is_not_flooded_however_its_few_ticks_fall() {
        for (lost, system) in [(0.31, 0.16), (0.22, 0.08), (17.0, 10.0)] {
            assert!(!exceeds_own_softirqs(lost, system), "{lost} {system}");
        }
        assert!(exceeds_own_softirqs(0.2, 0.02) && exceeds_own_softirqs(22.0, 10.0));
    }

    #[test]
    fn steal_is_a_finding_only_for_a_workload_that_wants_the_cpu() {
        assert_eq!(kind(60.0, [0.0, 15.0, 0.0, 0.0]), Kind::Steal);
        assert_eq!(kind(60.0, [0.0, 2.0, 0.0, 0.0]), Kind::Fine);
        assert_eq!(kind(2.0, [0.0, 0.8, 0.0, 0.0]), Kind::Fine);
    }
}
