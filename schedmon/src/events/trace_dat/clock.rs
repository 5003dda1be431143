//! From the buffers' timestamps to the nanoseconds that `trace-cmd report` shows.

use crate::events::endian::Cursor;
use crate::events::{Endian, MAX_CPUS};

/// This flag of a guest's corrections asks for a straight line between them.
const INTERPOLATE: u32 = 1;

#[derive(Default)]
pub struct Clock {
    /// A multiplier and a shift, for a clock that counts cycles.
    pub scale: Option<(u32, u32)>,
    pub offset: i64,
    /// For each CPU of a guest, what turns its times into its host's, in the order of time.
    corrections: Vec<Vec<Correction>>,
    interpolates: bool,
}

#[derive(Clone, Copy)]
struct Correction {
    time: u64,
    offset: i64,
    multiplier: u64,
    shift: u32,
}

impl Clock {
    #[inline]
    pub fn nanos(&self, stamp: u64, cpu: u32) -> u64 {
        let stamp = self.corrections.get(cpu as usize).map_or(stamp, |it| self.on_host(stamp, it));
        let scaled = |(by, shift): (u32, u32)| scale(stamp, by.into(), shift);
        self.scale.map_or(stamp, scaled).saturating_add_signed(self.offset)
    }

    fn on_host(&self, stamp: u64, corrections: &[Correction]) -> u64 {
        let place = corrections.partition_point(|it| it.time <= stamp).saturating_sub(1);
        let (from, to) = match corrections[place.min(corrections.len().saturating_sub(2))..] {
            [] => return stamp,
            [only] => return stamp.saturating_add_signed(only.offset),
            [from, to, ..] => (from, to),
        };
        let mut offset = i128::from(from.offset);
        if self.interpolates {
            let (span, drift) = (i128::from(to.time - from.time), i128::from(to.offset) - offset);
            let passed = i128::from(stamp) - i128::from(from.time);
            offset =
                offset.saturating_add(passed.saturating_mul(drift).saturating_add(span / 2) / span);
        }
        scale(stamp, from.multiplier, from.shift).saturating_add_signed(offset as i64)
    }

    /// Takes in the option `TIME_SHIFT`. One that is cut short changes nothing.
    pub fn read_time_shift(&mut self, option: &[u8], endian: Endian) -> Option<()> {
        let mut data = Cursor { rest: option, endian };
        let (_host, flags, cpus) = (data.u64()?, data.u32()?, data.u32()?);
        let mut corrections = Vec::new();
        for _ in 0..cpus.min(MAX_CPUS) {
            let size = 8 * u64::from(data.u32()?);
            let [times, offsets, multipliers] =
                [data.take(size)?, data.take(size)?, data.take(size)?];
            let correction = |at| {
                let (time, offset) = (endian.u64(times, at)?, endian.u64(offsets, at)? as i64);
                Some(Correction {
                    time,
                    offset,
                    multiplier: endian.u64(multipliers, at)?,
                    shift: 0,
                })
            };
            corrections.push((0..).step_by(8).map_while(correction).collect::<Vec<_>>());
        }
        // Later versions append the shifts.
        for correction in corrections.iter_mut().flatten() {
            correction.shift = data.u64().unwrap_or(0) as u32;
        }
        for of_cpu in &mut corrections {
            of_cpu.sort_by_key(|correction| correction.time);
            of_cpu.dedup_by_key(|correction| correction.time);
        }
        (self.corrections, self.interpolates) = (corrections, flags & INTERPOLATE != 0);
        Some(())
    }
}

#[inline]
fn scale(stamp: u64, multiplier: u64, shift: u32) -> u64 {
    (u128::from(stamp) * u128::from(multiplier)).unbounded_shr(shift) as u64
}
