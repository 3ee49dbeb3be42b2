//! The in-process backend of `spmd`: one thread per rank, joined by channels.
//!
//! ```
//! # mod spmd { pub use {spmd_core::*, spmd_mem as mem}; }
//! use spmd::op::Sum;
//!
//! let totals = spmd::mem::launch(4, |world| Ok(world.all_reduce_scalar(world.rank(), Sum)?))?;
//! assert_eq!(totals, [6, 6, 6, 6]);
//! # Ok::<(), spmd::LaunchError>(())
//! ```

#![forbid(unsafe_code)]

mod transport;

use spmd_core::{BoxError, LaunchError, Options, World};
pub use transport::{Mem, connect};

static_assertions::assert_impl_all!(Mem: spmd_core::Transport, Send, Sync);

/// Runs `body` as `size` ranks, each on a thread of its own, and returns the results in rank order.
///
/// A rank that panics or returns an error fails the world, so the others do not wait for it.
#[track_caller]
pub fn launch<R: Send>(
    size: usize,
    body: impl Fn(&mut World<Mem>) -> Result<R, BoxError> + Sync,
) -> Result<Vec<R>, LaunchError> {
    launch_with(size, Options::default(), body)
}

/// As [`launch`], with these options on every rank.
#[track_caller]
pub fn launch_with<R: Send>(
    size: usize,
    options: Options,
    body: impl Fn(&mut World<Mem>) -> Result<R, BoxError> + Sync,
) -> Result<Vec<R>, LaunchError> {
    let transports = connect(size).map_err(|error| LaunchError::new(0, error))?;
    spmd_core::launch(transports, options, body)
}
