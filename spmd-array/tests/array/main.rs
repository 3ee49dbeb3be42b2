//! The tests of `spmd-array`. Those that are ignored need NumPy, or a mount namespace.

mod cost;
mod files;
mod ghosts;
mod grid;
mod mistakes;
mod model;
mod numpy;
mod replacing;
mod support;
