//! The number that the ranks of one host share. A host is a machine and, on Linux, one of its
//! network namespaces. Each rank works its number out alone.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use crate::handshake::digest;

#[derive(Clone, Copy)]
pub(crate) struct Host(u64);

impl Host {
    pub(crate) fn of_root() -> Self {
        Self::new(None)
    }

    /// The addresses are those of the two ends of the connection to rank 0.
    pub(crate) fn of_joiner(ours: SocketAddr, roots: SocketAddr) -> Self {
        Self::new((!is_same_host(ours, roots)).then_some(ours.ip().to_canonical()))
    }

    pub(crate) fn number(self) -> u64 {
        self.0
    }

    fn new(own_ip: Option<IpAddr>) -> Self {
        let identity =
            kernel_identity().unwrap_or_else(|| format!("{} {own_ip:?}", machine_name()));
        let digest = digest(identity.as_bytes());
        Self(u64::from_le_bytes(std::array::from_fn(|i| digest[i])))
    }
}

/// Whether the two ends of a connection are on one host, as far as their addresses tell.
pub(crate) fn is_same_host(ours: SocketAddr, theirs: SocketAddr) -> bool {
    theirs.ip().to_canonical().is_loopback() || theirs.ip() == ours.ip()
}

/// The kernel draws its boot id at random. Containers have names of their own, but share this.
fn kernel_identity() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::read_link("/proc/thread-self/ns/net").ok()?;
    Some(format!("{boot} {}", namespace.display()))
}

/// A name alone proves nothing, but it tells apart machines that have the same private address.
fn machine_name() -> String {
    #[cfg(unix)]
    return rustix::system::uname().nodename().to_string_lossy().into();
    #[cfg(not(unix))]
    std::env::var("COMPUTERNAME").unwrap_or_default()
}
