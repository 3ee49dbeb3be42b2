//! The forms that values take. Each parser gets trimmed lower case, and says what it expected.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use spmd_core::transport::FOREVER;

type Parsed<T> = Result<T, &'static str>;

/// A host, by name or number, and a port.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    /// An IPv6 address has no brackets here.
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// A copy of `spmd_tcp::Topology`, for builds that lack that crate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Topology {
    Auto,
    Star,
    Mesh,
}

pub(super) fn number(text: &str) -> Parsed<usize> {
    text.parse().map_err(|_| "a whole number, 0 or more")
}

/// A number of ranks. The bound keeps a slip of the finger from allocating for billions.
pub(super) fn count(text: &str) -> Parsed<usize> {
    let count = text.parse().ok().filter(|count| (1..=65_536).contains(count));
    count.ok_or("a number of ranks from 1 to 65536")
}

pub(crate) fn port(text: &str) -> Parsed<u16> {
    text.parse().ok().filter(|&port| port != 0).ok_or("a port from 1 to 65535")
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text {
        "1" | "true" | "yes" | "y" | "on" => Ok(true),
        "0" | "false" | "no" | "n" | "off" => Ok(false),
        _ => Err("on or off (or 1, 0, true, false, yes, no)"),
    }
}

/// `None` for `auto`.
pub(super) fn switch_or_auto(text: &str) -> Parsed<Option<bool>> {
    if text == "auto" { Ok(None) } else { switch(text).map(Some).map_err(|_| "auto, on or off") }
}

/// Whether to use MPI. A file's name says yes, and the backend reads it.
pub(super) fn switch_or_library(text: &str) -> Parsed<bool> {
    match text.contains(['/', '.']) {
        true => Ok(true),
        false => switch(text).map_err(|_| "on, off, or the path of an MPI library"),
    }
}

pub(super) fn topology(text: &str) -> Parsed<Topology> {
    match text {
        "auto" => Ok(Topology::Auto),
        "star" => Ok(Topology::Star),
        "mesh" => Ok(Topology::Mesh),
        _ => Err("auto, star or mesh"),
    }
}

/// `None` is no limit. Zero is refused: some programs read it as "at once", others as "never".
pub(super) fn duration(text: &str) -> Parsed<Option<Duration>> {
    const EXPECTED: &str = "a time above zero, such as 90 (seconds), 90s or 10m, or else off";

    if matches!(text, "off" | "none" | "never") {
        return Ok(None);
    }
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let amount: f64 = text[..text.len() - unit.len()].parse().map_err(|_| EXPECTED)?;
    let unit_seconds = match unit.trim_start() {
        "ms" => 0.001,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3_600.0,
        "d" | "day" | "days" => 86_400.0,
        _ => return Err(EXPECTED),
    };
    match Duration::try_from_secs_f64(amount * unit_seconds) {
        Ok(duration) if !duration.is_zero() && duration <= FOREVER => Ok(Some(duration)),
        _ => Err(EXPECTED),
    }
}

pub(super) fn address(text: &str) -> Parsed<Address> {
    const EXPECTED: &str = "rank 0's host and port, such as node1:7000 or [::1]:7000";

    // PyTorch's `init_method` and Kubernetes' service variables are written with the scheme.
    let text = text.strip_prefix("tcp://").unwrap_or(text);
    let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(inner) if is_ipv6(inner) => inner,
        None if is_name_or_ipv4(host) => host,
        _ => return Err(EXPECTED),
    };
    match port.parse() {
        Ok(0) => Err("a host and a port other than 0, which the other ranks could not know"),
        Ok(port) => Ok(Address { host: host.to_owned(), port }),
        Err(_) => Err(EXPECTED),
    }
}

fn is_ipv6(host: &str) -> bool {
    let without_zone = host.split_once('%').map_or(host, |(address, _)| address);
    without_zone.parse::<Ipv6Addr>().is_ok()
}

fn is_name_or_ipv4(host: &str) -> bool {
    // A mistyped number would otherwise be retried as a name until the timeout.
    if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return host.parse::<Ipv4Addr>().is_ok();
    }
    host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_'))
}
