//! The daemon's ring of slow waits.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use schedmon_common::waits::slow::SlowWait;

use super::frames::KernelFrames;
use crate::probe::object::Object;

pub struct SlowProbe {
    ring: RingBuf<MapData>,
    pub frames: KernelFrames,
}

impl SlowProbe {
    pub(in crate::probe) fn take_from(object: &mut Object) -> Result<Self> {
        Ok(Self { ring: object.take_map("SLOW_WAITS")?, frames: KernelFrames::load(object)? })
    }

    /// Wakes a `poll(2)` when the waits are piling up.
    pub fn signal(&self) -> Result<OwnedFd> {
        Ok(self.ring.as_fd().try_clone_to_owned()?)
    }

    pub fn take(&mut self) -> Option<SlowWait> {
        self.ring.next().map(|record| *bytemuck::from_bytes(&record))
    }
}
