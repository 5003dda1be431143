//! Copies of events, for printing after the stream has moved on.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::events::{Event, Format, Stack, TaskNames};

/// The most that the untraced events take together.
const MAX_TIMELINE_BYTES: usize = 16 << 20;

pub struct Saved {
    pub time: u64,
    pub index: usize,
    pub pid: u32,
    tid: u32,
    cpu: u32,
    sender: u16,
    vcpu: Option<u32>,
    /// The payload, and then the running task's name.
    bytes: Box<[u8]>,
    payload_length: usize,
    /// The kernel's frames, and then the user's.
    frames: Box<[u64]>,
    kernel_frames: usize,
}

impl Saved {
    pub fn new(event: &Event) -> Self {
        let Event { time, index, pid, tid, cpu, sender, vcpu, payload, stack, .. } = *event;
        Self {
            time,
            index,
            pid,
            tid,
            cpu,
            sender,
            vcpu,
            bytes: [payload, event.comm()].concat().into(),
            payload_length: payload.len(),
            frames: [stack.kernel, stack.user].concat().into(),
            kernel_frames: stack.kernel.len(),
        }
    }

    pub fn comm(&self) -> &[u8] {
        &self.bytes[self.payload_length..]
    }

    pub fn stack(&self) -> Stack<'_> {
        let (kernel, user) = self.frames.split_at(self.kernel_frames);
        Stack { kernel, user }
    }

    pub fn event<'a>(&'a self, formats: &'a [Arc<Format>], names: &'a TaskNames) -> Event<'a> {
        let Self { time, index, pid, tid, cpu, sender, vcpu, .. } = *self;
        let (payload, stack) = (&self.bytes[..self.payload_length], self.stack());
        let format = &formats[index];
        Event { time, cpu, pid, tid, index, format, payload, stack, sender, vcpu, names }
    }

    /// Returns the memory that it takes, with the allocator's overhead.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + size_of_val(&*self.frames) + 3 * 16
    }
}

/// The latest untraced events, each with its key if it has one.
#[derive(Default)]
pub struct UntracedEvents {
    events: VecDeque<(Saved, Option<u64>)>,
    bytes: usize,
    /// The time of the last one that was dropped for room.
    dropped_until: u64,
}

impl UntracedEvents {
    pub fn push(&mut self, event: Saved, key: Option<u64>) {
        self.bytes += event.size();
        self.events.push_back((event, key));
        while self.bytes > MAX_TIMELINE_BYTES
            && let Some((oldest, _)) = self.events.pop_front()
        {
            self.bytes -= oldest.size();
            self.dropped_until = oldest.time;
        }
    }

    /// Returns the events from `time` on that have this key or no key.
    pub fn since(&self, time: u64, key: u64) -> impl Iterator<Item = &Saved> {
        let first = self.events.partition_point(|(event, _)| event.time < time);
        let events = self.events.range(first..);
        events.filter(move |(_, own)| own.is_none_or(|own| own == key)).map(|(event, _)| event)
    }

    pub fn is_whole_since(&self, time: u64) -> bool {
        self.dropped_until < time
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::language::sample::Sample;

    #[test]
    fn a_full_timeline_drops_its_oldest_and_knows_it() {
        let sample = Sample::typical();
        let mut untraced = UntracedEvents::default();
        for time in 1..=100_000 {
            let key = (time % 2 == 0).then_some(time);
            untraced.push(Saved::new(&Event { time, ..sample.event() }), key);
        }
        assert!(untraced.bytes <= MAX_TIMELINE_BYTES);
        assert!(!untraced.is_whole_since(1) && untraced.is_whole_since(99_996));
        let times: Vec<_> = untraced.since(99_996, 99_998).map(|event| event.time).collect();
        assert_eq!(times, [99_997, 99_998, 99_999]);
    }
}
