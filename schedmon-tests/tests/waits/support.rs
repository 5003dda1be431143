//! A running `task-state`, and the workloads that it watches.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{Process, binary, eventually, schedmon};
use serde_json::Value;
use tempfile::NamedTempFile;

pub struct Tracer {
    pub process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Tracer {
    /// Splits `flags` at spaces, and returns once tracing is on.
    pub fn start(flags: &str) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let mut command = schedmon();
        command.arg("task-state").args(flags.split(' '));
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let mut tracer = Self { process: Process::spawn(&mut command), stdout, stderr };
        eventually("tracing to start", || {
            assert!(tracer.process.child.try_wait().unwrap().is_none(), "{}", tracer.messages());
            tracer.messages().contains("tracing").then_some(())
        });
        tracer
    }

    pub fn output(&self) -> String {
        fs::read_to_string(self.stdout.path()).unwrap()
    }

    pub fn messages(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    /// Presses Ctrl-C, and gives the output.
    pub fn finish(&mut self) -> String {
        self.process.signal(Signal::SIGINT);
        assert!(self.process.wait().success(), "{}", self.messages());
        print!("{}", self.messages());
        self.output()
    }
}

/// Starts `bin/waiter.rs`, which waits for [`play`].
pub fn waiter(name: impl AsRef<OsStr>, arguments: &str) -> Process {
    ready(Command::new(binary("waiter")).arg(name).args(arguments.split(' ')))
}

/// Starts a command that prints `ready` and then reads a line.
pub fn ready(command: &mut Command) -> Process {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    let mut process = Process::spawn(command);
    assert_eq!(process.read_line(), "ready");
    process.await_state('S');
    process
}

/// Lets it go, and gives the seconds of each wait by its own clock.
pub fn play(waiter: &mut Process) -> Vec<f64> {
    waiter.go();
    let seconds = std::iter::from_fn(|| waiter.read_line().parse().ok()).collect();
    waiter.await_state('S');
    seconds
}

/// The complete lines.
pub fn json_lines(text: &str) -> Vec<Value> {
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The waits whose beginning and end were both seen.
pub fn whole_waits(lines: &[Value]) -> Vec<&Value> {
    let whole = |line: &&Value| line["open"] == false && line["lower_bound"] == false;
    lines.iter().filter(whole).collect()
}

pub fn seconds(wait: &Value) -> f64 {
    wait["duration_seconds"].as_f64().unwrap()
}

pub fn functions(stack: &Value) -> Vec<&str> {
    let frames = stack.as_array().into_iter().flatten();
    frames.map(|frame| frame["function"].as_str().unwrap_or("?")).collect()
}

pub fn has_frame(stack: &Value, part: &str) -> bool {
    functions(stack).iter().any(|function| function.contains(part))
}

/// The waits with this function in their user stack.
pub fn waits_in<'a>(lines: &'a [Value], function: &str) -> Vec<&'a Value> {
    lines.iter().filter(|line| has_frame(&line["user_stack"], function)).collect()
}
