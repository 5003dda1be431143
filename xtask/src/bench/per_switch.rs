//! What a tool's eBPF programs cost per context switch, by the kernel's own statistics.
//!
//! Wall time is too noisy to tell 100 ns. With `BPF_ENABLE_STATS` the kernel times each run of
//! each program; the timing itself costs what an empty program shows, and that is subtracted.

use std::collections::HashMap;
use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use procfs::CurrentSI;
use schedmon_tests::{Process, eventually};

use crate::shell::Run;

/// Keeps the statistics on while it lives.
pub struct Meter {
    _statistics: OwnedFd,
    /// Nanoseconds that the statistics add to each run.
    pub empty_run: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub nanos: f64,
    pub runs: f64,
}

impl Meter {
    pub fn start() -> Result<Self> {
        const ENABLE_STATS: i32 = 32;
        let statistics = bpf(ENABLE_STATS, &[0])?;
        let mut samples = Vec::new();
        for _ in 0..3 {
            let _attached = attach_empty_program()?;
            ping_pong()?;
            let empty = usage_of(std::process::id())?;
            samples.push(empty.nanos / empty.runs);
        }
        Ok(Self { _statistics: statistics, empty_run: super::median(samples) })
    }

    /// The net nanoseconds that the programs of process `pid` take during `work`, and the
    /// machine's context switches meanwhile.
    pub fn measure(&self, pid: u32, work: impl FnOnce() -> Result<()>) -> Result<(f64, f64)> {
        let (before, switches) = (usage_of(pid)?, procfs::KernelStats::current()?.ctxt);
        work()?;
        let (after, switches) = (usage_of(pid)?, procfs::KernelStats::current()?.ctxt - switches);
        Ok((
            after.nanos - before.nanos - (after.runs - before.runs) * self.empty_run,
            switches as f64,
        ))
    }

    /// Net nanoseconds per switch of the programs of process `pid`, under [`ping_pong`].
    pub fn per_switch(&self, pid: u32) -> Result<f64> {
        let (nanos, switches) = self.measure(pid, ping_pong)?;
        Ok(nanos / switches)
    }
}

/// Two processes on one CPU that wake each other.
pub fn ping_pong() -> Result<()> {
    Command::new("taskset")
        .args(["-c", "1", "perf", "bench", "sched", "pipe", "-l", "100000"])
        .read()
        .map(drop)
}

/// Starts a tool and waits until its programs run.
pub fn start_attached(command: &mut Command) -> Process {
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

/// The sum over the programs that a process holds.
pub fn usage_of(pid: u32) -> Result<Usage> {
    let mut programs = HashMap::new();
    for info in descriptors(pid)? {
        if let [Some(id), Some(nanos), Some(runs)] =
            ["prog_id:", "run_time_ns:", "run_cnt:"].map(|key| info.field(key))
        {
            programs.insert(id, (nanos as f64, runs as f64));
        }
    }
    Ok(programs.values().fold(Usage::default(), |sum, (nanos, runs)| Usage {
        nanos: sum.nanos + nanos,
        runs: sum.runs + runs,
    }))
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
