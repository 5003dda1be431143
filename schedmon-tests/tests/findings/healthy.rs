//! Real services that are well raise no finding and no alert. They need an otherwise quiet machine.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::chown;
use std::process::{Command, Stdio};
use std::thread::available_parallelism;

use nix::sys::signal::Signal;
use schedmon_tests::{Cgroup, Process, eventually, output_of, require, workload};
use tempfile::TempDir;

use crate::Watch;

const NOBODY: u32 = 65534;
const SECONDS: f64 = 6.0;

/// A cgroup for a server and one for its client, and a folder for their files and their socket.
struct Site {
    server: Cgroup,
    client: Cgroup,
    parent: Cgroup,
    folder: TempDir,
}

impl Site {
    fn new(name: &str) -> Self {
        let (parent, folder) = (Cgroup::new(name), TempDir::new().unwrap());
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        Self { server: parent.child("server"), client: parent.child("client"), parent, folder }
    }

    /// A command that runs in `cgroup` from its start, and not as root.
    fn command(&self, cgroup: &Cgroup, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let script = format!(
            r#"echo 0 >"$0" && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@""#
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).arg(cgroup.file("cgroup.procs")).arg(program);
        command.args(arguments.split(' ')).current_dir(&self.folder).stdout(Stdio::null());
        command.env("PGHOST", self.folder.path()).env("PGDATABASE", "postgres").env("LC_ALL", "C");
        command
    }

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

/// A server that gets to clean up after itself.
struct Server(Process);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.signal(Signal::SIGINT);
        self.0.wait();
    }
}

#[test]
#[ignore = "slow: it sets up a database and loads it"]
fn postgresql_under_pgbench() {
    require!(Root, Program("promtool"), Program("pgbench"));
    let versions = fs::read_dir("/usr/lib/postgresql").unwrap();
    let programs = versions.map(|version| version.unwrap().path().join("bin")).max().unwrap();
    let site = Site::new("postgres");
    let run = |cgroup, name: &str, arguments| site.command(cgroup, programs.join(name), arguments);
    output_of(&mut run(&site.server, "initdb", "--no-sync --auth=trust data"));
    let options = format!("-D data -c listen_addresses= -k {}", site.folder.path().display());
    let _server =
        Server(Process::spawn(run(&site.server, "postgres", &options).stderr(Stdio::null())));
    eventually("the database", || {
        run(&site.client, "pg_isready", "--quiet").status().unwrap().success().then_some(())
    });
    output_of(&mut run(&site.client, "pgbench", "--initialize --scale=2"));
    output_of(Command::new("sync").arg("--file-system").arg(site.folder.path()));
    let _client = Process::spawn(&mut run(&site.client, "pgbench", "-n -N -c20 -R900 -T600"));
    site.assert_healthy(2000.0);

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
