//! Tasks that a throttled one wakes, and that are not waiting for it.

use std::fs::{self, Permissions};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use schedmon_tests::{Process, eventually, require};

use super::{actor, assert_healthy, path, text, watch};
use crate::Watch;
use crate::site::Site;

/// The findings are the throttled tasks' own, and no sure wait of `spared` leads to them.
#[track_caller]
fn assert_only_throttled(watch: &Watch, throttled: &[&str], spared: &str) {
    let mut findings = watch.troubles();
    findings.sort();
    let expected: Vec<_> = throttled.iter().map(|name| format!("{name}:throttled")).collect();
    assert_eq!(findings, expected);
    for wait in watch.sleeps(spared) {
        assert!(wait["may_be_idle"] == true || wait["root"]["state"] != "throttled", "{wait}");
    }
}

#[test]
#[ignore = "slow: it watches Redis, twice"]
fn idle_redis_does_not_wait_for_its_throttled_clients() {
    require!(Root, Program("python3"), Program("redis-server"));
    let site = Site::new("idle-redis");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let options = format!("--bind 127.0.0.1 --port {} --unixsocket socket --save", address.port());
    let _redis = Process::spawn(site.command(&site.server, "redis-server", &options).arg(""));
    eventually("Redis", || TcpStream::connect(address).ok());
    eventually("the socket", || site.folder.path().join("socket").exists().then_some(()));
    let _over_tcp = actor(&site, &site.client, &format!("tcp redis_client {address}"));
    let _over_unix = actor(&site, &site.client, "unix redis_client socket");
    assert_healthy(&site, &[]);

    site.client.set_quota(5);
    assert_only_throttled(&watch(&site, &[]), &["tcp", "unix"], "process=redis-server");
}

#[test]
#[ignore = "slow: it watches a pipe, twice"]
fn a_collector_has_no_finding_but_its_chain_is_there_as_a_fact() {
    require!(Root, Program("python3"));
    let site = Site::new("collector");
    let _collector = actor(&site, &site.server, "collector pipe_reader pipe 0");
    let _writer = actor(&site, &site.client, "writer pipe_writer pipe 3 100");
    assert_healthy(&site, &[]);

    site.client.set_quota(5);
    let watch = watch(&site, &[]);
    assert_only_throttled(&watch, &["writer"], "process=collector");
    assert_eq!(path(&watch.sleeps("process=collector")[0]), "collector:sleeping writer:throttled");
}

#[test]
#[ignore = "slow: it watches a parent and its children for seconds"]
fn a_parent_has_no_finding_but_its_chain_leads_to_its_throttled_child() {
    require!(Root, Program("python3"));
    let site = Site::new("child");
    let procs = site.client.file("cgroup.procs");
    fs::set_permissions(&procs, Permissions::from_mode(0o666)).unwrap();
    site.client.set_quota(10);
    let _parent = actor(&site, &site.server, &format!("parent parent {} 30", procs.display()));
    let watch = watch(&site, &[]);
    assert_only_throttled(&watch, &["child"], "process=parent");
    let sleep = watch.sleeps("process=parent").remove(0);
    assert_eq!(
        (&*path(&sleep), text(&sleep["reason"])),
        ("parent:sleeping child:throttled", "child")
    );
}

#[test]
#[ignore = "slow: it watches a pool, twice"]
fn an_idle_pool_does_not_wait_for_its_throttled_producer() {
    require!(Root, Program("python3"));
    let (site, by_thread) = (Site::new("pool"), ["--group-by", "cgroup,thread"]);
    let _process = actor(&site, &site.server, "producer pool");
    assert_healthy(&site, &by_thread);

    site.server.set_quota(5);
    let watch = watch(&site, &by_thread);
    // The pool shares the producer's limit, so it may be throttled itself.
    assert!(watch.findings().contains(&"producer:throttled".into()));
    let pool = watch.items("groups?thread=pool")[0]["finding"].take();
    assert!(pool["waits_for"].is_null(), "{pool}");
    let sleeps = watch.sleeps("thread=pool");
    assert!(!sleeps.is_empty() && sleeps.iter().all(|wait| wait["may_be_idle"] == true));
}

#[test]
#[ignore = "slow: it watches three services for seconds"]
fn a_slow_back_end_is_not_blamed_on_its_other_client_or_on_whom_its_timer_interrupts() {
    require!(Root, Program("python3"));
    let site = Site::new("bystander");
    let elsewhere = site.parent.child("bystander");
    let (_back, back) = actor(&site, &site.server, "back event_loop 0");
    let _front = actor(&site, &site.client, &format!("front client {back} /slow 0 1"));
    let _bystander = actor(&site, &elsewhere, &format!("bystander client {back} / 10 0"));
    elsewhere.set_quota(20);
    let watch = watch(&site, &[]);
    assert_only_throttled(&watch, &["bystander"], "process=front");
    let sleeps = watch.sleeps("process=front");
    assert!(!sleeps.is_empty());
    assert!(sleeps.iter().all(|wait| path(wait) == "front:sleeping back:sleeping"));
}
