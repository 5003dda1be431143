//! A group's access to the CPUs: which it may use, with what weight, and what those two cost it.
//!
//! Both can change at any time. So each poll books its waits under the setting that held then, and a
//! window tells of the setting that hurt, even after it has been put right.

use schedmon_common::cpus::CpuSet;
use schedmon_common::culprit::Cause;
use schedmon_common::{Nanos, State};

use super::{CpuList, Weight};
use crate::groups::contention::Circumstance;
use crate::groups::counters::{Counters, Delta};
use crate::groups::log::WaitSamples;

/// A group keeps its waits under so many weights.
const MOST_CONTESTS: usize = 4;
/// A poll counts towards a weight when the group was short of this share of what it ran. Quiet times
/// would otherwise dilute the advice for the busy ones.
const LEAST_SHORTFALL: f64 = 0.08;
/// Failing that, it counts when the CPUs were full and neighbors held the group up for this share.
const LEAST_DELAY: f64 = 0.25;

/// A group's settings at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entitlement {
    /// The online CPUs that any of its threads may use.
    pub cpus: CpuList,
    /// That of its busiest thread.
    pub weight: Option<Weight>,
}

/// What keeps a thread off a free CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    Affinity,
    Cpuset,
    Both,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pinning {
    pub cpus: CpuList,
    pub by: Restriction,
    /// Those that it may not use, and that had room.
    pub free: CpuList,
}

/// The waits for neighbors that one weight decided, and what the group did in the same polls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contest {
    pub weight: Weight,
    pub waited: u128,
    pub ran: u128,
    /// How much more it would have run without those waits, or if it was only late, for how long
    /// they held it up.
    pub shortfall: u128,
    /// The length of those polls.
    pub span: u128,
    /// It got nearly all the time that it wanted, as it sleeps so much.
    pub was_only_late: bool,
}

impl Contest {
    fn is_like(&self, other: &Self) -> bool {
        self.weight == other.weight && self.was_only_late == other.was_only_late
    }
}

/// Why a group waited for a CPU, as far as its own settings tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    /// The waiting that was sampled, and the part of it during which another CPU stood idle.
    pub sampled: u128,
    pub beside_idle_cpu: u128,
    /// Its waits for busy CPUs while it was kept off a free one, and how it was for most of those.
    pub pinned: u128,
    pub pinning: Option<Pinning>,
    /// By how much that pinning outweighs the others in a running majority vote.
    pub lead: u128,
    pub contests: Vec<Contest>,
}

impl Constraints {
    pub fn merge(&mut self, later: &Self) {
        self.sampled += later.sampled;
        self.beside_idle_cpu += later.beside_idle_cpu;
        let [ours, theirs] =
            [&*self, later].map(|it| it.pinning.as_ref().map(|it| (&it.cpus, it.by)));
        let agree = ours == theirs;
        if later.lead > self.lead {
            self.pinning.clone_from(&later.pinning);
        }
        self.lead = if agree { self.lead + later.lead } else { self.lead.abs_diff(later.lead) };
        self.pinned += later.pinned;
        later.contests.iter().for_each(|contest| self.add(contest));
    }

    fn add(&mut self, contest: &Contest) {
        if let Some(known) = self.contests.iter_mut().find(|it| it.is_like(contest)) {
            known.waited += contest.waited;
            known.ran += contest.ran;
            known.shortfall += contest.shortfall;
            known.span += contest.span;
        } else {
            // The newcomer always gets a place, or a new setting could never catch up with old ones.
            self.contests.truncate(MOST_CONTESTS - 1);
            self.contests.push(contest.clone());
        }
        self.contests.sort_by_key(|it| std::cmp::Reverse(it.waited));
    }

    pub fn since(&self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier else { return self.clone() };
        let growth = |now: &Contest| {
            // One that lost its place and came back has started from zero.
            let is_before = |it: &&Contest| it.is_like(now) && it.waited <= now.waited;
            let Some(before) = earlier.contests.iter().find(is_before) else { return now.clone() };
            Contest {
                waited: now.waited - before.waited,
                ran: now.ran.saturating_sub(before.ran),
                shortfall: now.shortfall.saturating_sub(before.shortfall),
                span: now.span.saturating_sub(before.span),
                ..now.clone()
            }
        };
        let mut contests: Vec<_> = self.contests.iter().map(growth).collect();
        contests.retain(|it| it.waited > 0);
        contests.sort_by_key(|it| std::cmp::Reverse(it.waited));
        let pinned = self.pinned.saturating_sub(earlier.pinned);
        Self {
            sampled: self.sampled.saturating_sub(earlier.sampled),
            beside_idle_cpu: self.beside_idle_cpu.saturating_sub(earlier.beside_idle_cpu),
            pinned,
            pinning: self.pinning.clone().filter(|_| pinned > 0),
            lead: pinned,
            contests,
        }
    }
}

/// What is gathered for a hash, and then for its group, between two polls.
#[derive(Clone, Debug, Default)]
pub struct Round {
    /// It has no contests yet.
    constraints: Constraints,
    /// The CPUs of the threads that the poll has listed.
    allowed: Option<CpuSet>,
    /// These three leave out the threads that asked to come last.
    ran: u128,
    waited: u128,
    /// The part of `waited` in which they would have run, and not slept, had nothing held them up.
    unmet: u128,
    on_full_cpus: u128,
    /// The finished waits behind its own cgroup or pod, and behind anything else.
    behind_own: u128,
    behind_others: u128,
    behind_neighbors: Vec<(Weight, u128)>,
    /// The weight of the hash that was awake longest, and how long that was.
    weight: Option<(Weight, u128)>,
}

impl Round {
    pub fn add_thread(&mut self, delta: &Delta, cpus: Option<&CpuSet>) {
        self.allow(cpus);
        if delta.is_low_priority {
            return;
        }
        let (ran, waited) = (delta.time[State::Running as usize], delta.runqueue());
        let (ran, waited) = (u128::from(ran), u128::from(waited));
        self.ran += ran;
        if waited > 0 {
            let unhindered = u128::from(delta.time.iter().sum::<Nanos>()) - waited;
            self.waited += waited;
            self.unmet += (waited * ran).checked_div(unhindered).unwrap_or(waited);
        }
    }

    fn allow(&mut self, cpus: Option<&CpuSet>) {
        if let Some(cpus) = cpus {
            self.allowed = Some(self.allowed.map_or(*cpus, |known| known.union(cpus)));
        }
    }

    pub fn add_samples(&mut self, samples: &WaitSamples) {
        self.constraints.sampled += u128::from(samples.sampled);
        self.constraints.beside_idle_cpu += u128::from(samples.beside_idle_cpu);
    }

    pub fn add_pinned(&mut self, wait: Nanos, pinning: Pinning) {
        let (pinned, pinning) = (wait.into(), Some(pinning));
        self.constraints.merge(&Constraints {
            pinned,
            pinning,
            lead: pinned,
            ..Constraints::default()
        });
    }

    pub fn add_neighbor(&mut self, weight: Weight, wait: Nanos) {
        match self.behind_neighbors.iter_mut().find(|(known, _)| *known == weight) {
            Some((_, sum)) => *sum += u128::from(wait),
            None => self.behind_neighbors.push((weight, wait.into())),
        }
    }

    /// Takes what was gathered for one of the group's hashes.
    pub fn add_hash(&mut self, hash: &Self, counters: &Counters, weight: Option<Weight>) {
        self.constraints.merge(&hash.constraints);
        self.allow(hash.allowed.as_ref());
        self.ran += hash.ran;
        self.waited += hash.waited;
        self.unmet += hash.unmet;
        self.on_full_cpus += counters.circumstances[Circumstance::CpusFull as usize];
        let own = counters.causes[Cause::Own as usize];
        self.behind_own += own;
        self.behind_others += counters.causes.iter().sum::<u128>() - own;
        let awake = counters.awake();
        if weight.is_some() && self.weight.as_ref().is_none_or(|&(_, most)| awake > most) {
            self.weight = weight.map(|weight| (weight, awake));
        }
    }

    /// For each second that its threads waited behind others: for how long that held the group up,
    /// and how much more it would have run. The first is less where threads wait side by side, and
    /// the second also where they sleep between their turns.
    fn delay_and_shortfall(&self) -> [f64; 2] {
        let [ran, waited, unmet, own, others] =
            [self.ran, self.waited, self.unmet, self.behind_own, self.behind_others]
                .map(|nanos| nanos as f64);
        let delay = (ran + 1.0) / (ran + own + 1.0);
        [delay, delay.min(unmet / waited.max(1.0) * (own + others) / others.max(1.0))]
    }
}

#[derive(Clone, Debug, Default)]
pub struct GroupAccess {
    /// As of the last poll that listed one of its threads.
    pub entitlement: Entitlement,
    /// Since the group appeared, but with the latest pinning.
    pub constraints: Constraints,
    pub(in crate::groups) round: Round,
}

impl GroupAccess {
    /// `span` is the time since the last poll.
    pub(in crate::groups) fn end_poll(&mut self, online: &[usize], span: Nanos) {
        let round = std::mem::take(&mut self.round);
        let (per_wait, ran, span) = (round.delay_and_shortfall(), round.ran, span.into());
        self.constraints.merge(&round.constraints);
        if round.constraints.pinning.is_some() {
            self.constraints.pinning = round.constraints.pinning;
        }
        for (weight, waited) in round.behind_neighbors {
            let [delay, shortfall] = per_wait.map(|it| it * waited as f64);
            let was_only_late = shortfall <= LEAST_SHORTFALL * ran as f64;
            let is_crowded = 2 * round.on_full_cpus > round.waited;
            if !was_only_late || is_crowded && delay > LEAST_DELAY * ran as f64 {
                let shortfall = if was_only_late { delay } else { shortfall } as u128;
                let contest = Contest { weight, waited, ran, shortfall, span, was_only_late };
                self.constraints.add(&contest);
            }
        }
        if let Some(allowed) = round.allowed {
            let cpus = online.iter().copied().filter(|&cpu| allowed.contains(cpu)).collect();
            self.entitlement = Entitlement { cpus, weight: round.weight.map(|(it, _)| it) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What so many threads lacked, when each ran, slept and waited for so long, and `own` of each
    /// one's wait was behind the others.
    fn shortfall(threads: u64, [ran, slept, waited, own]: [Nanos; 4]) -> u128 {
        let (mut hash, mut delta) = (Round::default(), Delta::default());
        delta.time[State::Running as usize] = ran;
        delta.time[State::Sleeping as usize] = slept;
        delta.time[State::Preempted as usize] = waited;
        (0..threads).for_each(|_| hash.add_thread(&delta, None));
        let (mut counters, mut access) = (Counters::default(), GroupAccess::default());
        counters.causes[Cause::Own as usize] = (threads * own).into();
        counters.causes[Cause::Neighbor as usize] = (threads * (waited - own)).into();
        access.round.add_hash(&hash, &counters, None);
        access.round.add_neighbor(Weight::Nice(0), threads * (waited - own));
        access.end_poll(&[0], 1000);
        access.constraints.contests.first().map_or(0, |it| it.shortfall)
    }

    #[test]
    fn a_shortfall_is_what_the_threads_would_have_run_and_not_all_that_they_waited() {
        assert_eq!(shortfall(1, [100, 0, 900, 0]), 900);
        // It works 40 % of its time when nothing holds it up, and got 20 %.
        assert_eq!(shortfall(1, [200, 300, 500, 0]), 200);
        // Four threads share half of one CPU.
        assert_eq!(shortfall(4, [125, 0, 875, 375]), 500);
        // It got nearly all that it wanted, however long it waited for each turn.
        assert_eq!(shortfall(1, [3, 967, 30, 0]), 0);
    }

    #[test]
    fn the_pinning_that_lasted_longest_is_kept_whichever_came_first() {
        let mut round = Round::default();
        for (cpu, polls) in [(0, 3), (1, 10), (2, 4)] {
            let (cpus, free) = ((cpu..=cpu).collect(), CpuList::default());
            let pinning = Pinning { cpus, by: Restriction::Affinity, free };
            (0..polls).for_each(|_| round.add_pinned(100, pinning.clone()));
        }
        assert_eq!(round.constraints.pinning.unwrap().cpus.to_string(), "1");
    }
}
