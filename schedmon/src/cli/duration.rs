//! Durations in flags, where a bare number has the unit that the reference tool gives it.

use std::time::Duration;

/// For thresholds such as `--than`, where a bare number is nanoseconds.
pub fn or_nanos(text: &str) -> Result<Duration, String> {
    parse(text, "ns")
}

/// For `--interval`, where a bare number is milliseconds.
pub fn or_millis(text: &str) -> Result<Duration, String> {
    positive(parse(text, "ms")?)
}

/// For `--duration`, where a bare number is seconds.
pub fn or_seconds(text: &str) -> Result<Duration, String> {
    positive(parse(text, "s")?)
}

fn parse(text: &str, bare_unit: &str) -> Result<Duration, String> {
    let text = text.trim();
    let unit = if text.parse::<f64>().is_ok() { bare_unit } else { "" };
    crate::duration::parse(&format!("{text}{unit}"))
}

fn positive(duration: Duration) -> Result<Duration, String> {
    if duration.is_zero() {
        return Err("it must be longer than zero".into());
    }
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_forms_that_people_type() {
        for (text, micros) in [
            ("20ms", 20_000),
            (" 20 ms", 20_000),
            ("1.5s", 1_500_000),
            (".5s", 500_000),
            ("500us", 500),
            ("500\u{b5}s", 500),
            ("500\u{3bc}s", 500),
            ("2000", 2),
            ("0", 0),
        ] {
            assert_eq!(or_nanos(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        assert_eq!(or_millis("250"), Ok(Duration::from_millis(250)));
        assert_eq!(or_seconds("0.5"), Ok(Duration::from_millis(500)));
    }

    #[test]
    fn refuses_the_rest() {
        for text in
            ["", "fast", "-1s", "1,5s", "inf", "20 parsecs", "999y", "18446744073709551615s 1000ms"]
        {
            assert!(or_nanos(text).is_err(), "{text}");
        }
        assert!(or_millis("0").is_err());
    }
}
