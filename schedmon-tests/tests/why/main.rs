//! `schedmon why`, as someone on call and a build script would use it.

mod daemon;
mod live;
mod refusals;

use std::process::Command;

use schedmon_tests::{Cgroup, Process, schedmon, workload};
use serde_json::Value;

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        println!("{command:?}\n{stdout}{stderr}");
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// Its JSON lines of one type.
    fn lines(&self, kind: &str) -> Vec<Value> {
        let lines = self.stdout.lines().map(|line| line.parse::<Value>().unwrap());
        lines.filter(|line| line["type"] == kind).collect()
    }

    #[track_caller]
    fn assert_refused(&self, status: i32, words: &[&str]) {
        assert_eq!((self.status, &*self.stdout), (status, ""));
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {}", self.stderr);
        }
    }
}

/// It finds no daemon unless a test names one.
fn why(flags: &[&str]) -> Command {
    let mut command = schedmon();
    command.arg("why").args(flags).env("SCHEDMON_SOCKET", "/nonexistent/schedmon.sock");
    command
}

/// A cgroup that outweighs whatever else the machine does, so that only its quota holds it back.
fn favored(name: &str) -> Cgroup {
    let cgroup = Cgroup::new(name);
    cgroup.set_weight(10_000);
    cgroup
}

/// A running workload in `cgroup`.
fn start(cgroup: &Cgroup, name: &str, arguments: &[&str]) -> Process {
    let mut process = workload(name, arguments);
    cgroup.add(process.pid());
    process.go();
    process
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}
