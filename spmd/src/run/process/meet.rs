//! Carries out a [`Plan`]: rank 0 listens, and the others join it.

use std::net::{Ipv4Addr, Ipv6Addr};

use spmd_core::{LaunchError, Options, Result};
use spmd_tcp::{Config, Listener, Tcp, join_transport};

#[cfg(unix)]
use super::exchange::ask_pmi;
use super::plan::{Plan, Venue, interface};
use crate::env::{Address, Env, Place, Settings, Topology};

pub(super) fn meet(
    place: &Place,
    env: &Env,
    settings: &Settings,
    options: &Options,
) -> Result<Tcp, LaunchError> {
    let Place { launcher, rank, size } = *place;
    // A user whose job will not start may have installed no logger, so the error says it all.
    let failed = |error| {
        let identity = format!("  this is rank {rank} of {size}, according to {launcher}");
        LaunchError::new(rank, error).with_note(identity)
    };
    let (venue, listener) = match Plan::read(place, env, settings).map_err(failed)? {
        Plan::At(venue) => (venue, None),
        Plan::AskPmi { one_host } => ask_pmi(one_host, place, env, options).map_err(failed)?,
    };
    let Venue { address, job, source } = venue;
    log::info!("rank 0 is at {address}, from {source}");

    let config = config(settings, options).job(job);
    let transport = if rank == 0 {
        let listener = listener.map_or_else(|| bind(&address), Ok);
        listener.and_then(|listener| listener.accept_transport(size, &config))
    } else {
        join_transport((address.host.as_str(), address.port), &config.rank(rank).size(size))
    };
    let advice = if settings.address.is_some() { "" } else { "; set SPMD_ADDR to choose another" };
    let whereabouts = format!("  rank 0's address is {address}, from {source}{advice}");
    transport.map_err(|error| failed(error).with_note(whereabouts))
}

fn config(settings: &Settings, options: &Options) -> Config {
    let mut config = Config::default()
        .options(options.clone())
        .shared_memory(settings.shared_memory)
        .allow_unauthenticated(settings.allow_unauthenticated);
    if let Some(secret) = &settings.secret {
        config = config.secret(secret);
    }
    if let Some(liveness) = settings.liveness {
        config = config.liveness(liveness);
    }
    match settings.topology {
        None | Some(Topology::Auto) => config,
        Some(Topology::Star) => config.topology(spmd_tcp::Topology::Star),
        Some(Topology::Mesh) => config.topology(spmd_tcp::Topology::Mesh),
    }
}

pub(super) fn bind(address: &Address) -> Result<Listener> {
    let port = address.port;
    match interface(&address.host) {
        Some(ip) => Listener::bind((ip, port)),
        // The first takes IPv4 too. The second is for a host without IPv6.
        None => Listener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| Listener::bind((Ipv4Addr::UNSPECIFIED, port))),
    }
}

#[cfg(not(unix))]
fn ask_pmi(_: bool, _: &Place, _: &Env, _: &Options) -> Result<(Venue, Option<Listener>)> {
    Err(crate::env::invalid("PMI_FD works only on Unix; set SPMD_ADDR to rank 0's host and a port"))
}
