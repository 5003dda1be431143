//! Waits for a disk.
//!
//! A disk that serves many requests at once can be busy with a neighbor's and still answer at once.
//! So sharing it is no harm in itself. It is when the waits are not brief, and the disk serves the
//! neighbors for much longer than the waiter.

use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, State};

use super::culprits::{Culprit, disk_culprits};
use super::finding::Kind;
use super::loss::{Blamed, Loss, Unclaimed};
use super::uninterruptible::judge;
use super::window::{Subject, Window};
use super::words::list;
use crate::groups::{DeviceWaits, DiskWaits, Named};
use crate::model::seconds;

/// A wait behind neighbors is harm from this length.
const NOT_BRIEF: Nanos = 1_000_000;
/// A group is crowded out when its neighbors hold the disk this many times as long as it does, and
/// for most of its wait.
const CROWDED: f64 = 2.0;
/// Neighbors with less than this share of the wait are not in the way.
const NEGLIGIBLE: f64 = 0.05;
/// A device is named from this share of the worst one's wait.
const WORTH_NAMING: f64 = 0.25;
const MOST_DEVICES_NAMED: usize = 2;

const REMEDY: &str = "Make it read, write or sync less, or give it a faster disk.";

pub fn detect(subject: &Subject, _: &Window, unclaimed: &mut Unclaimed) -> Option<Loss> {
    let disks = &subject.usage.counters.disks;
    let whole = seconds(disks.devices().iter().map(DeviceWaits::total).sum::<u128>());
    if whole == 0.0 {
        return None;
    }
    let [own, neighbors] = [Cause::Own, Cause::Neighbor].map(|it| seconds(disks.of(it)) / whole);
    let crowded = if neighbors > (CROWDED * own).max(0.5) { 1.0 } else { 0.0 };
    let mut loss = Loss::new(Kind::Disk, &verb(disks), 0.0, REMEDY);
    // A sync waits for its data in one state, and for the journal in the other.
    for state in [State::IoWait, State::Blocked] {
        let waited = unclaimed.take(&[state], whole - loss.seconds);
        if waited > 0.0 {
            let alone = judge(subject, state, Loss::new(Kind::Disk, "", waited, ""));
            loss.seconds += waited;
            loss.harm += alone.harm.max(waited * crowded * share_not_brief(subject, state));
            if alone.longest.seconds > loss.longest.seconds {
                loss.longest = alone.longest;
            }
        }
    }
    let is_alone = neighbors < NEGLIGIBLE;
    if is_alone {
        loss.notes.push("No other workload was in its way.".into());
    }
    let culprits = disk_culprits(&subject.usage).into_iter();
    let matters = |it: &Culprit| !(is_alone && it.cause == Cause::Neighbor);
    loss.blamed = culprits.filter(matters).filter_map(blamed).collect();
    loss.excuse = Some("Its waits for a disk were brief.");
    Some(loss).filter(|loss| loss.seconds > 0.0)
}

fn share_not_brief(subject: &Subject, state: State) -> f64 {
    let histogram = subject.usage.counters.histogram(state).filter(|it| it.sum > 0);
    histogram.map_or(0.0, |it| (seconds(it.sum_from(NOT_BRIEF)) / seconds(it.sum)).min(1.0))
}

fn verb(disks: &DiskWaits) -> String {
    let mut devices: Vec<_> = disks.devices().iter().collect();
    devices.sort_by_key(|it| std::cmp::Reverse(it.total()));
    let least = WORTH_NAMING * seconds(devices[0].total());
    devices.retain(|it| seconds(it.total()) >= least);
    let names = list(devices.iter().map(|it| it.device.to_string()).collect(), MOST_DEVICES_NAMED);
    format!("Waited for the {} {names}", if devices.len() == 1 { "disk" } else { "disks" })
}

fn blamed(Culprit { cause, group, share, .. }: Culprit) -> Option<Blamed> {
    let limit = |name: &str| {
        format!(
            "Limit the I/O of {name} with io.max or io.weight, or move one of them to another disk."
        )
    };
    let (phrase, remedy) = match (cause, &group) {
        (_, Some(culprit @ Named { name, .. })) => {
            (format!("behind the requests of {culprit}"), limit(name))
        }
        (Cause::Neighbor, None) => {
            ("behind the requests of other workloads".into(), limit("its neighbors"))
        }
        (Cause::Own, None) => ("for requests of its own cgroup or pod".into(), REMEDY.into()),
        (Cause::Kernel, None) => (
            "for the kernel's requests, such as a journal's".into(),
            format!("{REMEDY} Check that no swapping or RAID rebuild is under way."),
        ),
        (Cause::Idle | Cause::Unattributed, None) => return None,
    };
    let is_self = cause == Cause::Own;
    Some(Blamed { group: group.map(|group| group.labels), share, phrase, remedy, is_self })
}

#[cfg(test)]
mod tests {
    use super::super::tests::{alone, group, judge, labels, nanos, ranking};
    use super::*;
    use crate::groups::NamedWait;

    /// Adds waits of `each` seconds for `device`, so many seconds behind each group.
    fn waited(mut subject: Subject, device: &str, each: f64, behind: &[(&str, f64)]) -> Subject {
        for &(name, seconds) in behind {
            let (labels, wait) = (labels(name), nanos(seconds).into());
            let cause = if labels == subject.labels { Cause::Own } else { Cause::Neighbor };
            subject.usage.counters.disks.add(&device.into(), cause, wait);
            if cause == Cause::Neighbor {
                subject.usage.disk_culprits.push(NamedWait { cause, labels, wait });
            }
            subject = subject.spent(State::IoWait, seconds, each);
        }
        subject
    }

    #[test]
    fn the_victim_names_the_device_and_the_writer_and_the_writer_is_the_cause() {
        let database = waited(group("db", 2.0), "sdb", 0.004, &[("db", 0.8), ("backup", 7.2)]);
        let database = waited(database, "sda", 0.004, &[("db", 0.001)]);
        let backup = waited(group("backup", 6.0), "sdb", 0.02, &[("backup", 53.0), ("db", 1.0)]);
        let [(_, victim), (_, cause)] = judge(vec![database, backup]).try_into().unwrap();
        let text = "Waited for the disk sdb 80 % of the time that it was awake; \
                    90 % of that wait was behind the requests of backup.";
        assert_eq!((victim.kind, victim.text.as_str()), (Kind::Disk, text));
        assert!(cause.text.starts_with("Made db wait for 7.2 s, while it kept a disk busy."));
        assert!([victim, cause].iter().all(|it| it.remedy.as_ref().unwrap().contains("io.max")));
    }

    #[test]
    fn alone_on_a_slow_disk_it_blames_nobody() {
        let database = waited(group("db", 2.0), "sdb", 0.03, &[("db", 7.9), ("cron", 0.1)]);
        let (kind, text) = alone(database);
        assert!(
            kind == Kind::Disk && text.ends_with("No other workload was in its way."),
            "{text}"
        );
        assert!(!text.contains("cron"), "{text}");
    }

    #[test]
    fn sharing_a_disk_that_keeps_up_is_no_finding() {
        let quick = waited(group("quick", 2.0), "nvme0n1", 0.0002, &[("quick", 0.2), ("b", 3.8)]);
        let equal = waited(group("equal", 2.0), "xvda", 0.002, &[("equal", 2.0), ("b", 2.0)]);
        assert_eq!(ranking(vec![quick, equal]), "");
    }
}
