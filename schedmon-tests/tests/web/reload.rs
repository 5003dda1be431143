//! SIGHUP: what it takes up, and what a bad file leaves in place.

use std::fs;

use nix::sys::signal::SIGHUP;
use schedmon_tests::{Daemon, eventually, require, workload};
use tempfile::TempDir;

use crate::{API, curl};

const TOKENS: [&str; 2] = ["the-first-token-0123", "the-second-token-0123"];

struct Running {
    daemon: Daemon,
    folder: TempDir,
}

impl Running {
    /// A daemon whose file names a token and a log, and has `more` at its top.
    fn start(more: &str) -> Self {
        let folder = TempDir::new().unwrap();
        configure(&folder, more, "slow.jsonl");
        fs::write(folder.path().join("token"), TOKENS[0]).unwrap();
        let daemon = Daemon::start(&["--config", folder.path().join("c.toml").to_str().unwrap()]);
        Self { daemon, folder }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    /// Sends SIGHUP, and gives what the daemon has logged since, once that has `part` in it.
    #[track_caller]
    fn reload(&self, part: &str) -> String {
        let before = self.daemon.log().len();
        self.daemon.process.signal(SIGHUP);
        eventually(part, || {
            Some(self.daemon.log().split_off(before)).filter(|it| it.contains(part))
        })
    }

    fn statuses(&self) -> [u16; 2] {
        let url = format!("{}{}", self.daemon.url, API[0]);
        TOKENS.map(|token| curl(&url, &["--oauth2-bearer", token]))
    }

    /// Makes a slow wait, and waits for its line in this file.
    #[track_caller]
    fn await_logging_to(&self, name: &str) {
        let mut blocked = workload("reload-blocked", &["vfork", "30000"]);
        blocked.go();
        let pid = format!("\"pid\":{},", blocked.pid());
        let log = || fs::read_to_string(self.folder.path().join(name)).unwrap();
        eventually(name, || log().contains(&pid).then_some(()));
    }
}

fn configure(folder: &TempDir, more: &str, log: &str) {
    let here = folder.path().display();
    let text = format!(
        "{more}\nfilter = 'reload-*'\nweb.token-file = '{here}/token'\n\
         [slow]\nlog = '{here}/{log}'\nblocked = '10ms'\nlimit = 100\n"
    );
    fs::write(folder.path().join("c.toml"), text).unwrap();
}

#[test]
fn a_new_token_is_taken_up_and_a_bad_file_changes_nothing() {
    require!(Root, Program("curl"));
    let running = Running::start("");
    assert_eq!(running.statuses(), [200, 401]);
    running.write("token", TOKENS[1]);
    assert_eq!(running.reload("reloaded").lines().count(), 1);
    assert_eq!(running.statuses(), [401, 200]);

    running.write("token", "");
    running.reload("it has 0 characters");
    running.write("c.toml", "\nmax-groups = 0");
    running.reload("c.toml: line 2: bad value for `max-groups`");
    running.write("c.toml", "");
    running.reload("c.toml: it is empty");
    assert_eq!(running.statuses(), [401, 200]);

    configure(&running.folder, "group-by = 'pid'", "slow.jsonl");
    running.reload("the change of group-by takes a restart");
    assert_eq!(running.daemon.get("/readyz").0, 200);
}

#[test]
fn a_higher_limit_gives_a_group_its_own_name() {
    require!(Root);
    let _tasks = ["reload-one", "reload-two"].map(|name| workload(name, &["spin"]));
    let running = Running::start("max-groups = 1");
    let is_named = |name| {
        running.daemon.scrape().select("schedmon_threads", &[("process", name)]).next().is_some()
    };
    assert!(is_named("(other)"));
    configure(&running.folder, "max-groups = 100", "slow.jsonl");
    assert!(!running.reload("reloaded").contains("restart"));
    assert!(is_named("reload-one") && is_named("reload-two"));
}

#[test]
fn the_log_is_reopened_and_a_failure_is_logged_once_counted_and_retried() {
    require!(Root);
    let running = Running::start("");
    let path = |name| running.folder.path().join(name);
    fs::rename(path("slow.jsonl"), path("slow.1")).unwrap();
    running.reload("reloaded");
    assert!(path("slow.jsonl").is_file());

    fs::rename(path("slow.jsonl"), path("slow.2")).unwrap();
    fs::create_dir(path("slow.jsonl")).unwrap();
    running.reload("cannot reopen");
    running.await_logging_to("slow.2");
    let reason = [("reason", "slow_wait_log_reopen")];
    eventually("the count", || {
        (running.daemon.scrape().sum("schedmon_lost_events_total", &reason) > 0.0).then_some(())
    });
    assert_eq!(running.daemon.log().matches("cannot reopen").count(), 1);

    fs::remove_dir(path("slow.jsonl")).unwrap();
    fs::File::options().create(true).append(true).open(path("slow.jsonl")).unwrap();
    running.await_logging_to("slow.jsonl");

    configure(&running.folder, "", "moved.jsonl");
    running.reload("reloaded");
    running.await_logging_to("moved.jsonl");
}
