//! What stands before an event's fields in a line of ftrace's text.
//!
//! ```text
//!      Web Content-611   (  600) [001] d.h2. 514769.086090: sched_waking: …    tracefs, systrace
//! second:       ls-4734  [002] 106439.675591: (+7) sched_switch: …             trace-cmd report
//!       ls-4734    2d..1.  1022us+: sched_switch: …                            the latency format
//! ```
//!
//! A name may hold anything, so the columns are read from the right.

use memchr::{memchr, memchr_iter, memrchr};
use schedmon_common::{Nanos, Pid, Tid};

use crate::events::{IN_HARDIRQ, IN_SOFTIRQ};

/// The width of the column of names. A colon in a name stands before this, and that of the time
/// after it, even in a line that has lost its padding.
const NAME_WIDTH: usize = 16;
const NAME_WIDTH_FOR_LATENCY: usize = 8;
/// No event's time ends further to the right than this.
const MAX_HEAD: usize = 256;

#[derive(Debug, PartialEq, Eq)]
pub struct Line<'a> {
    /// trace-cmd names the instance when a file has several.
    pub instance: &'a [u8],
    pub name: &'a [u8],
    pub tid: Tid,
    pub pid: Option<Pid>,
    pub cpu: u32,
    /// `common_flags`, if the line shows them. Only the bits for interrupts are kept.
    pub flags: Option<u8>,
    pub time: Nanos,
    /// The clock counts something other than seconds.
    pub is_in_ticks: bool,
    pub event: &'a [u8],
    pub fields: &'a [u8],
}

impl<'a> Line<'a> {
    #[inline]
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut colons = memchr_iter(b':', line.get(NAME_WIDTH..line.len().min(MAX_HEAD))?);
        colons.find_map(|at| Self::around(&line[..NAME_WIDTH + at], &line[NAME_WIDTH + at + 1..]))
    }

    /// `head` and `tail` lie on each side of what may be the colon after the time.
    #[inline]
    fn around(head: &'a [u8], tail: &'a [u8]) -> Option<Self> {
        let (head, time, is_in_ticks) = time(head)?;
        let columns = head.trim_ascii_end();
        let (head, cpu, flags) = cpu_and_flags(columns)?;
        let width = if columns[head.len()] == b'[' { NAME_WIDTH } else { NAME_WIDTH_FOR_LATENCY };
        let (mut head, mut pid) = (head.trim_ascii_end(), None);
        if let Some(rest) = head.strip_suffix(b")") {
            let open = memrchr(b'(', rest)?;
            // The kernel prints dashes for a process that it does not know.
            (head, pid) = (rest[..open].trim_ascii_end(), number(rest[open + 1..].trim_ascii()));
        }
        let (head, tid) = last_number(head)?;
        let head = head.strip_suffix(b"-")?;
        let (prefix, padded) = head.split_at(head.len().saturating_sub(width));
        let (instance, name) = match prefix.trim_ascii().strip_suffix(b":") {
            Some(instance) => (instance, padded),
            None => (&b""[..], head),
        };

        let mut tail = tail.trim_ascii_start();
        if tail.starts_with(b"(+") {
            tail = tail[memchr(b')', tail)? + 1..].trim_ascii_start();
        }
        // A function or a stack has no colon.
        let end = memchr(b':', tail).unwrap_or(tail.len());
        let (event, fields) = (&tail[..end], tail.get(end + 1..).unwrap_or_default());
        let name = name.trim_ascii_start();
        let (tid, pid) = (tid.try_into().ok()?, pid.and_then(|pid| pid.try_into().ok()));
        Some(Self { instance, name, tid, pid, cpu, flags, time, is_in_ticks, event, fields })
    }
}

/// Takes `12.345678`, `1022us+` or a count of ticks from the end of `head`.
#[inline]
fn time(head: &[u8]) -> Option<(&[u8], Nanos, bool)> {
    if let [micros @ .., b'u', b's', _] = head {
        let (head, micros) = last_number(micros)?;
        return Some((head, micros.checked_mul(1000)?, false));
    }
    let (rest, last) = last_number(head)?;
    let Some(whole) = rest.strip_suffix(b".") else { return Some((rest, last, true)) };
    let missing_digits = 9_u32.checked_sub((head.len() - rest.len()) as u32)?;
    let (head, seconds) = last_number(whole)?;
    let fraction = last * 10_u64.pow(missing_digits);
    Some((head, seconds.checked_mul(1_000_000_000)?.checked_add(fraction)?, false))
}

/// Takes `[001]`, `[001] d.h2.`, `[001]-0x9` or `1d.h2.` from the end of `head`.
#[inline]
fn cpu_and_flags(head: &[u8]) -> Option<(&[u8], u32, Option<u8>)> {
    let bracketed = |head| {
        let (head, cpu) = last_number(<[u8]>::strip_suffix(head, b"]")?)?;
        Some((head.strip_suffix(b"[")?, u32::try_from(cpu).ok()?))
    };
    if let Some((head, cpu)) = bracketed(head) {
        return Some((head, cpu, None));
    }
    let start = head.iter().rposition(|&byte| matches!(byte, b' ' | b']'))? + 1;
    let (head, word) = head.split_at(start);
    if let Some((head, cpu)) = bracketed(head.trim_ascii_end()) {
        let flags = match word.strip_prefix(b"-0x") {
            Some(hex) => u8::from_str_radix(str::from_utf8(hex).ok()?, 16).ok()?,
            None => flags(word),
        };
        return Some((head, cpu, Some(flags & (IN_HARDIRQ | IN_SOFTIRQ))));
    }
    let (cpu, letters) = word.split_at(word.iter().position(|byte| !byte.is_ascii_digit())?);
    Some((head, number(cpu)?.try_into().ok()?, Some(flags(letters))))
}

/// The letter for interrupts is the third, or the fourth on a real-time kernel.
#[inline]
fn flags(letters: &[u8]) -> u8 {
    let flag = |letter: &u8| match letter {
        b'h' | b'H' | b'z' | b'Z' => Some(IN_HARDIRQ),
        b's' => Some(IN_SOFTIRQ),
        _ => None,
    };
    letters.iter().skip(2).take(2).find_map(flag).unwrap_or(0)
}

/// Digits and nothing else.
#[inline]
pub fn number(digits: &[u8]) -> Option<u64> {
    last_number(digits).filter(|(rest, _)| rest.is_empty()).map(|(_, number)| number)
}

/// The number that ends `text`, and what precedes it.
#[inline]
pub fn last_number(text: &[u8]) -> Option<(&[u8], u64)> {
    let start = text.iter().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1);
    let (rest, digits) = text.split_at(start);
    // Nineteen digits always fit.
    let number = || digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
    (1..=19).contains(&digits.len()).then(|| (rest, number()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> String {
        let Line { instance, name, tid, pid, cpu, flags, time, event, fields, .. } =
            Line::parse(line.as_bytes()).unwrap();
        let [instance, name, event, fields] =
            [instance, name, event, fields.trim_ascii()].map(String::from_utf8_lossy);
        format!("{instance}|{name}|{tid} {pid:?} {cpu} {flags:?} {time} {event} {fields}")
    }

    #[test]
    fn every_layout_gives_its_columns() {
        for (line, expected) in [
            ("   sh-7  [001] 1.500000: e: x", "|sh|7 None 1 None 1500000000 e x"),
            ("sh-7 [001] d.h2. 1.000000002: e: x", "|sh|7 None 1 Some(8) 1000000002 e x"),
            ("sh-7  (    5) [012] dNs3 2.000001: e: x", "|sh|7 Some(5) 12 Some(16) 2000001000 e x"),
            ("<idle>-0 (-------) [000] ..... 2.0: e: x", "|<idle>|0 None 0 Some(0) 2000000000 e x"),
            ("      sh-7    2d.H1.  1022us+: e: x", "|sh|7 None 2 Some(8) 1022000 e x"),
            ("two:       sh-7    2d..1. 3.0: e: x", "two|sh|7 None 2 Some(0) 3000000000 e x"),
            ("      sh-7   12d..1.    22us : e: x", "|sh|7 None 12 Some(0) 22000 e x"),
            ("      sh-7  [002]-0x11  3.000000: e: x", "|sh|7 None 2 Some(16) 3000000000 e x"),
            ("      sh-7  [002] 3.000000: (+7)  e:  x", "|sh|7 None 2 None 3000000000 e x"),
            ("      sh-7  [002] d..2. 123456: e: x", "|sh|7 None 2 Some(0) 123456 e x"),
            ("two:               sh-7  [002] 3.0: e: x", "two|sh|7 None 2 None 3000000000 e x"),
            (
                "com.android.systemui-6 [002] 3.0: e: x",
                "|com.android.systemui|6 None 2 None 3000000000 e x",
            ),
            ("  a-1 [0] 1: e:b-7  [002] 3.0: e: x", "|a-1 [0] 1: e:b|7 None 2 None 3000000000 e x"),
            ("     (sd-pam) 2--7  [002] 3.0: e: x", "|(sd-pam) 2-|7 None 2 None 3000000000 e x"),
        ] {
            assert_eq!(read(line), expected);
        }
    }

    #[test]
    fn what_a_task_wrote_is_not_taken_for_an_event() {
        let line = "  sh-7  [001] 1.0: tracing_mark_write: a-1 [000] 2.0: sched_switch: x";
        assert_eq!(Line::parse(line.as_bytes()).unwrap().event, b"tracing_mark_write");
    }
}
