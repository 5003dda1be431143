//! What the daemon remembers, and its socket, on the real kernel.

mod changes;
mod disk;
mod socket;
mod spans;
mod waits;

use std::process::Command;

use schedmon_tests::{Cgroup, Daemon, Process, eventually, output_of, workload};
use serde_json::Value;

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// In the API's form, in which times sort as text.
fn now() -> String {
    output_of(Command::new("date").args(["--utc", "+%FT%T.%6NZ"])).trim().into()
}

fn items(daemon: &Daemon, route: &str) -> Vec<Value> {
    daemon.api(route)["items"].as_array().unwrap().clone()
}

fn start_in(cgroup: &Cgroup, name: &str, arguments: &[&str]) -> Process {
    let mut process = workload(name, arguments);
    cgroup.add(process.pid());
    process.go();
    process
}

/// Waits for the end of a step that covers the present, and gives that end.
fn end_of_step(daemon: &Daemon) -> String {
    let present = now();
    eventually("the next step", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        let start = items(daemon, "history?limit=1").pop()?["start"].take();
        (text(&start) > &*present).then(|| text(&start).into())
    })
}
