//! From a thread's identity to its labels, remembered by hash so that a poll does no string work.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::{GroupHash, Nanos, ThreadIdentity};

use super::labels::{Dimension, Labels};
use crate::identity::{Names, Resolution, Selection, Workload};
use crate::probe::CgroupPaths;
use crate::text::{printable, until_nul};

/// What falls out of these caches is worked out again.
const HASHES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const CGROUPS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// How long a container may stay without its name before it is counted under its path.
const NAME_PATIENCE: Nanos = 30_000_000_000;

pub struct Placement {
    pub labels: Arc<Labels>,
    pub cgroup: CgroupId,
    pub workload: Arc<Workload>,
    pub selected: bool,
    /// It is `ksoftirqd`, to which the kernel hands softirqs when they keep coming.
    pub runs_softirqs: bool,
    /// The workload that `labels` are from, while a better name may yet come.
    provisional: Option<Arc<Workload>>,
}

struct Cgroup {
    path: Option<Vec<u8>>,
    workload: Arc<Workload>,
    progress: Progress,
    asked_at: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// Its time is held back.
    Awaited {
        since: Nanos,
    },
    /// Its time goes under what is known of it, and its name is still asked for.
    Overdue,
    Named,
}

pub struct Placements {
    group_by: Vec<Dimension>,
    selection: Selection,
    keeps_unselected: bool,
    paths: CgroupPaths,
    names: Names,
    hashes: LruCache<GroupHash, Placement, FxBuildHasher>,
    cgroups: LruCache<CgroupId, Cgroup, FxBuildHasher>,
    /// The tasks outside schedmon's pid namespace never report, but they can be culprits.
    outside: Placement,
    /// Cgroups whose path the kernel side no longer had.
    pub unknown_cgroups: u64,
}

impl Placements {
    pub fn new(
        group_by: Vec<Dimension>,
        selection: Selection,
        keeps_unselected: bool,
        paths: CgroupPaths,
        names: Names,
    ) -> Self {
        // These grow on demand; a capacity given up front would be allocated at once.
        let (mut hashes, mut cgroups) = (
            LruCache::unbounded_with_hasher(FxBuildHasher),
            LruCache::unbounded_with_hasher(FxBuildHasher),
        );
        hashes.resize(HASHES);
        cgroups.resize(CGROUPS);
        let outside = Placement {
            labels: Labels::outside(&group_by).into(),
            cgroup: CgroupId::NONE,
            workload: Arc::default(),
            selected: false,
            runs_softirqs: false,
            provisional: None,
        };
        Self {
            outside,
            group_by,
            selection,
            keeps_unselected,
            paths,
            names,
            hashes,
            cgroups,
            unknown_cgroups: 0,
        }
    }

    /// `None` while the thread's cgroup awaits its name, unless `allow_unresolved` settles for what there is.
    pub fn place(
        &mut self,
        identity: &ThreadIdentity,
        now: Nanos,
        allow_unresolved: bool,
    ) -> Option<&Placement> {
        if self.hashes.peek(&identity.group).is_none_or(|known| known.provisional.is_some()) {
            let (workload, named) = self.resolve(identity.cgroup, now, allow_unresolved)?;
            let provisional = (!named).then(|| workload.clone());
            if self
                .hashes
                .peek(&identity.group)
                .is_none_or(|known| known.provisional != provisional)
            {
                let [process, thread] =
                    [&identity.process, &identity.thread].map(|name| printable(until_nul(name)));
                let selected = self.selection.matches_id(identity.pid, identity.tid)
                    && self.selection.matches_name(&process, &thread)
                    && self.selection.matches_workload(&workload)
                    && (self.selection.command.is_none() || identity.group.is_of_command());
                let runs_softirqs =
                    identity.group.is_kernel_thread() && process.starts_with("ksoftirqd/");
                let mut labels = Labels::of(identity, &workload, &self.group_by);
                if self.keeps_unselected && selected {
                    labels = labels.selected(&self.selection);
                }
                self.hashes.put(
                    identity.group,
                    Placement {
                        labels: labels.into(),
                        cgroup: identity.cgroup,
                        workload,
                        selected: selected || self.keeps_unselected,
                        runs_softirqs,
                        provisional,
                    },
                );
            }
        }
        self.hashes.get(&identity.group)
    }

    /// The placement of a hash that some recent thread had.
    pub fn of_hash(&self, hash: GroupHash) -> Option<&Placement> {
        match hash {
            GroupHash::OUTSIDE | GroupHash::KERNEL_OUTSIDE => Some(&self.outside),
            _ => self.hashes.peek(&hash),
        }
    }

    /// Makes sure that this many hashes are remembered together.
    pub fn make_room(&mut self, hashes: usize) {
        self.hashes.resize(HASHES.saturating_add(hashes));
    }

    /// The cgroup's workload, and whether that is final.
    pub fn resolve(
        &mut self,
        id: CgroupId,
        now: Nanos,
        allow_unresolved: bool,
    ) -> Option<(Arc<Workload>, bool)> {
        let cgroup = self.cgroups.get_or_insert_mut(id, || Cgroup {
            path: None,
            workload: Arc::new(Workload { cgroup: "(unknown)".into(), ..Workload::default() }),
            progress: Progress::Awaited { since: now },
            asked_at: 0,
        });
        if cgroup.progress != Progress::Named && cgroup.asked_at != now {
            cgroup.asked_at = now;
            // A live thread's cgroup is published again at each poll.
            cgroup.path = cgroup.path.take().or_else(|| self.paths.path(id));
            match cgroup.path.as_deref().map(|path| self.names.resolve(path)) {
                Some(Resolution::Named(workload)) => {
                    (cgroup.workload, cgroup.progress) = (workload.into(), Progress::Named);
                }
                Some(Resolution::Pending(workload)) => cgroup.workload = workload.into(),
                None => {}
            }
        }
        if let Progress::Awaited { since } = cgroup.progress {
            if !allow_unresolved && now.saturating_sub(since) < NAME_PATIENCE {
                return None;
            }
            cgroup.progress = Progress::Overdue;
            self.unknown_cgroups += u64::from(cgroup.path.is_none());
        }
        Some((cgroup.workload.clone(), cgroup.progress == Progress::Named))
    }
}
