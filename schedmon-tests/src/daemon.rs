//! `schedmon serve` on a free loopback port.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use crate::{Process, Scrape, eventually, http, schedmon};

pub struct Daemon {
    pub process: Process,
    /// Such as `http://127.0.0.1:41234`.
    pub url: String,
    /// Its own, unless a flag names another.
    pub socket: PathBuf,
    log: NamedTempFile,
    _folder: TempDir,
}

impl Daemon {
    pub const TOKEN: &str = "a-token-that-only-tests-use";

    pub fn start(flags: &[&str]) -> Self {
        Self::start_with(schedmon().arg("serve").args(flags))
    }

    /// The same with a token, so that [`Self::api`] can ask it.
    pub fn with_api(flags: &[&str]) -> Self {
        let token = NamedTempFile::new().unwrap();
        fs::write(&token, Self::TOKEN).unwrap();
        Self::start_with(
            schedmon().args(["serve", "--web.token-file"]).arg(token.path()).args(flags),
        )
    }

    /// The answer of a route under `/api/v1/`.
    pub fn api(&self, route: &str) -> serde_json::Value {
        let request = http().get(format!("{}/api/v1/{route}", self.url));
        let mut response =
            request.header("Authorization", format!("Bearer {}", Self::TOKEN)).call().unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        assert_eq!(response.status(), 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Runs a command that becomes the daemon, and waits until that is ready.
    pub fn start_with(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        command.env("SCHEDMON_WEB_LISTEN_ADDRESS", "127.0.0.1:0").stderr(log.reopen().unwrap());
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("schedmon.sock");
        let process = Process::spawn(command.env("SCHEDMON_SOCKET", &socket));
        let mut daemon = Self { process, url: String::new(), socket, log, _folder: folder };
        daemon.url = eventually("the daemon to be ready", || {
            let exit = daemon.process.child.try_wait().unwrap();
            let log = daemon.log();
            assert!(exit.is_none(), "the daemon ended: {log}");
            let (_, rest) = log.split_once("serving ")?;
            Some(rest.split_once("/metrics")?.0.to_owned())
        });
        daemon
    }

    /// Its stderr so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Such as `127.0.0.1:41234`.
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// The status and the body.
    pub fn get(&self, route: &str) -> (u16, String) {
        let mut response = http().get(format!("{}{route}", self.url)).call().unwrap();
        let body = response.body_mut().with_config().limit(1 << 30).read_to_string().unwrap();
        (response.status().as_u16(), body)
    }

    pub fn scrape(&self) -> Scrape {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200, "{body}");
        Scrape::parse(&body)
    }

    /// Its resident set in bytes, from its page tables: on Linux 6.1, `VmRSS` lags by megabytes.
    pub fn resident(&self) -> u64 {
        let process = procfs::process::Process::new(self.process.pid() as i32).unwrap();
        process.smaps_rollup().unwrap().memory_map_rollup.0[0].extension.map["Rss"]
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}
