//! Which threads are in the selected cgroups, pods and units, as they are born and moved.
//!
//! The eBPF programs read a thread's cgroup in the kernel. Tracepoint events do not carry it, so
//! their reader keeps this table: it starts from `/proc`, and is then told of each fork and move.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{array, fs};

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use schedmon_common::{Pid, Tid};

use super::{Names, Resolution, Selection, hierarchies};

/// What falls out of these caches is worked out again.
const MAX_THREADS: NonZeroUsize = NonZeroUsize::new(131_072).unwrap();
const MAX_PATHS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A container whose names had not appeared is looked up again after this long.
pub const RETRY_AFTER: Duration = Duration::from_millis(200);

/// A thread's cgroups in the v2, `pids` and `cpu` hierarchies, each after its hierarchy's id.
type Cgroups = [Option<(u32, Rc<[u8]>)>; 3];

pub struct Membership {
    selection: Selection,
    names: Names,
    proc: PathBuf,
    threads: LruCache<Tid, Thread, FxBuildHasher>,
    /// Whether each path is selected. The answer expires if the path's names may still change.
    verdicts: LruCache<Rc<[u8]>, (bool, Option<Instant>), FxBuildHasher>,
}

struct Thread {
    pid: Pid,
    cgroups: Cgroups,
}

impl Thread {
    fn path(&self) -> Option<Rc<[u8]>> {
        hierarchies::choose(self.cgroups.iter().flatten().map(|(_, path)| path)).cloned()
    }
}

impl Membership {
    pub fn new(selection: Selection, proc: PathBuf) -> Self {
        // These grow on demand. A capacity given up front would be allocated at once.
        let mut threads = LruCache::unbounded_with_hasher(FxBuildHasher);
        let mut verdicts = LruCache::unbounded_with_hasher(FxBuildHasher);
        threads.resize(MAX_THREADS);
        verdicts.resize(MAX_PATHS);
        Self { selection, names: Names::new(Names::KUBELET_LINKS.into()), proc, threads, verdicts }
    }

    /// Whether the thread is in a selected workload now. One that is not known is looked up.
    pub fn contains(&mut self, pid: Pid, tid: Tid) -> bool {
        let Some(path) = self.thread(pid, tid).path() else { return false };
        if let Some(&(verdict, expiry)) = self.verdicts.get(&path)
            && expiry.is_none_or(|expiry| Instant::now() < expiry)
        {
            return verdict;
        }
        let (workload, expiry) = match self.names.resolve(&path) {
            Resolution::Named(workload) => (workload, None),
            Resolution::Pending(workload) => (workload, Some(Instant::now() + RETRY_AFTER)),
        };
        let verdict = self.selection.matches_workload(&workload);
        self.verdicts.put(path, (verdict, expiry));
        verdict
    }

    pub fn on_fork(&mut self, (pid, tid): (Pid, Tid), (parent_pid, parent_tid): (Pid, Tid)) {
        let cgroups = self.thread(parent_pid, parent_tid).cgroups.clone();
        self.threads.put(tid, Thread { pid, cgroups });
    }

    /// A process was created in another cgroup than its parent's, and no event says which.
    pub fn on_fork_into_cgroup(&mut self, pid: Pid) {
        if let Some(cgroups) = self.read(pid) {
            self.threads.put(pid, Thread { pid, cgroups });
        }
    }

    /// The kernel names a process's main thread whether it moved that thread alone or all of them,
    /// so the others move too unless `/proc` shows them apart from it.
    pub fn on_move(&mut self, tid: Tid, hierarchy: u32, path: &[u8]) {
        let (path, leader) = (Rc::<[u8]>::from(path), self.read(tid));
        let in_hierarchy =
            |cgroups: &Cgroups| cgroups.iter().flatten().find(|it| it.0 == hierarchy).cloned();
        let stayed = |other: Tid| {
            let both = self.read(other).zip(leader.as_ref());
            both.is_some_and(|(own, leader)| in_hierarchy(&own) != in_hierarchy(leader))
        };
        let others = self.threads.iter().filter(|(_, thread)| thread.pid == tid);
        let moved: Vec<_> =
            others.map(|(&other, _)| other).filter(|&other| !stayed(other)).collect();
        for tid in moved.into_iter().chain([tid]) {
            let cgroups = self.threads.peek_mut(&tid).into_iter().flat_map(|it| &mut it.cgroups);
            for cgroup in cgroups.flatten().filter(|cgroup| cgroup.0 == hierarchy) {
                cgroup.1 = path.clone();
            }
        }
    }

    /// Call this when moves may have gone unseen. Each thread is then looked up again.
    pub fn forget(&mut self) {
        self.threads.clear();
    }

    fn thread(&mut self, pid: Pid, tid: Tid) -> &Thread {
        if !self.threads.contains(&tid) {
            self.threads.put(tid, Thread { pid, cgroups: self.read(tid).unwrap_or_default() });
        }
        self.threads.get(&tid).expect("it was just added")
    }

    /// Each line of the file reads `ID:CONTROLLERS:PATH`, and that of v2 has no controllers.
    fn read(&self, tid: Tid) -> Option<Cgroups> {
        let file = fs::read(self.proc.join(format!("{tid}/cgroup"))).ok()?;
        let find = |controller: &str| {
            file.split(|&byte| byte == b'\n').find_map(|line| {
                let mut fields = line.splitn(3, |&byte| byte == b':');
                let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
                let mut controllers = str::from_utf8(fields.next()?).ok()?.split(',');
                controllers.any(|it| it == controller).then_some((id, fields.next()?.into()))
            })
        };
        Some(array::from_fn(|at| find(["", "pids", "cpu"][at])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Patterns;

    #[test]
    fn threads_follow_their_parents_and_their_moves() {
        let proc = tempfile::tempdir().unwrap();
        let show = |tid: Tid, cpu: &str, unified: &str| {
            let folder = proc.path().join(tid.to_string());
            fs::create_dir_all(&folder).unwrap();
            let lines = format!("4:memory:/jobs/a/b\n3:cpu,cpuacct:{cpu}\n0::{unified}\n");
            fs::write(folder.join("cgroup"), lines).unwrap();
        };
        let patterns = Patterns { cgroups: &["/jobs".into()], ..Patterns::default() };
        let mut members = Membership::new(Selection::new(&patterns).unwrap(), proc.path().into());
        let selected = |members: &mut Membership| [1, 2, 3].map(|tid| members.contains(1, tid));

        show(1, "/", "/other");
        show(2, "/", "/other");
        members.on_fork((1, 3), (1, 1));
        assert_eq!(selected(&mut members), [false; 3]);

        // Thread 2 is seen to stay behind, and thread 3 has exited since.
        show(1, "/jobs/a", "/other");
        members.on_move(1, 3, b"/jobs/a");
        assert_eq!(selected(&mut members), [true, false, true]);
        members.on_move(3, 3, b"/");
        assert_eq!(selected(&mut members), [true, false, false]);

        members.on_fork((9, 9), (1, 2));
        show(9, "/", "/jobs/b");
        assert!(!members.contains(9, 9));
        members.on_fork_into_cgroup(9);
        assert!(members.contains(9, 9));
    }
}
