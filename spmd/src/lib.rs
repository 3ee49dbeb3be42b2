//! Message passing for Rust programs that run as N ranks, as threads or as processes.
//!
//! ```
//! use spmd::op::Sum;
//!
//! fn main() -> Result<(), spmd::LaunchError> {
//!     spmd::run(|world| {
//!         let total = world.all_reduce_scalar(world.rank() as f64, Sum)?;
//!         println!("rank {} of {} has {total}", world.rank(), world.size());
//!         Ok(())
//!     })
//! }
//! ```
//!
//! That binary runs on threads under `cargo run`, and as processes under `spmd run`, `mpirun`,
//! `srun` or `torchrun`, with the same answers bit for bit.
//!
//! [`World`] has every call, and [`op`] the operators. [`run()`] chooses the backend from the
//! environment, and so does [`init`], which returns a world to keep in a struct. `mem::launch`,
//! `tcp::listen` and `tcp::join` choose it in code. A dead, stuck or mistaken rank is an [`Error`]
//! that names it.
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `mem` | on | Ranks as threads |
//! | `tcp` | on | Ranks as processes |
//! | `shm` | on | Shared memory between the processes of one Linux host; implies `tcp` |
//! | `tls` | off | Encrypted TCP connections; implies `tcp`, and needs a C compiler |
//! | `serde` | off | `World::send_value` and its kin |

#![cfg_attr(not(all(unix, feature = "tcp")), forbid(unsafe_code))]

// Every variable is checked in every build, though only TCP uses most of them.
#[cfg_attr(not(feature = "tcp"), allow(dead_code))]
mod env;
mod run;

pub use run::{AnyTransport, init, run, run_collect, run_with};
pub use spmd_core::{
    BoxError, Error, ErrorKind, Group, LaunchError, Options, Overlap, Parts, Profile, RankFailure,
    Request, Result, Status, Transport, World, launch, op, transport,
};
#[cfg(feature = "mem")]
#[doc(inline)]
pub use spmd_mem as mem;
#[cfg(feature = "tcp")]
#[doc(inline)]
pub use spmd_tcp as tcp;

// The contents of `AnyTransport` depend on the features, but the traits that it has must not.
static_assertions::assert_impl_all!(AnyTransport: Transport, Send, Sync);

/// Runs the code in the manual as tests.
#[cfg(all(doctest, feature = "mem", feature = "tcp"))]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/guide.md")]
    mod guide {}
    #[doc = include_str!("../../docs/requests.md")]
    mod requests {}
    #[doc = include_str!("../../docs/from-mpi.md")]
    mod from_mpi {}
    #[doc = include_str!("../../docs/testing.md")]
    mod testing {}
    #[doc = include_str!("../../docs/recipes.md")]
    mod recipes {}
    #[doc = include_str!("../../docs/recovery.md")]
    mod recovery {}
    #[doc = include_str!("../../docs/guarantees.md")]
    mod guarantees {}
    #[doc = include_str!("../../docs/profiling.md")]
    mod profiling {}
    #[doc = include_str!("../../docs/transports.md")]
    mod transports {}
}
