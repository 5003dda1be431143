//! Who held a CPU or a disk while a group waited for it.

use schedmon_common::culprit::Cause;
use serde::{Serialize, Serializer};

use crate::groups::{Named, NamedWait, Usage};
use crate::model::seconds;

/// A part of the finished waits for a CPU, or of those for a disk.
#[derive(Serialize)]
pub struct Culprit {
    #[serde(serialize_with = "by_name")]
    pub cause: Cause,
    /// For another group that has a name.
    pub group: Option<Named>,
    pub seconds: f64,
    pub share: f64,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn by_name<S: Serializer>(cause: &Cause, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(cause.name())
}

/// Who held the CPU. The worst comes first.
pub fn culprits(usage: &Usage) -> Vec<Culprit> {
    rank(usage.counters.causes, &usage.culprits)
}

/// Whose requests the disks served. The worst comes first.
pub fn disk_culprits(usage: &Usage) -> Vec<Culprit> {
    rank(Cause::ALL.map(|cause| usage.counters.disks.of(cause)), &usage.disk_culprits)
}

fn rank(mut unnamed: [u128; Cause::COUNT], named: &[NamedWait]) -> Vec<Culprit> {
    for culprit in named {
        let rest = &mut unnamed[culprit.cause as usize];
        *rest = rest.saturating_sub(culprit.wait);
    }
    let named = named.iter().map(|it| (it.cause, Some(Named::new(&it.labels)), it.wait));
    let unnamed = Cause::ALL.into_iter().zip(unnamed).map(|(cause, wait)| (cause, None, wait));
    let mut all: Vec<_> = named.chain(unnamed).filter(|&(.., wait)| wait > 0).collect();
    all.sort_by_key(|&(.., wait)| std::cmp::Reverse(wait));
    let whole = seconds(all.iter().map(|&(.., wait)| wait).sum::<u128>());
    let describe = |(cause, group, wait): (_, _, u128)| {
        let seconds = seconds(wait);
        Culprit { cause, group, seconds, share: seconds / whole }
    };
    all.into_iter().map(describe).collect()
}
