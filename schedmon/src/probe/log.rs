//! The reader's side of each CPU's log, which is mapped. [`schedmon_common::log`] has the protocol.

use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use memmap2::{MmapOptions, MmapRaw};
use schedmon_common::Nanos;
use schedmon_common::log::{Cpu, Record};

use super::object::Object;

/// The online CPUs share 32 MiB, and each has between 256 KiB and 8 MiB.
const TOTAL_RECORDS: usize = (32 << 20) / size_of::<Record>();
const CAPACITY_LOG2: (u32, u32) = (12, 17);
/// Virtual machines often list a hundred CPUs that they will never have, so each gets only 32 KiB.
const OFFLINE_CAPACITY_LOG2: u32 = 9;

/// Each possible CPU's number of records, as a power of two.
pub(super) fn capacities_log2(possible: u32, online: &[u32]) -> Vec<u32> {
    let share = (TOTAL_RECORDS / online.len()).ilog2().clamp(CAPACITY_LOG2.0, CAPACITY_LOG2.1);
    let of = |cpu| if online.contains(&cpu) { share } else { OFFLINE_CAPACITY_LOG2 };
    (0..possible).map(of).collect()
}

pub(super) fn total_records(capacities_log2: &[u32]) -> u32 {
    capacities_log2.iter().map(|log2| 1 << log2).sum()
}

struct Mapping {
    memory: MmapRaw,
    /// The programs refer to the map by its descriptor until they are loaded.
    _map: MapData,
}

impl Mapping {
    fn of(object: &mut Object, name: &str, bytes: usize) -> Result<Self> {
        let Map::Array(map) = object.take_untyped(name)? else { bail!("{name} is no array") };
        let mapped = MmapOptions::new().len(bytes).populate().map_raw(&map.fd().as_fd());
        Ok(Self { memory: mapped.context("cannot map the log of switches")?, _map: map })
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned to a page, and lives as long as `self`. The kernel stores
        // to it in whole words.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }
}

#[derive(Clone)]
pub struct CpuLog {
    records: Arc<Mapping>,
    cpus: Arc<Mapping>,
    cpu: usize,
    start: usize,
    capacity_log2: u32,
    /// How many records have been read.
    position: u64,
}

impl CpuLog {
    /// One for each possible CPU. The programs must not be attached yet.
    pub(super) fn map_all(object: &mut Object, capacities_log2: &[u32]) -> Result<Vec<Self>> {
        let bytes = total_records(capacities_log2) as usize * size_of::<Record>();
        let records = Arc::new(Mapping::of(object, "LOGS", bytes)?);
        let cpus = Arc::new(Mapping::of(object, "CPUS", capacities_log2.len() * size_of::<Cpu>())?);
        let mut end = 0;
        let log = |(cpu, &capacity_log2): (usize, &u32)| {
            let (records, cpus, start) = (records.clone(), cpus.clone(), end);
            end += 1 << capacity_log2;
            let log = Self { records, cpus, cpu, start, capacity_log2, position: 0 };
            let place = bytemuck::cast([start as u32, capacity_log2]);
            log.word(offset_of!(Cpu, start)).store(place, Relaxed);
            log
        };
        Ok(capacities_log2.iter().enumerate().map(log).collect())
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        &self.cpus.words()[(self.cpu * size_of::<Cpu>() + offset) / 8]
    }

    pub fn capacity(&self) -> u64 {
        1 << self.capacity_log2
    }

    /// About how many records wait to be read.
    pub fn backlog(&self) -> u64 {
        self.retained().end.saturating_sub(self.position)
    }

    /// The positions that are not written over yet, whether or not they have been read.
    pub fn retained(&self) -> Range<u64> {
        let written = self.word(offset_of!(Cpu, written)).load(Relaxed);
        written.saturating_sub(self.capacity() - self.capacity() / 64)..written
    }

    /// The record that lies `ahead` of the next one, if all of it has arrived.
    #[inline]
    pub fn peek(&self, ahead: u64) -> Option<Record> {
        self.at(self.position + ahead)
    }

    /// The record at a position, unless some of it is from the lap before or after.
    #[inline]
    pub fn at(&self, position: u64) -> Option<Record> {
        record_at(self.ring(), position)
    }

    /// Gives `read` the next records, up to a time. The kernel may then write over them.
    #[inline]
    pub fn read_until(&mut self, until: Nanos, mut read: impl FnMut(&Record)) {
        let (ring, mut position) = (self.ring(), self.position);
        while let Some(record) = record_at(ring, position).filter(|it| it.time() <= until) {
            read(&record);
            position += 1;
        }
        self.position = position;
        self.word(offset_of!(Cpu, read)).store(position, Release);
    }

    #[inline]
    fn ring(&self) -> &[[AtomicU64; 8]] {
        &self.records.words().as_chunks().0[self.start..][..1 << self.capacity_log2]
    }
}

#[inline]
fn record_at(ring: &[[AtomicU64; 8]], position: u64) -> Option<Record> {
    let words = &ring[position as usize & (ring.len() - 1)];
    let record = Record(words.each_ref().map(|word| word.load(Relaxed)));
    record.is_of_lap(Record::lap(position, ring.len().trailing_zeros())).then_some(record)
}
