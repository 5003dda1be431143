//! Cuts a stream into intervals by its own clock, so that a file gives the tables that it would
//! have given live.

use std::time::Duration;

pub struct Intervals {
    length: u64,
    /// Zero until the first time is seen.
    end: u64,
}

impl Intervals {
    pub fn new(length: Duration) -> Self {
        Self { length: (length.as_nanos() as u64).max(1), end: 0 }
    }

    /// Call this with each record's time before using the record. If that closes an interval, it
    /// gives the interval's end. A gap of many intervals closes only one.
    #[inline]
    pub fn closed_by(&mut self, time: u64) -> Option<u64> {
        if time < self.end || time == 0 {
            return None;
        }
        let closed = (self.end != 0).then_some(self.end);
        let into_next = closed.map_or(0, |end| (time - end) % self.length);
        self.end = (time - into_next).saturating_add(self.length);
        closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_start_at_the_first_time_and_keep_their_beat_across_a_gap() {
        let mut intervals = Intervals::new(Duration::from_nanos(10));
        let closed = [0, 103, 112, 113, 114, 158, 162, 163].map(|time| intervals.closed_by(time));
        assert_eq!(closed, [None, None, None, Some(113), None, Some(123), None, Some(163)]);
    }
}
