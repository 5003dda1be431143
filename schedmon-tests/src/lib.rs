//! What the test suites and the benchmarks share: workloads, witnesses and machines to run on.
//!
//! Everything here panics when it fails, as a test should, and cleans up when it is dropped.

mod browser;
mod cgroup;
mod daemon;
pub mod deploy;
mod disk;
mod memory;
mod need;
mod process;
mod prometheus;
mod scrape;
pub mod vm;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use browser::Browser;
pub use cgroup::{Cgroup, Cpuset};
pub use daemon::Daemon;
pub use disk::{FileSystem, LoopDevice};
pub use memory::MemoryCgroup;
pub use need::{Need, find_program};
pub use process::{Process, Schedstat, output_of, pin_to, pressure, workload};
pub use prometheus::Prometheus;
pub use scrape::{STATES, Sample, Scrape};

/// One of this workspace's binaries, from the same build as the running test or benchmark.
pub fn binary(name: &str) -> PathBuf {
    let me = env::current_exe().unwrap();
    let mut near = me.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    near.find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not built; run `cargo xtask test`"))
}

/// Names another build for [`schedmon`] to run.
pub const BINARY_VARIABLE: &str = "SCHEDMON_TEST_BINARY";

/// The binary under test.
pub fn schedmon() -> Command {
    Command::new(env::var_os(BINARY_VARIABLE).map_or_else(|| binary("schedmon"), PathBuf::from))
}

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where downloaded tools and kernels are kept between runs.
pub fn cache() -> PathBuf {
    env::var_os("SCHEDMON_CACHE")
        .map_or_else(|| env::home_dir().unwrap().join(".cache/schedmon"), PathBuf::from)
}

/// Go 1.26 moved the table of a program's functions, so tests build with one from either side.
pub const GO_VERSIONS: [&str; 2] = ["1.22", "1.26"];

/// Where that version of Go is installed.
pub fn go(version: &str) -> PathBuf {
    cache().join(format!("go-{version}"))
}

/// Asks until `probe` gives a value, and panics with `what` after a minute, or after five in a
/// guest, where one start of the daemon can take 30 s.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(if vm::is_guest() { 5 } else { 1 });
    let mut pause = Duration::from_micros(200);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(10));
    }
}

/// Asserts that `measured` is within `share` (0.01 is 1 %) of `witness`, and prints both.
#[track_caller]
pub fn assert_within(what: &str, measured: f64, witness: f64, share: f64) {
    let off = measured / witness - 1.0;
    let verdict = format!("{what}: {measured:.6} against {witness:.6} ({:+.3} %)", off * 100.0);
    println!("{verdict}");
    assert!(off.abs() <= share, "{verdict}, where {} % is allowed", share * 100.0);
}

/// An HTTP client for loopback that ignores proxies and takes any status as an answer.
pub fn http() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_global(Some(Duration::from_mins(1))).build().into()
}
