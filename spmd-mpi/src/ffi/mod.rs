//! All calls into C: the dynamic loader, and the MPI library behind a safe interface.
//!
//! # Why it is sound
//!
//! - A library is never unloaded, so its functions and constants last as long as the process.
//! - Each function is declared as the MPI standard has it. All that the standard leaves open is in
//!   one table for each [`abi`], which a test compares with the real `mpi.h`.
//! - MPI may use the memory of a call that does not block until its request completes. A
//!   [`Transfer`] owns that memory, gives it up only then, and leaks it if it is dropped sooner.
//! - Two rules are kept by `session`, through which the rest of the crate gets its library: no call
//!   follows `MPI_Finalize`, and without `MPI_THREAD_MULTIPLE` all calls come from one thread.

mod abi;
mod comm;
mod functions;
mod library;
mod message;
#[cfg_attr(not(unix), path = "no_system.rs")]
mod system;

pub(crate) use comm::{Comm, Envelope, Transfer};
pub(crate) use functions::MOST_HANDLES;
pub(crate) use library::{Library, Threads};
pub(crate) use message::{Copier, Message};
pub(crate) use system::{SharedObject, exit_at_once, symbol};
