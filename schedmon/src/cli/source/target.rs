//! Turns the task and CPU selectors into what the kernel can select, and a test for the rest.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use procfs::process::Process;

use super::Args;
use crate::cli::usage;
use crate::events::{Event, Options, Predicate, Request, Target, UNKNOWN, host};
use crate::identity::{Names, Resolution, Selection};
use crate::text::printable;

/// As in perf-prof, `-p` and `-t` beat a command, which beats `-C` and `--cgroups`.
pub fn options(
    args: &Args,
    tasks: &Selection,
    cpus: Option<&[u32]>,
    command: Option<u32>,
) -> Result<Options> {
    let online = host::online_cpus()?;
    if let Some(cpu) = cpus.into_iter().flatten().find(|cpu| !online.contains(cpu)) {
        let last = online.last().unwrap_or(&0);
        return Err(usage(format!("-C: CPU {cpu} is not online; the highest that is, is {last}")));
    }
    let mut cpus = cpus.map(Vec::from);
    let target = match command.filter(|_| !args.all_cpus) {
        _ if tasks.by_id() => Target::Threads(threads(tasks)?),
        Some(pid) => {
            if cpus.take().is_some() || tasks.by_workload() {
                tracing::warn!(
                    "tracing only the command, wherever it runs; \
                     add -a to trace the selected CPUs or cgroups while it runs"
                );
            }
            Target::Command(pid)
        }
        None if tasks.by_workload() => match cgroups(tasks, "perf_event")? {
            folders if folders.is_empty() => Target::Threads(members(tasks)?),
            folders => Target::Cgroups(folders),
        },
        None => Target::Everybody,
    };
    let inherit = args.inherit
        || tasks.by_workload() && !tasks.by_id() && matches!(target, Target::Threads(_));
    Ok(Options { cpus, target, inherit, pages: None })
}

/// The kernel selects `live` events by all but name. Pulled events that come with those are
/// another machine's, and all pass.
pub fn predicate(
    tasks: &Selection,
    cpus: Option<&[u32]>,
    requests: &[Request],
    live: bool,
) -> Option<Predicate> {
    let needed = tasks.by_name() || !live && (tasks.by_id() || cpus.is_some());
    let exempt: Vec<_> =
        requests.iter().map(|it| it.everywhere || live && !it.pull.is_empty()).collect();
    let (tasks, cpus) = (tasks.clone(), cpus.map(Vec::from));
    let keep = move |event: &Event| {
        // A trace.dat does not know processes, so `-p` finds their main threads.
        let tid = event.thread();
        let pid = if event.pid == UNKNOWN { tid } else { event.pid };
        let name = |tid| printable(event.names.get(tid).unwrap_or_default());
        let in_place =
            || tasks.matches_id(pid, tid) && cpus.as_ref().is_none_or(|it| it.contains(&event.cpu));
        exempt[event.index]
            || (live || in_place())
                && (!tasks.by_name() || tasks.matches_name(&name(pid), &name(tid)))
    };
    needed.then(|| Box::new(keep) as Predicate)
}

fn threads(tasks: &Selection) -> Result<Vec<u32>> {
    let of_processes = tasks.pids.iter().flat_map(|&pid| host::threads_of(pid));
    let mut tids: Vec<_> = of_processes.chain(tasks.tids.iter().copied()).collect();
    tids.sort_unstable();
    tids.dedup();
    if tasks.by_workload() {
        let members = members(tasks)?;
        tids.retain(|tid| members.contains(tid));
        ensure!(!tids.is_empty(), "none of the tasks of -p and -t is in the selected cgroups");
    }
    Ok(tids)
}

/// The threads that are in the selected cgroups now. With cgroup v1, a workload may have a cgroup
/// only in the `cpu` hierarchy, which is the one that the daemon names it by.
fn members(tasks: &Selection) -> Result<Vec<u32>> {
    let mut tids = Vec::new();
    for folder in [cgroups(tasks, "perf_event")?, cgroups(tasks, "cpu")?].concat() {
        list_threads(&folder, &mut tids);
    }
    ensure!(
        !tids.is_empty(),
        "no task is in a cgroup that matches; /proc/PID/cgroup gives a task's path"
    );
    tids.sort_unstable();
    tids.dedup();
    Ok(tids)
}

fn list_threads(cgroup: &Path, tids: &mut Vec<u32>) {
    let list = fs::read_to_string(cgroup.join("cgroup.threads"))
        .or_else(|_| fs::read_to_string(cgroup.join("tasks")));
    tids.extend(list.unwrap_or_default().lines().filter_map(|tid| tid.parse::<u32>().ok()));
    children(cgroup).for_each(|child| list_threads(&child, tids));
}

/// The outermost cgroups that match now, in the hierarchy that has `controller`.
fn cgroups(tasks: &Selection, controller: &str) -> Result<Vec<PathBuf>> {
    let mounts = Process::myself()?.mountinfo()?;
    let version_1 = mounts
        .iter()
        .find(|it| it.fs_type == "cgroup" && it.super_options.contains_key(controller));
    let mount = version_1.or_else(|| mounts.iter().find(|it| it.fs_type == "cgroup2"));
    let Some(mount) = mount else { return Ok(Vec::new()) };

    let mut names = Names::new(Names::KUBELET_LINKS.into());
    let (mut matching, mut unseen) = (Vec::new(), vec![mount.mount_point.clone()]);
    while let Some(folder) = unseen.pop() {
        let path = Path::new("/").join(folder.strip_prefix(&mount.mount_point)?);
        let (Resolution::Named(workload) | Resolution::Pending(workload)) =
            names.resolve(path.as_os_str().as_bytes());
        if tasks.matches_workload(&workload) {
            matching.push(folder);
        } else {
            unseen.extend(children(&folder));
        }
    }
    Ok(matching)
}

fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}
