//! The limits on this process's memory.

use crate::{cgroup, files};

/// The most bytes that this process can still map and fill, if `ulimit -v` or a cgroup limits that.
/// The processes of a cgroup have its limit together. Only Linux is asked.
pub fn memory_limit() -> Option<u64> {
    cgroup::memory_limit().into_iter().chain(free_address_space()).min()
}

fn free_address_space() -> Option<u64> {
    let number = |text: String| text.split_whitespace().next()?.parse::<u64>().ok();
    let limit = number(files::field("/proc/self/limits", "Max address space")?)?;
    let used_kib = number(files::field("/proc/self/status", "VmSize:")?)?;
    Some(limit.saturating_sub(used_kib << 10))
}
