//! Which simulated ranks share windows.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use fastrand::Rng;

use super::{Fault, Simulation};

/// Room for the world and two groups, so that programs also run out of it.
const WORDS: usize = 512;

/// By the seed, no ranks share windows, or all on one host, or runs of a few.
pub(super) struct Windows {
    /// By rank. Those with the same see each other's. It is empty if none has a window.
    neighbourhoods: Vec<(Option<u64>, usize)>,
    windows: Vec<OnceLock<Box<[AtomicU64]>>>,
}

impl Windows {
    pub(super) fn new(simulation: &Simulation) -> Self {
        let Simulation { seed, size, faults, hosts, .. } = simulation;
        let mut rng = Rng::with_seed(!seed);
        // Memory that two ranks share cannot be cut.
        let has_cut = faults.iter().any(|(_, fault)| matches!(fault, Fault::Cut(..)));
        let ranks = if has_cut || rng.bool() { 0 } else { *size };
        let run = if rng.bool() { *size } else { rng.usize(2..6) };
        Self {
            neighbourhoods: (0..ranks).map(|rank| (hosts.get(rank).copied(), rank / run)).collect(),
            windows: (0..ranks).map(|_| OnceLock::new()).collect(),
        }
    }

    /// The window of `owner`, if `viewer` sees it.
    pub(super) fn of(&self, owner: usize, viewer: usize) -> Option<&[AtomicU64]> {
        let zeros = || (0..WORDS).map(|_| AtomicU64::new(0)).collect();
        let is_seen = self.neighbourhoods.get(owner)? == self.neighbourhoods.get(viewer)?;
        is_seen.then(|| &self.windows[owner].get_or_init(zeros)[..])
    }
}
