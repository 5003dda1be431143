//! Durations as people type them: `20ms`, `1.5s`, `500µs`, `2m 30s`, or a bare number.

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

/// Keeps every sum of a duration and a timestamp within 64 bits of nanoseconds.
const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);

fn parse(text: &str, bare_unit: &str) -> Result<Duration, String> {
    // Keyboards give either the micro sign or the Greek letter.
    let mut text = text.trim().replace(['\u{b5}', '\u{3bc}'], "u");
    if text.starts_with('.') {
        text.insert(0, '0');
    }
    if text.parse::<f64>().is_ok() {
        text.push_str(bare_unit);
    }
    let duration = humantime::parse_duration(&text)
        .map_err(|error| format!("{error}; write a duration such as 20ms, 1.5s or 500us"))?;
    if duration > LONGEST {
        return Err("that is over ten years; give a shorter duration".into());
    }
    Ok(duration)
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
        for text in ["", "fast", "-1s", "1,5s", "inf", "20 parsecs", "999y"] {
            assert!(or_nanos(text).is_err(), "{text}");
        }
        assert!(or_millis("0").is_err());
    }
}
