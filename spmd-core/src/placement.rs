//! Where ranks run, as far as the choice of a collective's algorithm depends on it.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHasher;

use crate::hosts::Hosts;
use crate::transport::Transport;
use crate::window::{self, Lane};

/// With 2 ranks to a core the hub was slower than recursive doubling, and with 4 it was faster.
const RANKS_PER_CORE: u64 = 4;

/// Where one rank runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) host: Option<u64>,
    /// `None` unless the ranks that have the same are known to be on one machine.
    pub(crate) cores: Option<Cores>,
    /// Ranks that have the same see each other's shared windows. It comes from [`window_id`].
    pub(crate) window: Option<u64>,
}

/// The cores that a rank may run on.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Cores {
    /// A hash of their numbers.
    pub(crate) id: u64,
    pub(crate) count: u64,
}

/// Where a group's ranks run. Members that deal with each other work out the same.
pub(crate) struct Placement {
    is_crowded: bool,
    hosts: Option<Hosts>,
    subtree: usize,
    neighbours: Range<usize>,
    /// Whether all ranks share memory, and whether those of this rank's host do.
    all_share: bool,
    host_shares: bool,
}

/// A hash of the ranks whose windows a transport shows, if it shows its own.
pub(crate) fn window_id(transport: &dyn Transport) -> Option<u64> {
    let own = transport.shared_window(transport.rank()).filter(|own| Lane::of(own, 0).is_some())?;
    let mut hasher = FxHasher::default();
    own.len().hash(&mut hasher);
    for rank in (0..transport.size()).filter(|&rank| transport.shared_window(rank).is_some()) {
        rank.hash(&mut hasher);
    }
    Some(hasher.finish())
}

impl Placement {
    /// From the place of each member, for the one at `rank`, in a group that `has_lane` or not.
    pub(crate) fn of(
        (rank, size): (usize, usize),
        place: impl Fn(usize) -> Place,
        has_lane: bool,
    ) -> Self {
        let (own, places) = (place(rank), (0..size).map(&place));
        // A hub's work is on one core and grows with the size. Doubling's is `log2(size)` times
        // as much, but on all cores.
        let are_few =
            |cores: Cores| cores.count <= (size as u64 / RANKS_PER_CORE).min(size.ilog2().into());
        let is_crowded = own.cores.is_some_and(are_few) && places.clone().all(|it| it == own);
        let around = |width| rank / width * width..size.min((rank / width + 1) * width);
        let mut subtree = 1;
        while has_lane
            && own.window.is_some()
            && subtree < size.min(window::MOST_RANKS)
            && around(2 * subtree).all(|rank| place(rank).window == own.window)
        {
            subtree *= 2;
        }
        let shares = |other: Place| own.window.is_some() && other.window == own.window;
        let all_share = places.clone().all(shares);
        let host_shares = places.clone().filter(|other| other.host == own.host).all(shares);
        let hosts = Hosts::of(places.map(|place| place.host));
        Self { is_crowded, hosts, subtree, neighbours: around(subtree), all_share, host_shares }
    }

    /// Whether all take turns on the same few cores.
    #[inline]
    pub(crate) fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// Whether those ranks share memory. With none, the question is about the whole group. Each of them
    /// gets the same answer.
    #[inline]
    pub(crate) fn share_memory(&self, ranks: &[usize]) -> bool {
        let on_one_host =
            |hosts: &Hosts| ranks.first().is_some_and(|&it| hosts.beside(it) == ranks);
        self.all_share || self.host_shares && self.hosts().is_some_and(on_one_host)
    }

    #[inline]
    pub(crate) fn hosts(&self) -> Option<&Hosts> {
        self.hosts.as_ref()
    }

    /// The ranks of the largest subtree of the reduction tree around this one that share windows.
    #[inline]
    pub(crate) fn neighbours(&self) -> Range<usize> {
        self.neighbours.clone()
    }

    /// The power of two of ranks that this subtree has, unless the group ends first.
    #[inline]
    pub(crate) fn subtree(&self) -> usize {
        self.subtree
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(host: u64, id: u64, count: u64) -> Place {
        Place { host: Some(host), cores: Some(Cores { id, count }), window: None }
    }

    fn is_crowded(places: &[Place]) -> bool {
        Placement::of((1, places.len()), |rank| places[rank], true).is_crowded()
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
        for other in [place(2, 1, 1), place(1, 2, 1), Place { cores: None, ..place(1, 1, 1) }] {
            for rank in [0, 5] {
                let mut places = [place(1, 1, 1); 9];
                places[rank] = other;
                assert!(!is_crowded(&places));
            }
        }
    }

    #[test]
    fn ranks_share_memory_only_if_each_of_them_can_tell() {
        let shares = |places: &[(u64, u64)], ranks: &[usize]| {
            let at = |rank: usize| {
                let (host, window) = places[rank];
                Place { window: Some(window).filter(|&id| id != 0), ..place(host, 1, 99) }
            };
            let all = if ranks.is_empty() { &[0, 1, 2] } else { ranks };
            let answer = |&rank| Placement::of((rank, places.len()), at, true).share_memory(ranks);
            assert!(all.iter().all(|rank| answer(rank) == answer(&all[0])));
            answer(&all[0])
        };
        assert!(shares(&[(1, 7); 3], &[]) && !shares(&[(1, 0); 3], &[]));
        assert!(!shares(&[(1, 7), (1, 7), (1, 0)], &[]));
        let two_hosts = [(1, 7), (1, 7), (1, 7), (2, 8), (2, 8), (2, 0)];
        let teams = [&[][..], &[0, 1, 2], &[3, 4, 5], &[0, 3]];
        assert_eq!(teams.map(|team| shares(&two_hosts, team)), [false, true, false, false]);
    }

    #[test]
    fn neighbours_are_the_largest_subtree_that_shares_windows() {
        let neighbours = |windows: &[u64], has_lane| {
            let at = |rank: usize| Some(windows[rank]).filter(|&id| id != 0);
            let at = |rank| Place { window: at(rank), ..place(1, 1, 99) };
            let of = |rank| Placement::of((rank, windows.len()), at, has_lane).neighbours();
            Vec::from_iter((0..windows.len()).map(of))
        };
        assert_eq!(neighbours(&[1, 1, 1], true), [0..3, 0..3, 0..3]);
        assert_eq!(neighbours(&[1, 1], false), [0..1, 1..2]);
        assert_eq!(neighbours(&[0, 0], true), [0..1, 1..2]);
        assert_eq!(neighbours(&[1, 1, 1, 2, 2, 2], true), [0..2, 0..2, 2..3, 3..4, 4..6, 4..6]);
        assert_eq!(neighbours(&[1; 70], true)[63..65], [0..64, 64..70]);
    }
}
