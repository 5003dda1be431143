//! Durations as people type them: `20ms`, `1.5s`, `500µs` or `2m 30s`.

use std::time::Duration;

/// Keeps every sum of a duration and a timestamp within 64 bits of nanoseconds.
const LONGEST: Duration = Duration::from_hours(10 * 366 * 24);
/// With more, a sum can reach 2⁶⁴ seconds, where `humantime` panics.
const MAX_DIGITS: usize = 19;

pub fn parse(text: &str) -> Result<Duration, String> {
    const REMEDY: &str = "write a duration such as 20ms, 1.5s or 500us";
    if text.matches(char::is_numeric).count() > MAX_DIGITS {
        return Err(format!("that has over {MAX_DIGITS} digits; {REMEDY}"));
    }
    // Keyboards give either the micro sign or the Greek letter.
    let mut text = text.trim().replace(['\u{b5}', '\u{3bc}'], "u");
    if text.starts_with('.') {
        text.insert(0, '0');
    }
    let duration =
        humantime::parse_duration(&text).map_err(|error| format!("{error}; {REMEDY}"))?;
    if duration > LONGEST {
        return Err("that is over ten years; give a shorter duration".into());
    }
    Ok(duration)
}
