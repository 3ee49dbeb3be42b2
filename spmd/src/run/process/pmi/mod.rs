//! Finds rank 0 through a PMI launcher: rank 0 listens on any port, and publishes its address.

mod client;
mod inherited;
mod parting;

use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::Duration;

use spmd_core::{Error, ErrorKind, Result};
use spmd_tcp::Listener;

use super::root::{RootAddress, is_loopback};
use crate::env::{Address, Env, Launcher, Place, invalid};
use client::Pmi;

const SOURCE: &str = "rank 0 through the launcher";

/// A launcher talks to a process only once, so the process's later worlds reuse this address.
static PUBLISHED: OnceLock<RootAddress> = OnceLock::new();

/// The root address. Rank 0 also gets the listener whose address it has just published.
pub(super) fn root_address(
    place: &Place,
    one_host: bool,
    env: &Env,
    timeout: Option<Duration>,
) -> Result<(RootAddress, Option<Listener>)> {
    if let Some(root) = PUBLISHED.get() {
        return Ok((root.clone(), None));
    }
    // The session opens first, so that if rank 0 fails below, the launcher ends the other ranks.
    let mut pmi = start(env, timeout).map_err(failed)?;
    let job = pmi.job().to_owned();

    let (mut listener, mut offer) = (None, None);
    if place.rank == 0 {
        let host =
            if one_host { Ipv4Addr::LOCALHOST.to_string() } else { own_name(place.launcher, env)? };
        let any_port = Address { host: host.clone(), port: 0 };
        let bound = listener.insert(RootAddress::exactly(any_port, job.clone(), SOURCE).bind()?);
        offer = Some(format!("{host}:{}", bound.local_addr().port()));
    }
    let word = pmi.share(offer.as_deref()).map_err(failed)?;
    parting::at_exit(pmi).map_err(failed)?;
    let address = word
        .rsplit_once(':')
        .and_then(|(host, port)| Some(Address { host: host.to_owned(), port: port.parse().ok()? }));
    let address = address.ok_or_else(|| failed(io::Error::other(format!("it gave {word:?}"))))?;
    Ok((PUBLISHED.get_or_init(|| RootAddress::exactly(address, job, SOURCE)).clone(), listener))
}

fn start(env: &Env, timeout: Option<Duration>) -> io::Result<Pmi<UnixStream>> {
    let fd = env.text("PMI_FD").and_then(|text| text.parse().ok());
    let socket = inherited::socket(fd.ok_or_else(|| io::Error::other("it is not a number"))?)?;
    socket.set_read_timeout(timeout)?;
    Pmi::start(socket)
}

/// This host's name. The one by which the launcher reached it is likeliest to work for the other
/// ranks, unless it means loopback, as in `mpiexec -hosts localhost,other`.
fn own_name(launcher: Launcher, env: &Env) -> Result<String> {
    let variables: &[_] = match launcher {
        // Flux passes on the variables of the host from which the job was submitted.
        _ if launcher.is_flux(env) => &[],
        // MPICH's variables can only be left over from an `mpiexec` further out.
        Launcher::SrunPmi => &["SLURMD_NODENAME"],
        _ => &["PMI_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "SLURMD_NODENAME"],
    };
    let name = variables
        .iter()
        .find_map(|variable| env.text(variable).filter(|name| !is_loopback(name)))
        .or_else(|| Some(std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().into()));
    name.ok_or_else(|| invalid("rank 0 does not know the name of its host; set SPMD_ADDR"))
}

fn failed(error: io::Error) -> Error {
    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) {
        let message = "not every rank reached spmd::run in time, and the launcher does not say \
            which is missing; look for one that exited early, or raise SPMD_TIMEOUT";
        return Error::new(ErrorKind::Timeout, message);
    }
    let message = format_args!(
        "cannot ask the launcher for rank 0's address through PMI_FD: {error}; a wrapper may have \
         closed it, or an earlier program used it up; set SPMD_ADDR to do without it"
    );
    Error::new(ErrorKind::Io, message)
}
