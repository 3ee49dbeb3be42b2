//! What a crate that depends on spmd does, through the public API alone: it computes over any
//! transport, brings transports of its own, and picks a backend with its own features.

#![forbid(unsafe_code)]

#[cfg(any(feature = "mem", feature = "tcp"))]
pub mod backend;
pub mod channels;
pub mod diffusion;
pub mod farm;
pub mod monitor;
#[cfg(feature = "array")]
pub mod plate;
pub mod replicas;
#[cfg(unix)]
pub mod sockets;
pub mod solver;
pub mod training;
