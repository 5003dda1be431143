//! A group's waits for disks, by device and by whose requests the device was serving.

use std::sync::Arc;

use schedmon_common::Nanos;
use schedmon_common::culprit::Cause;

use super::culprits::Culprits;

/// A disk that serves nobody is no cause of its own: that part of a wait is unattributed.
pub const DISK_CAUSES: [Cause; 4] =
    [Cause::Own, Cause::Neighbor, Cause::Kernel, Cause::Unattributed];

/// The waits for any further devices are summed under the name `(other)`.
const MOST_DEVICES: usize = 16;
/// In choosing a group's main device, a wait counts half after this long.
const HALF_LIFE: f64 = 60e9;
/// Another device becomes the main one when it has lately been waited for this many times as long.
const MARGIN: f64 = 1.5;

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceWaits {
    /// As in `/sys/block`.
    pub device: Arc<str>,
    pub causes: [u128; Cause::COUNT],
}

impl DeviceWaits {
    pub fn total(&self) -> u128 {
        self.causes.iter().sum()
    }
}

/// Finished waits. A device that has a place keeps it, so each sum only grows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskWaits(pub Vec<DeviceWaits>);

impl DiskWaits {
    pub fn devices(&self) -> &[DeviceWaits] {
        &self.0
    }

    /// The sum over all devices.
    pub fn of(&self, cause: Cause) -> u128 {
        self.0.iter().map(|waits| waits.causes[cause as usize]).sum()
    }

    fn position(&self, device: &str) -> Option<usize> {
        self.0.iter().position(|waits| *waits.device == *device)
    }

    pub fn add(&mut self, device: &Arc<str>, cause: Cause, wait: u128) {
        let index = self.position(device).unwrap_or(self.0.len().min(MOST_DEVICES));
        if index == self.0.len() {
            let device = if index < MOST_DEVICES { device.clone() } else { "(other)".into() };
            self.0.reserve_exact(1);
            self.0.push(DeviceWaits { device, causes: [0; _] });
        }
        self.0[index].causes[cause as usize] += wait;
    }

    pub fn merge(&mut self, other: &Self) {
        for DeviceWaits { device, causes } in &other.0 {
            for cause in DISK_CAUSES {
                self.add(device, cause, causes[cause as usize]);
            }
        }
    }

    /// It stops at zero, and leaves out the devices that have nothing left.
    pub fn subtract(&mut self, other: &Self) {
        self.0.retain_mut(|mine| {
            if let Some(index) = other.position(&mine.device) {
                for (mine, theirs) in mine.causes.iter_mut().zip(other.0[index].causes) {
                    *mine = mine.saturating_sub(theirs);
                }
            }
            mine.total() > 0
        });
    }
}

/// What a group keeps about disks besides its counters.
#[derive(Clone, Debug, Default)]
pub struct GroupDisks {
    /// The groups of other cgroups and pods whose requests it waits behind.
    pub neighbors: Culprits,
    /// For each device in its counters: the wait as of the last poll, and that with older waits
    /// counting less.
    recent: Vec<(u128, f64)>,
    main: usize,
    polled_at: Nanos,
}

impl GroupDisks {
    /// Of the group's `waits`, those for the device that it has lately waited for most.
    pub fn main_device<'a>(&self, waits: &'a DiskWaits) -> Option<&'a DeviceWaits> {
        waits.0.get(self.main)
    }

    /// Neighbors that have not mattered since `stale` are forgotten.
    pub(super) fn end_poll(&mut self, waits: &DiskWaits, now: Nanos, stale: Nanos) {
        self.neighbors.balance(waits.of(Cause::Neighbor), stale);
        let age = now - std::mem::replace(&mut self.polled_at, now);
        let decay = (-(age as f64) / HALF_LIFE).exp2();
        self.recent.resize(waits.0.len(), (0, 0.0));
        for ((before, recent), device) in self.recent.iter_mut().zip(&waits.0) {
            *recent = *recent * decay + (device.total() - *before) as f64;
            *before = device.total();
        }
        let recent = |index: usize| self.recent[index].1;
        let worst = (0..self.recent.len()).max_by(|&a, &b| recent(a).total_cmp(&recent(b)));
        self.main =
            worst.filter(|&it| recent(it) > MARGIN * recent(self.main)).unwrap_or(self.main);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_past_the_limit_share_one_name_and_a_difference_has_only_those_that_grew() {
        let mut waits = DiskWaits::default();
        (0..40).for_each(|number| waits.add(&format!("loop{number}").into(), Cause::Own, 1));
        let last = waits.devices().last().unwrap();
        assert_eq!((waits.devices().len(), &*last.device, last.total()), (17, "(other)", 24));

        let mut later = waits.clone();
        later.add(&"loop3".into(), Cause::Kernel, 5);
        later.subtract(&waits);
        assert_eq!(
            later.devices(),
            [DeviceWaits { device: "loop3".into(), causes: [0, 0, 5, 0, 0] }]
        );
    }

    #[test]
    fn the_main_device_changes_in_an_incident_but_not_between_equals() {
        let (mut disks, mut waits, mut now) = (GroupDisks::default(), DiskWaits::default(), 0);
        let mut poll = |sda, sdb| {
            waits.add(&"sda".into(), Cause::Own, sda);
            waits.add(&"sdb".into(), Cause::Own, sdb);
            now += 15_000_000_000;
            disks.end_poll(&waits, now, 0);
            disks.main_device(&waits).unwrap().device.to_string()
        };
        (0..100).for_each(|turn| assert_eq!(poll(100, 80 + turn % 2 * 60), "sda"));
        assert_eq!(poll(100, 1000), "sdb");
    }
}
