//! `push=`, `pull=` and `vm=`: over TCP on loopback, files, a pty and a guest's virtio port.

mod guest;
#[path = "../events/tracer.rs"]
mod tracer;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{Process, binary, eventually, output_of, require, workload};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::tracer::{Outcome, Tracer};

const ENTER: &str = "syscalls:sys_enter_fadvise64";
const EXIT: &str = "syscalls:sys_exit_fadvise64";

/// A sender, and the workload whose calls it pushes.
struct Sender {
    tracer: Tracer,
    calls: Process,
    clients: usize,
}

impl Sender {
    fn start(command: &[&str], selectors: &str, calls: usize) -> Self {
        let mut workload = Command::new(binary("calls"));
        workload.args(["advise", &calls.to_string()]).stdin(Stdio::piped()).stderr(Stdio::null());
        let calls = Process::spawn(&mut workload);
        let flags = ["-e", selectors, "-p", &calls.pid().to_string()];
        Self { tracer: Tracer::start(&[command, &flags].concat()), calls, clients: 0 }
    }

    fn address(&mut self) -> String {
        self.tracer.await_message("connects to", 1).rsplit(' ').next().unwrap().into()
    }

    /// Waits until the client that `connect` makes has been let in.
    fn attach<T>(&mut self, connect: impl FnOnce() -> T) -> T {
        let client = connect();
        self.clients += 1;
        self.tracer.await_message("has attached", self.clients);
        client
    }

    fn call(&mut self) {
        drop(self.calls.child.stdin.take());
        self.calls.wait();
    }

    /// The sender's own view. It ends when the workload has.
    fn finish(mut self) -> Outcome {
        self.call();
        self.tracer.finish().ended(0, "")
    }
}

const TRACE: [&str; 2] = ["trace", "--json"];

fn pull(endpoint: &str) -> Tracer {
    Tracer::spawn(&["trace", "--json", "-e", &format!("{ENTER}//pull='{endpoint}'/")])
}

fn name(file: &NamedTempFile) -> String {
    file.path().display().to_string()
}

/// Pulled events are the sender's in every respect, but for their mark.
#[track_caller]
fn assert_same(pulled: &Outcome, sent: &[Value]) {
    let mut events = pulled.events();
    for event in &mut events {
        assert_eq!(event.as_object_mut().unwrap().remove("guest"), Some(true.into()));
    }
    assert!(events == sent, "{} events of {}: {}", events.len(), sent.len(), pulled.stderr);
}

#[test]
fn two_tcp_clients_a_file_and_perf_get_the_same_events() {
    require!(Root, Program("perf"));
    let file = NamedTempFile::new().unwrap();
    let mut sender = Sender::start(&TRACE, &format!("{ENTER}//push='0,{}'/", name(&file)), 5000);
    let address = sender.address();
    let port = address.strip_prefix("127.0.0.1:").expect("a bare port is on loopback");
    let clients = [&address, port].map(|endpoint| sender.attach(|| pull(endpoint)));
    let sent = sender.finish().events();
    assert_eq!(sent.len(), 5000);
    for client in clients.into_iter().chain([pull(&name(&file))]) {
        assert_same(&client.finish().ended(0, ""), &sent);
    }
    let by_perf = output_of(Command::new("perf").args(["script", "-i", &name(&file)]));
    assert_eq!(
        by_perf.lines().filter(|line| line.contains("calls") && line.contains(ENTER)).count(),
        5000
    );
    let rows =
        Tracer::run(&["trace", "-e", &format!("{ENTER}/fd == 1002/pull='{}'/", name(&file))])
            .stdout;
    assert_eq!(rows.matches(" G [").count(), 1250);
}

#[test]
fn top_and_pair_push_and_pull() {
    require!(Root);
    let file = NamedTempFile::new().unwrap();
    let [push, pull] = ["push", "pull"].map(|verb| format!("{verb}='{}'", name(&file)));
    let (start, end) = (format!("{ENTER}//{push}/"), format!("{EXIT}//{push}/"));
    for (command, selectors) in
        [(&["top", "-e", &start][..], &end), (&["pair", "-e", &start], &end)]
    {
        Sender::start(command, selectors, 700).finish();
        let (start, end) = (format!("{ENTER}//{pull}/"), format!("{EXIT}//{pull}/"));
        for reader in ["top", "pair"] {
            let table =
                Tracer::run(&[reader, "-i", "1h", "-e", &start, "-e", &end]).ended(0, "").stdout;
            assert!(table.contains("sample 1400 events") && table.contains(" 700"), "{table}");
        }
    }
}

#[test]
fn a_slow_client_loses_events_is_told_so_and_holds_nobody_up() {
    const CALLS: usize = 300_000;
    require!(Root);
    let file = NamedTempFile::new().unwrap();
    let selector = format!("{ENTER}//push='0,{}'/", name(&file));
    let mut sender = Sender::start(&["top", "-i", "100", "-m", "16384"], &selector, CALLS);
    let address = sender.address();
    let mut slow = sender.attach(|| TcpStream::connect(address).unwrap());
    sender.calls.go();
    let all_counted = format!("sample {CALLS} events");
    eventually("the sender to count every call", || sender.tracer.stdout().find(&all_counted));

    let received = NamedTempFile::new().unwrap();
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut slow, &mut received.as_file()).unwrap());
        sender.finish()
    });
    let lost = outcome.stderr.split_once("too slow, and lost ").expect(&outcome.stderr).1;
    let lost: usize = lost.split(' ').next().unwrap().parse().unwrap();
    let count =
        |file| Tracer::run(&["top", "-i", "1h", "-e", &format!("{ENTER}//pull='{}'/", name(file))]);
    let told = count(&received).ended(0, &format!("{lost} events were lost"));
    assert!(told.stdout.contains(&format!("sample {} events", CALLS - lost)), "{}", told.stdout);
    assert!(count(&file).stdout.contains(&all_counted));
}

#[test]
fn a_device_serves_one_reader_after_another() {
    require!(Root);
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo").display().to_string();
    nix::unistd::mkfifo(&*fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let pty = nix::pty::openpty(None, None).unwrap();
    let line = nix::unistd::ttyname(&pty.slave).unwrap().display().to_string();
    let received = NamedTempFile::new().unwrap();

    let mut sender = Sender::start(&TRACE, &format!("{ENTER}//push='{fifo},{line}'/"), 500);
    sender.attach(|| drop(pty.slave));
    let first = sender.attach(|| pull(&fifo));
    drop(first);
    sender.tracer.await_message("has left", 1);
    let second = sender.attach(|| pull(&fifo));
    let sent = std::thread::scope(|scope| {
        scope.spawn(|| std::io::copy(&mut File::from(pty.master), &mut received.as_file()));
        sender.finish().events()
    });
    assert_eq!(sent.len(), 500);
    for client in [second, pull(&name(&received))] {
        assert_same(&client.finish().ended(0, ""), &sent);
    }
}

#[test]
fn a_dropped_connection_ends_the_run_after_all_that_arrived() {
    require!(Root);
    let mut sender = Sender::start(&TRACE, &format!("{ENTER}//push=0/"), 300);
    let address = sender.address();
    let mut yielder = workload("yielder", &["yield", "20"]);
    let (pulled, own) = (format!("{ENTER}//pull={address}/"), "syscalls:sys_enter_sched_yield");
    let alone = sender.attach(|| pull(&address));
    let flags = ["trace", "--json", "-e", &pulled, "-e", own, "-p", &yielder.pid().to_string()];
    let mut mixed = sender.attach(|| Tracer::start(&flags));
    yielder.go();
    sender.calls.go();
    for (client, lines) in [(&alone, 300), (&mixed, 320)] {
        eventually("the events to arrive", || {
            (client.stdout().lines().count() == lines).then_some(())
        });
    }
    sender.tracer.process.signal(Signal::SIGKILL);
    mixed.process.wait();
    for client in [alone, mixed] {
        client.finish().ended(1, &format!("{address} stops at byte"));
    }
}

#[test]
fn a_truncated_stream_gives_its_start_and_then_an_error() {
    require!(Root);
    let file = NamedTempFile::new().unwrap();
    let sent =
        Sender::start(&TRACE, &format!("{ENTER}//push='{}'/", name(&file)), 1000).finish().events();
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, &bytes[..bytes.len() - 40_001]).unwrap();
    let outcome = pull(&name(&file)).finish().ended(1, "in the middle of a record");
    let count = outcome.events().len();
    assert!((500..1000).contains(&count), "{count}");
    assert_same(&outcome, &sent[..count]);
    let table = Tracer::run(&["top", "-e", &format!("{ENTER}//pull='{}'/", name(&file))]);
    assert!(table.ended(1, "stops at byte").stdout.contains(&format!("sample {count} events")));
    let other = format!("{EXIT}//pull='{}'/", name(&file));
    Tracer::run(&["trace", "-e", &other]).ended(2, &format!("has only {ENTER}"));
}

#[test]
fn a_peer_that_speaks_something_else_is_named() {
    for (greeting, message) in [
        (&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], "text that starts with \"HTTP/1.1 400"),
        (b"hi\n", "text that starts with \"hi"),
        (b"", "sent no header"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = pull(&listener.local_addr().unwrap().to_string());
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(greeting).unwrap();
        let _closed = socket.read(&mut [0]);
        client.finish().ended(1, message);
    }
}

#[test]
fn an_endpoint_that_cannot_be_had_is_an_error_and_no_file() {
    require!(Root);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for (attributes, message) in [
        (format!("push={port}"), "Address already in use"),
        ("push=99999".into(), "no [ADDRESS:]PORT"),
        ("push='/dev/schedmon-test-none'".into(), "no such device"),
        ("push='/dev/full'".into(), "No space left"),
        ("pull=schedmon-test-none".into(), "No such file"),
        (
            format!("pull={port}/vm=00000000-0000-0000-0000-000000000000"),
            "no running virtual machine",
        ),
    ] {
        Tracer::run(&["trace", "-e", &format!("{ENTER}//{attributes}/")]).ended(1, message);
    }
    assert!(!fs::exists(&port).unwrap() && !fs::exists("99999").unwrap());
}
