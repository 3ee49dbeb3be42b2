//! Which pairs of ranks talk through rank 0. Each pair has one path, fixed at joining, so that
//! nothing that one says to the other can overtake what it said before.

use std::collections::BTreeSet;

use crate::links::record::{Ending, Envelope, Kind};

pub(crate) struct Routes {
    rank: usize,
    size: usize,
    /// The routed pairs, each both ways round. `None` stands for every pair without rank 0. Only
    /// rank 0 knows of pairs that it is not in.
    pairs: Option<BTreeSet<(usize, usize)>>,
}

impl Routes {
    pub(crate) fn star(rank: usize, size: usize) -> Self {
        Self { rank, size, pairs: None }
    }

    pub(crate) fn mesh(
        rank: usize,
        size: usize,
        routed: impl IntoIterator<Item = (usize, usize)>,
    ) -> Self {
        Self {
            rank,
            size,
            pairs: Some(routed.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).collect()),
        }
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn is_routed(&self, a: usize, b: usize) -> bool {
        match &self.pairs {
            Some(pairs) => pairs.contains(&(a, b)),
            None => a != b && (1..self.size).contains(&a) && (1..self.size).contains(&b),
        }
    }

    /// The ranks that `rank` reaches through rank 0.
    pub(crate) fn partners(&self, rank: usize) -> impl Iterator<Item = usize> {
        let listed = self.pairs.iter().flat_map(move |pairs| pairs.range((rank, 0)..(rank + 1, 0)));
        let all = if self.pairs.is_none() && rank != 0 { 1..self.size } else { 0..0 };
        listed.map(|&(_, peer)| peer).chain(all.filter(move |&peer| peer != rank))
    }

    /// Whether this rank sends frames through rank 0, or is rank 0 and passes some on.
    pub(in crate::links) fn has_routed_pairs(&self) -> bool {
        self.pairs.as_ref().map_or(self.size > 2, |pairs| !pairs.is_empty())
    }

    /// Whether a record with that envelope may come over the link from `peer`.
    pub(in crate::links) fn allows(&self, peer: usize, envelope: Envelope) -> bool {
        let (Envelope { kind, source, dest, .. }, rank) = (envelope, self.rank);
        let direct = (source, dest) == (peer, rank);
        let from_root = || peer == 0 && dest == rank && self.is_routed(rank, source);
        let to_pass_on = || rank == 0 && source == peer && self.is_routed(source, dest);
        let of_root = || source == 0 && dest == rank && peer != 0 && rank != 0;
        match kind {
            Kind::Frames => direct || from_root() || to_pass_on(),
            Kind::Heartbeat | Kind::Receipt => direct,
            Kind::Ended(ending) => from_root() || (ending == Ending::Closed && of_root()),
            Kind::Credit => from_root(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_listed_pairs_of_a_mesh_go_through_rank_0() {
        let routes = Routes::mesh(1, 4, [(3, 1)]);
        assert_eq!([0, 2, 3].map(|peer| routes.is_routed(1, peer)), [false, false, true]);
        assert_eq!(Vec::from_iter(routes.partners(1)), [3]);
        assert_eq!(Vec::from_iter(Routes::star(0, 4).partners(2)), [1, 3]);
    }

    #[test]
    fn frames_come_only_by_the_path_of_their_pair() {
        let routes = Routes::mesh(1, 4, [(3, 1)]);
        let allows = |peer, source| routes.allows(peer, Envelope::bare(Kind::Frames, source, 1));
        assert!(allows(0, 0) && allows(0, 3) && allows(2, 2));
        assert!(!allows(0, 2) && !allows(2, 3) && !allows(2, 0) && !allows(0, 9));
    }
}
