//! A command of the event path that runs in the background, with its output in files.

use std::fs;
use std::process::Stdio;

use schedmon_tests::{Process, eventually, schedmon};
use serde_json::Value;
use tempfile::NamedTempFile;

pub struct Tracer {
    pub process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Tracer {
    pub fn spawn(arguments: &[&str]) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = schedmon();
        command.args(arguments).stdin(Stdio::piped());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { process: Process::spawn(&mut command), stdout, stderr }
    }

    /// Returns once tracing is on. It stays on until [`Tracer::finish`].
    pub fn start(arguments: &[&str]) -> Self {
        let gate = ["-a", "--", "sh", "-c", "echo tracing is on >&2; read line; exit 0"];
        let mut tracer = Self::spawn(&[arguments, &gate].concat());
        tracer.await_message("tracing is on", 1);
        tracer
    }

    pub fn run(arguments: &[&str]) -> Outcome {
        Self::spawn(arguments).finish()
    }

    /// Waits until `times` lines of stderr hold `text`, and gives the last of them.
    pub fn await_message(&mut self, text: &str, times: usize) -> String {
        eventually(text, || {
            let exited = self.process.child.try_wait().unwrap().is_some();
            let stderr = fs::read_to_string(&self.stderr).unwrap();
            let line = stderr.lines().filter(|line| line.contains(text)).nth(times - 1);
            assert!(line.is_some() || !exited, "it exited without saying {text:?}:\n{stderr}");
            line.map(String::from)
        })
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    /// Closes its stdin, and waits for it to exit.
    pub fn finish(mut self) -> Outcome {
        drop(self.process.child.stdin.take());
        let code = self.process.wait().code();
        Outcome { code, stdout: self.stdout(), stderr: fs::read_to_string(&self.stderr).unwrap() }
    }
}

impl Outcome {
    /// Asserts the exit status, and that stderr holds `message`.
    #[track_caller]
    pub fn ended(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == Some(code) && self.stderr.contains(message),
            "{:?}: {}",
            self.code,
            self.stderr
        );
        self
    }

    pub fn objects(&self) -> impl Iterator<Item = Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line))
    }

    /// The events of `trace --json`.
    pub fn events(&self) -> Vec<Value> {
        self.objects().filter(|object| object.get("event").is_some()).collect()
    }
}
