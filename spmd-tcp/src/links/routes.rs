//! Which pairs of ranks talk through rank 0. Each pair has one path, fixed at joining, so that
//! nothing that one says to the other can overtake what it said before.

use std::collections::BTreeSet;

pub(crate) struct Routes {
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Both ways round. `None` stands for every pair without rank 0. Only rank 0 knows of pairs
    /// that it is not in.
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

    /// The rank at the other end of the link that carries frames for `peer`.
    pub(super) fn via(&self, peer: usize) -> usize {
        if self.is_routed(self.rank, peer) { 0 } else { peer }
    }
}
