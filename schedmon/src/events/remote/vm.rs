//! `vm=UUID`: which of this machine's threads runs each of a guest's CPUs.

use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::process::Process;
use rustc_hash::FxHashMap;

use crate::events::{Event, TaskNames, UNKNOWN, host};

pub struct Vm {
    pid: u32,
    /// From a vCPU to its thread, and the CPU that the thread is pinned to.
    threads: FxHashMap<u32, (u32, u32)>,
    names: TaskNames,
}

impl Vm {
    /// QEMU's own thread names need no libvirt, so they are tried first.
    pub fn find(uuid: &str) -> Result<Self> {
        let processes = started_with(uuid);
        let named = processes.iter().map(|&pid| named_threads(pid));
        let threads = match &mut named.filter(|threads| !threads.is_empty()).collect::<Vec<_>>()[..]
        {
            [] => ask_libvirt(uuid),
            [threads] => std::mem::take(threads),
            _ => bail!("several virtual machines have the UUID {uuid}; give each its own -uuid"),
        };
        let thread = threads.first().and_then(|&(_, tid)| Process::new(tid as i32).ok());
        let Some(status) = thread.and_then(|thread| thread.status().ok()) else {
            match processes.last() {
                Some(pid) => bail!(
                    "the threads of virtual machine {uuid} (pid {pid}) have no names; \
                     start QEMU with `-name NAME,debug-threads=on`"
                ),
                None => bail!(
                    "no running virtual machine has the UUID {uuid}; \
                     see `virsh list --uuid`, or QEMU's -uuid"
                ),
            }
        };
        let mut vm = Self {
            pid: status.tgid as u32,
            threads: FxHashMap::default(),
            names: TaskNames::default(),
        };
        for (vcpu, tid) in threads {
            vm.threads.insert(vcpu, (tid, pinned_cpu(tid).unwrap_or(UNKNOWN)));
            vm.names.set(tid, &host::thread_name(vm.pid, tid).unwrap_or_default());
        }
        Ok(vm)
    }

    /// The guest's own task stays in the event's `common_pid`.
    pub fn put_on_host<'a>(&'a self, event: &mut Event<'a>) {
        event.vcpu = Some(event.cpu);
        (event.tid, event.cpu) =
            self.threads.get(&event.cpu).copied().unwrap_or((UNKNOWN, UNKNOWN));
        event.pid = self.pid;
        event.names = &self.names;
    }
}

/// The processes that have `-uuid UUID` on their command line.
fn started_with(uuid: &str) -> Vec<u32> {
    let has_uuid = |process: &Process| {
        let words = process.cmdline().unwrap_or_default();
        words
            .array_windows()
            .any(|[flag, value]| flag.ends_with("-uuid") && value.eq_ignore_ascii_case(uuid))
    };
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    processes.filter(has_uuid).map(|process| process.pid as u32).collect()
}

/// vCPUs and their threads, from names such as `CPU 3/KVM`.
fn named_threads(pid: u32) -> Vec<(u32, u32)> {
    let vcpu = |tid| {
        let name = String::from_utf8(host::thread_name(pid, tid)?).ok()?;
        Some((name.strip_prefix("CPU ")?.split_once('/')?.0.parse().ok()?, tid))
    };
    host::threads_of(pid).filter_map(vcpu).collect()
}

fn ask_libvirt(uuid: &str) -> Vec<(u32, u32)> {
    let arguments = ["qemu-monitor-command", "--domain", uuid, "--hmp", "info cpus"];
    let answer = Command::new("virsh").args(arguments).stdin(Stdio::null()).output();
    answer
        .map(|answer| monitor_threads(&String::from_utf8_lossy(&answer.stdout)))
        .unwrap_or_default()
}

/// Reads lines such as `* CPU #0: thread_id=4242`.
fn monitor_threads(answer: &str) -> Vec<(u32, u32)> {
    let number_after = |line: &str, label: &str| {
        line.split_once(label)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let vcpu = |line| number_after(line, "CPU #").zip(number_after(line, "thread_id="));
    answer.lines().filter_map(vcpu).collect()
}

fn pinned_cpu(tid: u32) -> Option<u32> {
    let allowed = sched_getaffinity(Pid::from_raw(tid as i32)).ok()?;
    let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
    cpus.next().filter(|_| cpus.next().is_none()).map(|cpu| cpu as u32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_the_monitors_answer_in_its_old_and_new_forms() {
        let answer = "* CPU #0: pc=0xffffffff81 (halted) thread_id=41\r\n  CPU #1: thread_id=42 model=x\r\n\r\n";
        assert_eq!(super::monitor_threads(answer), [(0, 41), (1, 42)]);
    }
}
