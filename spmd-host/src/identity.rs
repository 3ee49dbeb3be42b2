//! Numbers that the ranks of one machine have in common.

use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// A number that all processes on the same cores share, unless a container shows one of its own.
/// Only Linux has one, which it draws at random when it boots.
pub(crate) fn kernel_id() -> Option<u64> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let id = u128::from_str_radix(&id.trim().replace('-', ""), 16).ok()?;
    Some((id >> 64) as u64 ^ id as u64)
}

/// A number that all processes in one network namespace of one kernel share. Only Linux has one.
pub fn host_id() -> Option<u64> {
    Some(kernel_id()? ^ network_namespace().unwrap_or(0))
}

/// A random number that the threads of this process share.
pub fn process_id() -> u64 {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));
    *PROCESS
}

/// The name of the executable, without its folder, which may differ from host to host.
pub fn program_name() -> Option<OsString> {
    Some(std::env::current_exe().ok()?.file_name()?.into())
}

fn network_namespace() -> Option<u64> {
    let link = fs::read_link("/proc/thread-self/ns/net").ok()?;
    link.to_str()?.strip_prefix("net:[")?.strip_suffix(']')?.parse().ok()
}
