//! Each way in which there is no answer says why, and what to do.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use schedmon_tests::{require, schedmon};
use tempfile::TempDir;

use crate::{Outcome, why};

#[test]
fn with_no_daemon_it_tells_how_to_start_one_or_do_without() {
    Outcome::of(&mut why(&[])).assert_refused(1, &["no daemon", "schedmon serve", "--duration"]);
    // A daemon that was killed leaves its socket behind.
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("socket");
    drop(UnixListener::bind(&socket).unwrap());
    Outcome::of(why(&["--socket"]).arg(socket)).assert_refused(1, &["no daemon"]);
}

#[test]
fn another_user_is_told_to_use_sudo() {
    require!(Root);
    let folder = TempDir::new().unwrap();
    let [socket, copy] = ["socket", "schedmon"].map(|name| folder.path().join(name));
    let _listener = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, Permissions::from_mode(0o600)).unwrap();
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    // The build may lie where others cannot reach it.
    fs::copy(schedmon().get_program(), &copy).unwrap();
    Outcome::of(Command::new(copy).uid(65534).args(["why", "--socket"]).arg(socket))
        .assert_refused(1, &["no permission", "sudo"]);
}

#[test]
fn a_mistake_is_refused_before_the_command_runs() {
    for (flags, status, word) in [
        (["--fail-if", "throtled > 10%"], 2, "not a measure"),
        (["--fail-if", "p99 > 2x baseline"], 2, "needs --baseline"),
        (["--baseline", "no-such.data"], 2, "no file has that name"),
        (["--baseline", "1h"], 1, "no daemon"),
        (["--since", "1h"], 2, "cannot be used with"),
    ] {
        Outcome::of(why(&flags).args(["--", "echo", "ran"])).assert_refused(status, &[word]);
    }
}

#[test]
fn a_local_time_that_came_twice_is_not_guessed() {
    Outcome::of(why(&["--at", "2025-10-26 02:30"]).env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"))
        .assert_refused(2, &["2025-10-26T02:30:00+02:00 or 2025-10-26T02:30:00+01:00"]);
}
