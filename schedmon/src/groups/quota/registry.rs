//! Which quotas there are, and which group hashes are under each.

use rustc_hash::FxHashMap;
use schedmon_common::cgroup::CgroupId;
use schedmon_common::quota::Bandwidth;
use schedmon_common::{GroupHash, Nanos, ThreadIdentity};

use super::{Demand, Limit, Plan, with_paths};
use crate::groups::accounts::Accounts;
use crate::groups::log::LogReader;
use crate::groups::table::GroupId;

/// What no poll has met for this long is forgotten. Until then, a job that comes back is measured
/// from its first instant.
const MEMORY: Nanos = 60_000_000_000;
/// Hashes that have no live thread are remembered up to this number.
const MOST_PASSING: usize = 4096;
/// Each takes 3 KiB, and 8 bytes for each CPU. Those past it have a limit and no advice.
const MOST_MEASURED: usize = 1024;
/// A group keeps the tightest of its quotas. A container has two or three.
const MOST_PER_GROUP: usize = 4;

struct Quota {
    limit: Limit,
    /// The kernel's count of throttled periods, and what it has grown by under which limit.
    throttled_periods: u32,
    news: Demand,
    seen_at: Nanos,
}

/// A cgroup of the `cpu` controller that is under a quota.
struct TaskGroup {
    /// The cgroups that set them, the innermost first.
    quotas: Vec<CgroupId>,
    seen_at: Nanos,
}

struct Member {
    /// The cgroup of its identity, which can be in another hierarchy than its task group.
    cgroup: CgroupId,
    /// `None` for a hash that no poll has listed.
    task_group: Option<CgroupId>,
    seen_at: Nanos,
}

#[derive(Default)]
pub struct Registry {
    /// When the last poll began.
    now: Nanos,
    quotas: FxHashMap<CgroupId, Quota>,
    task_groups: FxHashMap<CgroupId, TaskGroup>,
    members: FxHashMap<GroupHash, Member>,
    /// How many members had a live thread at the last poll.
    live_members: usize,
    /// How many records the logs had refused then.
    refused: u64,
}

impl Registry {
    pub fn begin_poll(&mut self, now: Nanos) {
        self.now = now;
    }

    /// A thread that the poll lists. A task group's first thread brings its `bandwidths`.
    pub fn add_listed(
        &mut self,
        identity: &ThreadIdentity,
        task_group: CgroupId,
        bandwidths: &[Bandwidth],
    ) {
        if bandwidths.iter().any(|it| it.quota != Bandwidth::UNLIMITED) {
            self.add_task_group(task_group, bandwidths);
        }
        if self.quotas.is_empty() {
            return;
        }
        if self.task_groups.get(&task_group).is_some_and(|known| known.seen_at != self.now) {
            // Its quotas have been lifted.
            self.task_groups.remove(&task_group);
        }
        let member =
            Member { cgroup: identity.cgroup, task_group: Some(task_group), seen_at: self.now };
        // A real-time thread is under no quota, but the others of its process are.
        if task_group != CgroupId::NONE
            || self.members.get(&identity.group).is_none_or(|known| known.seen_at != self.now)
        {
            self.members.insert(identity.group, member);
        }
    }

    /// A thread that has died or left its group. Its name is likely to come again.
    pub fn add_passing(&mut self, identity: &ThreadIdentity) {
        if self.quotas.is_empty() {
            return;
        }
        // It must not pass for one that this poll has listed.
        let seen_at = self.now - 1;
        if let Some(known) = self.members.get_mut(&identity.group) {
            known.seen_at = known.seen_at.max(seen_at);
        } else if self.members.len() < self.live_members + MOST_PASSING {
            let member = Member { cgroup: identity.cgroup, task_group: None, seen_at };
            self.members.insert(identity.group, member);
        }
    }

    fn add_task_group(&mut self, id: CgroupId, bandwidths: &[Bandwidth]) {
        let mut quotas = Vec::new();
        for (bandwidth, path) in with_paths(bandwidths) {
            let Bandwidth { cgroup, quota, period, throttled_periods, .. } = *bandwidth;
            // A cgroup that is removed during the poll can read as zeros.
            if quota != Bandwidth::UNLIMITED && period > 0 {
                let limit = Limit { cgroup, path, quota, period };
                self.add_quota(limit, throttled_periods);
                quotas.insert(0, cgroup);
            }
        }
        self.task_groups.insert(id, TaskGroup { quotas, seen_at: self.now });
    }

    fn add_quota(&mut self, limit: Limit, throttled_periods: u32) {
        let quota = self.quotas.entry(limit.cgroup).or_insert_with(|| Quota {
            limit: limit.clone(),
            throttled_periods,
            news: Demand::default(),
            seen_at: 0,
        });
        // If it has changed since the last poll, the lower limit is the likelier cause.
        let under = limit.millicpus().min(quota.limit.millicpus());
        quota.news.throttled.add(under, throttled_periods.wrapping_sub(quota.throttled_periods));
        (quota.limit, quota.throttled_periods, quota.seen_at) =
            (limit, throttled_periods, self.now);
    }

    /// Once the poll's threads are in their groups, gives each group its limits and their demand.
    /// `refused` is how many records the logs have ever refused.
    pub fn end_poll(&mut self, accounts: &mut Accounts, log: &LogReader, refused: u64) {
        let had_gaps = std::mem::replace(&mut self.refused, refused) != refused;
        if self.quotas.is_empty() {
            return;
        }
        self.forget();
        self.place_passing();
        let measured = self.set_limits(accounts);
        let demands = log.follow_quotas(self.plan(&measured), self.now, had_gaps);
        for (cgroup, demand) in measured.iter().zip(&demands) {
            self.quotas.entry(*cgroup).and_modify(|quota| quota.news.merge(demand));
        }
        for group in accounts.table.iter_mut() {
            let quotas = &mut group.quotas;
            for quota in quotas.limits.iter().filter_map(|limit| self.quotas.get(&limit.cgroup)) {
                quotas.demands.add(quota.limit.cgroup, &quota.news);
            }
        }
        self.quotas.values_mut().for_each(|quota| quota.news = Demand::default());
    }

    fn forget(&mut self) {
        let (now, stale) = (self.now, self.now.saturating_sub(MEMORY));
        self.quotas.retain(|_, quota| quota.seen_at >= stale);
        self.task_groups.retain(|_, task_group| task_group.seen_at >= stale);
        self.live_members = self.members.values().filter(|member| member.seen_at == now).count();
        let is_crowded = self.members.len() >= self.live_members + MOST_PASSING;
        let stale = if is_crowded { now } else { stale };
        self.members.retain(|_, member| member.seen_at >= stale);
    }

    /// A hash that no poll has listed is taken to be where the others of its cgroup are.
    fn place_passing(&mut self) {
        let listed = self.members.values().filter_map(|it| Some((it.cgroup, it.task_group?)));
        let by_cgroup: FxHashMap<_, _> = listed.filter(|&(_, id)| id != CgroupId::NONE).collect();
        for member in self.members.values_mut().filter(|member| member.task_group.is_none()) {
            member.task_group = by_cgroup.get(&member.cgroup).copied();
        }
    }

    fn quotas_above(&self, member: &Member) -> &[CgroupId] {
        let task_group = member.task_group.and_then(|id| self.task_groups.get(&id));
        task_group.map_or(&[], |task_group| &task_group.quotas)
    }

    /// It gives the quotas that are worth measuring.
    fn set_limits(&self, accounts: &mut Accounts) -> Vec<CgroupId> {
        // The live threads decide. The dead speak only for a group that has none.
        let mut above: FxHashMap<(GroupId, bool), Vec<CgroupId>> = FxHashMap::default();
        for (&hash, member) in &self.members {
            let quotas = self.quotas_above(member);
            if !quotas.is_empty()
                && let Some(id) = accounts.group_of(hash).filter(|&id| id != GroupId::OTHER)
            {
                let known = above.entry((id, member.seen_at == self.now)).or_default();
                let new: Vec<_> = quotas.iter().filter(|it| !known.contains(it)).collect();
                known.extend(new);
            }
        }
        let mut measured = Vec::new();
        for group in accounts.table.iter_mut() {
            let is_alive = group.threads.iter().any(|&count| count > 0);
            let Some(cgroups) = above.remove(&(group.id, is_alive)).or(is_alive.then(Vec::new))
            else {
                continue;
            };
            let quotas = cgroups.iter().filter_map(|cgroup| self.quotas.get(cgroup));
            let mut limits: Vec<_> = quotas.map(|quota| quota.limit.clone()).collect();
            limits
                .sort_by_key(|it| (it.millicpus(), std::cmp::Reverse(it.path.len()), it.cgroup.0));
            limits.truncate(MOST_PER_GROUP);
            measured.extend(limits.iter().map(|limit| limit.cgroup));
            let is_kept = |cgroup| limits.iter().any(|limit| limit.cgroup == cgroup);
            group.quotas.demands.0.retain(|&(cgroup, _)| is_kept(cgroup));
            group.quotas.limits = limits;
        }
        measured.sort_unstable_by_key(|cgroup| cgroup.0);
        measured.dedup();
        measured.truncate(MOST_MEASURED);
        measured
    }

    /// Every task under a quota adds to its demand, whether or not it is selected.
    fn plan(&self, measured: &[CgroupId]) -> Plan {
        let quotas = measured.iter().map(|&cgroup| (cgroup, self.quotas[&cgroup].limit.period));
        let mut plan = Plan { quotas: quotas.collect(), ..Plan::default() };
        let mut chains: FxHashMap<Vec<u16>, u32> = FxHashMap::default();
        let mut chain = |cgroups: &[CgroupId]| {
            let place = |it: &CgroupId| measured.binary_search_by_key(&it.0, |it| it.0).ok();
            let places: Vec<_> = cgroups.iter().filter_map(place).map(|it| it as u16).collect();
            (!places.is_empty()).then(|| {
                *chains.entry(places).or_insert_with_key(|places| {
                    plan.chains.push(places.clone());
                    plan.chains.len() as u32 - 1
                })
            })
        };
        // A newcomer to a pod or cgroup is under the quotas that all who are there already share.
        let mut shared: FxHashMap<u64, &[CgroupId]> = FxHashMap::default();
        let mut by_task_group = FxHashMap::default();
        let placed = self.members.iter().filter(|(_, member)| member.task_group.is_some());
        for (&hash, member) in placed {
            let above = self.quotas_above(member);
            let chain = *by_task_group.entry(member.task_group).or_insert_with(|| chain(above));
            plan.by_hash.insert(hash, chain);
            if member.task_group != Some(CgroupId::NONE) && !hash.is_kernel_thread() {
                let common = shared.entry(hash.owner()).or_insert(above);
                let outer = common.iter().rev().zip(above.iter().rev());
                *common = &above[above.len() - outer.take_while(|(a, b)| a == b).count()..];
            }
        }
        plan.by_owner = shared.into_iter().map(|(owner, common)| (owner, chain(common))).collect();
        plan
    }
}
