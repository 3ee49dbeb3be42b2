//! Chooses the address at which the other ranks look for rank 0.
//!
//! A host's name may be an alias that only ssh knows, and a host may have many interfaces. The
//! address that ssh has used is one that works, so that comes first.

use std::net::{IpAddr, Ipv4Addr};

use super::placement::Place;
use super::protocol::Whereabouts;

/// Rank 0 is to listen on the first of `ips` that its host has. If it has none, it listens on all
/// its addresses, and is dialled by `name`.
#[derive(Debug, PartialEq)]
pub(super) struct RootAddress {
    pub(super) ips: Vec<IpAddr>,
    name: String,
}

impl RootAddress {
    pub(super) fn choose(places: &[Place], hosts: &[Whereabouts]) -> Self {
        let (first, root) = (&places[0], &hosts[0]);
        let through_ssh = || places.iter().zip(hosts).filter(|(place, _)| !place.is_local());
        // Loopback alone could also be a tunnel to another machine.
        let is_this_machine = |host: &Whereabouts| {
            host.name == root.name && host.ssh.is_some_and(|ends| ends.server.is_loopback())
        };
        if places.len() == 1 || through_ssh().all(|(_, host)| is_this_machine(host)) {
            return Self { ips: vec![Ipv4Addr::LOCALHOST.into()], name: "localhost".into() };
        }
        let (mut ips, name) = match root.ssh {
            _ if first.is_local() => {
                let seen = through_ssh().filter_map(|(_, host)| Some(host.ssh?.client));
                (seen.collect(), &root.name)
            }
            Some(ends) => (vec![ends.server], &root.name),
            None => (Vec::new(), &first.name),
        };
        ips.retain(|ip| !ip.is_loopback());
        Self { ips, name: name.clone() }
    }

    /// The value of `SPMD_ADDR`, given what rank 0's host has reserved.
    pub(super) fn with(&self, ip: Option<IpAddr>, port: u16) -> String {
        let host = ip.map_or_else(|| self.name.clone(), |ip| ip.to_string());
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::protocol::SshEnds;

    /// Each host is its name in the list, its own name, and the client's and server's address.
    fn address(hosts: &[&str]) -> String {
        let describe = |host: &&str| {
            let words: Vec<_> = host.split(' ').collect();
            let ip = |index: usize| words[index].parse().unwrap();
            let ssh = (words.len() > 2).then(|| SshEnds { client: ip(2), server: ip(3) });
            let place = Place { user: None, name: words[0].into(), ranks: 0..1 };
            (place, Whereabouts { name: words[1].into(), ssh })
        };
        let (places, hosts): (Vec<_>, Vec<_>) = hosts.iter().map(describe).unzip();
        let root = RootAddress::choose(&places, &hosts);
        root.with(root.ips.first().copied(), 7)
    }

    #[test]
    fn the_address_that_ssh_has_used_comes_first() {
        let (a, b) = ("a n1 192.0.2.9 192.0.2.1", "b n2 192.0.2.9 192.0.2.2");
        assert_eq!(address(&[a, b]), "192.0.2.1:7");
        assert_eq!(address(&["localhost desk", b]), "192.0.2.9:7");
        assert_eq!(address(&["a n1 2001:db8::9 2001:db8::1", b]), "[2001:db8::1]:7");
    }

    #[test]
    fn one_machine_uses_loopback() {
        assert_eq!(address(&["a n1 192.0.2.9 192.0.2.1"]), "127.0.0.1:7");
        assert_eq!(address(&["localhost n1", "a n1 ::1 ::1"]), "127.0.0.1:7");
    }

    #[test]
    fn a_tunnel_or_another_command_than_ssh_leaves_a_name() {
        assert_eq!(address(&["a n1 ::1 ::1", "b n2 ::1 ::1"]), "n1:7");
        assert_eq!(address(&["a n1", "b n1"]), "a:7");
        assert_eq!(address(&["localhost desk", "b n2"]), "desk:7");
    }
}
