//! Kernel frames, named by the kernel itself. That needs no `CAP_SYSLOG`, and no copy of kallsyms.

use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::Result;
use aya::maps::{Array, MapData};
use lru::LruCache;
use nix::errno::Errno;
use schedmon_common::waits::{Chain, FrameText, KERNEL_DEPTH, Waking};

use crate::model::{Frame, Waker};
use crate::probe::object::{Object, Plain};
use crate::text::until_nul;

const MAX_KNOWN: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub struct KernelFrames {
    program: OwnedFd,
    text: Array<MapData, Plain<FrameText>>,
    known: LruCache<u64, Frame>,
}

impl KernelFrames {
    pub(super) fn load(object: &mut Object) -> Result<Self> {
        let (program, text) = (object.load_callable("name_frame")?, object.take_map("FRAME_TEXT")?);
        Ok(Self { program, text, known: LruCache::new(MAX_KNOWN) })
    }

    pub fn name(&mut self, stack: &Chain<KERNEL_DEPTH>) -> Vec<Frame> {
        let frame = |&address: &u64| {
            let ask = || {
                let text =
                    call(&self.program, address).ok().and_then(|()| self.text.get(&0, 0).ok());
                Frame::from_backtrace_text(
                    address,
                    text.as_ref().map_or(&[], |text| until_nul(&text.0)),
                )
            };
            self.known.get_or_insert(address, ask).clone()
        };
        // `fexit` puts its trampoline under every call of `schedule`.
        let frames = stack.addresses().iter().map(frame);
        frames.filter(|frame| !frame.name().starts_with("bpf_trampoline_")).collect()
    }

    pub fn waker(&mut self, waking: &Waking) -> Option<Waker> {
        (waking.time != 0).then(|| Waker::from_stack(waking, self.name(&waking.stack)))
    }
}

/// Runs a raw tracepoint program with one argument. aya offers that only to the whole object's owner.
fn call(program: &OwnedFd, argument: u64) -> nix::Result<()> {
    const PROG_TEST_RUN: i32 = 10;
    // The members of `bpf_attr.test` that matter: `prog_fd`, `ctx_size_in` and `ctx_in`.
    let mut attributes = [0_u64; 10];
    attributes[0] = program.as_raw_fd() as u64;
    (attributes[5], attributes[6]) = (size_of_val(&argument) as u64, &raw const argument as u64);
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads `argument`, and writes only within `attributes`.
    let outcome = unsafe { libc::syscall(libc::SYS_bpf, PROG_TEST_RUN, &raw mut attributes, size) };
    Errno::result(outcome).map(drop)
}
