//! Makes a known number of system calls: `calls KIND ARGUMENT...`.
//!
//! It starts at the first line on stdin, or at its end. Then it says on stderr how long it took,
//! and stays until stdin closes.

use std::io::{self, Read};
use std::time::{Duration, Instant};
use std::{env, thread};

fn main() {
    let kind = env::args().nth(1).unwrap();
    let numbers: Vec<i64> = env::args().skip(2).map(|number| number.parse().unwrap()).collect();
    io::stdin().read_line(&mut String::new()).unwrap();
    let start = Instant::now();
    match (&*kind, &numbers[..]) {
        ("advise", &[times]) => (0..times).for_each(advise),
        ("sleep", &[times, micros]) => {
            for index in 0..times {
                advise(index);
                thread::sleep(Duration::from_micros(micros as u64));
            }
        }
        ("flood", []) => flood(),
        ("hold", &[opened, kept]) => hold_eventfds(opened as usize, kept as usize),
        _ => panic!("no such calls: {kind} {numbers:?}"),
    }
    eprintln!("done in {} ns", start.elapsed().as_nanos());
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// `fadvise64`, which nothing else in this process calls: `fd` is 1000 to 1003 in turn, `offset`
/// counts up from 0, and `len` is 3.
fn advise(index: i64) {
    // SAFETY: it takes no pointer, and fails since no such file is open.
    unsafe { libc::posix_fadvise(1000 + (index % 4) as i32, index, 3, libc::POSIX_FADV_NORMAL) };
}

/// Advises until the next line on stdin, and prints how often.
fn flood() {
    let listener = thread::spawn(|| io::stdin().read_line(&mut String::new()));
    println!("{}", (0..i64::MAX).take_while(|_| !listener.is_finished()).map(advise).count());
}

/// The kernel makes one `kmalloc` for each eventfd, and frees it at the close.
fn hold_eventfds(opened: usize, kept: usize) {
    // SAFETY: it takes no pointer.
    let files: Vec<_> = (0..opened).map(|_| unsafe { libc::eventfd(0, 0) }).collect();
    for &file in &files[kept..] {
        // SAFETY: nothing else knows of this file.
        assert_eq!(unsafe { libc::close(file) }, 0);
    }
}
