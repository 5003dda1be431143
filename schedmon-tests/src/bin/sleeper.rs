//! Threads that sleep for a known reason. Each is named after what it does.
//!
//! - `sleeper still` puts a thread into each kind of sleep, for good.
//! - `sleeper disk PATH` reads, syncs and faults on a file or a disk of at least 1 MiB.
//!
//! It prints `ready`, starts at a line on stdin, prints `done`, and ends when stdin closes.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, mem, thread};

use libc::c_long;
use nix::sched::{CloneFlags, clone};
use nix::sys::prctl::{set_name, set_pdeathsig};

const PAGE: c_long = 4096;
const HOUR: Duration = Duration::from_hours(1);

fn main() {
    let arguments: Vec<_> = env::args().collect();
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();
    match &arguments[1..] {
        [mode] if mode == "still" => {
            by_call();
            by_descriptor();
            in_the_kernel();
        }
        [mode, path] if mode == "disk" => on_disk(path),
        _ => panic!("unknown arguments {arguments:?}"),
    }
    println!("done");
    io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// The name comes last, so that the thread's start is no part of its time.
fn start<T>(
    name: &'static str,
    work: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<()> {
    thread::spawn(move || {
        rename(name);
        work();
        rename("over");
    })
}

fn rename(name: &str) {
    set_name(&CString::new(format!("z-{name}")).unwrap()).unwrap();
}

#[track_caller]
fn call(number: c_long, arguments: &[c_long]) -> c_long {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: every address that this file passes is of memory that outlives the call.
    let result = unsafe { libc::syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) };
    let error = io::Error::last_os_error();
    assert!(result >= 0 || error.kind() == io::ErrorKind::Interrupted, "call {number}: {error}");
    result
}

fn forever(number: c_long, arguments: &[c_long]) {
    loop {
        call(number, arguments);
    }
}

/// The address of a copy that is never freed.
fn address<T>(value: T) -> c_long {
    Box::into_raw(Box::new(value)) as c_long
}

fn map(pages: c_long, flags: i32, file: c_long) -> c_long {
    let protection = (libc::PROT_READ | libc::PROT_WRITE).into();
    call(libc::SYS_mmap, &[0, pages * PAGE, protection, flags.into(), file])
}

fn touch(address: c_long) {
    // SAFETY: the caller has mapped it.
    unsafe { (address as *const u8).read_volatile() };
}

fn by_call() {
    start("futex", || forever(libc::SYS_futex, &[address(0), libc::FUTEX_WAIT.into()]));
    // These three have a timeout, so after a stop they go on as `restart_syscall`.
    start("timed-futex", || thread::park_timeout(HOUR));
    start("nanosleep", || thread::sleep(HOUR));
    // SAFETY: it is given one entry, which it ignores.
    start("poll", || unsafe {
        libc::poll(&mut libc::pollfd { fd: -1, events: 0, revents: 0 }, 1, 3_600_000)
    });
    start("select", || forever(libc::SYS_pselect6, &[]));
    let epoll = call(libc::SYS_epoll_create1, &[]);
    start("epoll", move || forever(libc::SYS_epoll_pwait, &[epoll, address([0_u64; 2]), 1, -1]));
    let ring = call(libc::SYS_io_uring_setup, &[1, address([0_u64; 15])]);
    start("uring", move || forever(libc::SYS_io_uring_enter, &[ring, 0, 1, 1]));
    start("signal", || forever(libc::SYS_rt_sigsuspend, &[address(0_u64), 8]));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    start("accept", move || listener.accept());

    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    mem::forget(child.stdin.take());
    start("wait", move || child.wait());

    let held = tempfile::NamedTempFile::new().unwrap();
    let wanted = held.reopen().unwrap();
    held.as_file().lock().unwrap();
    mem::forget(held.into_file());
    start("flock", move || wanted.lock());
}

/// Descriptors on which a `read` waits for good.
fn silent_pipe() -> c_long {
    mem::ManuallyDrop::new(io::pipe().unwrap()).0.as_raw_fd().into()
}

fn silent_socket() -> c_long {
    mem::ManuallyDrop::new(UnixStream::pair().unwrap()).0.as_raw_fd().into()
}

fn read(descriptor: c_long) {
    forever(libc::SYS_read, &[descriptor, address(0_u64), 8]);
}

fn by_descriptor() {
    for (name, descriptor) in [
        ("read-pipe", silent_pipe()),
        ("read-socket", silent_socket()),
        ("timerfd", call(libc::SYS_timerfd_create, &[libc::CLOCK_MONOTONIC.into()])),
        ("eventfd", call(libc::SYS_eventfd2, &[])),
    ] {
        start(name, move || read(descriptor));
    }
    let (reader, mut writer) = io::pipe().unwrap();
    start("write-pipe", move || (writer.write_all(&vec![0; 2 << 20]), reader));

    // One descriptor is a pipe with brief sleeps, and the next moment a socket with a long one.
    let ((mut pings, mut ping), (mut pongs, mut pong)) = (io::pipe().unwrap(), io::pipe().unwrap());
    thread::spawn(move || {
        while pings.read_exact(&mut [0]).is_ok() {
            pong.write_all(&[0]).unwrap();
        }
    });
    let socket = silent_socket();
    thread::spawn(move || {
        for _ in 0..200 {
            ping.write_all(&[0]).unwrap();
            pongs.read_exact(&mut [0]).unwrap();
        }
        let descriptor = pongs.as_raw_fd().into();
        call(libc::SYS_dup3, &[socket, descriptor]);
        rename("reused");
        read(descriptor);
    });

    #[cfg(target_arch = "x86_64")]
    for (name, descriptor) in [("32-pipe", silent_pipe()), ("32-socket", silent_socket())] {
        start(name, move || read_as_32_bit(descriptor));
    }
}

/// Call 3 is `read` for i386, and `close` for x86-64, whose first argument is elsewhere too.
#[cfg(target_arch = "x86_64")]
fn read_as_32_bit(descriptor: c_long) {
    let buffer = map(1, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT, -1);
    // SAFETY: it writes one byte to the buffer, and `rbx` is put back.
    unsafe {
        std::arch::asm!(
            "xchg rbx, {0}", "int 0x80", "xchg rbx, {0}",
            inout(reg) descriptor => _, inout("rax") 3 => _, in("rcx") buffer, in("rdx") 1,
            in("rdi") -1, out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
}

fn in_the_kernel() {
    // A `userfaultfd` that nobody serves holds up whoever touches these pages.
    const UFFDIO_API: c_long = 0xc018_aa3f;
    const UFFDIO_REGISTER: c_long = 0xc020_aa00;
    let pages = map(2, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
    let faults = call(libc::SYS_userfaultfd, &[libc::O_CLOEXEC.into()]);
    call(libc::SYS_ioctl, &[faults, UFFDIO_API, address([0xaa_u64, 0, 0])]);
    call(libc::SYS_ioctl, &[faults, UFFDIO_REGISTER, address([pages, 2 * PAGE, 1, 0])]);

    // The first writer is held up while it has the file's lock.
    let file = call(libc::SYS_memfd_create, &[c"locked".as_ptr() as c_long]);
    start("lock-holder", move || call(libc::SYS_pwrite64, &[file, pages, 1]));
    call(libc::SYS_read, &[faults, address([0_u64; 4]), 32]);
    start("inode-lock", move || call(libc::SYS_pwrite64, &[file, address(0), 1]));
    start("fault", move || touch(pages + PAGE));

    start("vfork", || {
        let nap = Box::new(|| {
            set_name(c"vforked").unwrap();
            set_pdeathsig(nix::sys::signal::SIGKILL).unwrap();
            thread::sleep(HOUR);
            0
        });
        let mut stack = vec![0; 1 << 16];
        let flags = CloneFlags::CLONE_VFORK | CloneFlags::CLONE_VM | CloneFlags::CLONE_FILES;
        // SAFETY: the child only makes system calls, on a stack that outlives it.
        unsafe { clone(nap, &mut stack, flags, Some(libc::SIGCHLD)) }.unwrap();
    });
}

fn on_disk(path: &str) {
    const TIMES: c_long = 20;
    // An emulated disk answers its first 20 requests so fast that a slow guest may never sleep.
    const READS: c_long = 200;
    let open = |flags| -> File {
        OpenOptions::new().read(true).write(true).custom_flags(flags).open(path).unwrap()
    };
    let (direct, cached) = (open(libc::O_DIRECT), open(0));
    let buffer = map(1, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE, -1);
    let reads = move || {
        for _ in 0..READS {
            call(libc::SYS_read, &[direct.as_raw_fd().into(), buffer, PAGE]);
        }
    };
    start("read-file", reads).join().unwrap();

    let descriptor = cached.as_raw_fd().into();
    call(libc::SYS_fadvise64, &[descriptor, 0, 0, libc::POSIX_FADV_DONTNEED.into()]);
    let mapped = map(TIMES, libc::MAP_SHARED, descriptor);
    call(libc::SYS_madvise, &[mapped, TIMES * PAGE, libc::MADV_RANDOM.into()]);
    let faults = move || (0..TIMES).for_each(|page| touch(mapped + page * PAGE));
    start("major-fault", faults).join().unwrap();

    for _ in 0..5 {
        cached.write_all_at(&[1; PAGE as usize], 0).unwrap();
        start("fsync", move || call(libc::SYS_fsync, &[descriptor])).join().unwrap();
    }
}
