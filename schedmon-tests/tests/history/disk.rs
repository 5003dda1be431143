//! A state directory on a file system that is full or read-only.

use std::fs;
use std::process::Command;

use schedmon_tests::{Daemon, eventually, require, schedmon};
use tempfile::TempDir;

use crate::socket::status;
use crate::{end_of_step, number};

/// Its state directory is a small file system that only it sees. It watches only itself, so its
/// steps are short and small however busy the machine is.
fn daemon_on_tmpfs(folder: &TempDir, options: &str) -> Daemon {
    let token = folder.path().join("token");
    fs::write(&token, Daemon::TOKEN).unwrap();
    let script = r#"mkdir "$2" && mount -t tmpfs -o "$1" none "$2" &&
        exec "$0" --pid $$ --state-dir "$2" --web.token-file "$3""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script]).arg(schedmon().get_program()).arg(options);
    Daemon::start_with(command.arg(folder.path().join("state")).arg(token))
}

fn await_log(daemon: &Daemon, words: &str) {
    eventually(words, || {
        daemon.scrape();
        std::thread::sleep(std::time::Duration::from_millis(200));
        daemon.log().contains(words).then_some(())
    });
}

#[test]
#[ignore = "slow: it takes several steps"]
fn a_full_disk_is_said_once_and_saving_goes_on_when_there_is_room() {
    require!(Root, Program("unshare"));
    let folder = TempDir::new().unwrap();
    let daemon = daemon_on_tmpfs(&folder, "size=1m");
    end_of_step(&daemon);
    let filler =
        format!("/proc/{}/root{}/state/filler", daemon.process.pid(), folder.path().display());
    assert!(fs::write(&filler, vec![1; 2 << 20]).is_err());
    await_log(&daemon, "disk is full");
    end_of_step(&daemon);
    let output = status(&daemon.socket, &[]);
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("History is not saved"));
    assert_eq!(daemon.log().matches("disk is full").count(), 1);

    fs::remove_file(&filler).unwrap();
    await_log(&daemon, "history is saved in");
    let all = daemon.api("groups?window=1h");
    assert!(all["gaps"] == serde_json::json!([]) && all["warning"].is_null(), "{all}");
    assert!(status(&daemon.socket, &[]).status.success());
}

#[test]
#[ignore = "slow: it takes a step"]
fn on_a_read_only_disk_the_history_is_in_memory() {
    require!(Root, Program("unshare"));
    let folder = TempDir::new().unwrap();
    let daemon = daemon_on_tmpfs(&folder, "ro");
    await_log(&daemon, "Read-only file system");
    end_of_step(&daemon);
    let answer = daemon.api("groups?window=1m");
    assert!(number(&answer["total"]) > 0.0 && answer["warning"].is_string(), "{answer}");
}
