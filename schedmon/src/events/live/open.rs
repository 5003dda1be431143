//! Opens the rings and the counters that write into them.

use std::ffi::CString;
use std::io;

use anyhow::{Context, Result, anyhow, ensure};

use super::counter::{self, Counter, Subject};
use super::cpu::Cpu;
use super::ring::Ring;
use crate::events::perf::Decoder;
use crate::events::{Request, Tracefs};
use crate::os::privileges;

/// By default a CPU's ring has 2 MiB, less where all together would pass 64 MiB, and never less
/// than this many bytes.
const SMALLEST_DEFAULT: usize = 128 << 10;
const LARGEST_DEFAULT: usize = 2 << 20;
const DEFAULT_TOTAL: usize = 64 << 20;
const TASK_RING_SIZE: usize = 128 << 10;
/// The most that `-m` may ask for, all CPUs together.
const MAX_TOTAL: usize = 512 << 20;

#[derive(Clone, Default)]
pub struct Options {
    /// `None` stands for all online CPUs.
    pub cpus: Option<Vec<u32>>,
    pub target: Target,
    /// Whether to follow the processes that traced threads start. New threads are always followed.
    pub inherit: bool,
    /// Pages in each CPU's ring, rounded up to a power of two.
    pub pages: Option<usize>,
    /// Leaves out the records of names, forks and exits, for a reader that wants only events.
    pub without_tasks: bool,
}

/// Whose events to take.
#[derive(Clone, Default)]
pub enum Target {
    #[default]
    Everybody,
    /// The source ends when they have all exited.
    Threads(Vec<u32>),
    /// This process is traced from its next `exec` on.
    Command(u32),
}

/// Rings for names, forks and exits, and for new code if `maps`. They are apart from the
/// tracepoints' so that a flood of events does not leave tasks nameless.
pub fn task_rings(online: &[u32], maps: bool, decoder: &mut Decoder) -> Result<Vec<Ring>> {
    let mut attribute = counter::dummy(TASK_RING_SIZE / 4);
    attribute.set_comm(1);
    attribute.set_comm_exec(1);
    attribute.set_task(1);
    attribute.set_mmap(maps.into());
    attribute.set_mmap2(maps.into());
    // It comes first, so it also describes the records whose id is not known.
    decoder.describe_once(counter::layout(&attribute), None, &[]);
    crate::os::descriptors::raise_limit();
    let ring = |&cpu| {
        let owner = Counter::open(&mut attribute, Subject::Everybody, cpu).map_err(refusal)?;
        Ring::new(owner, pages_for(TASK_RING_SIZE)).map_err(no_memory)
    };
    online.iter().map(ring).collect()
}

/// The events are those of `decoder.formats`, which `requests` matches. Threads that have exited
/// meanwhile are left out. `tracefs` explains a refused filter, so CPUs that are added need none.
pub fn tracepoints(
    tracefs: Option<&Tracefs>,
    requests: &[Request],
    options: &Options,
    online: &[u32],
    decoder: &mut Decoder,
) -> Result<Vec<Cpu>> {
    let selected = options.cpus.as_deref().unwrap_or(online);
    let everywhere = requests.iter().any(|request| request.everywhere);
    let mut cpus = event_rings(options.pages, if everywhere { online } else { selected })?;
    let subjects: Vec<_> = match &options.target {
        Target::Everybody => vec![Subject::Everybody],
        Target::Threads(tids) => tids.iter().copied().map(Subject::Thread).collect(),
        Target::Command(pid) => vec![Subject::Thread(*pid)],
    };
    for (index, request) in requests.iter().enumerate() {
        let format = decoder.formats[index].clone();
        let filter = CString::new(request.filter.as_str())?;
        let mut attribute = counter::tracepoint(format.id, request.max_stack);
        let subjects = if request.everywhere { &[Subject::Everybody] } else { &subjects[..] };
        let by_thread = matches!(subjects, [Subject::Thread(_), ..]);
        if by_thread {
            attribute.set_inherit(1);
            attribute.set_inherit_thread((!options.inherit).into());
            attribute.set_enable_on_exec(matches!(options.target, Target::Command(_)).into());
        }
        let mut ids = Vec::new();
        for cpu in cpus.iter_mut().filter(|it| request.everywhere || selected.contains(&it.number))
        {
            for &subject in subjects {
                let counter = match Counter::open(&mut attribute, subject, cpu.number) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    opened => {
                        opened.map_err(refusal).with_context(|| format!("cannot trace {format}"))?
                    }
                };
                if !filter.is_empty()
                    && let Err(error) = counter.set_filter(&filter)
                {
                    let explain =
                        |tracefs: &Tracefs| tracefs.explain(&request.filter, &format).into();
                    return Err(tracefs.map_or(error.into(), explain));
                }
                counter.redirect_to(&cpu.ring.owner)?;
                ids.push(counter.id()?);
                if by_thread { &mut cpu.thread_counters } else { &mut cpu.counters }.push(counter);
            }
        }
        ensure!(!ids.is_empty() || tracefs.is_none(), "the selected tasks have exited");
        decoder.describe_once(counter::layout(&attribute), Some(index), &ids);
    }
    Ok(cpus)
}

/// Rings of the default size shrink to what may be locked in memory.
fn event_rings(asked: Option<usize>, numbers: &[u32]) -> Result<Vec<Cpu>> {
    let share = (DEFAULT_TOTAL / numbers.len().next_power_of_two())
        .clamp(SMALLEST_DEFAULT, LARGEST_DEFAULT);
    let mut pages = asked.map_or(pages_for(share), usize::next_power_of_two);
    let page = procfs::page_size() as usize;
    ensure!(
        pages.saturating_mul(page * numbers.len()) <= MAX_TOTAL,
        "-m {pages} on {} CPUs is over {} MiB; ask for less",
        numbers.len(),
        MAX_TOTAL >> 20
    );
    loop {
        let open = |&number: &u32| {
            let owner =
                Counter::open(&mut counter::dummy(pages * page / 4), Subject::Everybody, number)?;
            Ok(Cpu::new(number, Ring::new(owner, pages)?))
        };
        match numbers.iter().map(open).collect::<io::Result<_>>() {
            Err(_) if asked.is_none() && pages * page > SMALLEST_DEFAULT => pages /= 2,
            Err(error) if error.raw_os_error() == Some(libc::EACCES) => return Err(refusal(error)),
            cpus => return cpus.map_err(no_memory),
        }
    }
}

fn pages_for(size: usize) -> usize {
    size.div_ceil(procfs::page_size() as usize)
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn refusal(error: io::Error) -> anyhow::Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EACCES) if privileges::perf_needs_admin() => privileges::PERF_NEEDS_ADMIN,
        Some(libc::EACCES | libc::EPERM) => "; run as root, or with CAP_PERFMON",
        Some(libc::EMFILE) => {
            "; each event takes a file per thread and CPU, so raise `ulimit -Hn`, \
             or select with --filter or --cgroups"
        }
        Some(libc::EOVERFLOW) => "; lower max-stack, or raise kernel.perf_event_max_stack",
        Some(libc::ENOSYS) => "; this kernel, or a sandbox around schedmon, has no perf events",
        _ => "",
    };
    anyhow!("perf_event_open failed: {error}{remedy}")
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
fn no_memory(error: io::Error) -> anyhow::Error {
    anyhow!("cannot map a perf ring: {error}; lower -m, or raise `ulimit -l`")
}
