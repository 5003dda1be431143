//! Twenty minutes under stress-ng. Memory should stay flat, in user space and in the kernel.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use procfs::Current;
use schedmon_tests::{Daemon, Process};

use super::Args;
use super::scale::map_memory;

pub fn run(args: &Args) -> Result<()> {
    let minutes = args.minutes.unwrap_or(20);
    let daemon = Daemon::start(&[]);
    let mut stress = Process::spawn(
        Command::new("stress-ng")
            .args(["--quiet", "--timeout", &format!("{minutes}m"), "--pthread-max", "200"])
            .args([
                "--fork",
                "1",
                "--pthread",
                "1",
                "--switch",
                "1",
                "--yield",
                "1",
                "--zombie",
                "1",
                "--zombie-max",
                "200",
            ])
            .process_group(0),
    );
    println!("minute  resident MB  maps MB  machine's unreclaimable slab MB  threads  lost events");
    for quarter in 1..=4 * minutes {
        thread::sleep(Duration::from_secs(15));
        let scrape = daemon.scrape();
        if quarter % 8 == 0 {
            let slab = procfs::Meminfo::current()?.s_unreclaim.unwrap_or(0);
            let [resident, maps, slab] =
                [daemon.resident(), map_memory(&daemon)?, slab].map(|bytes| bytes as f64 / 1e6);
            let [threads, lost] = ["schedmon_threads", "schedmon_lost_events_total"]
                .map(|name| scrape.sum(name, &[]));
            println!(
                "{:6}  {resident:11.1}  {maps:7.1}  {slab:31.1}  {threads:7}  {lost:11}",
                quarter / 4
            );
        }
    }
    anyhow::ensure!(stress.wait().success(), "stress-ng failed");
    Ok(())
}
