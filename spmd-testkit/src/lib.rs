//! A conformance suite for spmd transports, and seeded simulation for spmd programs.

#![forbid(unsafe_code)]

mod conformance;
mod sim;

pub use conformance::{__test, Report, check};
pub use sim::{Sim, Simulation, simulate};
