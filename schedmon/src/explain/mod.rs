//! What the numbers mean: who suffered in a window of time, from what, and who caused it.
//!
//! Everything here is a pure function of a [`Window`], which holds every group. It takes four steps.
//!
//! 1. Each of the [`DETECTORS`] looks at one group for one kind of trouble, and gives a `Loss`.
//! 2. `blame` compares the groups that wait for each other, to tell a victim from its cause.
//! 3. `finding` judges a group's losses together, and puts them into sentences.
//! 4. [`findings`] ranks them, with the victims first.
//!
//! A new kind of trouble is one more file with a detector, and a variant of `Kind`.

mod blame;
mod chains;
pub mod changes;
mod cpu;
mod culprits;
mod disk;
mod finding;
mod headroom;
mod interrupts;
mod loss;
mod memory;
mod overflow;
mod pinning;
mod quota;
#[cfg(test)]
mod tests;
mod throttling;
mod uninterruptible;
mod weight;
pub mod why;
mod window;
pub mod words;

pub use self::culprits::{Culprit, culprits, disk_culprits};
pub use self::finding::{Finding, Kind};
pub use self::headroom::{Cpu, Headroom, cpus, headroom};
use self::loss::{Loss, Losses, Unclaimed};
pub use self::quota::{Advice, Basis};
pub use self::weight::Entitlement;
pub use self::window::{Subject, WAITING, Window};

/// It takes the time that it explains out of [`Unclaimed`], so that no second counts twice.
type Detector = fn(&Subject, &Window, &mut Unclaimed) -> Option<Loss>;

/// One that knows a cause goes before one that only knows the state, which takes what is left.
const DETECTORS: &[Detector] = &[
    throttling::detect,
    cpu::detect,
    memory::detect,
    interrupts::detect_interrupts,
    interrupts::detect_steal,
    disk::detect,
    uninterruptible::detect_io,
    chains::detect_queue,
];

/// These come after. The first runs the others on the root of a chain.
const LAST_DETECTORS: &[Detector] = &[chains::detect_root, uninterruptible::detect_blocked];

/// Each subject's finding, in the order of the subjects.
pub fn findings(window: &Window) -> Vec<Finding> {
    let detectors = [DETECTORS, LAST_DETECTORS].concat();
    let detect = |subject| Losses::detect(subject, window, &detectors);
    let mut losses: Vec<_> = window.subjects.iter().map(detect).collect();
    losses.iter_mut().for_each(chains::note_own_roots);
    let victims = blame::settle(&mut losses);
    let judge = |(losses, victims): (&Losses, &Vec<_>)| {
        overflow::finding(losses.subject, window).unwrap_or_else(|| Finding::new(losses, victims))
    };
    let mut findings: Vec<_> = losses.iter().zip(&victims).map(judge).collect();

    let mut troubled: Vec<_> = findings.iter_mut().filter(|it| it.role.is_some()).collect();
    troubled.sort_by(|a, b| a.role.cmp(&b.role).then(b.severity.total_cmp(&a.severity)));
    for (finding, rank) in troubled.into_iter().zip(1..) {
        finding.rank = Some(rank);
    }
    findings
}
