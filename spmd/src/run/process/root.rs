//! The root address: where rank 0 listens for the other ranks of its job.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use spmd_core::Result;
use spmd_tcp::Listener;

use crate::env::Address;

/// Rank 0 is on one of `hosts`, and listens on the first of `ports` that it finds free. Each list
/// has at least one entry, and starts with the likeliest.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RootAddress {
    pub(super) hosts: Vec<String>,
    pub(super) ports: Vec<u16>,
    /// The job's name. Rank 0 refuses a rank that gives another.
    pub(super) job: String,
    /// Where the address came from, for messages.
    pub(super) source: &'static str,
    /// Whether rank 0 listens on every interface, and not only on the address of its host.
    pub(super) everywhere: bool,
}

impl RootAddress {
    pub(super) fn exactly(address: Address, job: String, source: &'static str) -> Self {
        let everywhere = interface(&address.host).is_none();
        Self { hosts: vec![address.host], ports: vec![address.port], job, source, everywhere }
    }

    /// Opens rank 0's port. If none can be opened, the error is that of the first.
    pub(super) fn bind(&self) -> Result<Listener> {
        let interface = interface(&self.hosts[0]).filter(|_| !self.everywhere);
        let bind = |port: u16| match interface {
            Some(ip) => Listener::bind((ip, port)),
            // An IPv6 socket takes IPv4 too, but some hosts have no IPv6.
            None => Listener::bind((Ipv6Addr::UNSPECIFIED, port))
                .or_else(|_| Listener::bind((Ipv4Addr::UNSPECIFIED, port))),
        };
        bind(self.ports[0])
            .or_else(|error| self.ports[1..].iter().find_map(|&port| bind(port).ok()).ok_or(error))
    }
}

/// Shows the likeliest host and port.
impl fmt::Display for RootAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Address { host: self.hosts[0].clone(), port: self.ports[0] }.fmt(f)
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    interface(host).is_some_and(|ip| ip.is_loopback())
}

/// The address on which rank 0 listens, or `None` for all. On its own machine, rank 0's name may
/// mean loopback or not resolve yet, so a name says nothing about where the others will arrive.
fn interface(host: &str) -> Option<IpAddr> {
    if host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() }
}
