//! Whose requests a disk served, and how a wait for it is divided among them.
//!
//! A request holds the disk from the completion before its own, or from its start if that is later.
//! That is exact for a disk that serves one request at a time. On one that serves many at once, it
//! gives each workload its share of the completions.

use bytemuck::{Pod, Zeroable};

use crate::{GroupHash, Nanos};

/// The kernel side keeps this many disks at once.
pub const MOST_DISKS: usize = 128;
/// It keeps this many sums of waits at once.
pub const MOST_WAITS: usize = 2048;

const SPANS: usize = 32;
/// A flush takes time even when the cache is empty: about as long as writing this many sectors.
const FLUSH_SECTORS: u64 = 1024;

/// Any request takes about as long as this many sectors do.
const REQUEST_SECTORS: u64 = 64;

/// A whole disk's `dev_t`, as the kernel has it inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct DiskNumber(pub u32);

impl DiskNumber {
    pub const NONE: Self = Self(0);

    #[inline]
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(major << 20 | minor)
    }
}

/// What a thread's slot keeps about disks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DiskUse {
    /// The disk that it last sent a request to, or dirtied a page of.
    pub disk: DiskNumber,
    /// Brief waits that are to be divided like a later one.
    deferred: u32,
}

impl DiskUse {
    /// Dividing a wait costs as much as tracing its request, so a thread with many brief ones has
    /// them divided in batches. It is true when this one can wait. What is held back stays under
    /// 1 ms, and under a 64th of all that the thread has `waited`.
    #[inline]
    pub fn defer(&mut self, length: Nanos, waited: Nanos) -> bool {
        let has_room = Nanos::from(self.deferred) + length < (waited >> 6).min(1_000_000);
        if has_room {
            self.deferred += length as u32;
        }
        has_room
    }

    #[inline]
    pub fn take_deferred(&mut self) -> Nanos {
        core::mem::take(&mut self.deferred).into()
    }
}

/// It starts where the one before it ends.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    end: Nanos,
    holder: GroupHash,
}

/// A request that a disk has completed.
#[derive(Clone, Copy)]
pub struct Served {
    pub owner: GroupHash,
    /// Zero when the disk keeps no statistics.
    pub start: Nanos,
    pub end: Nanos,
    pub sectors: u64,
    pub is_write: bool,
    pub flushes_cache: bool,
}

/// One disk and its recent past.
///
/// No lock guards it. When two CPUs complete requests at once, one's span can go to the other.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Disk {
    pub number: DiskNumber,
    newest: u32,
    /// The address of its `gendisk`. Another disk can get its number once it is gone.
    pub address: u64,
    /// What has been written since the last flush, and the owner of a random sector of that.
    cached_sectors: u64,
    cache_owner: GroupHash,
    /// The size and the owner of the last request.
    last_sectors: u64,
    last_owner: GroupHash,
    /// Ends at a NUL.
    pub name: [u8; 32],
    spans: [Span; SPANS],
}

impl Disk {
    /// When it last completed a request.
    #[inline]
    pub fn used_at(&self) -> Nanos {
        self.span(self.newest).end
    }

    #[inline]
    fn span(&self, index: u32) -> Span {
        self.spans[index as usize % SPANS]
    }

    #[inline]
    pub fn record(&mut self, request: &Served) {
        let mut newest = self.newest;
        let last = self.span(newest);
        let holder = self.share_with_last(request, last.end);
        let holder = self.follow_cache(request).unwrap_or(holder);
        if request.start > last.end {
            let idle = Span { end: request.start, holder: GroupHash::IDLE };
            self.spans[newest.wrapping_add(1) as usize % SPANS] = idle;
            newest = newest.wrapping_add(2);
        } else if last.holder != holder {
            newest = newest.wrapping_add(1);
        }
        self.spans[newest as usize % SPANS] = Span { end: request.end, holder };
        self.newest = newest;
    }

    /// A disk with a limit on its throughput, as in a cloud, lets a large request pass and makes the
    /// next one wait for that. So two that follow closely share the second's time by their sizes.
    #[inline]
    fn share_with_last(&mut self, request: &Served, last_end: Nanos) -> GroupHash {
        let (sectors, owner) = (self.last_sectors, self.last_owner);
        (self.last_sectors, self.last_owner) = (request.sectors, request.owner);
        let follows_closely = 2 * request.start < last_end + request.end;
        let whole = sectors + request.sectors + REQUEST_SECTORS;
        let is_the_last_s = (scatter(!request.end) * whole) >> 32 < sectors;
        if follows_closely && is_the_last_s { owner } else { request.owner }
    }

    /// A write into a disk's cache is quick, and the next flush pays for it. So a flush is held by
    /// those who filled the cache, each with the chance of its share.
    #[inline]
    fn follow_cache(&mut self, request: &Served) -> Option<GroupHash> {
        if request.flushes_cache {
            self.cached_sectors = 0;
            let writer = core::mem::replace(&mut self.cache_owner, GroupHash::UNKNOWN);
            return (writer != GroupHash::UNKNOWN).then_some(writer);
        }
        if request.is_write {
            // With a limit, recent writers still count on a disk that is seldom flushed.
            self.cached_sectors = (self.cached_sectors + request.sectors).min(1 << 21);
            let whole = self.cached_sectors + FLUSH_SECTORS;
            if (scatter(request.end) * whole) >> 32 < request.sectors {
                self.cache_owner = request.owner;
            }
        }
        None
    }

    /// Divides the wait from `start` to `end` among those that held the disk. It gives out all of
    /// it, and `more` besides in the same shares.
    ///
    /// It looks at evenly spaced instants from a random one on, so its cost is bounded and its sums
    /// are unbiased. A wait that is older than the spans is divided like the part that they cover.
    #[inline]
    pub fn divide(
        &self,
        waiter: GroupHash,
        (start, end): (Nanos, Nanos),
        more: Nanos,
        mut give: impl FnMut(GroupHash, Nanos),
    ) {
        let (length, newest) = (end - start + more, self.newest);
        let instants_log2 = match end - start {
            ..1_000_000 => 0,
            1_000_000..10_000_000 => 2,
            _ => 4,
        };
        let known_from = start.max(self.span(newest.wrapping_add(1)).end);
        let step = end.saturating_sub(known_from) >> instants_log2;
        let phase = (u64::from(scatter(end) as u16) * step) >> 16;
        // When the waiter's own request ended the wait, that was under way while no other was.
        let last = self.span(newest);
        let in_gaps =
            if last.holder == waiter && last.end > start { waiter } else { GroupHash::UNKNOWN };
        let (mut holder, mut given) = (in_gaps, 0);
        for age in 0..SPANS as u32 {
            // `holder` had the disk from the end of this span on.
            let span = self.span(newest.wrapping_sub(age));
            let due = match (end.saturating_sub(span.end) + phase).checked_div(step) {
                Some(instants) if span.end > known_from => {
                    ((length * instants) >> instants_log2).min(length)
                }
                _ => length,
            };
            if due > given {
                give(holder, due - given);
                given = due;
            }
            if given == length {
                return;
            }
            holder = if span.holder == GroupHash::IDLE { in_gaps } else { span.holder };
        }
    }
}

/// A number below 2³² that looks random, from a reading of the clock.
#[inline]
const fn scatter(time: Nanos) -> u64 {
    let product = time.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

/// What the kernel side sums waits by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct WaitKey {
    pub waiter: GroupHash,
    /// `UNKNOWN` unless the cause is a neighbor.
    pub neighbor: GroupHash,
    /// Its index in the table of disks.
    pub disk: u32,
    /// A [`Cause`](crate::culprit::Cause).
    pub cause: u32,
}

/// The block layer's part of the [`Layout`](crate::layout::Layout). It is all zero on a kernel that
/// lacks any of it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BlockLayout {
    /// The bit of a bio's flags that asks for a flush.
    pub preflush_mask: u32,
    pub request_bio: u32,
    pub request_start: u32,
    pub bio_device: u32,
    pub bio_flags: u32,
    pub bio_sector: u32,
    pub bio_size: u32,
    pub bio_private: u32,
    /// These four are `ABSENT` without the `io` controller.
    pub bio_blkg: u32,
    pub blkg_parent: u32,
    pub blkg_blkcg: u32,
    pub blkcg_serial: u32,
    pub device_disk: u32,
    pub device_number: u32,
    pub disk_major: u32,
    pub disk_minor: u32,
    pub disk_name: u32,
    pub mapping_inode: u32,
    pub inode_number: u32,
    pub inode_super_block: u32,
    pub super_block_device: u32,
    pub super_block_number: u32,
    pub super_block_magic: u32,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MILLI: Nanos = 1_000_000;
    const GROUPS: [GroupHash; 4] =
        [GroupHash(4 << 39), GroupHash(5 << 39), GroupHash(6 << 39), GroupHash::UNKNOWN];
    const WAITER: usize = 0;

    fn read(owner: usize, start: Nanos, end: Nanos) -> Served {
        Served {
            owner: GROUPS[owner],
            start,
            end,
            sectors: 0,
            is_write: false,
            flushes_cache: false,
        }
    }

    fn divide(disk: &Disk, wait: (Nanos, Nanos), sums: &mut [Nanos; 4]) {
        disk.divide(GROUPS[WAITER], wait, 0, |holder, part| {
            sums[GROUPS.iter().position(|&group| group == holder).unwrap()] += part;
        });
    }

    /// Each group's percentage of many waits of `length`, with the requests of `serve` in each.
    fn percentages(length: Nanos, serve: impl Fn(Nanos) -> Vec<Served>) -> [f64; 4] {
        let (mut disk, mut sums) = (Disk::zeroed(), [0; 4]);
        for start in (1..=10_000).map(|turn| turn * (2 * length + 17)) {
            for request in serve(start) {
                disk.record(&request);
            }
            divide(&disk, (start, start + length), &mut sums);
        }
        sums.map(|sum| sum as f64 / length as f64 / 100.0)
    }

    #[track_caller]
    fn assert_near(found: [f64; 4], expected: [f64; 4]) {
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2.0), "{found:?}");
    }

    #[test]
    fn a_wait_of_any_length_is_divided_as_the_disk_s_time_was() {
        for tenth in [10_000, 300_000, 50 * MILLI] {
            let queue = |start| {
                let turns = [(1, 4), (2, 7), (1, 9), (WAITER, 10)];
                turns.map(|(owner, end)| read(owner, start, start + end * tenth)).into()
            };
            assert_near(percentages(10 * tenth, queue), [10.0, 60.0, 30.0, 0.0]);
        }
    }

    #[test]
    fn a_neighbor_does_not_hold_the_disk_before_its_request_starts() {
        let brief = |start| read(1, start + 8 * MILLI, start + 9 * MILLI);
        assert_near(percentages(10 * MILLI, |start| vec![brief(start)]), [0.0, 10.0, 0.0, 90.0]);
        let beside_its_own = |start| vec![brief(start), read(WAITER, start, start + 10 * MILLI)];
        assert_near(percentages(10 * MILLI, beside_its_own), [90.0, 10.0, 0.0, 0.0]);
    }

    #[test]
    fn a_flush_is_held_by_those_who_filled_the_cache() {
        let after_writes = |sectors| {
            move |start| {
                let write =
                    |owner, end| Served { sectors, is_write: true, ..read(owner, start - 9, end) };
                let flush = Served { flushes_cache: true, ..read(WAITER, start, start + MILLI) };
                vec![write(1, start - 3), write(2, start - 2), write(1, start - 1), flush]
            }
        };
        assert_near(percentages(MILLI, after_writes(3 * FLUSH_SECTORS)), [0.2, 69.8, 30.0, 0.0]);
        assert_near(percentages(MILLI, after_writes(1)), [98.2, 1.7, 0.1, 0.0]);
    }

    #[test]
    fn a_small_request_that_a_throttle_delays_after_a_large_one_waits_for_that() {
        let throttled = |start| {
            let large = Served { sectors: 9 * REQUEST_SECTORS, ..read(1, start - 9, start - 1) };
            vec![large, read(WAITER, start, start + MILLI)]
        };
        assert_near(percentages(MILLI, throttled), [10.0, 90.0, 0.0, 0.0]);
    }

    #[test]
    fn a_wait_that_outlasts_the_spans_is_divided_like_its_end() {
        let turns = |start| {
            (1..=100).map(|turn| read(1 + turn as usize % 2, start, start + turn * MILLI)).collect()
        };
        assert_near(percentages(100 * MILLI, turns), [0.0, 51.6, 48.4, 0.0]);
    }

    #[test]
    fn little_is_deferred_and_nothing_of_a_thread_s_first_waits() {
        let (mut thread, mut batches) = (DiskUse::zeroed(), 0);
        for count in 1..=100_000 {
            if !thread.defer(10_000, count * 10_000) {
                (thread.deferred, batches) = (0, batches + 1);
            }
            assert!(Nanos::from(thread.deferred) < MILLI.min(count * 10_000 / 64));
        }
        assert!((1000..1400).contains(&batches), "{batches}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_parts_add_up_whatever_the_order_of_the_clocks(
            requests in prop::collection::vec((0..4_usize, 0..50 * MILLI, 0..50 * MILLI), 0..80),
            start in 0..50 * MILLI,
            length in prop_oneof![0..40_u64, 0..50 * MILLI],
        ) {
            let (mut disk, mut sums) = (Disk::zeroed(), [0; 4]);
            for (owner, start, end) in requests {
                disk.record(&read(owner, start, end));
            }
            divide(&disk, (start, start + length), &mut sums);
            prop_assert_eq!(sums.iter().sum::<Nanos>(), length);
        }
    }
}
