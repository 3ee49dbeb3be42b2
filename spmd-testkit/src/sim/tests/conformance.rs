//! The simulated transport is held to the same suite as any other.

use std::cell::Cell;

use crate::{Sim, Simulation};

crate::conformance!(networks());

/// A new seed for each world, so that a case meets packets and streams, fast and slow.
fn networks() -> impl Fn(usize) -> Vec<Sim> {
    let seed = Cell::new(0);
    move |size| Simulation::new(seed.replace(seed.get() + 1), size).connect().1
}
