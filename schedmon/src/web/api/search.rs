//! `search`, which means the same on every route.
//!
//! A thread, and a wait of one, is known by its own name, its process's, its workload's and its
//! group's labels. A group is found by its labels, and through any live thread that is found.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::Api;
use crate::groups::{Group, GroupId, Labels, Snapshot, Thread};
use crate::model::{Wait, Workload};
use crate::text::{printable, until_nul};

/// Words that must all occur, in any case.
pub struct Search(Vec<String>);

impl Search {
    pub fn new(text: &str) -> Self {
        Self(text.split_whitespace().map(str::to_lowercase).collect())
    }

    pub fn finds_labels(&self, labels: &Labels) -> bool {
        self.finds(values(labels))
    }

    pub fn finds_thread(&self, thread: &Thread, workload: &Workload, snapshot: &Snapshot) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let [own, process] = [&thread.identity.thread, &thread.identity.process]
            .map(|name| printable(until_nul(name)));
        let Workload { cgroup, namespace, pod, container, unit } = workload;
        let names = [&*own, &process, cgroup, namespace, pod, container, unit];
        self.finds(names.into_iter().chain(labels_of(thread.group, snapshot)))
    }

    pub fn finds_wait(&self, wait: &Wait, labels: &Labels) -> bool {
        self.finds(wait.names().chain(values(labels)))
    }

    /// The groups of the live threads that it finds. With no words it looks at none.
    pub fn groups_of_threads(&self, api: &Api) -> Result<FxHashSet<GroupId>> {
        let mut groups = FxHashSet::default();
        if !self.0.is_empty() {
            api.monitor.threads(api.max_age(), |thread, workload, snapshot| {
                let unseen = thread.group.filter(|group| !groups.contains(group));
                groups.extend(unseen.filter(|_| self.finds_thread(thread, workload, snapshot)));
            })?;
        }
        Ok(groups)
    }

    fn finds<'a>(&self, texts: impl Iterator<Item = &'a str>) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let texts: Vec<String> = texts.map(str::to_lowercase).collect();
        self.0.iter().all(|word| texts.iter().any(|text| text.contains(word)))
    }
}

fn values(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.iter().map(|(_, value)| value)
}

/// There are none once the group has expired.
fn labels_of(id: Option<GroupId>, snapshot: &Snapshot) -> impl Iterator<Item = &str> {
    let at = id.and_then(|id| snapshot.groups.binary_search_by_key(&id, |it: &Group| it.id).ok());
    at.into_iter().flat_map(|at| values(&snapshot.groups[at].labels))
}
