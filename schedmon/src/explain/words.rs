//! Numbers and names as they stand in a sentence.

pub fn percent(share: f64) -> String {
    if share < 0.005 { "under 1 %".into() } else { format!("{:.0} %", share * 100.0) }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.000_995 => format!("{:.0} µs", seconds * 1e6),
        ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}

/// Such as "a, b and 2 more". There must be at least one name.
pub fn list(mut names: Vec<String>, most: usize) -> String {
    if names.len() > most + 1 {
        let rest = names.drain(most..).count();
        names.push(format!("{rest} more"));
    }
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}
