//! Where ranks run, as far as the choice of a collective's algorithm depends on it.

use bytemuck::{Pod, Zeroable};

use crate::hosts::Hosts;

/// With 2 ranks to a core the hub was slower than recursive doubling, and with 4 it was faster.
const RANKS_PER_CORE: u64 = 4;

/// Where one rank runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) host: Option<u64>,
    /// `None` unless the ranks that have the same are known to be on one machine.
    pub(crate) cores: Option<Cores>,
}

/// The cores that a rank may run on.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Cores {
    /// A hash of their numbers.
    pub(crate) id: u64,
    pub(crate) count: u64,
}

/// Where a group's ranks run. Every member works out the same.
pub(crate) enum Placement {
    /// Nothing is known that an algorithm can gain by.
    Plain,
    /// All take turns on the same few cores.
    Crowded,
    Hosts(Hosts),
}

impl Placement {
    /// From the place of each member, in rank order.
    pub(crate) fn of(places: impl Iterator<Item = Place> + Clone) -> Self {
        let (first, size) = (places.clone().next(), places.clone().count() as u64);
        // A hub's work is on one core and grows with the size. Doubling's is `log2(size)` times
        // as much, but on all cores.
        let are_few =
            |cores: Cores| cores.count <= (size / RANKS_PER_CORE).min(size.ilog2().into());
        if first.and_then(|first| first.cores).is_some_and(are_few)
            && places.clone().all(|place| Some(place) == first)
        {
            return Self::Crowded;
        }
        Hosts::of(places.map(|place| place.host)).map_or(Self::Plain, Self::Hosts)
    }

    #[inline]
    pub(crate) fn hosts(&self) -> Option<&Hosts> {
        if let Self::Hosts(hosts) = self { Some(hosts) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(host: u64, id: u64, count: u64) -> Place {
        Place { host: Some(host), cores: Some(Cores { id, count }) }
    }

    fn is_crowded(places: &[Place]) -> bool {
        matches!(Placement::of(places.iter().copied()), Placement::Crowded)
    }

    #[test]
    fn a_crowd_is_many_ranks_on_few_cores() {
        for (cores, least) in [(1, 4), (2, 8), (4, 16), (8, 256)] {
            let places = vec![place(1, 1, cores); least];
            assert!(is_crowded(&places) && !is_crowded(&places[1..]), "{cores} cores");
        }
    }

    #[test]
    fn one_rank_that_is_elsewhere_or_does_not_know_makes_it_no_crowd() {
        for other in [place(2, 1, 1), place(1, 2, 1), Place { host: Some(1), cores: None }] {
            for rank in [0, 5] {
                let mut places = [place(1, 1, 1); 9];
                places[rank] = other;
                assert!(!is_crowded(&places));
            }
        }
    }
}
