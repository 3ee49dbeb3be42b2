//! Which ranks of a group share a machine.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// The hosts of a group that spans several, and has several ranks on at least one.
#[derive(Debug)]
pub(crate) struct Hosts {
    /// Each host's ranks in ascending order. Hosts are in the order of their first ranks.
    ranks: Vec<Vec<usize>>,
    /// By rank, its place in `ranks`.
    host_of: Vec<usize>,
    /// In rank order, the largest subtrees of the reduction tree that lie on one host.
    subtrees: Vec<Range<usize>>,
}

impl Hosts {
    /// From each rank's [host](crate::Transport::host). `None` if no algorithm can gain by them.
    pub(crate) fn of(ids: impl Iterator<Item = Option<u64>>) -> Option<Self> {
        let mut places = FxHashMap::default();
        let mut hosts = Self { ranks: Vec::new(), host_of: Vec::new(), subtrees: Vec::new() };
        for (rank, id) in ids.enumerate() {
            let host = *places.entry(id?).or_insert(hosts.ranks.len());
            hosts.ranks.resize(places.len(), Vec::new());
            hosts.ranks[host].push(rank);
            hosts.host_of.push(host);
        }
        let size = hosts.host_of.len();
        (2..size).contains(&hosts.ranks.len()).then(|| {
            hosts.find_subtrees(0..size);
            hosts
        })
    }

    /// Each host's ranks.
    pub(crate) fn all(&self) -> &[Vec<usize>] {
        &self.ranks
    }

    /// The place in [`all`](Self::all) of a rank's host.
    pub(crate) fn host_of(&self, rank: usize) -> usize {
        self.host_of[rank]
    }

    /// The ranks on a rank's host, itself included.
    pub(crate) fn beside(&self, rank: usize) -> &[usize] {
        &self.ranks[self.host_of[rank]]
    }

    /// A rank's place among those of its host.
    pub(crate) fn place_of(&self, rank: usize) -> usize {
        self.beside(rank).partition_point(|&other| other < rank)
    }

    /// One rank of each host: `root` for its own, and otherwise the first.
    pub(crate) fn leaders(&self, root: usize) -> Vec<usize> {
        let leader = |ranks: &Vec<usize>| {
            if self.host_of[ranks[0]] == self.host_of[root] { root } else { ranks[0] }
        };
        self.ranks.iter().map(leader).collect()
    }

    /// All ranks, one host after another, starting with `root`.
    pub(crate) fn chain_from(&self, root: usize) -> Vec<usize> {
        let mut chain = Vec::from_iter(0..self.host_of.len());
        chain.sort_by_key(|&rank| {
            (rank != root, self.host_of[rank] != self.host_of[root], self.host_of[rank])
        });
        chain
    }

    /// The rank that holds the data of `owner` for the host of `rank`. On its own host, that is itself.
    pub(crate) fn delegate(&self, owner: usize, rank: usize) -> usize {
        let (local, shift) = (self.beside(rank), self.host_of[owner].abs_diff(self.host_of[rank]));
        local[(self.place_of(owner) + shift) % local.len()]
    }

    /// Whether every host is one subtree, and all are the same size.
    pub(crate) fn are_equal_subtrees(&self) -> bool {
        self.subtrees.len() == self.ranks.len()
            && self.subtrees.iter().all(|tree| tree.len() == self.subtrees[0].len())
    }

    pub(crate) fn subtrees(&self) -> &[Range<usize>] {
        &self.subtrees
    }

    fn find_subtrees(&mut self, tree: Range<usize>) {
        if self.host_of[tree.clone()].iter().all(|&host| host == self.host_of[tree.start]) {
            return self.subtrees.push(tree);
        }
        let middle = tree.start + tree.len().next_power_of_two() / 2;
        self.find_subtrees(tree.start..middle);
        self.find_subtrees(middle..tree.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(ids: &[u64]) -> Option<Hosts> {
        Hosts::of(ids.iter().map(|&id| Some(id).filter(|&id| id != 0)))
    }

    #[test]
    fn one_host_single_ranks_and_an_unknown_host_are_no_layout() {
        for ids in [&[7, 7, 7][..], &[1, 2, 3], &[1, 1, 2, 0]] {
            assert!(hosts(ids).is_none(), "{ids:?}");
        }
    }

    #[test]
    fn subtrees_follow_the_reduction_tree() {
        let two_of_three = hosts(&[9, 9, 9, 4, 4, 4]).unwrap();
        assert_eq!(two_of_three.all(), [[0, 1, 2], [3, 4, 5]]);
        assert_eq!(two_of_three.subtrees(), [0..2, 2..3, 3..4, 4..6]);
        assert_eq!(hosts(&[1, 1, 1, 1, 2, 2, 2]).unwrap().subtrees(), [0..4, 4..7]);
    }
}
