//! A `-- COMMAND`: forked early so that its pid is known, and held until tracing is on.

use std::ffi::{CString, OsString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::{ForkResult, Pid, dup2_stdout, fork};
use procfs::process::{Process, StatFlags};

/// How long a command may take over its SIGTERM before schedmon leaves without it.
const TERM_TIMEOUT: Duration = Duration::from_secs(1);

/// schedmon runs at most one command, and its failure outlives the run that owned it.
static FAILURE: OnceLock<Failure> = OnceLock::new();

/// How a command failed. An end that schedmon or its user asked for is no failure.
pub struct Failure {
    pub message: String,
    /// As a shell gives it: the command's own, or 128 plus the signal that killed it.
    pub status: u8,
}

/// It is final once the [`Child`] has been dropped.
pub fn failure() -> Option<&'static Failure> {
    FAILURE.get()
}

/// A command that is still running gets SIGTERM when this is dropped, or when schedmon dies.
pub struct Child {
    pid: Pid,
    program: String,
    /// A byte on the first pipe lets the command go. The second brings back `exec`'s errno.
    held: Option<(PipeWriter, PipeReader)>,
    exited: bool,
    /// It has been executed, and we have not told it to stop.
    ends_by_itself: bool,
}

impl Child {
    /// `command` is a program and its arguments; `None` comes back when it is empty. Call this on
    /// a thread that outlives the command, since the kernel ties the parting SIGTERM to the thread.
    /// Where our stdout carries a stream, the command's goes to stderr.
    pub fn hold(command: &[OsString], stdout_is_taken: bool) -> Result<Option<Self>> {
        let Some(program) = command.first() else { return Ok(None) };
        let words = command.iter().map(|word| CString::new(word.as_bytes()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let argv: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
        let (gate, opener) = io::pipe()?;
        let (failure, reporter) = io::pipe()?;
        // If our parent left this signal ignored, the kernel would discard the command's status.
        // SAFETY: the default action runs none of our code.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        // SAFETY: the child neither allocates nor takes a lock before it execs or exits.
        match unsafe { fork() }.context("cannot start the command")? {
            ForkResult::Child => {
                drop(opener);
                if stdout_is_taken {
                    let _ = dup2_stdout(io::stderr());
                }
                exec_when_released(&argv, gate, reporter)
            }
            ForkResult::Parent { child } => Ok(Some(Self {
                pid: child,
                program: program.display().to_string(),
                held: Some((opener, failure)),
                exited: false,
                ends_by_itself: false,
            })),
        }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Lets the command run, and returns once it has been executed.
    pub fn release(&mut self) -> Result<()> {
        let Some((mut opener, mut failure)) = self.held.take() else { return Ok(()) };
        let mut errno = [0; 4];
        // A child that a signal killed while it was held is found by `has_exited`.
        if opener.write_all(&[0]).is_err() || failure.read_exact(&mut errno).is_err() {
            self.ends_by_itself = true;
            return Ok(());
        }
        Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
            .with_context(|| format!("cannot run {:?}", self.program))
    }

    /// Never blocks.
    pub fn has_exited(&mut self) -> bool {
        if !self.exited {
            let mut status = 0;
            // nix refuses the status of a process that a real-time signal killed.
            // SAFETY: `status` is valid for the call.
            let found = unsafe { libc::waitpid(self.pid.as_raw(), &raw mut status, libc::WNOHANG) };
            self.exited = found != 0;
            if found > 0 && self.ends_by_itself && !super::stop::requested() {
                self.note(ExitStatus::from_raw(status));
            }
        }
        self.exited
    }

    fn note(&self, status: ExitStatus) {
        let (how, status) = match (status.code(), status.signal()) {
            (Some(code @ 1..), _) => (format!("exited with status {code}"), code),
            (_, Some(number)) => {
                let name = Signal::try_from(number).map(|signal| signal.to_string());
                let name = name.unwrap_or_else(|_| format!("signal {number}"));
                (format!("was killed by {name}"), 128 + number)
            }
            _ => return,
        };
        let message = format!("{} {how}", self.program);
        FAILURE.get_or_init(|| Failure { message, status: status as u8 });
    }

    /// A command's events end a moment before it can be waited for, and the run may end with them.
    fn is_exiting(&self) -> bool {
        let stat = Process::new(self.pid.as_raw()).and_then(|process| process.stat());
        stat.is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() != 0)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.held = None;
        if !self.has_exited() {
            self.ends_by_itself &= self.is_exiting();
            let _ = kill(self.pid, Signal::SIGTERM);
        }
        let deadline = Instant::now() + TERM_TIMEOUT;
        while !self.has_exited() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn exec_when_released(argv: &[*const c_char], mut gate: PipeReader, mut reporter: PipeWriter) -> ! {
    let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGTERM);
    // Rust ignores SIGPIPE, which would outlast the exec, and `stop` may have caught the others.
    for inherited in [Signal::SIGPIPE, Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the default action runs none of our code.
        let _ = unsafe { signal(inherited, SigHandler::SigDfl) };
    }
    if gate.read_exact(&mut [0]).is_ok() {
        // SAFETY: `argv` is a null-terminated array of C strings, with at least one.
        unsafe { libc::execvp(argv[0], argv.as_ptr()) };
        let _ = reporter.write_all(&nix::errno::Errno::last_raw().to_ne_bytes());
    }
    // SAFETY: leaves without running the parent's exit handlers.
    unsafe { libc::_exit(127) }
}
