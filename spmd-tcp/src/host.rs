//! The number that the ranks of one host share. A host is a machine and, on Linux, one of its
//! network namespaces. Each rank works its number out alone, and ranks that turn out to share memory
//! then agree on one.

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
        Self(spmd_host::host_id().unwrap_or_else(|| {
            let digest = digest(format!("{} {own_ip:?}", machine_name()).as_bytes());
            u64::from_le_bytes(std::array::from_fn(|i| digest[i]))
        }))
    }
}

/// Whether the two ends of a connection are on one host, as far as their addresses tell.
pub(crate) fn is_same_host(ours: SocketAddr, theirs: SocketAddr) -> bool {
    theirs.ip().to_canonical().is_loopback() || theirs.ip() == ours.ip()
}

/// A name alone proves nothing, but it tells apart machines that have the same private address.
fn machine_name() -> String {
    #[cfg(unix)]
    return rustix::system::uname().nodename().to_string_lossy().into();
    #[cfg(not(unix))]
    std::env::var("COMPUTERNAME").unwrap_or_default()
}
