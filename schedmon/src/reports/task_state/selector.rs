//! Matches names and workloads against the user's globs, on the kernel's behalf.

use std::time::Instant;

use procfs::ProcError;
use procfs::process::Process;
use rustc_hash::FxHashMap;
use schedmon_common::Pid;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::waits::traced::Identity;

use crate::events::{Record, host};
use crate::identity::{Names, RETRY_AFTER, Resolution, Selection, Workload};
use crate::model::task_name;
use crate::probe::waits::Tracer;

pub struct TaskSelector {
    selection: Selection,
    names: Names,
    /// A verdict expires if its container has no names yet. The kernel is told only the others.
    verdicts: FxHashMap<Identity, (bool, Option<Instant>)>,
}

impl TaskSelector {
    pub fn new(selection: Selection) -> Self {
        let names = Names::new(Names::KUBELET_LINKS.into());
        Self { selection, names, verdicts: FxHashMap::default() }
    }

    /// The processes that exist already and are selected by id or name. They may be gone by the
    /// time their first stack needs names.
    pub fn running_processes(&self) -> Vec<Pid> {
        let selection = &self.selection;
        let mut pids = Vec::new();
        if selection.by_id() || selection.by_name() {
            host::describe_tasks(|record| {
                if let Record::Name { pid, tid, name, .. } = record
                    && let name = String::from_utf8_lossy(name)
                    && selection.matches_id(pid, tid)
                    && selection.matches_name(&name, &name)
                {
                    pids.push(pid);
                }
            });
        }
        pids.dedup();
        pids
    }

    /// Whether tasks were chosen by id, and all of those are gone.
    pub fn have_all_exited(&self) -> bool {
        let is_gone = |&id: &u32| match Process::new(id as i32).and_then(|task| task.stat()) {
            // A main thread is a zombie while its other threads live on.
            Ok(stat) => stat.state == 'Z' && stat.num_threads == 1,
            Err(error) => matches!(error, ProcError::NotFound(_)),
        };
        self.selection.by_id()
            && self.selection.pids.iter().chain(&self.selection.tids).all(is_gone)
    }

    pub fn resolve(&mut self, tracer: &Tracer, cgroup: CgroupId) -> Resolution {
        match tracer.cgroup_path(cgroup) {
            Some(path) => self.names.resolve(&path),
            None => Resolution::Pending(Workload::default()),
        }
    }

    pub fn selects(&mut self, tracer: &mut Tracer, identity: &Identity) -> bool {
        if let Some(&(verdict, expiry)) = self.verdicts.get(identity)
            && expiry.is_none_or(|expiry| Instant::now() < expiry)
        {
            return verdict;
        }
        let mut verdict = self
            .selection
            .matches_name(&task_name(&identity.process), &task_name(&identity.thread));
        let mut expiry = None;
        if verdict && self.selection.by_workload() {
            let workload = match self.resolve(tracer, identity.cgroup) {
                Resolution::Named(workload) => workload,
                Resolution::Pending(workload) => {
                    expiry = Some(Instant::now() + RETRY_AFTER);
                    workload
                }
            };
            verdict = self.selection.matches_workload(&workload);
        }
        if self.verdicts.len() == Identity::CAPACITY {
            self.verdicts.drain().for_each(|(identity, _)| tracer.set_verdict(&identity, None));
        }
        self.verdicts.insert(*identity, (verdict, expiry));
        tracer.set_verdict(identity, expiry.is_none().then_some(verdict));
        verdict
    }
}
