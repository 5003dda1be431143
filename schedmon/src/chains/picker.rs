//! Chooses the waits to walk: each group's longest, and a sample in proportion to length.
//!
//! A wait's priority is its length divided by a random fraction, and those with the highest are
//! walked. Any number of them is a fair sample, so a walk can stop when its budget is spent.

use rustc_hash::FxHashMap;
use schedmon_common::exchange::{Exchange, SHORTEST_WAIT};
use schedmon_common::log::Record;
use schedmon_common::wakeup::WakeKind;
use schedmon_common::{GroupHash, Nanos, Reason, State, ThreadId};

use super::direction::{self, Direction};
use super::turns::Turn;

/// The most waits in one sample.
const SAMPLE: usize = 32;
/// The most samples at a time. With 3 KiB in a full one, they stay within 6 MiB.
const MOST_SAMPLES: usize = 2048;

#[derive(Clone, Copy)]
pub(super) enum Wait {
    /// The sleep before this turn.
    Sleep(Turn),
    Reply(Exchange),
}

#[derive(Clone, Copy)]
pub(super) struct Pick {
    pub wait: Wait,
    pub length: Nanos,
    /// It exceeds the length where only some waits of that length are seen.
    pub weight: Nanos,
    pub priority: Nanos,
}

impl Pick {
    pub fn group(&self) -> GroupHash {
        match self.wait {
            Wait::Sleep(turn) => turn.record.incoming_group(),
            Wait::Reply(reply) => reply.receiver_group,
        }
    }

    pub fn end(&self) -> Nanos {
        match self.wait {
            Wait::Sleep(turn) => turn.start() + self.length,
            Wait::Reply(reply) => reply.end,
        }
    }
}

/// Each has its own sample, so that an idle pool does not crowd out its process's real waits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    Held,
    Futex,
    /// It may be a blocked write, but is more often a wait for a request.
    Packet,
    /// It never counts in a finding, so only the longest is kept.
    Ambiguous,
}

pub(super) struct Sample {
    pub longest: Pick,
    /// The highest priority first. The last one of a full sample only marks where it ends.
    pub picks: Vec<Pick>,
    /// The weight of all that was offered.
    total: Nanos,
}

impl Sample {
    pub fn walkable(&self) -> &[Pick] {
        &self.picks[..self.picks.len().min(SAMPLE)]
    }

    /// What each of the first `count` picks stands for. One that outweighs the next priority was
    /// sure to be picked, and stands for itself. The others share all the rest evenly.
    pub fn weights(&self, count: usize) -> impl Iterator<Item = Nanos> {
        let least = self.picks.get(count).map_or(0, |next| next.priority);
        let weights = self.picks[..count].iter().map(|pick| pick.weight);
        let sure: Nanos = weights.clone().filter(|&weight| weight >= least).sum();
        let others = weights.clone().filter(|&weight| weight < least).count() as Nanos;
        let share = self.total.saturating_sub(sure) / others.max(1);
        weights.map(move |weight| if weight >= least { weight } else { share })
    }
}

#[derive(Default)]
pub struct Picker {
    samples: FxHashMap<(GroupHash, Class), Sample>,
    random: u64,
    /// The waits that found no room.
    pub(super) refused: u64,
}

impl Picker {
    /// Takes every switch. Most cost one comparison.
    #[inline]
    pub fn offer(&mut self, cpu: usize, record: &Record) {
        if let Some((_, SHORTEST_WAIT..)) = record.sleep()
            && record.sleep_reason() != Reason::Timer
        {
            self.offer_sleep(Turn { cpu, record: *record });
        }
    }

    fn offer_sleep(&mut self, turn: Turn) {
        let Some(sleep) = turn.sleep() else { return };
        let is_softirq = || sleep.wakeup.is_some_and(|it| it.kind == WakeKind::Softirq);
        let class = match direction::of(&sleep) {
            Direction::Held => Class::Held,
            Direction::Ambiguous if direction::is_signalled(&sleep) => Class::Held,
            Direction::Ambiguous if sleep.reason == Reason::Futex => Class::Futex,
            Direction::Ambiguous => Class::Ambiguous,
            Direction::Idle if sleep.reason == Reason::Socket && is_softirq() => Class::Packet,
            _ => return,
        };
        if sleep.state != State::Sleeping || !sleep.group.is_kernel_thread() {
            self.add((sleep.group, class), Wait::Sleep(turn), sleep.length(), sleep.length());
        }
    }

    /// The kernel reports an exchange that lasts past a tick of its clock, so a shorter one stands
    /// for a whole `tick` of its kind.
    pub fn offer_exchange(&mut self, exchange: &Exchange, tick: Nanos) {
        if exchange.kind() == WakeKind::Reply && exchange.receiver != ThreadId::NONE {
            let length = exchange.end.saturating_sub(exchange.start);
            let key = (exchange.receiver_group, Class::Held);
            self.add(key, Wait::Reply(*exchange), length, length.max(tick));
        }
    }

    fn add(&mut self, key: (GroupHash, Class), wait: Wait, length: Nanos, weight: Nanos) {
        if self.samples.len() == MOST_SAMPLES && !self.samples.contains_key(&key) {
            self.refused += 1;
            return;
        }
        self.random =
            self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        let fraction = ((self.random >> 40) + 1) as f32 / (1 << 24) as f32;
        let pick = Pick { wait, length, weight, priority: (weight as f32 / fraction) as Nanos };
        let first = || Sample { longest: pick, picks: Vec::new(), total: 0 };
        let sample = self.samples.entry(key).or_insert_with(first);
        sample.total = sample.total.saturating_add(weight);
        if length > sample.longest.length {
            sample.longest = pick;
        }
        let picks = &mut sample.picks;
        if key.1 != Class::Ambiguous
            && picks.get(SAMPLE).is_none_or(|last| pick.priority > last.priority)
        {
            picks.truncate(SAMPLE);
            picks.insert(picks.partition_point(|it| it.priority >= pick.priority), pick);
        }
    }

    /// What has been picked since the last call.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { random: self.random, ..Self::default() })
    }

    /// Those that are surest to have held a thread up come first, and then the longest.
    pub(super) fn into_samples(self) -> Vec<Sample> {
        let mut all: Vec<_> = self.samples.into_iter().collect();
        all.sort_unstable_by_key(|&((group, class), ref sample)| {
            (class as u8, std::cmp::Reverse(sample.longest.length), group.0)
        });
        all.into_iter().map(|(_, sample)| sample).collect()
    }
}
