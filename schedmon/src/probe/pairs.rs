//! The kernel's table of who waited for whom. aya has no batch operations, and a system call per
//! entry would cost more than the rest of a poll.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Result, bail};
use aya::maps::{Map, MapData};
use bytemuck::Zeroable;
use nix::errno::Errno;
use schedmon_common::Nanos;
use schedmon_common::culprit::Pair;

const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_int = 25;

/// The `batch` member of `union bpf_attr`.
#[derive(Default)]
#[repr(C)]
struct Batch {
    resume_from: u64,
    stopped_at: u64,
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
}

pub struct Pairs {
    map: MapData,
    keys: Vec<Pair>,
    values: Vec<Nanos>,
}

impl Pairs {
    pub fn new(map: Map) -> Result<Self> {
        let Map::HashMap(map) = map else { bail!("the table of pairs is no hash map") };
        Ok(Self {
            map,
            keys: vec![Pair::zeroed(); Pair::CAPACITY],
            values: vec![0; Pair::CAPACITY],
        })
    }

    /// Empties the table.
    pub fn drain(&mut self) -> Result<impl Iterator<Item = (Pair, Nanos)>> {
        let mut position = 0_u64;
        let mut batch = Batch {
            stopped_at: &raw mut position as u64,
            keys: self.keys.as_mut_ptr() as u64,
            values: self.values.as_mut_ptr() as u64,
            count: Pair::CAPACITY as u32,
            map_fd: self.map.fd().as_fd().as_raw_fd() as u32,
            ..Batch::default()
        };
        // SAFETY: both arrays have room for `count` entries of this map's key and value.
        let outcome = unsafe {
            libc::syscall(
                libc::SYS_bpf,
                BPF_MAP_LOOKUP_AND_DELETE_BATCH,
                &raw mut batch,
                size_of::<Batch>(),
            )
        };
        let count = match Errno::result(outcome) {
            // ENOENT only says that it reached the end. EBUSY stops it early, and the rest keeps.
            Ok(_) | Err(Errno::ENOENT | Errno::EBUSY) => batch.count as usize,
            Err(error) => bail!("cannot read the table of pairs: {error}"),
        };
        Ok(self.keys.iter().copied().zip(self.values.iter().copied()).take(count))
    }
}
