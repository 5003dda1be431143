//! The flags that select tasks, shared by every command.

use crate::identity::{Patterns, Selection};

/// Tasks must match every kind of selector given; `-p` and `-t` count as one kind.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Tasks")]
pub struct Tasks {
    /// These processes, with all their threads
    #[arg(short, long, alias = "pids", value_name = "PID,...", value_delimiter = ',')]
    pub pid: Vec<u32>,
    /// These threads
    #[arg(short, long, alias = "tids", value_name = "TID,...", value_delimiter = ',')]
    pub tid: Vec<u32>,
    /// Tasks whose thread or process name matches one of these globs
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    pub filter: Vec<String>,
    /// Tasks in cgroups whose path matches one of these globs, descendants included
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    pub cgroups: Vec<String>,
    /// Tasks of these Kubernetes pods: globs on NAME or NAMESPACE/NAME
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    pub pod: Vec<String>,
    /// Tasks of these systemd units: globs, where `.service` may be left out
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    pub unit: Vec<String>,
    /// Tasks of these containers: globs on the name, or outside Kubernetes on the id
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',')]
    pub container: Vec<String>,
}

impl Tasks {
    /// The selection, for tasks in a recording.
    pub fn recorded(&self) -> anyhow::Result<Selection> {
        Selection::new(&Patterns {
            pids: &self.pid,
            tids: &self.tid,
            names: &self.filter,
            cgroups: &self.cgroups,
            pods: &self.pod,
            units: &self.unit,
            containers: &self.container,
        })
        .map_err(super::usage)
    }

    /// The selectors as the API takes them.
    pub fn parameters(&self) -> Vec<(&'static str, String)> {
        let texts = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>();
        let lists = [
            ("pids", &texts(&self.pid)),
            ("tids", &texts(&self.tid)),
            ("names", &self.filter),
            ("cgroups", &self.cgroups),
            ("pods", &self.pod),
            ("units", &self.unit),
            ("containers", &self.container),
        ];
        let given = lists.into_iter().filter(|(_, list)| !list.is_empty());
        given.map(|(name, list)| (name, list.join(","))).collect()
    }

    pub fn globs(&self) -> Vec<&str> {
        let lists = [&self.filter, &self.cgroups, &self.pod, &self.unit, &self.container];
        lists.into_iter().flatten().map(String::as_str).collect()
    }

    /// The selection, for tasks on this machine: the ids must exist.
    pub fn live(&self) -> anyhow::Result<Selection> {
        let selection = self.recorded()?;
        selection.require_live_ids()?;
        Ok(selection)
    }
}
