//! Workloads whose answers are known: `workload NAME KIND ARGUMENT...`.
//!
//! It takes NAME as its task name, prints `ready`, and waits for a line on stdin. Then it does its
//! work, prints `done` and sleeps until stdin closes, so that its counters can be read.

use std::ffi::CString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use nix::sched::{CloneFlags, clone, sched_yield};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork};

fn main() {
    prctl::set_pdeathsig(Signal::SIGKILL).unwrap();
    let mut arguments = env::args_os().skip(1);
    prctl::set_name(&CString::new(arguments.next().unwrap().into_vec()).unwrap()).unwrap();
    let arguments: Vec<String> =
        arguments.map(|argument| argument.into_string().unwrap()).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
    match arguments[..] {
        ["spin"] => loop {
            hint::spin_loop();
        },
        ["sleep", times, micros] => repeat(times, || thread::sleep(duration(micros))),
        ["yield", times] => repeat(times, || sched_yield().unwrap()),
        ["duty", busy, idle] => loop {
            spin(duration(busy));
            thread::sleep(duration(idle));
        },
        ["bursts", count, busy, idle] => bursts(count, duration(busy), duration(idle)),
        ["ping-pong", times] => ping_pong(times),
        ["direct-read", times, path] => direct_read(times, path),
        ["direct-write", kibibytes, pause, path] => direct_write(kibibytes, duration(pause), path),
        ["fsync", pause, path] => append_and_sync(duration(pause), path),
        ["dirty", kibibytes, path] => {
            std::fs::write(path, vec![1; kibibytes.parse::<usize>().unwrap() << 10]).unwrap();
        }
        ["vfork", micros] => vfork(duration(micros)),
        ["threads", count, times, micros] => threads(count, times, duration(micros)),
        ["crowd", count] => crowd(count.parse().unwrap()),
        ["fork", times] => repeat(times, || fork_and_reap(|| {})),
        ["fork", times, name] => {
            let name = CString::new(name).unwrap();
            repeat(times, || fork_and_reap(|| prctl::set_name(&name).unwrap()));
        }
        ["fork-renamed", times] => {
            for index in 0..times.parse::<u64>().unwrap() {
                let name = CString::new(format!("n{index}")).unwrap();
                fork_and_reap(|| prctl::set_name(&name).unwrap());
            }
        }
        ["hop", times, there, back, busy] => repeat(times, || {
            std::fs::write(there, "0").unwrap();
            burn(duration(busy));
            std::fs::write(back, "0").unwrap();
            thread::sleep(Duration::from_millis(200));
        }),
        ["alias", name, busy] => {
            let own = prctl::get_name().unwrap();
            prctl::set_name(&CString::new(name).unwrap()).unwrap();
            burn(duration(busy));
            prctl::set_name(&own).unwrap();
        }
        ["spin-threads", count] => repeat(count, || drop(thread::spawn(|| spin(Duration::MAX)))),
        ["parked", count] => parked(count),
        ["relay", times, cpu] => relay(times, cpu.parse().unwrap()),
        ["exec-from-thread", program, ref rest @ ..] => {
            // The thread takes over the leader's tid.
            let mut command = Command::new(program);
            command.args(rest);
            panic!("{}", thread::spawn(move || command.exec()).join().unwrap());
        }
        _ => panic!("no such workload: {arguments:?}"),
    }
    println!("done");
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

fn duration(micros: &str) -> Duration {
    Duration::from_micros(micros.parse().unwrap())
}

fn repeat(times: &str, mut work: impl FnMut()) {
    for _ in 0..times.parse::<u64>().unwrap() {
        work();
    }
}

fn spin(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

/// Uses this much CPU time, however long that takes.
fn burn(length: Duration) {
    let used = || Duration::from(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let end = used() + length;
    while used() < end {}
}

/// Starts threads that sleep at once. At the next line of input, each is woken once, in turn.
fn parked(count: &str) {
    let mut threads = Vec::new();
    repeat(count, || {
        let builder = thread::Builder::new().stack_size(64 << 10);
        threads.push(builder.spawn(|| std::iter::repeat_with(thread::park).count()).unwrap());
    });
    println!("parked");
    io::stdin().read_line(&mut String::new()).unwrap();
    for parked in threads {
        parked.thread().unpark();
        spin(Duration::from_micros(60));
    }
}

/// A timer wakes the main thread, which wakes a thread named `relayed` on `cpu` through a pipe.
fn relay(times: &str, cpu: usize) {
    let (mut from, mut to) = io::pipe().unwrap();
    thread::scope(|scope| {
        let receiver =
            thread::Builder::new().name("relayed".into()).spawn_scoped(scope, move || {
                schedmon_tests::pin_to(0, cpu);
                while from.read(&mut [0]).unwrap() > 0 {}
            });
        receiver.unwrap();
        repeat(times, || {
            thread::sleep(Duration::from_millis(3));
            to.write_all(&[0]).unwrap();
        });
        drop(to);
    });
}

/// Threads that each use `busy` of CPU time, however long that takes, and then rest together.
fn bursts(count: &str, busy: Duration, idle: Duration) {
    let barrier = Barrier::new(count.parse().unwrap());
    let life = || loop {
        burn(busy);
        barrier.wait();
        thread::sleep(idle);
    };
    thread::scope(|scope| repeat(count, || drop(scope.spawn::<_, ()>(life))));
}

/// Two threads that wake each other through pipes.
fn ping_pong(times: &str) {
    let ((mut ping, mut to_ping), (mut pong, mut to_pong)) =
        (io::pipe().unwrap(), io::pipe().unwrap());
    let (mut ours, mut theirs) = ([0], [0]);
    thread::scope(|scope| {
        scope.spawn(|| {
            repeat(times, || {
                ping.read_exact(&mut theirs).and_then(|()| to_pong.write_all(&theirs)).unwrap();
            });
        });
        repeat(times, || {
            to_ping.write_all(&ours).and_then(|()| pong.read_exact(&mut ours)).unwrap();
        });
    });
}

fn direct_read(times: &str, path: &str) {
    const BLOCK: usize = 4096;
    let file = File::options().read(true).custom_flags(libc::O_DIRECT).open(path).unwrap();
    let mut buffer = vec![0; 65 * BLOCK];
    let start = buffer.as_ptr().align_offset(BLOCK);
    repeat(times, || file.read_exact_at(&mut buffer[start..][..64 * BLOCK], 0).unwrap());
}

/// Writes the start of a file over and over, past the page cache.
fn direct_write(kibibytes: &str, pause: Duration, path: &str) -> ! {
    let size = kibibytes.parse::<usize>().unwrap() << 10;
    let mut options = File::options();
    let file = options.write(true).create(true).custom_flags(libc::O_DIRECT).open(path).unwrap();
    let buffer = vec![1; size + 4096];
    let start = buffer.as_ptr().align_offset(4096);
    loop {
        file.write_all_at(&buffer[start..][..size], 0).unwrap();
        thread::sleep(pause);
    }
}

/// Like a database's log. The file grows, so each sync waits for the journal too.
fn append_and_sync(pause: Duration, path: &str) -> ! {
    let mut file = File::create(path).unwrap();
    loop {
        file.write_all(&[1; 64]).and_then(|()| file.sync_all()).unwrap();
        thread::sleep(pause);
    }
}

/// The parent of a `vfork` waits in D, with no I/O, until the child exits.
fn vfork(length: Duration) {
    let child = Box::new(|| {
        let _ = prctl::set_pdeathsig(Signal::SIGKILL);
        let _ = prctl::set_name(c"vfork-child");
        thread::sleep(length);
        0
    });
    // SAFETY: this process has one thread, and the child gets a copy of its memory.
    let child = unsafe {
        clone(child, &mut vec![0; 1 << 18], CloneFlags::CLONE_VFORK, Some(libc::SIGCHLD))
    };
    waitpid(child.unwrap(), None).unwrap();
}

/// Threads named `worker` that each sleep `times` times and exit.
fn threads(count: &str, times: &str, length: Duration) {
    thread::scope(|scope| {
        repeat(count, || {
            let worker = thread::Builder::new().name("worker".into()).stack_size(64 << 10);
            worker.spawn_scoped(scope, || repeat(times, || thread::sleep(length))).unwrap();
        });
    });
}

/// Threads that each sleep a random 100 to 250 ms, for ever.
fn crowd(count: usize) {
    // They start together, or on a slow machine the first would hold up the making of the rest.
    let all_made = Arc::new(Barrier::new(count + 1));
    for _ in 0..count {
        let all_made = Arc::clone(&all_made);
        let life = move || {
            all_made.wait();
            let random = RandomState::new();
            for turn in 0..u64::MAX {
                thread::sleep(Duration::from_micros(100_000 + random.hash_one(turn) % 150_000));
            }
        };
        thread::Builder::new().name("worker".into()).stack_size(64 << 10).spawn(life).unwrap();
    }
    all_made.wait();
}

fn fork_and_reap(in_child: impl FnOnce()) {
    // SAFETY: this process has one thread.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => drop(waitpid(child, None).unwrap()),
        ForkResult::Child => {
            in_child();
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(0) }
        }
    }
}
