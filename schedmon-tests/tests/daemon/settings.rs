//! Flags, variables and the file.

use std::collections::BTreeSet;
use std::process::Command;

use schedmon_tests::{Daemon, require, schedmon};
use tempfile::NamedTempFile;

use crate::*;

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    file
}

fn labels(command: &mut Command) -> BTreeSet<String> {
    let scrape = Daemon::start_with(command).scrape();
    scrape
        .select(TIME, &[])
        .flat_map(|sample| sample.labels.keys().cloned())
        .filter(|label| label != "state")
        .collect()
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    require!(Root);
    let config = file(
        "\u{feff}# saved on Windows\r\ngroup_by = ['pid', 'thread']\r\nmax-groups = 9\r\n[web]\r\nlisten-address = '127.0.0.1:1'\r\n",
    );
    let serve = || {
        let mut command = schedmon();
        command.env("SCHEDMON_CONFIG", config.path());
        command
    };
    let set = |labels: &[&str]| labels.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
    assert_eq!(labels(&mut serve()), set(&["pid", "thread"]));
    assert_eq!(
        labels(serve().arg("serve").env("SCHEDMON_GROUP_BY", "tid, process")),
        set(&["tid", "process"])
    );
    assert_eq!(
        labels(serve().env("SCHEDMON_GROUP_BY", "tid").args(["--group-by", "process"])),
        set(&["process"])
    );
}

#[test]
fn a_bad_file_is_refused_with_the_cause_and_the_remedy() {
    for (content, expected) in [
        (&b"max-group = 5"[..], "unknown key `max-group`; did you mean `max-groups`?"),
        (b"[web]\nlisten = 'x'", "did you mean `web.listen-address`?"),
        (b"[web]\nmax-groups = 5", "move `max-groups` above the first [table]"),
        (b"zzz = 1", "the keys are verbose, group-by, "),
        (b"max-groups = -4", "bad value for `max-groups`"),
        (b"max-groups = [1, 2]", "bad value for `max-groups`"),
        (b"max-groups = true", "not this boolean"),
        (b"group-by = ['cgroup', 'proces']", "possible values: cgroup, namespace"),
        (b"group-by = 'pid'\ngroup_by = 'tid'", "set twice"),
        (b"\ngroup-by = cgroup", "line 2"),
        (b"\n\nmax-group = 5", "line 3: unknown key"),
        (b"group-by = [\n'pid',\n'x']", "line 3: bad value for `group-by`"),
        ("\nmax-groups\u{a0}= 5".as_bytes(), "line 2, column 11: this is a no-break space"),
        ("group-by = “pid”".as_bytes(), "line 1, column 12: this is a typographic quote"),
        (b"\n[[event]]\nselector = ''", "line 2: bad value for `event`"),
        (b"filter = [\n'sh',\n'java[']", "line 3: "),
        (b"\nweb.token-file = '/no/such/file'", "line 2: --web.token-file /no/such/file"),
        (format!("a = {}", "[".repeat(100_000)).as_bytes(), "line 1: cannot recurse"),
        (format!("{}a = 1", "a.".repeat(100_000)).as_bytes(), "line 1: cannot recurse"),
        (b"\xff\xfeg\0", "saved as UTF-8"),
        (&vec![b'#'; 2 << 20], "over 1 MiB"),
    ] {
        let config = file(content);
        let output = schedmon().arg("--config").arg(config.path()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            message.contains(expected) && message.contains(config.path().to_str().unwrap()),
            "{message}"
        );
        assert_eq!(output.status.code(), Some(2));
    }
}

#[test]
fn the_file_can_ask_for_more_messages() {
    require!(Root);
    for (text, is_verbose) in [("verbose = 1", true), ("verbose = false", false)] {
        let config = file(text);
        let daemon = Daemon::start(&["--config", config.path().to_str().unwrap()]);
        assert_eq!(daemon.log().contains("DEBUG"), is_verbose, "{text}");
    }
}

#[test]
fn a_bad_selector_is_refused_before_anything_is_attached() {
    for (flags, expected) in [
        (["--filter", "java["], "is not a glob"),
        (["-p", "4194999"], "no task has the id 4194999"),
    ] {
        let output = schedmon().args(flags).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(expected),
            "{output:?}"
        );
    }
}
