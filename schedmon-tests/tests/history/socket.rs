//! `--socket` and `schedmon status`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output};

use nix::sys::signal::Signal;
use schedmon_tests::{Daemon, assert_within, require, schedmon};
use serde_json::Value;
use tempfile::TempDir;

use crate::number;

pub fn status(socket: &Path, flags: &[&str]) -> Output {
    schedmon().arg("status").arg("--socket").arg(socket).args(flags).output().unwrap()
}

fn started(socket: &Path) -> Value {
    serde_json::from_slice::<Value>(&status(socket, &["--json"]).stdout).unwrap()["started"].take()
}

#[test]
fn the_cost_leaves_out_what_the_process_did_before_it_was_the_daemon() {
    require!(Root);
    let spin_for_a_second = r#"until [ "$(cut -d' ' -f1 /proc/$$/schedstat)" -gt 1000000000 ]; do
               i=0; while [ $((i += 1)) -lt 20000 ]; do :; done
           done; exec "$0""#;
    let mut shell = Command::new("sh");
    let daemon =
        Daemon::start_with(shell.args(["-c", spin_for_a_second]).arg(schedmon().get_program()));
    let json: Value = serde_json::from_slice(&status(&daemon.socket, &["--json"]).stdout).unwrap();
    let whole = daemon.scrape().sum("process_cpu_seconds_total", &[]);
    let own = number(&json["cost"]["cpu_seconds"]);
    assert!(own > 0.0 && whole - own > 0.95, "{own} of {whole}");
}

#[test]
fn status_needs_no_token_and_works_with_the_page_off() {
    require!(Root);
    let daemon = Daemon::start(&["--web.disable-ui", "--history.retention=2h"]);
    assert_eq!(fs::metadata(&daemon.socket).unwrap().mode() & 0o777, 0o600);
    assert_eq!(daemon.get("/api/v1/status").0, 404);
    let output = status(&daemon.socket, &[]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{text}");
    for part in ["Health    ok", "Losses  ", "% of a CPU", "of at most 2 h", "in memory"] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let json: Value = serde_json::from_slice(&status(&daemon.socket, &["--json"]).stdout).unwrap();
    assert!(json["healthy"] == true && json["losses"]["slow_wait_limit"].is_u64(), "{json}");
    let resident = number(&json["cost"]["resident_bytes"]);
    assert_within("the resident set", resident, daemon.resident() as f64, 0.5);
}

#[test]
fn a_second_daemon_starts_without_the_socket_and_a_dead_one_s_is_taken_over() {
    require!(Root);
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("run/schedmon.sock");
    let flag = format!("--socket={}", socket.display());
    let first = Daemon::start(&[&flag]);
    let first_started = started(&socket);
    let mut second = Daemon::start(&[&flag]);
    assert!(second.log().contains("another daemon listens there"), "{}", second.log());
    second.process.signal(Signal::SIGTERM);
    second.process.wait();
    assert_eq!(started(&socket), first_started);

    drop(first);
    let refused = status(&socket, &[]);
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("no daemon listens"));
    let mut third = Daemon::start(&[&flag]);
    assert_ne!(started(&socket), first_started);
    third.process.signal(Signal::SIGTERM);
    assert!(third.process.wait().success() && !socket.exists());
}

#[test]
fn a_file_in_the_socket_s_place_is_left_alone() {
    require!(Root);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "mine").unwrap();
    let daemon = Daemon::start(&[&format!("--socket={}", file.path().display())]);
    assert!(daemon.log().contains("no socket is in its place"), "{}", daemon.log());
    assert_eq!((daemon.get("/readyz").0, &*fs::read_to_string(&file).unwrap()), (200, "mine"));
}
