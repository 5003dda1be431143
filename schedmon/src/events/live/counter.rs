//! One open perf event.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use nix::errno::Errno;
use perf_event_open_sys::bindings::{self, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::events::perf::{Layout, sample};
use crate::events::{Endian, MAX_STACK};

/// Without `PERIOD`, an event that counts nanoseconds (`sched_stat_runtime`) would be sampled
/// once for each.
const SAMPLE_TYPE: u64 =
    sample::IDENTIFIER | sample::TID | sample::TIME | sample::CPU | sample::PERIOD | sample::RAW;

pub struct Counter(File);

/// Whose events a counter sees on its CPU.
#[derive(Clone, Copy)]
pub enum Subject {
    Everybody,
    Thread(u32),
}

/// An event that samples nothing. It owns a ring, and wakes its reader at `watermark` bytes.
pub fn dummy(watermark: usize) -> perf_event_attr {
    let mut attribute = common(bindings::PERF_TYPE_SOFTWARE, bindings::PERF_COUNT_SW_DUMMY.into());
    attribute.set_watermark(1);
    attribute.wakeup_watermark = watermark as u32;
    attribute
}

pub fn tracepoint(id: u16, max_stack: u16) -> perf_event_attr {
    let mut attribute = common(bindings::PERF_TYPE_TRACEPOINT, id.into());
    attribute.read_format = bindings::PERF_FORMAT_LOST.into();
    if max_stack > 0 {
        attribute.sample_type |= sample::CALLCHAIN;
        // Zero is the kernel's own limit, which may have been lowered.
        attribute.sample_max_stack = if max_stack < MAX_STACK { max_stack } else { 0 };
    }
    attribute
}

fn common(kind: u32, config: u64) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    let mut attribute = perf_event_attr { type_: kind, size, config, ..Default::default() };
    attribute.sample_period = 1;
    attribute.sample_type = SAMPLE_TYPE;
    attribute.clockid = libc::CLOCK_MONOTONIC;
    attribute.set_use_clockid(1);
    attribute.set_sample_id_all(1);
    attribute.set_disabled(1);
    attribute
}

pub fn layout(attribute: &perf_event_attr) -> Layout {
    Layout::new(Endian::NATIVE, attribute.sample_type, attribute.read_format, true)
}

impl Counter {
    /// Takes out of `attribute` what this kernel is too old for.
    pub fn open(attribute: &mut perf_event_attr, subject: Subject, cpu: u32) -> io::Result<Self> {
        let pid = match subject {
            Subject::Everybody => -1,
            Subject::Thread(tid) => tid as i32,
        };
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        loop {
            // SAFETY: `attribute` is valid for the size that it states.
            match Errno::result(unsafe { perf_event_open(attribute, pid, cpu as i32, -1, flags) }) {
                // SAFETY: the descriptor is new, so nobody else owns it.
                Ok(fd) => return Ok(Self(unsafe { File::from_raw_fd(fd) })),
                // Counting losses came with 6.0, and following only threads with 5.13.
                Err(Errno::EINVAL) if attribute.read_format != 0 => attribute.read_format = 0,
                Err(Errno::EINVAL) if attribute.inherit_thread() != 0 => {
                    attribute.set_inherit_thread(0);
                }
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// The id that its records carry, and those of the counters that inherit from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one `u64`.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &raw mut id) }).map(|()| id)
    }

    pub fn redirect_to(&self, ring_owner: &Self) -> io::Result<()> {
        // SAFETY: no pointer is passed.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring_owner.0.as_raw_fd()) })
    }

    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: the kernel only reads the C string.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), filter.as_ptr().cast_mut()) })
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let switch = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: no pointer is passed.
        check(unsafe { switch(self.0.as_raw_fd(), 0) })
    }

    /// How many samples found the ring full, where the kernel can tell.
    pub fn lost(&self) -> Option<u64> {
        let mut count_and_lost = [0; 16];
        let size = (&self.0).read(&mut count_and_lost).ok()?;
        Endian::NATIVE.u64(&count_and_lost[..size], 8)
    }
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(result: i32) -> io::Result<()> {
    Ok(Errno::result(result).map(drop)?)
}
