//! The page, the API, and who may reach them, against the live daemon.

mod api;
mod config;
mod limits;
mod manual;
mod page;
mod reload;
mod sign_in;
mod token;

use std::fs;
use std::process::Command;

use schedmon_tests::{Cgroup, Daemon, Process, http, schedmon, workload};
use serde_json::Value;
use tempfile::TempDir;

/// With the characters that a URL would take for something else.
const TOKEN: &str = "0123456789+/abcdef;=";
const PROBES: [&str; 2] = ["/healthz", "/readyz"];
const PAGE: [&str; 2] = ["/", "/main.js"];
const API: [&str; 6] = [
    "/api/v1/status",
    "/api/v1/findings",
    "/api/v1/groups",
    "/api/v1/tasks",
    "/api/v1/waits",
    "/api/v1/history",
];

/// A daemon whose token is [`TOKEN`], in a file as Notepad would save it.
fn daemon(flags: &[&str]) -> Daemon {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("token");
    fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    Daemon::start_with(schedmon().arg("--web.token-file").arg(file).args(flags))
}

/// The status and the body of a route of the API.
fn ask(daemon: &Daemon, route: &str) -> (u16, Value) {
    let request = http().get(format!("{}/api/v1/{route}", daemon.url));
    let mut response = request.header("Authorization", format!("Bearer {TOKEN}")).call().unwrap();
    let body = response.body_mut().read_to_string().unwrap();
    (response.status().as_u16(), serde_json::from_str(&body).unwrap())
}

#[track_caller]
fn items(daemon: &Daemon, route: &str) -> Vec<Value> {
    let (status, page) = ask(daemon, route);
    assert_eq!(status, 200, "{page}");
    page["items"].as_array().unwrap().clone()
}

/// The status of a request by curl, which is 0 when no answer came.
fn curl(url: &str, flags: &[&str]) -> u16 {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--noproxy",
        "*",
        "--output",
        "/dev/null",
        "--write-out",
        "%{http_code}",
    ]);
    String::from_utf8(curl.args(flags).arg(url).output().unwrap().stdout).unwrap().parse().unwrap()
}

/// What a daemon that must refuse these flags says.
#[track_caller]
fn refusal(flags: &[&str]) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = schedmon();
    command.arg("--web.listen-address=127.0.0.1:0").args(flags).stderr(log.reopen().unwrap());
    let status = Process::spawn(&mut command).wait();
    let message = fs::read_to_string(log).unwrap();
    assert_eq!(status.code(), Some(2), "{message}");
    message
}

fn start_in(cgroup: &Cgroup, name: &str, arguments: &[&str]) -> Process {
    let mut process = workload(name, arguments);
    cgroup.add(process.pid());
    process.go();
    process
}

fn refusals(daemon: &Daemon, reason: &str) -> f64 {
    daemon.scrape().sum("schedmon_web_refusals_total", &[("reason", reason)])
}
