//! `--time START,END`.

use std::str::FromStr;

use schedmon_common::Nanos;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    start: Nanos,
    end: Option<Nanos>,
}

impl Window {
    pub fn contains(self, time: Nanos) -> bool {
        self.start <= time && self.end.is_none_or(|end| time <= end)
    }

    /// The part of a run that lies inside. One whose start is unknown may have begun after the end.
    #[inline]
    pub fn clip(self, since: Option<Nanos>, until: Nanos) -> Option<(Option<Nanos>, Nanos)> {
        let since = since.map(|since| since.max(self.start));
        let begins_in_time = self.end.is_none_or(|end| since.is_some_and(|since| since <= end));
        (until >= self.start && begins_in_time)
            .then(|| (since, until.min(self.end.unwrap_or(until))))
    }
}

impl FromStr for Window {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound = |text: &str| match text.trim() {
            "" => Ok(None),
            text => seconds(text).map(Some).ok_or(
                "write START,END in the seconds of the time column, such as 852.5,853.25; \
                 either may be left out",
            ),
        };
        let (start, end) = text.split_once(',').unwrap_or((text, ""));
        let window = Self { start: bound(start)?.unwrap_or(0), end: bound(end)? };
        if window.contains(window.start) { Ok(window) } else { Err("it ends before it starts") }
    }
}

/// A float would round the nanoseconds of a long uptime.
fn seconds(text: &str) -> Option<Nanos> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    format!("{whole}{fraction:0<9}").parse().ok().filter(|_| fraction.len() <= 9)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_end_may_be_left_out() {
        let window = |start, end| Ok(Window { start, end });
        assert_eq!("1.5, 2".parse(), window(1_500_000_000, Some(2_000_000_000)));
        assert_eq!(",.000000007".parse(), window(0, Some(7)));
        assert_eq!("31536000.123456789".parse(), window(31_536_000_123_456_789, None));
        for bad in ["2,1", "1s,2s", "-1,", "1,2,3", "0.0000000001", "99999999999999"] {
            assert!(bad.parse::<Window>().is_err(), "{bad}");
        }
    }
}
