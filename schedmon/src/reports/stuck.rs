//! `stuck`: the tasks in uninterruptible sleep right now, grouped by kernel stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use schedmon_common::waits::traced::OpenWait;
use serde::Serialize;

use super::task_state::TaskSelector;
use super::titles::{Title, Titles};
use super::trace::write_json;
use crate::identity::{Resolution, Workload};
use crate::model::{Stacks, Task, task_name};
use crate::probe::waits::Tracer;

#[derive(Serialize)]
struct Group {
    tasks: Vec<Stuck>,
    #[serde(flatten)]
    stacks: Stacks,
}

#[derive(Serialize)]
struct Stuck {
    #[serde(flatten)]
    task: Task,
    process: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<Title>,
    state: &'static str,
    reason: &'static str,
    #[serde(flatten)]
    workload: Workload,
}

pub fn write(
    out: &mut impl Write,
    mut tracer: Tracer,
    mut selector: TaskSelector,
    json: bool,
) -> Result<()> {
    let (mut groups, mut titles) = (BTreeMap::new(), Titles::default());
    for OpenWait { wait, .. } in tracer.end()? {
        let identity = &wait.span.identity;
        if !selector.selects(&mut tracer, identity) {
            continue;
        }
        let (Resolution::Named(workload) | Resolution::Pending(workload)) =
            selector.resolve(&tracer, identity.cgroup);
        let group = groups.entry(wait.stack.addresses().to_vec()).or_insert_with(|| {
            let stacks = Stacks { kernel: tracer.frames.name(&wait.stack), user: Vec::new() };
            Group { tasks: Vec::new(), stacks }
        });
        let (task, state) = (Task::from(&wait.span), wait.span.state().name());
        let (process, reason) = (task_name(&identity.process), wait.span.reason().name());
        let title = titles.of(task.pid);
        group.tasks.push(Stuck { task, process, title, state, reason, workload });
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.tasks.len()));
    if groups.is_empty() {
        tracing::info!("no task is in uninterruptible sleep");
    }
    for group in &groups {
        if json { write_json(out, group) } else { group.write_text(out) }?;
    }
    Ok(out.flush()?)
}

impl Group {
    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let count = self.tasks.len();
        write!(out, "== {count} task{}\n{}", if count == 1 { "" } else { "s" }, self.stacks)?;
        writeln!(out, "{:>8} {:>8} {:<16} {:<8} reason workload", "pid", "tid", "name", "state")?;
        for Stuck { task: Task { pid, tid, name }, title, state, reason, workload, .. } in
            &self.tasks
        {
            let pid = pid.unwrap_or(*tid);
            write!(out, "{pid:>8} {tid:>8} {name:<16} {state:<8} {reason:<6} ")?;
            match workload {
                Workload { namespace, pod, container, .. } if !pod.is_empty() => {
                    write!(out, "{namespace}/{pod}/{container}")?;
                }
                Workload { unit, .. } if !unit.is_empty() => write!(out, "{unit}")?,
                Workload { cgroup, .. } => write!(out, "{cgroup}")?,
            }
            title.iter().try_for_each(|title| write!(out, " [{title}]"))?;
            writeln!(out)?;
        }
        writeln!(out)
    }
}
