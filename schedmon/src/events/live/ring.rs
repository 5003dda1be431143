//! A perf ring buffer: a page of control words, then data that the kernel writes and we free.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::counter::Counter;
use crate::events::Endian;

pub struct Ring {
    /// The event whose buffer this is. Others are redirected into it.
    pub owner: Counter,
    memory: MmapRaw,
    data_offset: usize,
    data_size: usize,
    /// A record that wraps around the end is copied here.
    joined: Vec<u8>,
}

impl Ring {
    /// `pages` is a power of two.
    pub fn new(owner: Counter, pages: usize) -> io::Result<Self> {
        let page = procfs::page_size() as usize;
        let memory = MmapOptions::new().len((1 + pages) * page).map_raw(&owner.as_fd())?;
        Ok(Self { owner, memory, data_offset: page, data_size: pages * page, joined: Vec::new() })
    }

    pub fn pages(&self) -> usize {
        self.data_size / self.data_offset
    }

    /// Hands over each waiting record with its kind, and frees their space. Returns whether the
    /// ring got so full that the kernel may have dropped something.
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(u32, &[u8])) -> bool {
        let head = Self::word(&self.memory, offset_of!(perf_event_mmap_page, data_head));
        let tail = Self::word(&self.memory, offset_of!(perf_event_mmap_page, data_tail));
        // Pairs with the write barrier in the kernel's `perf_output_put_handle`.
        let end = head.load(Ordering::Acquire);
        let start = tail.load(Ordering::Relaxed);
        let from = start as usize % self.data_size;
        let waiting = (end.wrapping_sub(start) as usize).min(self.data_size);
        let before_wrap = waiting.min(self.data_size - from);
        // SAFETY: both parts lie in the mapping, and the kernel leaves what is between the tail
        // and the head alone until the tail moves.
        let (mut records, mut wrapped) = unsafe {
            let data = self.memory.as_ptr().add(self.data_offset);
            let part = |offset, size| std::slice::from_raw_parts(data.add(offset), size);
            (part(from, before_wrap), part(0, waiting - before_wrap))
        };
        loop {
            if records.is_empty() {
                records = std::mem::take(&mut wrapped);
            }
            // Records are multiples of 8 bytes, so a header never wraps.
            let header = Endian::NATIVE.u32(records, 0).zip(Endian::NATIVE.u16(records, 6));
            let Some((kind, size @ 8..)) = header else { break };
            if let Some(record) = records.split_off(..usize::from(size)) {
                take(kind, record);
            } else {
                let Some(rest) = wrapped.split_off(..usize::from(size) - records.len()) else {
                    break;
                };
                self.joined.clear();
                self.joined.extend_from_slice(std::mem::take(&mut records));
                self.joined.extend_from_slice(rest);
                take(kind, &self.joined);
            }
        }
        // Our reads come before the kernel sees the space as free.
        tail.store(end, Ordering::Release);
        head.load(Ordering::Relaxed).wrapping_sub(start) as usize > self.data_size / 2
    }

    fn word(memory: &MmapRaw, offset: usize) -> &AtomicU64 {
        // SAFETY: the word lies in the first page, which lives as long as `memory`, and both
        // sides only load and store it whole.
        unsafe { AtomicU64::from_ptr(memory.as_mut_ptr().add(offset).cast()) }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
