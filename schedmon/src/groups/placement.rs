//! From a thread's identity to its labels, remembered by tag so that a poll does no string work.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::{Nanos, Tag, Who};

use super::labels::{Dimension, Labels};
use super::table::{Group, GroupId, Table};
use crate::identity::{Names, Resolution, Selection, Workload};
use crate::probe::CgroupPaths;
use crate::text::{printable, until_nul};

/// What falls out of these caches is worked out again.
const TAGS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
const CGROUPS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// How long a container may stay without its name before it is counted under its path.
const NAME_PATIENCE: Nanos = 30_000_000_000;

pub struct Placement {
    pub labels: Arc<Labels>,
    selected: bool,
    /// The workload that `labels` are from, while a better name may yet come.
    provisional: Option<Arc<Workload>>,
    /// Its group when it was last booked, which may have expired since.
    pub group: Option<GroupId>,
}

impl Placement {
    /// Its group, unless the user did not select it.
    pub fn join<'a>(
        &mut self,
        table: &'a mut Table,
        cgroup: CgroupId,
        now: Nanos,
    ) -> Option<&'a mut Group> {
        let group = self.selected.then(|| table.group(self.group, &self.labels, cgroup, now))?;
        self.group = Some(group.id);
        Some(group)
    }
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
    paths: CgroupPaths,
    names: Names,
    tags: LruCache<Tag, Placement, FxBuildHasher>,
    cgroups: LruCache<CgroupId, Cgroup, FxBuildHasher>,
    /// Cgroups whose path the kernel side no longer had.
    pub unknown_cgroups: u64,
}

impl Placements {
    pub fn new(
        group_by: Vec<Dimension>,
        selection: Selection,
        paths: CgroupPaths,
        names: Names,
    ) -> Self {
        // These grow on demand; a capacity given up front would be allocated at once.
        let (mut tags, mut cgroups) = (
            LruCache::unbounded_with_hasher(FxBuildHasher),
            LruCache::unbounded_with_hasher(FxBuildHasher),
        );
        tags.resize(TAGS);
        cgroups.resize(CGROUPS);
        Self { group_by, selection, paths, names, tags, cgroups, unknown_cgroups: 0 }
    }

    /// `None` while the thread's cgroup awaits its name, unless `insist` settles for what there is.
    pub fn place(&mut self, who: &Who, now: Nanos, insist: bool) -> Option<&mut Placement> {
        if self.tags.peek(&who.tag).is_none_or(|known| known.provisional.is_some()) {
            let (workload, named) = self.resolve(who.cgroup, now, insist)?;
            let provisional = (!named).then(|| workload.clone());
            if self.tags.peek(&who.tag).is_none_or(|known| known.provisional != provisional) {
                let [process, thread] =
                    [&who.process, &who.thread].map(|name| printable(until_nul(name)));
                let selected = self.selection.matches_id(who.pid, who.tid)
                    && self.selection.matches_name(&process, &thread)
                    && self.selection.matches_workload(&workload);
                let labels = Arc::new(Labels::of(who, &workload, &self.group_by));
                self.tags.put(who.tag, Placement { labels, selected, provisional, group: None });
            }
        }
        self.tags.get_mut(&who.tag)
    }

    /// The placement of a tag that some recent thread had.
    pub fn of_tag(&self, tag: Tag) -> Option<&Placement> {
        self.tags.peek(&tag)
    }

    /// The cgroup's workload, and whether that is final.
    pub fn resolve(
        &mut self,
        id: CgroupId,
        now: Nanos,
        insist: bool,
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
            if !insist && now - since < NAME_PATIENCE {
                return None;
            }
            cgroup.progress = Progress::Overdue;
            self.unknown_cgroups += u64::from(cgroup.path.is_none());
        }
        Some((cgroup.workload.clone(), cgroup.progress == Progress::Named))
    }
}
