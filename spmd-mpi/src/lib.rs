//! The MPI backend of `spmd`. It reaches whatever network the site's MPI library does, and lets a
//! job be shared with C or Fortran.
//!
//! The library is loaded at run time, so building needs no MPI, headers or C. It may have the ABI of
//! Open MPI, that of MPICH, or the standard one of MPI 5. It is the file that `SPMD_MPI` names, or
//! else the library that is loaded already, or else the one that belongs to the launcher.
//!
//! ```no_run
//! # mod spmd { pub use {spmd_core::*, spmd_mpi as mpi}; }
//! use spmd::{Options, op::Sum};
//!
//! let world = spmd::mpi::init(Options::default())?;
//! let ranks = world.all_reduce_scalar(1, Sum)?;
//! // For C's `MPI_Comm_f2c`.
//! let communicator = spmd::mpi::communicator(&world)?;
//! # Ok::<(), spmd::Error>(())
//! ```

// Each of these imports only those after it: `transport`, `session`, `links`, `find`, `launcher`,
// `pause`, `ffi`.

#[allow(unsafe_code)]
mod ffi;
mod find;
mod launcher;
mod links;
mod pause;
mod session;
mod transport;

use std::fmt::Display;
use std::time::Duration;

use session::Session;
use spmd_core::transport::FOREVER;
use spmd_core::{Error, ErrorKind, Options, Result, Transport, World};
pub use transport::Mpi;

static_assertions::assert_impl_all!(Mpi: Transport, Send, Sync);

/// A world over all the processes of the job. Every one of them must call it.
///
/// It starts MPI if nobody has, and then also ends it when the process exits. If the program has
/// started MPI without `MPI_THREAD_MULTIPLE`, data moves only during calls, and those must all come
/// from one thread.
///
/// # Errors
///
/// If there is no library, or it is of an unknown kind, or it does not belong to the launcher. Also
/// if some rank does not call this in time. MPI's own start cannot be interrupted, so if the timeout
/// passes during that, the process prints the error and exits with 1.
#[doc(alias = "MPI_Init")]
pub fn init(options: Options) -> Result<World<Mpi>> {
    World::new(connect(&options)?, options)
}

/// As [`init`], but returns the transport, for a wrapper or for [`launch`](spmd_core::launch).
pub fn connect(options: &Options) -> Result<Mpi> {
    options.validate()?;
    let (session, links) = Session::connect_job(timeout(options))?;
    Ok(Mpi::new(session, links))
}

/// Collective. A world over a duplicate of the communicator with that Fortran handle, which C gets
/// from `MPI_Comm_c2f`. The communicator and MPI itself stay the caller's to end.
///
/// Unless MPI was started with `MPI_THREAD_MULTIPLE`, data moves only during calls, and those must
/// come from the adopting thread.
///
/// A library that C calls many times should keep the world that this returns, and
/// [`close`](World::close) it before `MPI_Finalize`. Closing a duplicate would only drop that.
///
/// # Errors
///
/// If MPI has not been started, if the handle is that of `MPI_COMM_NULL` or of an intercommunicator,
/// or if some rank of the communicator does not call this in time.
///
/// # Safety
///
/// `comm` must be a handle that the process's MPI library has given out, and that has not been freed.
#[allow(unsafe_code)]
#[doc(alias = "MPI_Comm_f2c")]
pub unsafe fn adopt(comm: i32, options: Options) -> Result<World<Mpi>> {
    options.validate()?;
    let session = Session::existing()?;
    // SAFETY: the caller vouches for the handle.
    let parent = unsafe { session.library().comm_of_fortran(comm) }?;
    World::new(Mpi::new(session, session.connect(&parent, timeout(&options))?), options)
}

/// Collective. The Fortran handle of a new communicator that has this handle's ranks, in their
/// order. C turns it into an `MPI_Comm` with `MPI_Comm_f2c`, and may free it with `MPI_Comm_free`.
///
/// The world may be over any transport, if each of its ranks is a process that has started MPI.
///
/// # Errors
///
/// If the ranks are not different processes of one MPI job. That is an
/// [`InvalidArgument`](ErrorKind::InvalidArgument) on every rank, and leaves the world sound.
#[doc(alias = "MPI_Comm_c2f")]
#[track_caller]
pub fn communicator<T: Transport>(world: &World<T>) -> Result<i32> {
    const NO_RANK: i32 = -1;
    let own = Session::existing().and_then(|it| Ok((it, it.library().world().rank()?)));
    let mut ranks = vec![NO_RANK; world.size()];
    world.all_gather_into(&[own.as_ref().map_or(NO_RANK, |own| own.1 as i32)], &mut ranks)?;
    let (session, _) = own?;
    if let Some(rank) = ranks.iter().position(|&rank| rank == NO_RANK) {
        return Err(invalid(format_args!(
            "rank {rank} cannot call MPI, so there is no communicator; its own error says why"
        )));
    }
    session.library().fortran_comm_of(&ranks)
}

fn timeout(options: &Options) -> Duration {
    options.get_timeout().map_or(FOREVER, |timeout| timeout.min(FOREVER))
}

fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
