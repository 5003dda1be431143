//! The disks that are in use, and the volumes on top of them.

use aya_ebpf::btf_maps::Array;
use aya_ebpf::macros::btf_map;
use schedmon_common::Nanos;
use schedmon_common::disk::{Disk, DiskNumber, MOST_DISKS};
use schedmon_common::loss::Loss;
use schedmon_ebpf::waits::value;

use super::block::Gendisk;
use crate::losses;

/// A disk is in one of this many places in a row.
const PLACES: u32 = 4;
/// A disk keeps its place for this long after its last request. User space has read its name by then.
const KEPT_FOR: Nanos = 60_000_000_000;
/// Such as a logical volume on an encrypted one on a RAID array.
const MOST_VOLUMES: usize = 3;

#[btf_map]
static DISKS: Array<Disk, MOST_DISKS> = Array::new();

/// For a volume, the disk that got its last bio. A volume that has lost its place takes it again with
/// its next one.
#[btf_map]
static VOLUMES: Array<Volume, 1024> = Array::new();

#[repr(C)]
struct Volume {
    number: DiskNumber,
    lower: DiskNumber,
}

#[inline(always)]
fn hash(number: DiskNumber) -> u32 {
    number.0.wrapping_mul(0x9e37_79b1)
}

#[inline(always)]
fn place(number: DiskNumber, attempt: u32) -> Option<(u32, &'static mut Disk)> {
    let index = ((hash(number) >> 25) + attempt) % MOST_DISKS as u32;
    Some((index, value(DISKS.get_ptr_mut(index))?))
}

#[inline(always)]
fn volume(number: DiskNumber) -> Option<&'static mut Volume> {
    value(VOLUMES.get_ptr_mut(hash(number) >> 22))
}

#[inline(always)]
fn find(number: DiskNumber) -> Option<(u32, &'static mut Disk)> {
    (0..PLACES).find_map(|attempt| place(number, attempt).filter(|(_, it)| it.number == number))
}

/// For a disk that completes a request.
#[inline(always)]
pub fn find_or_add(gendisk: Gendisk, now: Nanos) -> Option<&'static mut Disk> {
    match find(gendisk.number()) {
        Some((_, disk)) if disk.address == gendisk.address() => Some(disk),
        _ => add(gendisk, now),
    }
}

#[cold]
#[inline(never)]
fn add(gendisk: Gendisk, now: Nanos) -> Option<&'static mut Disk> {
    let number = gendisk.number();
    // A command that a driver sends itself can be for no disk.
    if number == DiskNumber::NONE {
        return None;
    }
    let is_free = |(_, disk): &(u32, &mut Disk)| {
        disk.number == DiskNumber::NONE || disk.used_at() + KEPT_FOR < now
    };
    let free = || (0..PLACES).find_map(|attempt| place(number, attempt).filter(is_free));
    let Some((_, disk)) = find(number).or_else(free) else {
        losses::count(Loss::DiskTableFull);
        return None;
    };
    gendisk.copy_name(&mut disk.name);
    (disk.number, disk.address) = (number, gendisk.address());
    // Its number may have been a volume's before.
    if let Some(volume) = volume(number).filter(|volume| volume.number == number) {
        volume.number = DiskNumber::NONE;
    }
    Some(disk)
}

#[inline(always)]
pub fn link(number: DiskNumber, lower: DiskNumber) {
    if let Some(volume) = volume(number).filter(|it| it.number != number || it.lower != lower) {
        *volume = Volume { number, lower };
    }
}

/// The disk that serves the requests for this one, and its index.
#[inline(always)]
pub fn bottom(mut number: DiskNumber) -> Option<(u32, &'static mut Disk)> {
    if number == DiskNumber::NONE {
        return None;
    }
    for _ in 0..MOST_VOLUMES {
        match volume(number) {
            Some(volume) if volume.number == number => number = volume.lower,
            _ => break,
        }
    }
    find(number)
}
