//! What the daemon costs per disk request, beside `biolatency`.
//!
//! One thread reads a loop device block by block, so each request also ends a wait in D. Dividing that
//! wait counts too. A request wakes the device's worker and then the reader, so that cost is what its
//! wakeups take beyond those of a round trip through two pipes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;
use schedmon_tests::{Daemon, LoopDevice};

use super::per_switch::{Meter, start_attached};
use super::{Args, median};

const BLOCK: usize = 4096;
const REQUESTS: u32 = 50_000;

pub fn run(args: &Args) -> Result<()> {
    let (meter, device) = (Meter::start()?, LoopDevice::new(1));
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(&device.path)?;
    let (mut block, mut wakeup, mut theirs) = (Vec::new(), Vec::new(), Vec::new());
    let per_request = |nanos: f64| nanos / f64::from(REQUESTS);
    for _ in 0..args.rounds {
        let daemon = Daemon::start(&[]);
        let cost = |work: &dyn Fn() -> Result<()>| {
            let (programs, _) = meter.measure_each(daemon.process.pid(), work)?;
            let of =
                |start| programs.iter().filter(|it| it.0.starts_with(start)).map(|it| it.1).sum();
            anyhow::Ok(["block_", "sched_wakeup"].map(|start| per_request(of(start))))
        };
        let [in_block_layer, in_wakeups] = cost(&|| read(&file, REQUESTS))?;
        let [_, in_plain_wakeups] = cost(&round_trips)?;
        drop(daemon);
        println!(
            "  {in_block_layer:.0} ns; wakeups {in_wakeups:.0} ns, plain ones {in_plain_wakeups:.0} ns"
        );
        block.push(in_block_layer);
        wakeup.push((in_wakeups - in_plain_wakeups).max(0.0));

        // It shows that it is attached only when there are requests.
        let is_attached = AtomicBool::new(false);
        let peer = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_attached.load(Ordering::Relaxed) {
                    read(&file, 1).unwrap();
                }
            });
            let peer = start_attached(&mut Command::new("biolatency"));
            is_attached.store(true, Ordering::Relaxed);
            peer
        });
        theirs.push(per_request(meter.measure(peer.pid(), || read(&file, REQUESTS))?.0));
    }
    let [block, wakeup, theirs] = [block, wakeup, theirs].map(median);
    println!("biolatency: {theirs:.0} ns per request");
    println!(
        "schedmon: {block:.0} ns in the block layer + {wakeup:.0} ns more in wakeups, {:.2} x biolatency \
         (limit 0.5)",
        (block + wakeup) / theirs
    );
    Ok(())
}

fn round_trips() -> Result<()> {
    let ((mut ping, mut to_ping), (mut pong, mut to_pong)) = (io::pipe()?, io::pipe()?);
    thread::spawn(move || {
        while ping.read_exact(&mut [0]).and_then(|()| to_pong.write_all(&[0])).is_ok() {}
    });
    (0..REQUESTS)
        .try_for_each(|_| Ok(to_ping.write_all(&[0]).and_then(|()| pong.read_exact(&mut [0]))?))
}

fn read(file: &File, times: u32) -> Result<()> {
    let mut buffer = vec![0; 2 * BLOCK];
    let start = buffer.as_ptr().align_offset(BLOCK);
    (0..times).try_for_each(|_| Ok(file.read_exact_at(&mut buffer[start..][..BLOCK], 0)?))
}
