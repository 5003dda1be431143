//! The record of one switch.

use bytemuck::{Pod, Zeroable};

use super::Length;
use crate::ledger::Ledger;
use crate::wakeup::{WakeKind, Wakeup};
use crate::{GroupHash, Nanos, Reason, State, ThreadId};

/// A place in a [`Record`].
#[derive(Clone, Copy)]
struct Field {
    word: usize,
    shift: u32,
    bits: u32,
}

const fn field(word: usize, shift: u32, bits: u32) -> Field {
    Field { word, shift, bits }
}

const TIME: Field = field(0, 0, 63);
const OUTGOING_GROUP: Field = field(1, 0, 63);
const INCOMING_GROUP: Field = field(2, 0, 63);
const INCOMING: Field = field(3, 0, ThreadId::BITS);
const WAKER: Field = field(4, 0, ThreadId::BITS);
/// The waker's CPU, or the CPU that a migrating thread leaves.
const OTHER_CPU: Field = field(4, ThreadId::BITS, 12);
const RUN: Field = field(5, 0, 31);
const WAIT: Field = field(5, 32, 31);
/// From the waking to the start of the wait.
const WAKING_DELAY: Field = field(6, 0, 31);
const THROTTLED: Field = field(6, 32, 31);
const SLEEP: Field = field(7, 0, 31);
// A state's field has the state's index and the bit `PRESENT`, or is zero.
const RUN_STATE: Field = field(7, 32, 4);
const WAIT_STATE: Field = field(7, 36, 4);
const SLEEP_STATE: Field = field(7, 40, 4);
const OUTGOING_STATE: Field = field(7, 44, 4);
// A reason is one byte above its state, as in a ledger.
const SLEEP_REASON: Field = field(7, 48, 4);
const OUTGOING_REASON: Field = field(7, 52, 4);
const WAKE_KIND: Field = field(7, 56, 3);
const FLAGS: Field = field(7, 59, 4);
const PRESENT: u64 = State::COUNT as u64;
const LAP: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub enum Flag {
    /// The record is no switch: the incoming thread moved to another run queue while it waited.
    Migration = 1,
    /// The wait that ends here has such records.
    Migrated = 2,
    /// The wait that ends here was also sent as a slow one.
    Slow = 4,
    /// The switch before this one is missing.
    AfterGap = 8,
}

/// What a wakeup adds to the record of the switch-in that follows it. It is two of that record's
/// words, so the switch only copies them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Woken {
    waker: u64,
    sleep: u64,
}

const _: () = {
    let word = SLEEP.word;
    assert!(SLEEP_STATE.word == word && SLEEP_REASON.word == word && WAKE_KIND.word == word);
};

impl Woken {
    pub const NONE: Self = Self { waker: 0, sleep: 0 };
    /// It is no waker that [`Record::pack_waker`] gives.
    const POSTED: u64 = u64::MAX;

    #[inline]
    pub fn after(state: State, reason: Reason, length: Length) -> Self {
        let mut record = Record::zeroed();
        record.set_sleep(state, length);
        record.set_sleep_reason(reason);
        Self { waker: 0, sleep: record.0[SLEEP.word] }
    }

    /// For a waking that was at the very start of the wait.
    #[inline]
    pub const fn set_waker(&mut self, packed: u64, kind: WakeKind) {
        self.waker = packed;
        self.sleep |= (kind as u64) << WAKE_KIND.shift;
    }

    /// Says that the waker ran on another CPU, and has left a note elsewhere.
    #[inline]
    pub const fn set_posted(&mut self) {
        self.waker = Self::POSTED;
    }

    /// Whether that was said. It must be asked before this goes into a record.
    #[inline]
    pub fn take_posted(&mut self) -> bool {
        let is_posted = self.waker == Self::POSTED;
        if is_posted {
            self.waker = 0;
        }
        is_posted
    }
}

/// A [`Wakeup`] in two words, as a waker on another CPU leaves it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WakerNote {
    waker: u64,
    time_and_kind: u64,
}

impl WakerNote {
    #[inline]
    pub const fn new(wakeup: &Wakeup) -> Self {
        let waker = Record::pack_waker(wakeup.waker, wakeup.cpu);
        Self { waker, time_and_kind: wakeup.time << 3 | wakeup.kind as u64 }
    }

    #[inline]
    pub fn copy_to(self, record: &mut Record, woken_at: Nanos) {
        let delay = Length::new(crate::elapsed(self.time_and_kind >> 3, woken_at));
        record.set_waker(self.waker, self.time_and_kind as u8 & 7, delay);
    }
}

/// One switch, in one cache line. Each field is set at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Record(pub [u64; 8]);

impl Record {
    #[inline]
    pub fn at(time: Nanos) -> Self {
        let mut record = Self([0; _]);
        record.set(TIME, time);
        record
    }

    #[inline]
    pub fn migration(time: Nanos, thread: ThreadId, from_cpu: u32) -> Self {
        let mut record = Self::at(time);
        record.set(INCOMING, thread.0);
        record.set(OTHER_CPU, u64::from(from_cpu) % (1 << OTHER_CPU.bits));
        record.mark(Flag::Migration);
        record
    }

    /// The caller's value fits the field. A mask here would cost every switch a dozen instructions.
    #[inline]
    fn set(&mut self, field: Field, value: u64) {
        let has_word_to_itself = field.word <= INCOMING.word;
        let others = if has_word_to_itself { 0 } else { self.0[field.word] };
        self.0[field.word] = others | value << field.shift;
    }

    #[inline]
    const fn get(&self, field: Field) -> u64 {
        self.0[field.word] >> field.shift & ((1 << field.bits) - 1)
    }

    #[inline]
    fn set_interval(&mut self, fields: (Field, Field), state: State, length: Length) {
        self.set(fields.0, PRESENT | state as u64);
        self.set(fields.1, length.0.into());
    }

    #[inline]
    fn state(&self, field: Field) -> Option<State> {
        (self.get(field) & PRESENT != 0).then(|| State::from_index(self.get(field) as u8))
    }

    #[inline]
    const fn length(&self, field: Field) -> Nanos {
        Length(self.get(field) as u32).nanos()
    }

    /// The bit that each word has at this position, in a ring of 2^`capacity_log2` records.
    #[inline]
    pub const fn lap(position: u64, capacity_log2: u32) -> u64 {
        !(position >> capacity_log2) << 63
    }

    /// Whether all of it was written on this lap.
    #[inline]
    pub fn is_of_lap(&self, lap: u64) -> bool {
        if lap == 0 {
            self.0.iter().fold(0, |any, word| any | word) & LAP == 0
        } else {
            self.0.iter().fold(LAP, |all, word| all & word) != 0
        }
    }

    /// Nearly every record has no flag, no throttling, only the usual states, and lengths that are
    /// exact. This gives such a record back in a form from which the compiler knows all that.
    #[inline]
    pub fn if_usual(&self) -> Option<Self> {
        const RARE: Record = {
            let exponent = 7 << Length::EXACT_BITS;
            let fields = [
                (RUN, exponent),
                (WAIT, exponent),
                (SLEEP, exponent),
                (THROTTLED, (1 << THROTTLED.bits) - 1),
                (RUN_STATE, 7),
                (WAIT_STATE, 4),
                (SLEEP_STATE, 3),
                (FLAGS, 15),
            ];
            let (mut words, mut next) = ([0; 8], 0);
            while next < fields.len() {
                let (field, bits) = fields[next];
                words[field.word] |= bits << field.shift;
                next += 1;
            }
            Record(words)
        };
        let rare = self.0.iter().zip(RARE.0).fold(0, |all, (word, rare)| all | word & rare);
        let mut usual = Self(core::array::from_fn(|word| self.0[word] & !RARE.0[word]));
        usual.set(SLEEP_STATE, State::Sleeping as u64);
        (rare == 0).then_some(usual)
    }

    #[inline]
    pub fn mark(&mut self, flag: Flag) {
        self.set(FLAGS, flag as u64);
    }

    #[inline]
    pub const fn has(&self, flag: Flag) -> bool {
        self.get(FLAGS) & flag as u64 != 0
    }

    #[inline]
    pub fn set_outgoing(&mut self, group: GroupHash) {
        self.set(OUTGOING_GROUP, group.0);
    }

    /// `state` is `Running` unless an event was missed. `into` is `None` at a thread's last switch.
    #[inline]
    pub fn set_run(&mut self, state: State, length: Length, into: Option<State>) {
        self.set_interval((RUN_STATE, RUN), state, length);
        self.set(OUTGOING_STATE, into.map_or(0, |state| PRESENT | state as u64));
    }

    #[inline]
    pub fn set_outgoing_reason(&mut self, reason: Reason) {
        self.set(OUTGOING_REASON, reason as u64);
    }

    /// Both the state that the outgoing thread enters and its reason.
    #[inline]
    pub fn set_outgoing_ledger(&mut self, ledger: &Ledger) {
        const { assert!(OUTGOING_REASON.shift == OUTGOING_STATE.shift + 8) };
        self.set(OUTGOING_STATE, PRESENT | ledger.state_and_reason());
    }

    #[inline]
    pub fn set_sleep_reason(&mut self, reason: Reason) {
        self.set(SLEEP_REASON, reason as u64);
    }

    /// Says how long the outgoing group had the CPU, where that is no interval of any thread.
    #[inline]
    pub fn set_held(&mut self, length: Length) {
        self.set(RUN, length.0.into());
    }

    #[inline]
    pub fn set_incoming(&mut self, thread: ThreadId, group: GroupHash) {
        self.set(INCOMING, thread.0);
        self.set(INCOMING_GROUP, group.0);
    }

    #[inline]
    pub fn set_sleep(&mut self, state: State, length: Length) {
        self.set_interval((SLEEP_STATE, SLEEP), state, length);
    }

    #[inline]
    pub fn set_throttled(&mut self, length: Length) {
        self.set(THROTTLED, length.0.into());
    }

    /// `state` is `Woken` or `Preempted` unless an event was missed.
    #[inline]
    pub fn set_wait(&mut self, state: State, length: Length) {
        self.set_interval((WAIT_STATE, WAIT), state, length);
    }

    /// A waker and its CPU, packed as [`Self::set_waker`] takes them.
    #[inline]
    pub const fn pack_waker(waker: ThreadId, cpu: u32) -> u64 {
        waker.0 | (cpu as u64 % (1 << OTHER_CPU.bits)) << OTHER_CPU.shift
    }

    #[inline]
    pub fn set_waker(&mut self, packed: u64, kind: u8, delay: Length) {
        self.set(WAKER, packed);
        self.set(WAKE_KIND, kind.into());
        self.set(WAKING_DELAY, delay.0.into());
    }

    #[inline]
    pub const fn set_woken(&mut self, woken: Woken) {
        self.0[WAKER.word] |= woken.waker;
        self.0[SLEEP.word] |= woken.sleep;
    }

    #[inline]
    pub const fn time(&self) -> Nanos {
        self.get(TIME)
    }

    #[inline]
    pub const fn outgoing_group(&self) -> GroupHash {
        GroupHash(self.get(OUTGOING_GROUP))
    }

    /// The state that the outgoing thread enters, if it is one and lives on.
    #[inline]
    pub fn outgoing_state(&self) -> Option<State> {
        self.state(OUTGOING_STATE)
    }

    /// Why the outgoing thread goes to sleep. [`Self::sleep_reason`] has the last word on that.
    #[inline]
    pub const fn outgoing_reason(&self) -> Reason {
        Reason::from_index(self.get(OUTGOING_REASON) as u8)
    }

    /// The reason of [`Self::sleep`].
    #[inline]
    pub const fn sleep_reason(&self) -> Reason {
        Reason::from_index(self.get(SLEEP_REASON) as u8)
    }

    #[inline]
    pub const fn incoming(&self) -> ThreadId {
        ThreadId(self.get(INCOMING))
    }

    #[inline]
    pub const fn incoming_group(&self) -> GroupHash {
        GroupHash(self.get(INCOMING_GROUP))
    }

    /// The CPU that a migrating thread leaves.
    #[inline]
    pub const fn migrated_from(&self) -> u32 {
        self.get(OTHER_CPU) as u32
    }

    /// How long the outgoing group is known to have had the CPU.
    #[inline]
    pub fn held(&self) -> Nanos {
        self.state(RUN_STATE)
            .filter(|&state| state != State::Running)
            .map_or(self.length(RUN), |_| 0)
    }

    /// The interval that the outgoing thread ends.
    #[inline]
    pub fn run(&self) -> Option<(State, Nanos)> {
        Some((self.state(RUN_STATE)?, self.length(RUN)))
    }

    /// The incoming thread's sleep, which came before its wait.
    #[inline]
    pub fn sleep(&self) -> Option<(State, Nanos)> {
        Some((self.state(SLEEP_STATE)?, self.length(SLEEP)))
    }

    #[inline]
    pub fn throttled(&self) -> Option<(State, Nanos)> {
        (self.get(THROTTLED) != 0).then(|| (State::Throttled, self.length(THROTTLED)))
    }

    /// The incoming thread's wait, less the throttled part, which comes first.
    #[inline]
    pub fn wait(&self) -> Option<(State, Nanos)> {
        Some((self.state(WAIT_STATE)?, self.length(WAIT)))
    }

    /// Whether a sleep therefore stands in the place of the incoming thread's wait.
    #[inline]
    pub fn has_missed_wakeup(&self) -> bool {
        self.wait().is_some_and(|(state, _)| !state.is_runqueue())
    }

    #[inline]
    pub fn intervals(&self) -> [Option<(State, Nanos)>; 4] {
        [self.run(), self.sleep(), self.throttled(), self.wait()]
    }

    /// The incoming thread's whole wait for the CPU.
    #[inline]
    pub const fn delay(&self) -> Nanos {
        self.length(WAIT) + self.length(THROTTLED)
    }

    /// What began the incoming thread's wait, unless it was preempted.
    pub fn wakeup(&self) -> Option<Wakeup> {
        let kind = WakeKind::from_index(self.get(WAKE_KIND) as u8);
        (kind != WakeKind::Unknown || self.get(WAKER) != 0).then(|| Wakeup {
            waker: ThreadId(self.get(WAKER)),
            cpu: self.get(OTHER_CPU) as u32,
            kind,
            time: self.time().saturating_sub(self.delay() + self.length(WAKING_DELAY)),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    proptest! {
        #![proptest_config(seeded())]

        /// The reader may see any subset of a record's stores.
        #[test]
        fn a_record_is_taken_only_when_all_of_its_words_have_arrived(
            words: [[u64; 8]; 2],
            arrived: u8,
            position in 16..1_u64 << 40,
        ) {
            let laps = [Record::lap(position - 16, 4), Record::lap(position, 4)];
            let seen = Record(core::array::from_fn(|word| {
                let lap = usize::from(arrived >> word & 1);
                words[lap][word] & !LAP | laps[lap]
            }));
            prop_assert_eq!(seen.is_of_lap(laps[1]), arrived == u8::MAX);
        }
    }

    #[test]
    fn an_empty_ring_has_no_record() {
        assert!(!Record::zeroed().is_of_lap(Record::lap(0, 4)));
    }
}
