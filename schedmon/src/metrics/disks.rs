//! Each group's waits for disks.

use std::{fmt, slice};

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::Counter;

use super::{GroupHistograms, counter, seconds};
use crate::groups::{DISK_CAUSES, Group, Snapshot};

pub fn encode(
    encoder: &mut DescriptorEncoder,
    snapshot: &Snapshot,
    histograms: GroupHistograms,
) -> fmt::Result {
    let help = "Finished waits for a disk, by whose requests it was serving.";
    let mut family =
        encoder.encode_descriptor("schedmon_disk_wait_seconds", help, None, Counter)?;
    for group in &snapshot.groups {
        let all = &group.counters.disks;
        let devices = match histograms {
            GroupHistograms::All => all.devices(),
            _ => group.disks.main_device(all).map_or(&[][..], slice::from_ref),
        };
        for waits in devices {
            for cause in DISK_CAUSES {
                let labels = labels(group, [("device", &*waits.device), ("cause", cause.name())]);
                let wait = seconds(waits.causes[cause as usize]);
                counter(&mut family.encode_family(&labels)?, &wait)?;
            }
        }
    }

    let help =
        "Waits for a disk behind the worst neighbors, by the group whose requests it served.";
    let mut family =
        encoder.encode_descriptor("schedmon_disk_neighbor_wait_seconds", help, None, Counter)?;
    for group in &snapshot.groups {
        let neighbors = &group.disks.neighbors;
        let all = neighbors.named().chain([(&snapshot.other, neighbors.other)]);
        for (culprit, wait) in all.filter(|&(_, wait)| wait > 0) {
            let culprit =
                culprit.iter().map(|(dimension, value)| (dimension.culprit_name(), value));
            counter(&mut family.encode_family(&labels(group, culprit))?, &seconds(wait))?;
        }
    }
    Ok(())
}

fn labels<'a>(
    group: &'a Group,
    more: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<(&'a str, &'a str)> {
    group.labels.iter().map(|(dimension, value)| (dimension.name(), value)).chain(more).collect()
}
