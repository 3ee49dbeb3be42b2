//! Moves a job's links to the network that `SPMD_INTERFACE` names.
//!
//! A launcher knows rank 0 by a name on some other network. So the ranks first form a world there,
//! which only passes on rank 0's address on the interface, and then form their real world at that
//! address. All links follow, because peers dial each other at the addresses that they joined from.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Options, Result, World};
use spmd_tcp::{Config, Listener, Tcp, Topology, join_transport};

use crate::env::{Interface, invalid};

/// How long a rank that lacks the interface tries to tell the others.
const TELLING_TIME: Duration = Duration::from_secs(3);

/// The timeout of the second joining, for which all ranks are known to be ready.
const MOVING_TIME: Duration = Duration::from_secs(15);

/// `meet` forms a world at the launcher's address, with the settings that it is given.
pub(super) fn join(
    interface: &Interface,
    config: &Config,
    timeout: Option<Duration>,
    meet: impl FnOnce(Config) -> Result<Tcp>,
) -> Result<Tcp> {
    let at_most =
        |limit: Duration| Options::default().timeout(Some(timeout.unwrap_or(limit).min(limit)));
    let own = addresses(interface);
    let mut star = config.clone().topology(Topology::Star);
    if own.is_err() {
        star = star.options(at_most(TELLING_TIME));
    }
    let first = meet(star).and_then(|tcp| World::new(tcp, Options::default().timeout(timeout)));
    let first = first.map_err(|error| own.clone().err().unwrap_or(error))?;
    let (root, listener) = own
        .and_then(|own| agree_on_root(&first, interface, &own))
        .inspect_err(|error| drop(first.abort(error)))?;
    let (rank, size) = (first.rank(), first.size());
    first.close()?;

    log::info!("rank 0 is at {root} on {interface}, from SPMD_INTERFACE");
    let config = config.clone().options(at_most(MOVING_TIME));
    let joined = match listener {
        Some(listener) => listener.accept_transport(size, &config),
        None => join_transport(root, &config.rank(rank).size(size)),
    };
    joined.map_err(|error| {
        let kind = if error.kind() == ErrorKind::Timeout { ErrorKind::Lost } else { error.kind() };
        let moving =
            format_args!("the ranks had met, and were moving to {root} for SPMD_INTERFACE");
        let noted = Error::new(kind, format_args!("{error}\n  {moving}"));
        error.culprit().into_iter().fold(noted, Error::with_culprit)
    })
}

/// This host's addresses on the interface, those of IPv4 first. There is at least one.
pub(super) fn addresses(interface: &Interface) -> Result<Vec<IpAddr>> {
    let all = if_addrs::get_if_addrs()?;
    let matching = all.iter().filter(|one| interface.matches(&one.name, one.ip()));
    let mut own = Vec::from_iter(matching.map(if_addrs::Interface::ip));
    own.sort_by_key(IpAddr::is_ipv6);
    if own.is_empty() {
        let list = Vec::from_iter(all.iter().map(|one| format!("{} ({})", one.name, one.ip())));
        return Err(invalid(format_args!(
            "SPMD_INTERFACE is {interface}, but this host has no address there; it has {}",
            list.join(", ")
        )));
    }
    Ok(own)
}

/// Returns rank 0's address on the interface, and on rank 0 its listener.
fn agree_on_root(
    world: &World<Tcp>,
    interface: &Interface,
    own: &[IpAddr],
) -> Result<(SocketAddr, Option<Listener>)> {
    let listener = (world.rank() == 0).then(|| Listener::bind((own[0], 0))).transpose()?;
    let mut text = listener.as_ref().map_or(Vec::new(), |it| it.local_addr().to_string().into());
    world.broadcast_vec(0, &mut text)?;
    let root = String::from_utf8_lossy(&text).parse::<SocketAddr>();
    let root = root.map_err(|_| Error::new(ErrorKind::Protocol, "rank 0 has sent no address"))?;
    // Connecting a datagram socket sends nothing, and shows the route that the system would take.
    let unspecified: IpAddr = if root.is_ipv4() { [0; 4].into() } else { [0_u16; 8].into() };
    let source = UdpSocket::bind((unspecified, 0))
        .and_then(|probe| probe.connect(root).and_then(|()| probe.local_addr()));
    if !source.is_ok_and(|source| own.contains(&source.ip())) {
        return Err(invalid(format_args!(
            "SPMD_INTERFACE is {interface}, but this host has no route from there to rank 0 at {}",
            root.ip()
        )));
    }
    world.barrier()?;
    Ok((root, listener))
}
