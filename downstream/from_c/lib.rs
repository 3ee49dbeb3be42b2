//! [`Monitor`] for MPI programs in C, such as `main.c`. Its world and its request outlast each call.

use std::ffi::c_int;

use downstream::monitor::Monitor;
use spmd::mpi::Mpi;
use spmd::{Options, Result, World};

/// What C holds a pointer to.
pub struct Session {
    /// Only this handle can close the rank, and so report an error that nobody has waited for.
    first: World<Mpi>,
    monitor: Monitor<Mpi>,
}

fn printed<R>(outcome: Result<R>) -> Option<R> {
    outcome.inspect_err(|error| eprintln!("monitor: {error}")).ok()
}

/// Collective. Returns null on an error.
///
/// # Safety
///
/// `comm` must come from `MPI_Comm_c2f`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn monitor_open(comm: c_int) -> Option<Box<Session>> {
    // SAFETY: the caller vouches for the handle.
    let first = printed(unsafe { spmd::mpi::adopt(comm, Options::default()) })?;
    Some(Box::new(Session { monitor: printed(Monitor::new(&first, 1))?, first }))
}

/// As [`Monitor::record`]. It returns 0 the first time, and NaN on an error.
#[unsafe(no_mangle)]
pub extern "C" fn monitor_record(session: &mut Session, value: f64) -> f64 {
    printed(session.monitor.record(value)).map_or(f64::NAN, Option::unwrap_or_default)
}

/// Collective, and before `MPI_Finalize`. Returns 0, or 1 on an error.
#[unsafe(no_mangle)]
pub extern "C" fn monitor_close(session: Box<Session>) -> c_int {
    printed(session.first.close()).is_none().into()
}
