//! What tells one group from another.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use schedmon_common::{Comm, ThreadIdentity};

use crate::identity::{Selection, Workload};
use crate::model::pool_name;
use crate::text::{printable, until_nul};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum Dimension {
    Cgroup,
    Namespace,
    Pod,
    Container,
    Unit,
    Process,
    Thread,
    Pool,
    Pid,
    Tid,
    /// The user chose these tasks by something that the other labels do not show.
    #[value(skip)]
    Selected,
}

impl Dimension {
    const ALL: [Self; 11] = [
        Self::Cgroup,
        Self::Namespace,
        Self::Pod,
        Self::Container,
        Self::Unit,
        Self::Process,
        Self::Thread,
        Self::Pool,
        Self::Pid,
        Self::Tid,
        Self::Selected,
    ];

    /// The label's name.
    pub const fn name(self) -> &'static str {
        self.culprit_name().split_at("culprit_".len()).1
    }

    pub const fn culprit_name(self) -> &'static str {
        match self {
            Self::Cgroup => "culprit_cgroup",
            Self::Namespace => "culprit_namespace",
            Self::Pod => "culprit_pod",
            Self::Container => "culprit_container",
            Self::Unit => "culprit_unit",
            Self::Process => "culprit_process",
            Self::Thread => "culprit_thread",
            Self::Pool => "culprit_pool",
            Self::Pid => "culprit_pid",
            Self::Tid => "culprit_tid",
            Self::Selected => "culprit_selected",
        }
    }

    fn comes_with_cgroup(self) -> bool {
        matches!(self, Self::Namespace | Self::Pod | Self::Container | Self::Unit)
    }
}

/// A group's labels as printable text. Those that do not apply are left out, as Prometheus does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Vec<(Dimension, String)>);

impl Labels {
    pub(super) const OTHER: &str = "(other)";
    pub(super) const OUTSIDE: &str = "(outside)";
    /// What tells the groups of a recording apart.
    pub const OF_RECORDINGS: [Dimension; 2] = [Dimension::Cgroup, Dimension::Process];

    /// The labels that the daemon would give by default. Most recordings have no workloads.
    pub fn of_process(name: &str, is_kernel: bool, workload: Option<&Workload>) -> Self {
        let workload = workload.cloned().unwrap_or_default();
        let Self(mut labels) = Self::of(&Zeroable::zeroed(), &workload, &[Dimension::Cgroup]);
        labels.push((Dimension::Process, if is_kernel { family(name) } else { name }.into()));
        Self(labels)
    }

    pub(super) fn of(
        identity: &ThreadIdentity,
        workload: &Workload,
        group_by: &[Dimension],
    ) -> Self {
        let by_cgroup = group_by.contains(&Dimension::Cgroup);
        let name = |name: &Comm| {
            let name = printable(until_nul(name));
            if identity.group.is_kernel_thread() { family(&name).into() } else { name.into_owned() }
        };
        Self::from_fn(|dimension| match dimension {
            _ if !(group_by.contains(&dimension) || by_cgroup && dimension.comes_with_cgroup()) => {
                String::new()
            }
            Dimension::Cgroup => workload.cgroup.clone(),
            Dimension::Namespace => workload.namespace.clone(),
            Dimension::Pod => workload.pod.clone(),
            Dimension::Container => workload.container.clone(),
            Dimension::Unit => workload.unit.clone(),
            Dimension::Process => name(&identity.process),
            Dimension::Thread => name(&identity.thread),
            Dimension::Pool => pool_name(&name(&identity.thread), &name(&identity.process)),
            Dimension::Pid => identity.pid.to_string(),
            Dimension::Tid => identity.tid.to_string(),
            Dimension::Selected => String::new(),
        })
    }

    /// For all that got no group, or no pair, of its own.
    pub(super) fn other(group_by: &[Dimension]) -> Self {
        Self::all(group_by, Self::OTHER)
    }

    /// For the tasks outside schedmon's pid namespace.
    pub(super) fn outside(group_by: &[Dimension]) -> Self {
        Self::all(group_by, Self::OUTSIDE)
    }

    fn all(group_by: &[Dimension], value: &str) -> Self {
        Self::from_fn(|dimension| if group_by.contains(&dimension) { value } else { "" }.into())
    }

    pub fn from_fn(value: impl Fn(Dimension) -> String) -> Self {
        let labels = Dimension::ALL.into_iter().map(|dimension| (dimension, value(dimension)));
        Self(labels.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// A culprit and a link have their labels by name.
    pub fn from_names(labels: &BTreeMap<&'static str, String>) -> Self {
        Self::from_fn(|by| labels.get(by.name()).cloned().unwrap_or_default())
    }

    /// It is empty where the label does not apply.
    pub fn get(&self, wanted: Dimension) -> &str {
        self.iter().find(|&(dimension, _)| dimension == wanted).map_or("", |(_, value)| value)
    }

    /// The labels for tasks that `selection` matches, which keep them apart from their namesakes.
    pub fn selected(mut self, selection: &Selection) -> Self {
        if !self.are_selected(selection) {
            self.0.push((Dimension::Selected, "true".into()));
        }
        self
    }

    /// Whether the labels alone show that all of the group's tasks are selected.
    pub fn are_selected(&self, selection: &Selection) -> bool {
        use Dimension::{Cgroup, Container, Namespace, Pid, Pod, Process, Thread, Tid, Unit};
        let [pid, tid] = [Pid, Tid].map(|id| self.get(id).parse().unwrap_or(0));
        let [cgroup, namespace, pod, container, unit] =
            [Cgroup, Namespace, Pod, Container, Unit].map(|name| self.get(name).into());
        !self.get(Dimension::Selected).is_empty()
            || selection.command.is_none()
                && selection.matches_id(pid, tid)
                && selection.matches_name(self.get(Process), self.get(Thread))
                && selection.matches_workload(&Workload { cgroup, namespace, pod, container, unit })
    }

    pub fn iter(&self) -> impl Iterator<Item = (Dimension, &str)> {
        self.0.iter().map(|(dimension, value)| (*dimension, value.as_str()))
    }
}

impl From<Vec<(Dimension, String)>> for Labels {
    fn from(mut labels: Vec<(Dimension, String)>) -> Self {
        labels.sort_by_key(|&(dimension, _)| dimension);
        Self(labels)
    }
}

/// A JSON object.
impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(dimension, value)| (dimension.name(), value)))
    }
}

/// A kernel thread's name without the CPU, node or device that it serves.
fn family(name: &str) -> &str {
    match name.split_once('/') {
        Some((family, _)) => family,
        None => name.trim_end_matches(|last: char| last.is_ascii_digit() || "-_:".contains(last)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_threads_fold_by_family() {
        let names =
            ["kworker/u8:3", "ksoftirqd/11", "jbd2/vda-8", "kswapd0", "scsi_eh_12", "rcu_preempt"];
        assert_eq!(
            names.map(family),
            ["kworker", "ksoftirqd", "jbd2", "kswapd", "scsi_eh", "rcu_preempt"]
        );
    }

    #[test]
    fn a_cgroup_brings_the_names_that_apply() {
        let workload = Workload {
            cgroup: "/a.service".into(),
            unit: "a.service".into(),
            ..Workload::default()
        };
        let identity =
            ThreadIdentity { process: *b"ssh/1\0\0\0\0\0\0\0\0\0\0\0", ..ThreadIdentity::zeroed() };
        let json = |group_by: &[Dimension]| {
            serde_json::to_string(&Labels::of(&identity, &workload, group_by)).unwrap()
        };
        assert_eq!(
            json(&[Dimension::Process, Dimension::Cgroup]),
            r#"{"cgroup":"/a.service","unit":"a.service","process":"ssh/1"}"#
        );
        assert_eq!(json(&[Dimension::Pod, Dimension::Tid]), r#"{"tid":"0"}"#);
    }
}
