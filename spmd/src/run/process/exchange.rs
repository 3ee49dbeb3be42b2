//! Finds rank 0 through a PMI launcher: it listens on any port, and publishes its address.

use std::io;
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use spmd_core::{Error, ErrorKind, Options, Result};
use spmd_tcp::Listener;

use super::plan::Venue;
use super::pmi::Pmi;
use super::{inherited, meet};
use crate::env::{Address, Env, Place, invalid};

/// A launcher talks to a process once, so a later world of the same process meets here again.
static VENUE: OnceLock<Venue> = OnceLock::new();

/// Rank 0 also gets the listener whose address it has published.
pub(super) fn ask_pmi(
    one_host: bool,
    place: &Place,
    env: &Env,
    options: &Options,
) -> Result<(Venue, Option<Listener>)> {
    if let Some(venue) = VENUE.get() {
        return Ok((venue.clone(), None));
    }
    // First, so that if rank 0 fails below, the launcher ends the ranks that wait for it.
    let pmi = start(env, options).map_err(failed)?;
    let job = pmi.job().to_owned();

    let (mut listener, mut offer) = (None, None);
    if place.rank == 0 {
        let host = if one_host { Ipv4Addr::LOCALHOST.to_string() } else { own_name(env)? };
        let bound = listener.insert(meet::bind(&Address { host: host.clone(), port: 0 })?);
        offer = Some(format!("{host}:{}", bound.local_addr().port()));
    }
    let word = pmi.share(offer.as_deref()).map_err(failed)?;
    let address = word
        .rsplit_once(':')
        .and_then(|(host, port)| Some(Address { host: host.to_owned(), port: port.parse().ok()? }));
    let address = address.ok_or_else(|| failed(io::Error::other(format!("it gave {word:?}"))))?;
    let venue = VENUE.get_or_init(|| Venue { address, job, source: "rank 0 through the launcher" });
    Ok((venue.clone(), listener))
}

fn start(env: &Env, options: &Options) -> io::Result<Pmi<UnixStream>> {
    let fd = env.text("PMI_FD").and_then(|text| text.parse().ok());
    let socket = inherited::socket(fd.ok_or_else(|| io::Error::other("it is not a number"))?)?;
    socket.set_read_timeout(options.get_timeout())?;
    Pmi::start(socket)
}

/// Best is the name by which the launcher reached this host, since the others can likely do so too.
fn own_name(env: &Env) -> Result<String> {
    let name = ["PMI_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "SLURMD_NODENAME"]
        .into_iter()
        .find_map(|variable| env.text(variable).filter(|name| !is_loopback(name)))
        .or_else(|| Some(std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().into()));
    name.ok_or_else(|| invalid("rank 0 does not know the name of its host; set SPMD_ADDR"))
}

/// As in `mpiexec -hosts localhost,other`.
fn is_loopback(host: &str) -> bool {
    super::plan::interface(host).is_some_and(|ip| ip.is_loopback())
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
