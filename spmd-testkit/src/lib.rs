//! A conformance suite for spmd transports, and seeded simulation for spmd programs.

mod sim;

pub use sim::{Sim, Simulation, simulate};
