//! The workloads under which the cost of a context switch is measured.

use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use schedmon_tests::{Process, eventually, workload};

use crate::shell::Run;

const CROWD: &str = "10000";
/// A table of slots in which 7 % of the crowd find no place. The daemon's own count is printed.
const SMALL_TABLE: &str = "9400";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    /// Two processes on one CPU that wake each other
    Pipe,
    /// Redis with one client
    Redis,
    /// perf bench sched messaging, with 200 tasks
    Messaging,
    /// 10,000 threads that each sleep a random 100 to 250 ms
    Crowd,
    /// The crowd, with 7 % of its threads in a slot that another has taken
    Collisions,
    /// Redis's requests a second, with no tool and with each
    RedisRate,
}

/// A workload with its server or its threads started.
pub struct Started {
    workload: Workload,
    redis_port: u16,
    _background: Option<Process>,
}

impl Workload {
    pub fn start(self) -> Result<Started> {
        let mut redis_port = 0;
        let background = match self {
            Self::Pipe | Self::Messaging => None,
            Self::Redis | Self::RedisRate => {
                redis_port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
                Some(redis_server(redis_port))
            }
            Self::Crowd | Self::Collisions => Some(crowd()?),
        };
        Ok(Started { workload: self, redis_port, _background: background })
    }

    /// The variables that the daemon gets, which otherwise has its default configuration.
    pub fn daemon_variables(self) -> Option<(&'static str, &'static str)> {
        (self == Self::Collisions).then_some(("SCHEDMON_THREAD_SLOTS", SMALL_TABLE))
    }
}

impl Started {
    /// One round of the work. Each has about 200,000 switches or more, so that what a new daemon does
    /// only once is as small a part of each.
    pub fn run(&self) -> Result<()> {
        match self.workload {
            Workload::Pipe => pipe(),
            Workload::Messaging => messaging(),
            Workload::Redis | Workload::RedisRate => self.requests_per_second().map(drop),
            Workload::Crowd | Workload::Collisions => {
                thread::sleep(Duration::from_secs(4));
                Ok(())
            }
        }
    }

    pub fn requests_per_second(&self) -> Result<f64> {
        let table = Command::new("redis-benchmark")
            .args(["-c", "1", "-t", "get", "-n", "50000", "--csv", "-h", "127.0.0.1", "-p"])
            .arg(self.redis_port.to_string())
            .read()?;
        let rate =
            table.lines().find_map(|line| line.strip_prefix(r#""GET",""#)?.split('"').next());
        Ok(rate.with_context(|| format!("redis-benchmark printed no rate: {table}"))?.parse()?)
    }
}

pub fn pipe() -> Result<()> {
    Command::new("taskset")
        .args(["-c", "1", "perf", "bench", "sched", "pipe", "-l", "100000"])
        .read()
        .map(drop)
}

pub fn messaging() -> Result<()> {
    Command::new("perf")
        .args(["bench", "sched", "messaging", "-g", "5", "-l", "5000"])
        .read()
        .map(drop)
}

/// Debian's server is a link to this tool, in a package that would also start a service.
fn redis_server(port: u16) -> Process {
    let mut command = Command::new("redis-check-rdb");
    command.arg0("redis-server").args(["--save", "", "--bind", "127.0.0.1", "--port"]);
    let server = Process::spawn(command.arg(port.to_string()).stdout(Stdio::null()));
    eventually("Redis to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
    server
}

fn crowd() -> Result<Process> {
    let mut crowd = workload("crowd", &["crowd", CROWD]);
    crowd.go();
    ensure!(crowd.read_line() == "done", "the crowd did not start");
    Ok(crowd)
}
