//! A conformance suite for spmd transports, and seeded simulation for spmd programs.

#![forbid(unsafe_code)]

mod conformance;
mod sim;

pub use conformance::{__test, Report, check, check_rank};
pub use sim::{Sim, Simulation, simulate};
use static_assertions::assert_impl_all;

assert_impl_all!(Report: std::error::Error, Send, Sync);
assert_impl_all!(Sim: spmd_core::Transport);
assert_impl_all!(Simulation: Clone, Send, Sync);
