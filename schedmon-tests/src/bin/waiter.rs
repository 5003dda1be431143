//! Waits whose lengths, stacks and wakers are known.
//!
//! `waiter NAME MODE COUNT MILLISECONDS` takes the task name, prints `ready`, and starts at a line
//! on stdin. It prints the seconds that each wait took by its own clock, then `done`, and waits
//! for stdin to close. With `now` as a fifth argument it neither waits to start nor to end.

use std::ffi::CString;
use std::hint::black_box;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sched::{CloneFlags, clone};
use nix::sys::prctl::set_name;
use nix::sys::wait::waitpid;

fn main() {
    let mut arguments = env::args_os().skip(1);
    set_name(&CString::new(arguments.next().unwrap().into_vec()).unwrap()).unwrap();
    let arguments: Vec<_> = arguments.map(|word| word.into_string().unwrap()).collect();
    let (mode, count) = (arguments[0].as_str(), arguments[1].parse().unwrap());
    let length = Duration::from_millis(arguments[2].parse().unwrap());
    let led = arguments.len() < 4;
    if led {
        println!("ready");
        await_a_line();
    }
    let seconds: Vec<f64> = match mode {
        "nap" => (0..count).map(|_| nap_between_blinks(length)).collect(),
        "pipe" => read_from_a_new_thread(count, length),
        "block" => (0..count).map(|_| timed(|| block_on_a_child(length))).collect(),
        _ => panic!("unknown mode {mode}"),
    };
    if led {
        for taken in seconds {
            println!("{taken}");
        }
        println!("done");
        await_a_line();
    }
}

fn timed(wait: impl FnOnce()) -> f64 {
    let start = Instant::now();
    wait();
    start.elapsed().as_secs_f64()
}

#[inline(never)]
fn await_a_line() {
    io::stdin().read_line(&mut String::new()).unwrap();
}

/// The blink is a wait far below any threshold.
fn nap_between_blinks(length: Duration) -> f64 {
    thread::sleep(Duration::from_micros(500));
    timed(|| take_a_nap(length))
}

/// Calls libc itself, so that following frame pointers would miss it.
#[inline(never)]
fn take_a_nap(length: Duration) {
    // SAFETY: it takes no pointer.
    black_box(unsafe { libc::usleep(length.as_micros() as u32) });
}

fn read_from_a_new_thread(count: usize, length: Duration) -> Vec<f64> {
    let (mut reader, mut writer) = io::pipe().unwrap();
    let feed = move || {
        for _ in 0..count {
            thread::sleep(length);
            feed_the_pipe(&mut writer);
        }
    };
    thread::Builder::new().name("feeder".into()).spawn(feed).unwrap();
    (0..count).map(|_| timed(|| await_the_pipe(&mut reader))).collect()
}

#[inline(never)]
fn feed_the_pipe(pipe: &mut PipeWriter) {
    pipe.write_all(&[0]).unwrap();
}

#[inline(never)]
fn await_the_pipe(pipe: &mut PipeReader) {
    pipe.read_exact(&mut [0]).unwrap();
}

/// A parent waits for a `vfork` child in D, and can still be killed.
#[inline(never)]
fn block_on_a_child(length: Duration) {
    let nap = Box::new(|| {
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL).unwrap();
        thread::sleep(length);
        0
    });
    let mut stack = vec![0; 1 << 16];
    // SAFETY: the child has a copy of this single-threaded process, and a stack to spare.
    let child = unsafe { clone(nap, &mut stack, CloneFlags::CLONE_VFORK, Some(libc::SIGCHLD)) };
    waitpid(child.unwrap(), None).unwrap();
}
