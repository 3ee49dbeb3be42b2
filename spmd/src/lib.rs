//! Message passing for Rust programs that run as N ranks, on threads or over TCP.

#![cfg_attr(not(all(unix, feature = "tcp")), forbid(unsafe_code))]

// Every variable is checked in every build, though only TCP uses most of them.
#[cfg_attr(not(feature = "tcp"), allow(dead_code))]
mod env;
mod run;

pub use run::{AnyTransport, run, run_with};
pub use spmd_core::{
    BoxError, Error, ErrorKind, Group, LaunchError, Options, RankFailure, Result, Status,
    Transport, World, launch, op, transport,
};
#[cfg(feature = "mem")]
#[doc(inline)]
pub use spmd_mem as mem;
#[cfg(feature = "tcp")]
#[doc(inline)]
pub use spmd_tcp as tcp;
