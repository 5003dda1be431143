//! Real services that are well raise no finding and no alert. They need an otherwise quiet machine.

use std::fs;
use std::process::{Command, Stdio};
use std::thread::available_parallelism;

use schedmon_tests::{Process, eventually, output_of, require, schedmon, workload};

use crate::Watch;
use crate::site::Site;

const SECONDS: f64 = 6.0;

impl Site {
    /// `wakeups` is the least that the server must have had in a second, to show that it worked.
    fn assert_healthy(&self, wakeups: f64) {
        let watch = Watch::start(&self.parent, &[]);
        watch.until(SECONDS);
        let server = watch.items(&format!("groups?cgroup={}", self.server.path));
        let waits: f64 = server.iter().map(|it| it["runqueue"]["count"].as_f64().unwrap()).sum();
        assert!(waits >= wakeups * SECONDS, "the server ran only {waits} times");
        assert_eq!(watch.findings(), [""; 0]);
        watch.assert_alerts(&[]);
    }
}

#[test]
#[ignore = "slow: it sets up a database and loads it"]
fn postgresql_under_pgbench() {
    require!(Root, Program("promtool"), Program("pgbench"));
    let site = Site::new("postgres");
    let _server = site.postgresql(2, "-c listen_addresses=");
    output_of(Command::new("sync").arg("--file-system").arg(site.folder.path()));
    let _client =
        Process::spawn(&mut site.command(&site.client, "pgbench", "-n -N -c20 -R900 -T600"));
    site.assert_healthy(2000.0);

    // Its waits fit a ticket, and tell its processes apart. Those for a client's next query are idle.
    let [all, busy] = ["", " --no-idle"].map(|more| {
        let flags = format!("task-state -S --than 10ms --summary --duration 1{more} --cgroups");
        output_of(schedmon().args(flags.split(' ')).arg(&site.server.path))
    });
    assert!(all.lines().count() < 150 && all.contains(": postgres: checkpointer, "), "{all}");
    assert!(all.contains("pq_getbyte") && !busy.contains("pq_getbyte"), "{all}{busy}");

    // Batch work that takes every spare cycle leaves it as healthy as it was.
    let batch = site.parent.child("batch");
    fs::write(batch.file("cpu.idle"), "1").unwrap();
    let soak = |_| {
        let mut spinner = workload("batch", &["spin"]);
        batch.add(spinner.pid());
        spinner.go();
        spinner
    };
    let _spinners: Vec<_> = (0..available_parallelism().unwrap().get()).map(soak).collect();
    site.assert_healthy(2000.0);
}

#[test]
#[ignore = "slow: it loads a server for seconds"]
fn redis_with_a_client_that_never_pauses() {
    require!(Root, Program("promtool"), Program("redis-server"), Program("redis-benchmark"));
    let site = Site::new("redis");
    let options = "--port 0 --unixsocket socket --save";
    let _server = Process::spawn(site.command(&site.server, "redis-server", options).arg(""));
    eventually("the socket", || site.folder.path().join("socket").exists().then_some(()));
    let load = "-s socket -c 1 -t get,set -q -l";
    let _client = Process::spawn(&mut site.command(&site.client, "redis-benchmark", load));
    site.assert_healthy(2000.0);
}

#[test]
#[ignore = "slow: it starts a JVM and watches it for seconds"]
fn an_idle_jvm() {
    const SOURCE: &str = r#"class Idle {
        public static void main(String[] arguments) throws Exception {
            var timers = java.util.concurrent.Executors.newScheduledThreadPool(4);
            for (int timer = 0; timer < 4; timer++) {
                timers.scheduleAtFixedRate(() -> {}, 0, 50, java.util.concurrent.TimeUnit.MILLISECONDS);
            }
            Thread.sleep(1000);
            System.out.println("ready");
        }
    }"#;
    require!(Root, Program("promtool"), Program("java"));
    let site = Site::new("jvm");
    fs::write(site.folder.path().join("Idle.java"), SOURCE).unwrap();
    let mut java = site.command(&site.server, "java", "-XX:-UsePerfData Idle.java");
    let mut server = Process::spawn(java.stdout(Stdio::piped()));
    assert_eq!(server.read_line(), "ready");
    site.assert_healthy(20.0);
}
