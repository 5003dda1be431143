//! Chains through real programs. Each set-up runs healthy first, and then with one part in trouble.

mod idle;
mod locks;
mod requests;

use std::fs;
use std::process::{Command, Stdio};

use schedmon_tests::{Cgroup, Process};
use serde_json::Value;

use crate::Watch;
use crate::site::Site;

const SECONDS: f64 = 4.0;

/// A command of `actor.py`. Debian's interpreter is named, as another may be a wrapper.
fn actor_command(site: &Site, cgroup: &Cgroup, arguments: &str) -> Command {
    fs::write(site.folder.path().join("actor.py"), include_str!("actor.py")).unwrap();
    let mut command = site.command(cgroup, "/usr/bin/python3", &format!("actor.py {arguments}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    command
}

/// Starts an actor, and gives the line that it prints when it is ready.
fn actor(site: &Site, cgroup: &Cgroup, arguments: &str) -> (Process, String) {
    let mut process = Process::spawn(&mut actor_command(site, cgroup, arguments));
    let line = process.read_line();
    (process, line)
}

fn watch(site: &Site, flags: &[&str]) -> Watch {
    let watch = Watch::start(&site.parent, flags);
    watch.until(SECONDS);
    watch
}

#[track_caller]
fn assert_healthy(site: &Site, flags: &[&str]) {
    watch(site, flags).assert_healthy();
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

impl Watch {
    /// On two CPUs, the actors do now and then wait some milliseconds for each other's turn to end.
    /// That finding is true, and its limits have their own tests.
    fn troubles(&self) -> Vec<String> {
        let mut findings = self.findings();
        findings.retain(|it| !it.ends_with(":contended") && !it.ends_with(":cause"));
        findings
    }

    #[track_caller]
    fn assert_healthy(&self) {
        assert_eq!(self.troubles(), [""; 0]);
        assert!(self.items("groups").iter().all(|group| group["finding"]["waits_for"].is_null()));
    }

    /// The kept sleeps of the groups with these labels, the longest first.
    fn sleeps(&self, labels: &str) -> Vec<Value> {
        let waits = self.items(&format!("waits?short=true&sort=duration&state=sleeping&{labels}"));
        for wait in &waits {
            println!(
                "{labels}: {} {} {}",
                wait["duration_seconds"],
                path(wait),
                wait["chain_text"]
            );
        }
        waits
    }

    /// The longest of them that surely held its thread up.
    fn worst_sleep(&self, labels: &str) -> Value {
        let mut sleeps = self.sleeps(labels).into_iter();
        sleeps.find(|wait| wait["may_be_idle"] == false).expect("a wait with a chain")
    }

    /// Asserts that `waiter`'s finding is that it waits for `root`, and gives the finding.
    #[track_caller]
    fn assert_waits_for(&self, waiter: &str, root: &str, trouble: &str) -> Value {
        let finding = self.items(&format!("groups?{waiter}"))[0]["finding"].take();
        assert_eq!(finding["kind"], "chain", "{finding}");
        assert_eq!(finding["waits_for"]["name"], root, "{finding}");
        assert_eq!(finding["waits_for"]["kind"], trouble, "{finding}");
        finding
    }
}

/// Such as `front:sleeping back:throttled`.
fn path(wait: &Value) -> String {
    let link = |link: &Value| format!("{}:{}", text(&link["name"]), text(&link["state"]));
    wait["chain"].as_array().into_iter().flatten().map(link).collect::<Vec<_>>().join(" ")
}
