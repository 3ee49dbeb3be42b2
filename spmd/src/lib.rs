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
//! `tcp::listen`, `tcp::join` and `mpi::init` choose it in code. A dead, stuck or mistaken rank is an
//! [`Error`] that names it.
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `mem` | on | Ranks as threads |
//! | `tcp` | on | Ranks as processes |
//! | `shm` | on | Shared memory between the processes of one Linux host; implies `tcp` |
//! | `mpi` | on | Ranks over the site's MPI library, which is loaded only if `SPMD_MPI` or the program asks |
//! | `tls` | off | TLS on processors that the built-in cryptography cannot use; implies `tcp`, and needs a C compiler |
//! | `serde` | off | `World::send_value` and its kin |
//! | `half` | off | Fast reductions of `half::f16` and `half::bf16`, and their `all_reduce_mean` |
//! | `array` | off | `spmd::array`: grids, ghost cells, transposes and `.npy` files, on ndarray |

#![cfg_attr(not(all(unix, any(feature = "mpi", feature = "tcp"))), forbid(unsafe_code))]

// Every variable is checked in every build, though only TCP uses most of them.
#[cfg_attr(not(feature = "tcp"), allow(dead_code))]
mod env;
mod run;

pub use run::{AnyTransport, init, rejoin, run, run_collect, run_with};
#[cfg(feature = "array")]
#[doc(inline)]
pub use spmd_array as array;
pub use spmd_core::{
    BoxError, Error, ErrorKind, Float, Group, LaunchError, Options, Overlap, Parts, Profile,
    RankFailure, Request, RequestSet, Result, Status, Transport, World, launch, op, transport,
};
#[cfg(feature = "mem")]
#[doc(inline)]
pub use spmd_mem as mem;
#[cfg(feature = "mpi")]
#[doc(inline)]
pub use spmd_mpi as mpi;
#[cfg(feature = "tcp")]
#[doc(inline)]
pub use spmd_tcp as tcp;

// The contents of `AnyTransport` depend on the features, but the traits that it has must not.
static_assertions::assert_impl_all!(AnyTransport: Transport, Send, Sync);
