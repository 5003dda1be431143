//! What a tool's eBPF programs cost per context switch, by the kernel's own statistics.
//!
//! Wall time is too noisy to tell 100 ns. With `BPF_ENABLE_STATS` the kernel times each run of
//! each program; the timing itself costs what an empty program shows, and that is subtracted.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use procfs::CurrentSI;
use schedmon_tests::{Process, eventually};
use serde_json::Value;

use super::workloads::pipe;
use crate::shell::Run;

/// Keeps the statistics on while it lives.
pub struct Meter {
    _statistics: OwnedFd,
    /// Nanoseconds that the statistics add to each run.
    pub empty_run: f64,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    nanos: f64,
    runs: f64,
}

impl Meter {
    pub fn start() -> Result<Self> {
        let statistics = enable_statistics()?;
        let mut samples = Vec::new();
        for _ in 0..3 {
            let _attached = attach_empty_program()?;
            pipe()?;
            let empty = usage_of(std::process::id())?;
            samples.push(empty.nanos / empty.runs);
        }
        Ok(Self { _statistics: statistics, empty_run: super::median(samples) })
    }

    /// The net nanoseconds that the programs of process `pid` take during `work`, and the
    /// machine's context switches meanwhile.
    pub fn measure(&self, pid: u32, work: impl FnOnce() -> Result<()>) -> Result<(f64, f64)> {
        let (programs, switches) = self.measure_each(pid, work)?;
        Ok((programs.values().sum(), switches))
    }

    /// The same for each program, by its name.
    pub fn measure_each(
        &self,
        pid: u32,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<(BTreeMap<String, f64>, f64)> {
        let names = names("prog")?;
        let (before, switches) = (programs_of(pid)?, procfs::KernelStats::current()?.ctxt);
        work()?;
        let (after, switches) =
            (programs_of(pid)?, procfs::KernelStats::current()?.ctxt - switches);
        let mut programs = BTreeMap::new();
        for (id, before) in before {
            let (nanos, runs) = (after[&id].nanos - before.nanos, after[&id].runs - before.runs);
            *programs.entry(names[&id].clone()).or_default() += nanos - runs * self.empty_run;
        }
        Ok((programs, switches as f64))
    }

    /// Net nanoseconds per switch of the programs of process `pid`, under [`pipe`].
    pub fn per_switch(&self, pid: u32) -> Result<f64> {
        let (nanos, switches) = self.measure(pid, pipe)?;
        Ok(nanos / switches)
    }
}

/// The CPU seconds of all of a process's threads, those that have ended too.
pub fn cpu_time(pid: u32) -> Result<f64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32))?;
    Ok(Duration::from(clock.now()?).as_secs_f64())
}

/// The names of the machine's objects of one kind, `prog` or `map`, by their ids.
pub fn names(kind: &str) -> Result<HashMap<u64, String>> {
    let objects: Vec<Value> =
        serde_json::from_str(&Command::new("bpftool").args(["--json", kind, "show"]).read()?)?;
    let entry = |object: &Value| {
        Some((object["id"].as_u64()?, object["name"].as_str().unwrap_or("unnamed").into()))
    };
    Ok(objects.iter().filter_map(entry).collect())
}

/// Starts a tool and waits until its programs run.
pub fn start_attached(command: &mut Command) -> Process {
    let _statistics = enable_statistics().expect("the kernel cannot count the programs' runs");
    let tool = Process::spawn(command.stdout(Stdio::null()));
    eventually("the tool to attach", || (usage_of(tool.pid()).ok()?.runs > 20.0).then_some(()));
    tool
}

/// One file of `/proc/PID/fdinfo`.
pub struct Descriptor(String);

impl Descriptor {
    pub fn field(&self, key: &str) -> Option<u64> {
        self.0.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
    }
}

pub fn descriptors(pid: u32) -> Result<impl Iterator<Item = Descriptor>> {
    let entries = fs::read_dir(format!("/proc/{pid}/fdinfo"))?;
    Ok(entries.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok().map(Descriptor)))
}

/// The programs that a process holds, by their ids.
fn programs_of(pid: u32) -> Result<HashMap<u64, Usage>> {
    let mut programs = HashMap::new();
    for info in descriptors(pid)? {
        if let [Some(id), Some(nanos), Some(runs)] =
            ["prog_id:", "run_time_ns:", "run_cnt:"].map(|key| info.field(key))
        {
            programs.insert(id, Usage { nanos: nanos as f64, runs: runs as f64 });
        }
    }
    Ok(programs)
}

/// The sum over the programs that a process holds.
fn usage_of(pid: u32) -> Result<Usage> {
    Ok(programs_of(pid)?.values().fold(Usage::default(), |sum, program| Usage {
        nanos: sum.nanos + program.nanos,
        runs: sum.runs + program.runs,
    }))
}

/// They stay on until the last such descriptor is closed.
fn enable_statistics() -> Result<OwnedFd> {
    const ENABLE_STATS: i32 = 32;
    bpf(ENABLE_STATS, &[0])
}

fn attach_empty_program() -> Result<[OwnedFd; 2]> {
    const PROG_LOAD: i32 = 5;
    const RAW_TRACEPOINT_OPEN: i32 = 17;
    const RAW_TRACEPOINT: u64 = 17;
    let return_zero: [u64; 2] = [0xb7, 0x95];
    let load = [RAW_TRACEPOINT | 2 << 32, return_zero.as_ptr() as u64, c"GPL".as_ptr() as u64];
    let program = bpf(PROG_LOAD, &load)?;
    let link =
        bpf(RAW_TRACEPOINT_OPEN, &[c"sched_switch".as_ptr() as u64, program.as_raw_fd() as u64])?;
    Ok([program, link])
}

/// A `bpf(2)` command that returns a descriptor.
fn bpf(command: i32, attributes: &[u64]) -> Result<OwnedFd> {
    // SAFETY: these commands only read `attributes`, and what it points to outlives the call.
    let fd = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    };
    let fd = nix::errno::Errno::result(fd).with_context(|| format!("bpf command {command}"))?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
