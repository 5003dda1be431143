//! Clients that are slow, large or many, while scrapes go on.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::socket::{setsockopt, sockopt};
use schedmon_tests::{Cgroup, Daemon, eventually, http, output_of, require};

use crate::config::USERS;
use crate::{curl, daemon, refusals, start_in};

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n";

fn send(daemon: &Daemon, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(daemon.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
    // The daemon may hang up before it has read everything.
    let _ = stream.write_all(request.as_bytes());
    stream
}

/// All that comes until the daemon hangs up, which it must.
fn rest(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into()
}

fn is_whole(answer: &str) -> bool {
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    head.starts_with("HTTP/1.1 200") && head.contains(&format!("content-length: {}\r", body.len()))
}

/// Sends a scrape, and returns once the answer has begun to arrive.
fn never_read(daemon: &Daemon) -> TcpStream {
    let stream = send(daemon, "");
    setsockopt(&stream, sockopt::RcvBuf, &65536).unwrap();
    (&stream).write_all(SCRAPE.as_bytes()).unwrap();
    stream.peek(&mut [0]).unwrap();
    stream
}

fn sockets(daemon: &Daemon) -> usize {
    let files = fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap();
    let targets = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[test]
fn oversized_requests_are_refused() {
    require!(Root);
    let daemon = daemon(&[]);
    let filler = "x".repeat(100_000);
    for (request, status) in [
        (format!("GET /metrics HTTP/1.1\r\nCookie: {filler}\r\n\r\n"), "431"),
        (format!("GET /metrics?{filler} HTTP/1.1\r\n\r\n"), "431"),
        ("GET /metrics HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n".into(), "413"),
        ("DELETE /metrics HTTP/1.1\r\nConnection: close\r\n\r\n".into(), "405"),
        ("\x16\x03\x01 is no request\r\n\r\n".into(), "400"),
    ] {
        let answer = rest(send(&daemon, &request));
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    assert!(is_whole(&rest(send(&daemon, SCRAPE))));
}

#[test]
fn slow_and_surplus_connections_are_closed_while_scrapes_go_on() {
    require!(Root);
    let daemon = daemon(&[]);
    let before = sockets(&daemon);
    let unfinished = ["", "GET /metrics HTTP/1.1\r\nHost: te"].iter().cycle();
    let crowd: Vec<_> = unfinished.take(400).map(|request| send(&daemon, request)).collect();
    // The scrape that reads the count is one more connection.
    assert!((400.0 - 256.0..=401.0 - 256.0).contains(&refusals(&daemon, "connections")));
    assert!(sockets(&daemon) <= before + 256);
    for stream in crowd {
        assert_eq!(rest(stream), "");
    }
}

#[test]
fn idle_connections_leave_descriptors_for_polls_and_scrapes() {
    require!(Root, Program("prlimit"));
    let daemon = Daemon::start(&[]);
    let pid = daemon.process.pid().to_string();
    let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    output_of(Command::new("prlimit").args(["--pid", &pid, &format!("--nofile={}", open + 30)]));
    let _crowd: Vec<_> = (0..100).map(|_| send(&daemon, "")).collect();
    assert!(refusals(&daemon, "connections") >= 70.0);
    let log = daemon.log();
    assert!(log.contains("raise `ulimit -n`") && !log.contains("ERROR"), "{log}");
}

#[test]
#[ignore = "slow: it is a storm of scrapes"]
fn a_hundred_scrapers_and_clients_that_never_read_take_bounded_memory() {
    require!(Root);
    let cgroup = Cgroup::new("many");
    let flags = ["--cgroups", &cgroup.path, "--group-by=cgroup,process,tid", "--max-groups=1000"];
    let daemon = daemon(&flags);
    let idle = sockets(&daemon);
    let _threads = start_in(&cgroup, "many", &["threads", "700", "1000", "1000000"]);
    let size = eventually("a large scrape", || {
        Some(daemon.get("/metrics").1.len() as u64).filter(|&size| size > 5_000_000)
    });
    let (before, mut most) = (daemon.resident(), 0);

    let scrapers: Vec<_> = (0..100).map(|_| send(&daemon, SCRAPE)).collect();
    thread::scope(|scope| {
        for stream in scrapers {
            scope.spawn(|| assert!(is_whole(&rest(stream))));
        }
    });
    // Each of these gets an answer of its own, since each asks after the last one was made.
    let mut stalled = Vec::new();
    for _ in 0..10 {
        stalled.push(never_read(&daemon));
        most = most.max(daemon.resident());
    }
    assert!(refusals(&daemon, "slow_reader") > 0.0);
    let growth = most.saturating_sub(before);
    println!("with answers of {size} bytes, the resident set grew by {growth}");
    assert!(growth < 6 * size);

    eventually("the daemon to hang up", || (sockets(&daemon) == idle).then_some(()));
    assert!(!is_whole(&rest(stalled.pop().unwrap())));
}

#[test]
#[ignore = "slow: it is a flood of passwords"]
fn a_flood_of_wrong_passwords_is_cut_off_while_scrapes_go_on() {
    require!(Root, Program("curl"));
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, USERS).unwrap();
    let daemon = daemon(&["--web.config.file", file.path().to_str().unwrap()]);
    let scrape = || curl(&format!("{}/metrics", daemon.url), &["--user", "ali:open sesame"]);
    assert_eq!(scrape(), 200);

    let guess = SCRAPE.replace("Host:", "Authorization: Basic YWxpOmd1ZXNz\r\nHost:");
    let guesses: Vec<_> = (0..200).map(|_| send(&daemon, &guess)).collect();
    assert_eq!(scrape(), 200);
    assert_eq!(http().get(format!("{}/readyz", daemon.url)).call().unwrap().status(), 200);
    let mut statuses: Vec<_> =
        guesses.into_iter().map(|guess| rest(guess)[9..12].to_owned()).collect();
    statuses.sort();
    statuses.dedup();
    assert_eq!(statuses, ["401", "429"]);
}
