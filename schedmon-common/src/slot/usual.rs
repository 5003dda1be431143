//! The events that nearly every cycle consists of, in half the instructions.
//!
//! An interval is usual when its slot is up to date, no event was missed, and its length is exact in
//! a record. Finding that out changes nothing, so the caller can always turn to the general method.
//! A test shows that both leave the same slot and the same record.

#![expect(clippy::inline_always, reason = "a call would force the record out of registers")]

use super::Slot;
use crate::calls::KnownDescriptor;
use crate::ledger::{Interval, Ledger};
use crate::log::{Length, Record, Woken};
use crate::{Nanos, State, unlikely};

/// An open interval that has been found to be usual.
#[derive(Clone, Copy)]
pub struct Usual {
    pub interval: Interval,
    length: Length,
}

impl Slot {
    /// Whether the thread is in a plain sleep. It needs no clock, and so no lock.
    #[inline(always)]
    pub fn is_in_usual_sleep(&self, generation: u32) -> bool {
        !unlikely!(self.ledger.state(), !=, State::Sleeping)
            && !unlikely!(self.marks.generation, !=, generation)
    }

    /// That sleep, unless its reason needs a second look.
    #[inline(always)]
    pub fn usual_sleep(&self, now: Nanos) -> Option<Usual> {
        self.usual(State::Sleeping, now).filter(|sleep| {
            !self.ledger.is_provisional()
                || !unlikely!(sleep.interval.length, >=, KnownDescriptor::LIFETIME)
        })
    }

    #[inline(always)]
    pub fn usual_wait(&self, generation: u32, now: Nanos) -> Option<Usual> {
        let state = self.ledger.state();
        let is_in_no_queue = unlikely!((state as u64).wrapping_sub(1), >, 1);
        if is_in_no_queue || self.has_marks(generation) { None } else { self.usual(state, now) }
    }

    #[inline(always)]
    pub fn usual_run(&self, generation: u32, now: Nanos) -> Option<Usual> {
        let is_off_cpu = unlikely!(self.ledger.state(), !=, 0);
        if is_off_cpu || self.has_marks(generation) {
            None
        } else {
            self.usual(State::Running, now)
        }
    }

    /// Any but the last CPU, which is in the word's top 16 bits.
    #[inline(always)]
    fn has_marks(&self, generation: u32) -> bool {
        unlikely!((bytemuck::cast::<_, u64>(self.marks) ^ u64::from(generation)) << 16, !=, 0)
    }

    #[inline(always)]
    fn usual(&self, state: State, now: Nanos) -> Option<Usual> {
        let (start, reason) = (self.ledger.since(), self.ledger.reason());
        let length = now.wrapping_sub(start);
        let interval = Interval { state, reason, start, length, missed_event: false };
        Some(Usual { interval, length: Length::if_exact(length)? })
    }

    /// [`Self::wake`] for a usual sleep.
    #[inline(always)]
    pub fn end_sleep(&mut self, Usual { interval: sleep, length }: Usual) {
        self.ledger = Ledger::new(State::Woken, sleep.end());
        self.totals.book_reason(&sleep);
        self.totals.book_as(&sleep, length);
        self.woken = Woken::after(sleep.state, sleep.reason, length);
    }

    /// [`Self::switch_in`] for a usual wait, of which no part was throttled. The record has only
    /// the incoming half.
    #[inline(always)]
    pub fn end_wait(&mut self, Usual { interval, length }: Usual, cpu: u32) -> Record {
        self.ledger = Ledger::new(State::Running, interval.end());
        self.totals.book_as(&interval, length);
        let mut record = Record::at(0);
        self.arrive(cpu, &mut record);
        record.set_wait(interval.state, length);
        record
    }

    /// [`Self::switch_out`] for a usual run. `next` begins where that ends.
    #[inline(always)]
    pub fn end_run(&mut self, Usual { interval, length }: Usual, next: Ledger) -> Record {
        self.ledger = next;
        self.totals.book_as(&interval, length);
        let mut record = Record::at(next.since());
        record.set_run(State::Running, length, None);
        record.set_outgoing(self.identity.group);
        record.set_outgoing_ledger(&next);
        record
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{Zeroable, bytes_of};
    use proptest::prelude::*;

    use super::*;
    use crate::wakeup::WakeKind;
    use crate::{Reason, seeded};

    const GENERATION: u32 = 7;

    /// Ends the open interval as the kernel's next event would, or else misses one.
    fn general(slot: &mut Slot, event: u8, next: Ledger, cpu: u32) -> Record {
        let mut record = Record::at(next.since());
        match event {
            0 => _ = slot.wake(next.since()),
            1 => _ = slot.switch_in(cpu, 0, &mut record),
            _ => {
                slot.switch_out(Some(next.state()), &mut record);
                slot.ledger.set_reason(next.reason());
                record.set_outgoing_reason(next.reason());
            }
        }
        record
    }

    fn usual(slot: &mut Slot, event: u8, next: Ledger, cpu: u32) -> Option<Record> {
        let (now, mut record) = (next.since(), Record::at(next.since()));
        match event {
            0 if !slot.is_in_usual_sleep(GENERATION) => return None,
            0 => slot.end_sleep(slot.usual_sleep(now)?),
            1 => record.0[1..]
                .copy_from_slice(&slot.end_wait(slot.usual_wait(GENERATION, now)?, cpu).0[1..]),
            _ => record = slot.end_run(slot.usual_run(GENERATION, now)?, next),
        }
        Some(record)
    }

    fn slot_in(state: State) -> Slot {
        let mut slot = Slot { ledger: Ledger::new(state, 1 << 40), ..Slot::zeroed() };
        slot.marks.generation = GENERATION;
        slot
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_usual_way_leaves_what_the_general_one_does(
            steps in prop::collection::vec(
                (0..20_u8, prop_oneof![-50..50_i64, 0..100_000_i64, 0..1_i64 << 29], 0..12_u8, 0..3_u32),
                100..200,
            ),
        ) {
            let (mut slot, mut now, mut taken) = (slot_in(State::Woken), 1_u64 << 40, 0);
            for (choice, step, reason, cpu) in steps {
                now = now.strict_add_signed(step);
                let into = [State::Sleeping, State::Preempted, State::Blocked][choice as usize % 3];
                let mut next = Ledger::new(into, now);
                next.set_reason(Reason::from_index(reason * u8::from(into.has_reasons())));
                let event = match slot.ledger.state() {
                    _ if choice < 3 => choice,
                    State::Running => 2,
                    state => u8::from(state.is_runqueue()),
                };
                slot.marks.migrated |= u8::from(choice == 3 && slot.ledger.state().is_runqueue());
                let mut quick = slot;
                let record = general(&mut slot, event, next, cpu);
                if let Some(same) = usual(&mut quick, event, next, cpu) {
                    prop_assert_eq!((same, bytes_of(&quick)), (record, bytes_of(&slot)));
                    taken += 1;
                }
                if event == 0 && slot.ledger.state() == State::Woken {
                    slot.woken.set_waker(u64::from(reason), WakeKind::Reply);
                }
            }
            prop_assert!(taken > 20, "{taken}");
        }
    }

    #[test]
    fn a_slot_that_needs_a_second_look_is_not_usual() {
        let now = (1 << 40) + KnownDescriptor::LIFETIME;
        let mut running = slot_in(State::Running);
        assert!(running.usual_run(GENERATION, now).is_some());
        assert!(running.usual_run(GENERATION + 1, now).is_none());
        running.marks.regrouped = 1;
        assert!(running.usual_run(GENERATION, now).is_none());

        let mut sleeping = slot_in(State::Sleeping);
        assert!(sleeping.is_in_usual_sleep(GENERATION) && !sleeping.is_in_usual_sleep(0));
        sleeping.ledger.set_provisional_reason(Reason::Pipe);
        assert!(sleeping.usual_sleep(now - 1).is_some() && sleeping.usual_sleep(now).is_none());
    }
}
