//! A place to run a real service and its client.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::chown;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use schedmon_tests::{Cgroup, Process, eventually, output_of};
use tempfile::TempDir;

pub const NOBODY: u32 = 65534;

/// A cgroup for a server and one for its client, and a folder for their files and their socket.
pub struct Site {
    pub server: Cgroup,
    pub client: Cgroup,
    pub parent: Cgroup,
    pub folder: TempDir,
}

impl Site {
    pub fn new(name: &str) -> Self {
        let (parent, folder) = (Cgroup::new(name), TempDir::new().unwrap());
        chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        Self { server: parent.child("server"), client: parent.child("client"), parent, folder }
    }

    /// A command that runs in `cgroup` from its start, and not as root.
    pub fn command(&self, cgroup: &Cgroup, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let script = format!(
            r#"echo 0 >"$0" && exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@""#
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).arg(cgroup.file("cgroup.procs")).arg(program);
        command.args(arguments.split(' ')).current_dir(&self.folder).stdout(Stdio::null());
        command.env("PGHOST", self.folder.path()).env("PGDATABASE", "postgres").env("LC_ALL", "C");
        command
    }

    /// Starts a database that has pgbench's tables at this scale.
    pub fn postgresql(&self, scale: u32, options: &str) -> Server {
        let versions = fs::read_dir("/usr/lib/postgresql").unwrap();
        let programs = versions.map(|version| version.unwrap().path().join("bin")).max().unwrap();
        let run =
            |cgroup, name, arguments: &str| self.command(cgroup, programs.join(name), arguments);
        output_of(&mut run(&self.server, "initdb", "--no-sync --auth=trust data"));
        let options = format!("-D data {options} -k {}", self.folder.path().display());
        let server =
            Server(Process::spawn(run(&self.server, "postgres", &options).stderr(Stdio::null())));
        eventually("the database", || {
            run(&self.client, "pg_isready", "--quiet").status().unwrap().success().then_some(())
        });
        output_of(&mut run(&self.client, "pgbench", &format!("--initialize --scale={scale}")));
        server
    }
}

/// A server that gets to clean up after itself.
pub struct Server(pub Process);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.signal(Signal::SIGINT);
        self.0.wait();
    }
}
