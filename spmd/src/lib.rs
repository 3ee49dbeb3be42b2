//! Message passing for Rust programs that run as N ranks, on threads or over TCP.

#![forbid(unsafe_code)]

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
