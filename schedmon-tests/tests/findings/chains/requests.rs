//! Requests, and writes, that wait for a throttled task.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use schedmon_tests::{Cgroup, Process, assert_within, eventually, output_of, require};

use super::{actor, assert_healthy, path, text, watch};
use crate::Watch;
use crate::site::{Server, Site};

#[test]
#[ignore = "slow: it watches three services, twice"]
fn a_front_end_waits_for_the_throttled_back_end_behind_its_middle_tier() {
    require!(Root, Program("python3"));
    let site = Site::new("tiers");
    let between = site.parent.child("middle");
    let (_back, back) = actor(&site, &site.server, "back back_end socket 10");
    let (_middle, middle) = actor(&site, &between, &format!("middle middle_tier 0 {back}"));
    let _front = actor(&site, &site.client, &format!("front client {middle} / 0 10"));
    assert_healthy(&site, &[]);

    site.server.set_quota(10);
    let watch = watch(&site, &[]);
    for waiter in ["process=front", "process=middle"] {
        let finding = watch.assert_waits_for(waiter, "back", "throttled");
        assert!(text(&finding["text"]).contains("throttled by its limit of 0.1 CPU"), "{finding}");
    }
    let wait = watch.worst_sleep("process=front");
    assert_eq!(path(&wait), "front:sleeping middle:sleeping middle:sleeping back:throttled");
    let reasons = [0, 1, 2].map(|depth| text(&wait["chain"][depth]["reason"]));
    assert_eq!(reasons, ["socket", "futex", "socket"]);
    assert_eq!(wait["root"]["labels"]["cgroup"], site.server.path);
    let [whole, root] = [&wait, &wait["root"]].map(|it| it["duration_seconds"].as_f64().unwrap());
    assert!(root > 0.05 && root < whole, "{wait}");
}

#[test]
#[ignore = "slow: it loads nginx, twice"]
fn nginx_waits_for_its_back_end_for_as_long_as_a_client_measures() {
    const REQUESTS: u32 = 80;
    require!(Root, Program("python3"), Program("nginx"));
    let site = Site::new("nginx");
    let proxy = site.parent.child("proxy");
    let (_back, back) = actor(&site, &site.server, "back back_end 0 8");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders.map(|kind| format!("{kind}_temp_path .;")).concat();
    let config = format!(
        "daemon off; pid pid; events {{}}
         http {{ access_log off; keepalive_requests 1000000; {folders}
             server {{ listen {address}; root .; location /api {{ proxy_pass http://{back}; }} }} }}"
    );
    fs::write(site.folder.path().join("nginx.conf"), config).unwrap();
    fs::write(site.folder.path().join("static"), "ok").unwrap();
    let nginx = schedmon_tests::find_program("nginx").unwrap();
    let _nginx =
        Server(Process::spawn(&mut site.command(&proxy, nginx, "-p . -c nginx.conf -e stderr")));
    eventually("nginx", || std::net::TcpStream::connect(address).ok());
    let _browser = actor(&site, &site.client, &format!("browser client {address} /static 0 1"));
    let (mut client, _) = actor(&site, &site.client, &format!("client stopwatch {address} /api"));
    let mut measure = || {
        let watch = Watch::start(&site.parent, &[]);
        writeln!(client.child.stdin.as_ref().unwrap(), "{REQUESTS}").unwrap();
        let seconds: f64 = client.read_line().parse().unwrap();
        watch.until(0.0);
        (watch, seconds)
    };
    let (watch, healthy) = measure();
    watch.assert_healthy();
    drop(watch);

    site.server.set_quota(10);
    let (watch, stalled) = measure();
    let finding = watch.assert_waits_for("process=nginx", "back", "throttled");
    let stall = finding["waits_for"]["seconds"].as_f64().unwrap();
    assert_within("nginx's stall", stall, stalled - healthy, 0.2);
    assert_eq!(path(&watch.worst_sleep("process=nginx")), "nginx:sleeping back:throttled");
    let through = path(&watch.worst_sleep("process=client"));
    assert_eq!(through, "client:sleeping nginx:sleeping back:throttled");
    assert_ne!(watch.finding_of("browser")["kind"], "chain");
}

#[test]
#[ignore = "slow: it watches two network namespaces for seconds"]
fn a_reply_is_followed_over_veth() {
    const SCRIPT: &str = r#"
        ip link add near type veth peer name far netns "$0"
        ip address add 192.0.2.1/24 dev near && ip link set near up
        nsenter --net --target "$0" sh -ec 'ip address add 192.0.2.2/24 dev far; ip link set far up'"#;
    require!(Root, Program("python3"), Program("ip"), Program("nsenter"));
    let site = Site::new("veth");
    // Both ends are in namespaces of the test's own, which go with these processes.
    let [near, far] = [(); 2].map(|()| {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", "echo; exec sleep 600"]).stdout(Stdio::piped());
        let mut holder = Process::spawn(&mut command);
        holder.read_line();
        holder
    });
    let enter = |holder: &Process| {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &holder.pid().to_string()]);
        command
    };
    output_of(enter(&near).args(["sh", "-ec", SCRIPT, &far.pid().to_string()]));
    let start = |holder, cgroup, arguments: &str| {
        let (inner, mut command) = (super::actor_command(&site, cgroup, arguments), enter(holder));
        command.arg(inner.get_program()).args(inner.get_args()).current_dir(&site.folder);
        let mut process = Process::spawn(command.stdout(Stdio::piped()));
        (process.read_line(), process)
    };
    let (back, _back) = start(&far, &site.server, "back back_end 192.0.2.2:0 10");
    let _front = start(&near, &site.client, &format!("front client {back} / 0 10"));
    site.server.set_quota(10);
    watch(&site, &[]).assert_waits_for("process=front", "back", "throttled");
}

#[test]
#[ignore = "slow: it watches a pipe, twice"]
fn a_writer_waits_for_the_throttled_reader_of_its_pipe() {
    require!(Root, Program("python3"));
    let site = Site::new("blocked-writer");
    let _reader = actor(&site, &site.server, "reader pipe_reader pipe 3");
    let _writer = actor(&site, &site.client, "writer pipe_writer pipe 0 1000000");
    assert_healthy(&site, &[]);

    site.server.set_quota(5);
    let watch = watch(&site, &[]);
    watch.assert_waits_for("process=writer", "reader", "throttled");
    assert_eq!(path(&watch.worst_sleep("process=writer")), "writer:sleeping reader:throttled");
}

#[test]
#[ignore = "slow: it watches two streams for seconds"]
fn a_writer_waits_for_the_throttled_reader_of_its_socket() {
    require!(Root, Program("python3"));
    let site = Site::new("blocked-stream");
    let kinds = [("tcp", "0"), ("unix", "socket")];
    // Under one limit, the kernel may starve one of the readers throughout.
    let cgroups = kinds.map(|(kind, _)| site.parent.child(kind));
    let stream = |((kind, address), cgroup): ((&str, &str), &Cgroup)| {
        let (reader, address) =
            actor(&site, cgroup, &format!("{kind}-reader socket_reader {address} 3"));
        cgroup.set_quota(5);
        (actor(&site, &site.client, &format!("{kind}-writer socket_writer {address}")), reader)
    };
    let _streams: Vec<_> = kinds.into_iter().zip(&cgroups).map(stream).collect();
    let watch = watch(&site, &[]);
    watch.assert_waits_for("process=unix-writer", "unix-reader", "throttled");
    // A delayed acknowledgement ends most of a TCP writer's sleeps, and those have no chain.
    eventually("a chain of the TCP writer", || {
        let mut sleeps = watch.sleeps("process=tcp-writer").into_iter();
        sleeps.find(|wait| path(wait) == "tcp-writer:sleeping tcp-reader:throttled")
    });
}
