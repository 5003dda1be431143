//! Workloads that press on memory or on softirqs: `pressure NAME KIND ARGUMENT...`.
//!
//! It starts, waits and ends as `workload` does.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::UdpSocket;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};
use std::{env, hint};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap};
use nix::sys::prctl;
use nix::sys::signal::Signal;

const PAGE: usize = 4096;
const LONGEST_FLOOD: Duration = Duration::from_secs(30);

fn main() {
    prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    prctl::set_name(&CString::new(arguments[0]).unwrap()).unwrap();
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
    let number = |text: &str| text.parse::<usize>().unwrap();
    match arguments[1..] {
        ["read", passes, path] => (0..number(passes)).for_each(|_| read(path)),
        ["touch-file", touches, path] => touch_file(number(touches), path),
        ["touch-memory", passes, mebibytes] => touch_memory(number(passes), number(mebibytes)),
        ["flood", cpu_mask, pause] => flood(cpu_mask, Duration::from_micros(number(pause) as u64)),
        _ => panic!("no such workload: {arguments:?}"),
    }
    println!("done");
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn read(path: &str) {
    let (mut file, mut buffer) = (File::open(path).unwrap(), vec![0; 16 * PAGE]);
    while file.read(&mut buffer).unwrap() > 0 {}
}

/// Faults pages in one at a time, in an order that visits all of them before any comes again.
fn touch_file(touches: usize, path: &str) {
    let file = File::open(path).unwrap();
    let length = NonZeroUsize::new(file.metadata().unwrap().len() as usize).unwrap();
    // SAFETY: it makes a new mapping, of a file that nobody changes, and reads within it.
    unsafe {
        let start =
            mmap(None, length, ProtFlags::PROT_READ, MapFlags::MAP_SHARED, file, 0).unwrap();
        madvise(start, length.get(), MmapAdvise::MADV_RANDOM).unwrap();
        for touch in 0..touches {
            start.cast::<u8>().add(touch * 7919 * PAGE % length).read_volatile();
        }
    }
}

fn touch_memory(passes: usize, mebibytes: usize) {
    let mut memory = vec![0_u8; mebibytes << 20];
    for _ in 0..passes {
        memory.iter_mut().step_by(PAGE).for_each(|byte| *byte = byte.wrapping_add(1));
        hint::black_box(&mut memory);
    }
}

/// Sends datagrams to itself, in a network namespace of its own. The CPUs in the mask take them in,
/// or with a mask of 0 the sender's does.
fn flood(cpu_mask: &str, pause: Duration) {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
    let none = None::<&str>;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none).unwrap();
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), none).unwrap();
    fs::write("/sys/class/net/lo/flags", (libc::IFF_UP | libc::IFF_LOOPBACK).to_string()).unwrap();
    fs::write("/sys/class/net/lo/queues/rx-0/rps_cpus", cpu_mask).unwrap();

    let [receiver, sender] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    // Each send becomes several datagrams on arrival, so that most of the work is the softirq's.
    let size: libc::c_int = 8;
    // SAFETY: the option's value is an `int`.
    let failed = unsafe {
        let value = (&raw const size).cast();
        libc::setsockopt(sender.as_raw_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, value, 4)
    };
    assert_eq!(failed, 0);
    let start = Instant::now();
    while start.elapsed() < LONGEST_FLOOD {
        sender.send(&[0; 64]).unwrap();
        let sent = Instant::now();
        while sent.elapsed() < pause {}
    }
}
