//! Child processes that never outlive a test, and the kernel's own counters for them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{binary, eventually};

/// A child that is killed when this is dropped.
pub struct Process {
    pub child: Child,
    lines: Option<BufReader<ChildStdout>>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, lines: None }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to exit", || self.child.try_wait().unwrap())
    }

    /// The next line of its piped stdout.
    pub fn read_line(&mut self) -> String {
        let stdout = &mut self.child.stdout;
        let lines = self.lines.get_or_insert_with(|| BufReader::new(stdout.take().unwrap()));
        let mut line = String::new();
        assert!(lines.read_line(&mut line).unwrap() > 0, "the process closed its stdout");
        line.trim_end().into()
    }

    /// Lets a [`workload`] go on from where it waits.
    pub fn go(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Waits until its main thread is off the CPU in this state of `ps`.
    pub fn await_state(&self, letter: char) {
        let process = procfs::process::Process::new(self.pid() as i32).unwrap();
        eventually(&format!("state {letter}"), || {
            // The state is set before the switch; `syscall` says "running" until after it.
            let call = fs::read_to_string(format!("/proc/{}/syscall", self.pid())).unwrap();
            (process.stat().unwrap().state == letter && !call.starts_with("running")).then_some(())
        });
    }

    /// Stops it, so that its counters hold still.
    pub fn stop(&self) {
        self.signal(Signal::SIGSTOP);
        self.await_state('T');
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Starts `bin/workload.rs` under this task name. It waits for [`Process::go`].
pub fn workload(name: &str, arguments: &[&str]) -> Process {
    start_waiting("workload", name, arguments)
}

/// The same for `bin/pressure.rs`.
pub fn pressure(name: &str, arguments: &[&str]) -> Process {
    start_waiting("pressure", name, arguments)
}

fn start_waiting(program: &str, name: &str, arguments: &[&str]) -> Process {
    let mut command = Command::new(binary(program));
    command.arg(name).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    let mut process = Process::spawn(&mut command);
    assert_eq!(process.read_line(), "ready");
    process.await_state('S');
    process
}

/// Keeps a thread on one CPU. A `tid` of 0 is the caller.
pub fn pin_to(tid: u32, cpu: usize) {
    let mut cpus = CpuSet::new();
    cpus.set(cpu).unwrap();
    sched_setaffinity(Pid::from_raw(tid as i32), &cpus).unwrap();
}

/// The stdout of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// `/proc/TID/schedstat`, in seconds.
#[derive(Clone, Copy, Debug)]
pub struct Schedstat {
    pub running: f64,
    pub waiting: f64,
    pub runs: f64,
}

impl Schedstat {
    pub fn of(tid: u32) -> Self {
        let stat = procfs::process::Process::new(tid as i32).unwrap().schedstat().unwrap();
        Self {
            running: stat.sum_exec_runtime as f64 / 1e9,
            waiting: stat.run_delay as f64 / 1e9,
            runs: stat.pcount as f64,
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            running: self.running - earlier.running,
            waiting: self.waiting - earlier.waiting,
            runs: self.runs - earlier.runs,
        }
    }
}
