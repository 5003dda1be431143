//! The files that a user of the release has on disk.
//!
//! The release made the recording and the log in a guest with Linux 6.12, which ran nothing but
//! this crate's workloads. `timehist.txt` is its `timehist -SwM --state` of that recording.

use std::fs;
use std::process::Command;

use schedmon_tests::{Daemon, eventually, output_of, require, schedmon, workload};
use tempfile::TempDir;

use crate::{assert_kept, fields, json_lines, released};

fn folder_with(names: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in names {
        fs::copy(released(name), folder.path().join(name)).unwrap();
    }
    folder
}

#[test]
fn the_recording_opens_whole() {
    let read = |line: &str| {
        let mut command = schedmon();
        let output = command.args(line.split(' ')).arg(released("perf.data")).output().unwrap();
        assert_eq!(
            (output.status.code(), &*String::from_utf8_lossy(&output.stderr)),
            (Some(0), "")
        );
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(json_lines(&read("trace --json --input")).len(), 415);
    let expected = fs::read_to_string(released("timehist.txt")).unwrap();
    assert_eq!(read("timehist -SwM --state --no-call-graph -i"), expected);
}

#[test]
fn the_configuration_takes_effect_and_the_log_is_continued() {
    require!(Root);
    let folder = folder_with(&["schedmon.toml", "slow.jsonl"]);
    fs::write(folder.path().join("token"), "0123456789abcdef").unwrap();
    let daemon = Daemon::start_with(schedmon().arg("--config=schedmon.toml").current_dir(&folder));
    // This wait is under the default threshold, and over the file's.
    let mut blocked = workload("configured", &["vfork", "60000"]);
    blocked.go();
    let (log, wait) = eventually("the wait in the log", || {
        let log = fs::read_to_string(folder.path().join("slow.jsonl")).unwrap();
        let mut waits = json_lines(&log[..log.rfind('\n')?]).into_iter();
        let wait = waits.find(|wait| wait["name"] == "configured" && wait["waker"].is_object())?;
        Some((log, wait))
    });
    let old = fs::read_to_string(released("slow.jsonl")).unwrap();
    assert!(log.starts_with(&old));
    let old_fields = Vec::from_iter(fields(&json_lines(&old))).join(" ");
    assert_kept("a line of the log", &fields([&wait]), &old_fields);

    let scrape = eventually("the workload's exec", || {
        Some(daemon.scrape()).filter(|it| it.sum("schedmon_event_execs_total", &[]) > 0.0)
    });
    let labels = [("thread", "configured")];
    let histograms = scrape.select("schedmon_state_duration_seconds_count", &labels);
    let states: Vec<_> = histograms.map(|sample| sample.label("state")).collect();
    assert!(states.contains(&"woken") && !states.contains(&"blocked"), "{states:?}");
}

#[test]
fn the_web_configuration_and_the_selection_take_effect() {
    require!(Root, Program("curl"), Program("openssl"));
    let folder = folder_with(&["selection.toml", "web.yml"]);
    let shell =
        |script: &str| output_of(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    shell(
        "certify() {
             name=$1; shift
             openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=$name \
                 -keyout $name.key -out $name.crt \"$@\"
         }
         certify ca
         for name in server client; do
             certify $name -CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
                 -addext basicConstraints=CA:FALSE
         done",
    );
    let daemon = Daemon::start_with(schedmon().arg("--config=selection.toml").current_dir(&folder));
    let get = |route: &str, flags: &str| {
        shell(&format!("curl -sSi --noproxy '*' --cacert ca.crt {flags} {}{route}", daemon.url))
    };
    let (certificate, password) =
        ("--cert client.crt --key client.key", "-u 'prometheus:open sesame'");
    let both = format!("{certificate} {password}");
    let answer = get("/metrics", &both);
    assert!(
        answer.contains("max-age=31536000") && answer.contains("\nschedmon_groups 0"),
        "{answer}"
    );
    for (route, flags, status) in
        [("/metrics", certificate, 401), ("/metrics", password, 403), ("/", &both, 404)]
    {
        assert!(get(route, flags).starts_with(&format!("HTTP/1.1 {status}")), "{route} {flags}");
    }
}
