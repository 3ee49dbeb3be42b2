//! Numbers that the ranks of one machine have in common.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A number that all processes on the same cores share, even in different containers. Only Linux
/// has one, which it draws at random when it boots.
pub(super) fn kernel() -> Option<u64> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let id = u128::from_str_radix(&id.trim().replace('-', ""), 16).ok()?;
    Some((id >> 64) as u64 ^ id as u64)
}

/// Stands in for [`Transport::host`](crate::Transport::host) where that is not known. On other
/// systems than Linux, only the ranks of one process share it.
pub(super) fn host() -> u64 {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    kernel().map_or_else(|| *PROCESS, |kernel| kernel ^ network_namespace().unwrap_or(0))
}

fn network_namespace() -> Option<u64> {
    let link = fs::read_link("/proc/thread-self/ns/net").ok()?;
    link.to_str()?.strip_prefix("net:[")?.strip_suffix(']')?.parse().ok()
}
