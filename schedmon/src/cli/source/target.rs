//! Turns the task and CPU selectors into what the kernel can select, and a test for the rest.

use anyhow::Result;

use crate::cli::usage;
use crate::events::{Event, Options, Predicate, Request, Target, UNKNOWN, host};
use crate::identity::{Selection, TaskFilter};
use crate::text::printable;

/// The kernel selects by CPU and by id. `command` is the process to follow, if there is one.
pub fn options(tasks: &Selection, cpus: Option<&[u32]>, command: Option<u32>) -> Result<Options> {
    let online = host::online_cpus()?;
    if let Some(cpu) = cpus.into_iter().flatten().find(|cpu| !online.contains(cpu)) {
        let last = online.last().unwrap_or(&0);
        return Err(usage(format!("-C: CPU {cpu} is not online; the highest that is, is {last}")));
    }
    let mut cpus = cpus.map(Vec::from);
    let target = match command {
        Some(pid) => {
            if cpus.take().is_some() {
                tracing::warn!(
                    "tracing only the command, on any CPU; add -a to trace the CPUs of -C while it runs"
                );
            }
            Target::Command(pid)
        }
        None if tasks.by_id() => Target::Threads(threads(tasks)),
        None => Target::Everybody,
    };
    Ok(Options { cpus, target, ..Options::default() })
}

/// Tests whatever the kernel has not. Pulled events that come with `live` ones are another
/// machine's, and all pass.
pub fn predicate(
    filter: &TaskFilter,
    cpus: Option<&[u32]>,
    requests: &[Request],
    live: bool,
) -> Option<Predicate> {
    let (mut filter, cpus) = (filter.clone(), cpus.filter(|_| !live).map(Vec::from));
    if live {
        // The kernel has applied the ids, and has added the children that `--inherit` asks for.
        filter.selection.pids.clear();
        filter.selection.tids.clear();
    }
    let needed = !filter.selection.is_everybody() || cpus.is_some();
    let exempt: Vec<_> =
        requests.iter().map(|it| it.everywhere || live && !it.pull.is_empty()).collect();
    let keep = move |event: &Event| {
        // A trace.dat does not know processes, so `-p` finds their main threads.
        let tid = event.thread();
        let pid = if event.pid == UNKNOWN { tid } else { event.pid };
        let name = |tid| printable(event.names.get(tid).unwrap_or_default());
        exempt[event.index]
            || cpus.as_ref().is_none_or(|cpus| cpus.contains(&event.cpu))
                && filter.matches(pid, tid, || [name(pid), name(tid)])
    };
    needed.then(|| Box::new(keep) as Predicate)
}

fn threads(tasks: &Selection) -> Vec<u32> {
    let of_processes = tasks.pids.iter().flat_map(|&pid| host::threads_of(pid));
    let mut tids: Vec<_> = of_processes.chain(tasks.tids.iter().copied()).collect();
    tids.sort_unstable();
    tids.dedup();
    tids
}
