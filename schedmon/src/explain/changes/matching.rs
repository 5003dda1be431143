//! Which groups of two profiles are one workload, although a restart or a rollout has renamed it.

use std::collections::BTreeMap;

use super::profile::{GroupProfile, Profile};

/// A workload's groups before and after. One side may be empty.
pub(super) type Match<'a> = [Vec<&'a GroupProfile>; 2];

type Key = Vec<(String, String)>;

/// The workloads that are selected on either side.
pub(super) fn workloads<'a>(before: &'a Profile, after: &'a Profile) -> Vec<Match<'a>> {
    let mut left: Match = [before, after].map(|profile| profile.groups.iter().collect());
    let mut matches = Vec::new();
    // Only what finds no partner is tried under a vaguer name.
    for key in [lasting_labels, |group: &_| without_numbers(lasting_labels(group))] {
        let (paired, single): (Vec<_>, Vec<_>) =
            sort_by(key, left).partition(|sides| sides.iter().all(|side| !side.is_empty()));
        matches.extend(paired);
        left = [0, 1].map(|side| single.iter().flat_map(|it| it[side].iter().copied()).collect());
    }
    matches.extend(sort_by(lasting_labels, left));
    matches.retain(|sides| sides.iter().flatten().any(|group| group.is_selected));
    for side in matches.iter_mut().flatten() {
        if side.iter().any(|group| group.is_selected) {
            side.retain(|group| group.is_selected);
        }
    }
    // Two sources may label a workload differently. With one on each side, the user has matched them.
    if let [one, other] = &mut matches[..]
        && (0..2).all(|side| one[side].is_empty() != other[side].is_empty())
    {
        one.iter_mut().zip(other).for_each(|(mine, theirs)| mine.append(theirs));
        matches.pop();
    }
    matches
}

fn sort_by(key: fn(&GroupProfile) -> Key, groups: Match) -> impl Iterator<Item = Match> {
    let mut sorted = BTreeMap::<Key, Match>::new();
    for (side, groups) in groups.into_iter().enumerate() {
        for group in groups {
            sorted.entry(key(group)).or_default()[side].push(group);
        }
    }
    sorted.into_values()
}

/// The labels without the ids and paths that each start draws anew.
fn lasting_labels(GroupProfile { labels, .. }: &GroupProfile) -> Key {
    let has_any = |names: &[&str]| names.iter().any(|&name| labels.contains_key(name));
    let lasting = labels.iter().filter_map(|(name, value)| {
        let value = match &**name {
            "cgroup" if has_any(&["pod", "container", "unit"]) => return None,
            "pid" | "tid" if has_any(&["process", "thread"]) => return None,
            "pod" => owner_of_pod(value),
            _ => value,
        };
        Some((name.clone(), value.into()))
    });
    lasting.collect()
}

/// A pod's name without what Kubernetes has added: five random characters, and before those the hash
/// of a Deployment's template or the time of a CronJob's run.
fn owner_of_pod(name: &str) -> &str {
    let is_random = |part: &str| part.chars().all(|it| "bcdfghjklmnpqrstvwxz2456789".contains(it));
    let is_hash = |part: &str| {
        (8..=10).contains(&part.len()) && (is_random(part) || part.contains(char::is_numeric))
    };
    let Some((owner, suffix)) = name.rsplit_once('-').filter(|(_, suffix)| suffix.len() == 5)
    else {
        return name;
    };
    match owner.rsplit_once('-') {
        Some((owner, hash)) if is_hash(hash) => owner,
        _ if is_random(suffix) => owner,
        _ => name,
    }
}

/// Versions, instances and ids are words with a digit. A task's own name is left as it is.
fn without_numbers(mut key: Key) -> Key {
    for (_, value) in key.iter_mut().filter(|(name, _)| name != "process" && name != "thread") {
        let words = value.split(|it: char| !it.is_alphanumeric());
        let kept: Vec<_> = words.filter(|word| !word.contains(char::is_numeric)).collect();
        *value = kept.join("-");
    }
    key.retain(|(_, value)| !value.is_empty());
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_is_known_by_its_owner() {
        for (pod, owner) in [
            ("checkout-7d9f8b6c5d-x2k4p", "checkout"),
            ("ledger-api-5b8f7c9d4-abcde", "ledger-api"),
            ("node-exporter-9zq7w", "node-exporter"),
            ("backup-29312345-m7hxt", "backup"),
            ("redis-0", "redis-0"),
            ("web-proxy", "web-proxy"),
            ("checkout-canary-7d9f8b6c5d-x2k4p", "checkout-canary"),
        ] {
            assert_eq!(owner_of_pod(pod), owner);
        }
    }
}
