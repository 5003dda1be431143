//! The summary of `task-state`, the waits that it takes for idle, and the titles of processes.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::{Condvar, Mutex};
use std::time::Duration;
use std::{fs, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use schedmon_tests::{assert_within, require};
use serde_json::Value;

use crate::support::{Tracer, json_lines, ready};

const PAUSE: Duration = Duration::from_millis(40);
const ROUNDS: usize = 5;

fn spawn<'a>(scope: &'a thread::Scope<'a, '_>, name: &str, work: impl FnOnce() + Send + 'a) {
    thread::Builder::new().name(name.into()).spawn_scoped(scope, work).unwrap();
}

/// Each end thinks for a while before it speaks, so each waits for the other as long.
fn converse(mut socket: impl Read + Write + AsFd, is_client: bool, polls: bool) {
    for turn in 0..2 * ROUNDS {
        if (turn % 2 == 0) == is_client {
            thread::sleep(PAUSE);
            socket.write_all(&[0]).unwrap();
        } else {
            if polls {
                poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE)
                    .unwrap();
            }
            socket.read_exact(&mut [0]).unwrap();
        }
    }
}

fn stacks(lines: &[Value]) -> impl Iterator<Item = &Value> {
    lines.iter().filter(|line| line["type"] == "stack")
}

#[test]
#[ignore = "slow: it reads the symbols of a large program"]
fn replies_and_locks_are_kept_and_requests_and_rests_are_not() {
    require!(Root);
    let folder = tempfile::TempDir::new().unwrap();
    let graph = folder.path().join("graph");
    let flags = "--filter su-* -S --than 10ms --summary --limit 99 --no-idle --json --flame-graph";
    let mut tracer = Tracer::start(&format!("{flags} {}", graph.display()));
    let (lock, rest) = (Mutex::new(()), (Mutex::new(()), Condvar::new()));
    thread::scope(|scope| {
        for (call, polls) in [("read", false), ("poll", true)] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            spawn(scope, &format!("su-tcp-{call}"), move || converse(client, true, polls));
            spawn(scope, "su-server", move || converse(listener.accept().unwrap().0, false, polls));
            let listener = UnixListener::bind(folder.path().join(call)).unwrap();
            let client = UnixStream::connect(folder.path().join(call)).unwrap();
            spawn(scope, &format!("su-unix-{call}"), move || converse(client, true, polls));
            spawn(scope, "su-server", move || converse(listener.accept().unwrap().0, false, polls));
        }
        let held = lock.lock().unwrap();
        for number in 8..12 {
            spawn(scope, &format!("su-locker-{number}"), || drop(lock.lock()));
        }
        spawn(scope, "su-rester", || drop(rest.1.wait_timeout(rest.0.lock().unwrap(), 5 * PAUSE)));
        thread::sleep(10 * PAUSE);
        drop(held);
    });
    let lines = json_lines(&tracer.finish());
    let names: BTreeSet<_> = stacks(&lines).map(|row| row["name"].as_str().unwrap()).collect();
    let kept = ["su-locker-*", "su-tcp-poll", "su-tcp-read", "su-unix-poll", "su-unix-read"];
    assert_eq!(names, kept.into());
    let worst = stacks(&lines).next().unwrap();
    assert!(worst["name"] == "su-locker-*" && worst["threads"] == 4, "{worst}");
    assert!(lines.iter().all(|line| line["type"] != "wait"));

    let sum = |key: &str| stacks(&lines).map(|row| row[key].as_f64().unwrap()).sum::<f64>();
    assert_within("the shares", sum("share"), 1.0, 1e-6);
    let folded = fs::read_to_string(graph.with_extension("folded")).unwrap();
    let weights =
        folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    assert_within("the graph", weights.sum::<f64>() / 1e6, sum("total_seconds"), 0.001);
    assert!(lines.last().unwrap()["idle_waits"].as_u64().unwrap() > 8 * ROUNDS as u64);
}

#[test]
fn a_title_is_shown_and_arguments_are_not() {
    require!(Root, Program("perl"));
    let start = |title: &str| {
        let script = format!("$| = 1; {title}; print qq(ready\\n); <STDIN>; # hunter2");
        ready(Command::new("perl").args(["-e", &script]))
    };
    let [titled, plain] = ["$0 = 'shop: worker \u{1b}[2J'", ""].map(start);
    let pids = format!("-S -p {},{}", titled.pid(), plain.pid());
    let text = Tracer::start(&pids).finish();
    assert!(text.contains(r" [shop: worker \x1b[2J]") && !text.contains("hunter2"), "{text}");
    let lines = json_lines(&Tracer::start(&format!("{pids} --json")).finish());
    let title = |pid: u32| &lines.iter().find(|line| line["pid"] == pid).unwrap()["title"];
    assert!(title(titled.pid()) == r"shop: worker \x1b[2J" && title(plain.pid()).is_null());
}
