//! Which tasks the user asked about. Every command matches them here, for as long as it runs.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet};
use rustc_hash::FxHashSet;

use super::kubelet::SHORT_ID;
use super::{Membership, Workload};
use crate::model::{Task, Wait};

/// The selectors as the user typed them.
#[derive(Default)]
pub struct Patterns<'a> {
    pub pids: &'a [u32],
    pub tids: &'a [u32],
    pub names: &'a [String],
    pub cgroups: &'a [String],
    pub pods: &'a [String],
    pub units: &'a [String],
    pub containers: &'a [String],
}

/// A task must match each kind of selector that was given. Pids and tids are one kind.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// A process with all that it starts. Only a monitor can tell them, so no `matches_` does.
    pub command: Option<u32>,
    names: GlobSet,
    cgroups: GlobSet,
    pods: GlobSet,
    units: GlobSet,
    containers: GlobSet,
}

/// The kernel keeps this many bytes of a task's name.
const NAME_BYTES: usize = 15;

impl Selection {
    pub fn new(patterns: &Patterns) -> Result<Self> {
        Ok(Self {
            pids: patterns.pids.to_vec(),
            tids: patterns.tids.to_vec(),
            command: None,
            names: compile("--filter", patterns.names, |name| {
                let literal = !name.contains(['*', '?', '[', '{', '\\']);
                let kept = name.get(..NAME_BYTES).filter(|_| literal);
                [name.into(), kept.unwrap_or(name).into()]
            })?,
            cgroups: compile("--cgroups", patterns.cgroups, |path| match path.trim_matches('/') {
                "" => ["/".into(), "/*".into()],
                path => [format!("/{path}"), format!("/{path}/*")],
            })?,
            pods: compile("--pod", patterns.pods, |pod| {
                let namespace = if pod.contains('/') { "" } else { "*/" };
                [format!("{namespace}{pod}")]
            })?,
            units: compile("--unit", patterns.units, |unit| {
                [unit.into(), format!("{unit}.service")]
            })?,
            containers: compile("--container", patterns.containers, |container| {
                let is_id = container.bytes().all(|byte| byte.is_ascii_hexdigit());
                let short = container.get(..SHORT_ID).filter(|_| is_id);
                [container.into(), short.unwrap_or(container).into()]
            })?,
        })
    }

    pub fn require_live_ids(&self) -> Result<()> {
        for id in self.pids.iter().chain(&self.tids) {
            let exists = Path::new(&format!("/proc/{id}")).exists();
            ensure!(
                exists,
                "no task has the id {id}; look it up with `ps -eLf`, or select by name with --filter"
            );
        }
        Ok(())
    }

    pub fn by_id(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty())
    }

    pub fn by_name(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn by_workload(&self) -> bool {
        [&self.cgroups, &self.pods, &self.units, &self.containers].iter().any(|it| !it.is_empty())
    }

    pub fn is_everybody(&self) -> bool {
        !(self.by_id() || self.by_name() || self.by_workload() || self.command.is_some())
    }

    /// The precedence of `-- COMMAND` in `task-state`, `timehist` and `analyze`: it is followed only
    /// when no tasks are selected. Gives the pid to follow.
    pub fn command_unless_selected(&self, command: Option<u32>) -> Option<u32> {
        command.filter(|_| self.is_everybody())
    }

    /// The precedence that the other commands take from perf-prof: ids beat `-- COMMAND`, and that
    /// beats workloads. Gives the pid to follow.
    pub fn command_before_workloads(&mut self, command: Option<u32>) -> Option<u32> {
        let command = command.filter(|_| !self.by_id())?;
        if self.by_workload() {
            tracing::warn!(
                "tracing only the command, in any cgroup; \
                 add -a to trace the selected cgroups while it runs"
            );
            (self.cgroups, self.pods, self.units, self.containers) = Default::default();
        }
        Some(command)
    }

    pub fn matches_id(&self, pid: u32, tid: u32) -> bool {
        !self.by_id() || self.pids.contains(&pid) || self.tids.contains(&tid)
    }

    pub fn matches_name(&self, process: &str, thread: &str) -> bool {
        !self.by_name() || self.names.is_match(process) || self.names.is_match(thread)
    }

    /// A recording that has no pids finds a process by its main thread.
    pub fn matches_wait(&self, wait: &Wait) -> bool {
        let Task { tid, pid, name } = &wait.task;
        self.command.is_none()
            && self.matches_id(pid.unwrap_or(*tid), *tid)
            && self.matches_name(wait.process.as_ref().unwrap_or(name), name)
            && wait.workload.as_ref().map_or(!self.by_workload(), |it| self.matches_workload(it))
    }

    pub fn matches_workload(&self, workload: &Workload) -> bool {
        let Workload { cgroup, namespace, pod, unit, container } = workload;
        (self.cgroups.is_empty() || self.cgroups.is_match(cgroup))
            && (self.pods.is_empty()
                || !pod.is_empty() && self.pods.is_match(format!("{namespace}/{pod}")))
            && (self.units.is_empty() || !unit.is_empty() && self.units.is_match(unit))
            && (self.containers.is_empty()
                || !container.is_empty() && self.containers.is_match(container))
    }
}

/// A selection for tracepoint events, which tell a task's ids and names but not its cgroup.
#[derive(Clone)]
pub struct TaskFilter {
    pub selection: Selection,
    /// The live source keeps this up to date. There is one only if workloads are selected.
    pub membership: Option<Rc<RefCell<Membership>>>,
    /// In its place, the threads that a recording has put in the selected workloads.
    labelled: Option<Rc<RefCell<FxHashSet<u32>>>>,
}

impl TaskFilter {
    pub fn new(selection: Selection) -> Self {
        let membership = || Rc::new(Membership::new(selection.clone(), "/proc".into()).into());
        Self { membership: selection.by_workload().then(membership), labelled: None, selection }
    }

    /// For a recording, whose reader calls [`Self::label`] and [`Self::inherit`].
    pub fn recorded(selection: Selection) -> Self {
        Self { membership: None, labelled: selection.by_workload().then(Rc::default), selection }
    }

    pub fn label(&self, tid: u32, workload: &Workload) {
        self.set_member(tid, self.selection.matches_workload(workload));
    }

    pub fn inherit(&self, tid: u32, parent: u32) {
        let members = self.labelled.as_ref();
        self.set_member(tid, members.is_some_and(|members| members.borrow().contains(&parent)));
    }

    fn set_member(&self, tid: u32, is_member: bool) {
        if let Some(mut members) = self.labelled.as_ref().map(|members| members.borrow_mut()) {
            _ = if is_member { members.insert(tid) } else { members.remove(&tid) };
        }
    }

    /// `names` gives those of the process and the thread, and is called only if they matter.
    #[inline]
    pub fn matches<S: AsRef<str>>(
        &self,
        pid: u32,
        tid: u32,
        names: impl FnOnce() -> [S; 2],
    ) -> bool {
        let has_name = |[process, thread]: [S; 2]| {
            self.selection.matches_name(process.as_ref(), thread.as_ref())
        };
        self.selection.matches_id(pid, tid)
            && (!self.selection.by_name() || has_name(names()))
            && self.labelled.as_ref().is_none_or(|members| members.borrow().contains(&tid))
            && self
                .membership
                .as_ref()
                .is_none_or(|members| members.borrow_mut().contains(pid, tid))
    }
}

/// `spellings` gives the globs that one typed pattern stands for.
fn compile<const N: usize>(
    flag: &str,
    patterns: &[String],
    spellings: impl Fn(&str) -> [String; N],
) -> Result<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns.iter().map(|pattern| pattern.trim()) {
        ensure!(!pattern.is_empty(), "{flag} has an empty pattern; remove it");
        for glob in spellings(pattern) {
            set.add(GlobBuilder::new(&glob).build().map_err(|error| {
                anyhow::anyhow!(
                    "{flag} {pattern:?} is not a glob: {}; a backslash makes a character literal",
                    error.kind()
                )
            })?);
        }
    }
    set.build().with_context(|| format!("{flag} is too long; give fewer patterns"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split(',').map(String::from).collect()
    }

    #[test]
    fn names_are_globs_and_a_long_name_matches_what_the_kernel_kept() {
        let names = list("java, python*,kube-controller-manager");
        let selection = Selection::new(&Patterns { names: &names, ..Patterns::default() }).unwrap();
        assert!(selection.matches_name("java", "GC Thread#0"));
        assert!(selection.matches_name("sh", "python3"));
        assert!(selection.matches_name("kube-controller", "x"));
        assert!(!selection.matches_name("javac", "javac"));
    }

    #[test]
    fn a_cgroup_brings_its_descendants_and_not_its_namesakes() {
        let cgroups = list("system.slice/,/jobs/*/a");
        let selection =
            Selection::new(&Patterns { cgroups: &cgroups, ..Patterns::default() }).unwrap();
        let matches = |path: &str| {
            selection.matches_workload(&Workload { cgroup: path.into(), ..Workload::default() })
        };
        assert!(matches("/system.slice") && matches("/system.slice/a/b") && matches("/jobs/1/a/b"));
        assert!(!matches("/system.slice2") && !matches("/jobs/1") && !matches("/"));
    }

    #[test]
    fn a_container_is_named_or_has_its_long_or_short_id() {
        let containers = list(&format!("db-*,{}", "a1".repeat(32)));
        let selection =
            Selection::new(&Patterns { containers: &containers, ..Patterns::default() }).unwrap();
        let matches = |name: &str| {
            selection.matches_workload(&Workload { container: name.into(), ..Workload::default() })
        };
        assert!(matches("db-1") && matches("a1a1a1a1a1a1") && !matches("web") && !matches(""));
    }

    #[test]
    fn a_pod_is_named_with_or_without_its_namespace() {
        let workload =
            Workload { namespace: "shop".into(), pod: "web-1".into(), ..Workload::default() };
        for (pattern, expected) in [
            ("web-*", true),
            ("shop/web-1", true),
            ("shop/*", true),
            ("bank/web-1", false),
            ("shop*", false),
        ] {
            let pods = list(pattern);
            let selection =
                Selection::new(&Patterns { pods: &pods, ..Patterns::default() }).unwrap();
            assert_eq!(selection.matches_workload(&workload), expected, "{pattern}");
        }
    }
}
