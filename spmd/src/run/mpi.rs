//! Makes this process one rank of a job that runs over MPI, if `SPMD_MPI` says so.

use spmd_core::{Options, Result};

use super::{AnyTransport, Site};
use crate::env::{Env, Settings, invalid, is_child_of_rank};

/// In a build with no other backend, the variable need not be set.
const IS_THE_DEFAULT: bool = cfg!(all(feature = "mpi", not(feature = "mem"), not(feature = "tcp")));

/// Keeps other calls and other processes from using this process's rank, until it is dropped.
#[cfg(feature = "mpi")]
pub(super) struct Hold {
    _claim: Option<crate::env::Claim>,
    _call: super::calls::Call,
}

/// The transport for a call from `site`, or `None` if another backend is to serve it. The environment
/// overrides `options`.
pub(super) fn connect_if_chosen(options: &mut Options, site: Site) -> Result<Option<AnyTransport>> {
    let env = Env::of_process();
    // A child inherits the variable, and MPI would take it for its parent.
    if !Settings::wants_mpi(&env)?.unwrap_or(IS_THE_DEFAULT) || is_child_of_rank(&env) {
        return Ok(None);
    }
    connect(env, options, site).map(Some)
}

#[cfg(feature = "mpi")]
fn connect(env: Env, options: &mut Options, site: Site) -> Result<AnyTransport> {
    use spmd_core::Transport;

    use super::calls::Call;
    use crate::env::{Claim, locate};

    // MPI also works with launchers whose variables give too little to meet over TCP.
    let (place, env) = locate(env.clone()).unwrap_or((None, env));
    let call = Call::begin(site, false)?;
    let settings = Settings::read(&env)?;
    settings.apply(options)?;
    let mut claim = None;
    if let Some(place) = place {
        claim.insert(Claim::new(place.launcher, &env)).exclude_others(place.rank)?;
    }
    if place.is_some_and(|place| place.size > 1) {
        call.await_competitors(options.get_timeout())?;
    }
    let transport = spmd_mpi::connect(options)?;
    call.check()?;
    call.world_formed();
    let (rank, size) = (transport.rank(), transport.size());
    match settings.size.filter(|&asked| asked != size) {
        Some(asked) if size == 1 => {
            return Err(invalid(format_args!(
                "SPMD_SIZE asks for {asked} threads, but over MPI a process is one rank; start the \
                 program with `mpirun -n {asked}`, or set SPMD_MPI=off"
            )));
        }
        Some(asked) => log::warn!("SPMD_SIZE is {asked}, but MPI has {size} ranks, which holds"),
        None => {}
    }
    log::info!("this process is rank {rank} of {size}, according to MPI");
    Ok(AnyTransport::mpi(transport, Hold { _claim: claim, _call: call }))
}

#[cfg(not(feature = "mpi"))]
fn connect(_: Env, _: &mut Options, _: Site) -> Result<AnyTransport> {
    Err(invalid(
        "SPMD_MPI asks for MPI, but this program was built without spmd's feature \"mpi\"; turn \
         that on, or set SPMD_MPI=off",
    ))
}
