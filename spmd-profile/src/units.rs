//! Numbers as people read them.

pub(crate) fn time(nanos: f64) -> String {
    scaled(nanos, ["ns", "µs", "ms", "s"])
}

pub(crate) fn bytes(bytes: f64) -> String {
    scaled(bytes, ["B", "kB", "MB", "GB"])
}

pub(crate) fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(1.0))
}

/// As in `1 rank` and `2 ranks`.
pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Three significant digits, in the first unit that fits. Each is 1,000 times the one before it.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.*} {}", if unit == 0 { 0 } else { decimals }, units[unit])
}
