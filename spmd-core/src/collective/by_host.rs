//! The long forms of all-gather and of the reductions where ranks share hosts. They send as little
//! between hosts as they can, and give the same bits as the others.

use bytemuck::Pod;

use super::context::{Context, Scratch};
use super::parts::Slot;
use crate::hosts::Hosts;
use crate::proto::Length;

impl Context<'_> {
    /// Fills the slots of the ranks for which `len` is given. Each sends its part to one delegate on
    /// every other host. Then the ranks of a host pass each other the parts that they hold.
    pub(super) async fn all_gather_by_host<E: Pod>(
        &mut self,
        hosts: &Hosts,
        slots: &mut [Slot<'_, E>],
        len: impl Fn(usize) -> Option<u64>,
    ) {
        let (rank, local) = (self.rank, hosts.beside(self.rank));
        let is_remote = |peer: usize| hosts.host_of(peer) != hosts.host_of(rank);
        let (own, others) = self.split(slots);
        let own = len(rank).map(|_| own.bytes());
        let part = |dest| own.filter(|_| is_remote(dest) && hosts.delegate(rank, dest) == dest);
        self.with_all(part, others, |ranks, source, slot| {
            let len = len(source).filter(|_| hosts.delegate(source, rank) == rank)?;
            Some(ranks.append_from(source, slot, Length::Exactly(len)))
        })
        .await;

        let mut held = vec![Vec::new(); local.len()];
        for owner in (0..self.size).filter(|&owner| len(owner).is_some()) {
            held[hosts.place_of(hosts.delegate(owner, rank))].push(owner);
        }
        let mut slots = Vec::from_iter(slots.iter_mut().map(Some));
        let Some(mut among) = self.among(local) else { return };
        for turn in 0..held.iter().map(Vec::len).max().unwrap_or(0) {
            let take =
                |owners: &Vec<usize>| len(*owners.get(turn)?).zip(slots[owners[turn]].take());
            let mut parts = Vec::from_iter(held.iter().map(take));
            let (own, others) = among.split(&mut parts);
            let own = own.as_ref().map(|(_, slot)| slot.bytes());
            among
                .with_all(
                    |_| own,
                    others,
                    |ranks, holder, part| {
                        part.take().map(|(len, slot)| {
                            ranks.append_from(holder, slot, Length::Exactly(len))
                        })
                    },
                )
                .await;
        }
    }

    /// Gives `owners[i]` the reduction of every rank's `share(i)`, and the other ranks nothing.
    ///
    /// The tree lets ranks fold among themselves only where they form a subtree. So each subtree
    /// that lies on one host does, and its first rank sends the owners the result.
    pub(super) async fn reduce_by_host<'a, 's>(
        &mut self,
        hosts: &Hosts,
        owners: &[usize],
        share: impl Fn(usize) -> &'a [u8],
        scratch: &'s mut Scratch,
    ) -> &'s [u8] {
        let (rank, subtrees) = (self.rank, hosts.subtrees());
        let (mut places, mut total) = (vec![None; self.size], 0);
        for (index, &owner) in owners.iter().enumerate() {
            places[owner] = Some(total..total + share(index).len());
            total += share(index).len();
        }
        let width = places[rank].as_ref().map(ExactSizeIterator::len);
        let (partial, table) =
            scratch.bytes(total + subtrees.len() * width.unwrap_or(0)).split_at_mut(total);
        for (index, &owner) in owners.iter().enumerate() {
            spmd_kernels::copy(
                &mut partial[places[owner].clone().unwrap_or_default()],
                share(index),
            );
        }
        let subtree =
            Vec::from_iter(subtrees[subtrees.partition_point(|tree| tree.end <= rank)].clone());
        if let Some(mut among) = self.among(&subtree) {
            among.climb(0, partial, None).await;
        }

        let result =
            |owner: usize| Some(&partial[places[owner].clone().filter(|_| subtree[0] == rank)?]);
        let (mut rows, mut rest) = (Vec::from_iter((0..self.size).map(|_| None)), &mut *table);
        for tree in subtrees {
            rows[tree.start] = width.and_then(|width| rest.split_off_mut(..width));
        }
        let (own, others) = self.split(&mut rows);
        if let (Some(row), Some(result)) = (own, result(rank)) {
            spmd_kernels::copy(row, result);
        }
        self.with_all(result, others, |ranks, source, row| {
            Some(ranks.copy_from(source, row.take()?))
        })
        .await;
        let Some(width) = width else { return &[] };
        self.fold_rows(self.size, table, |first| {
            let index = subtrees.binary_search_by_key(&first, |tree| tree.start).ok()?;
            Some(index * width..(index + 1) * width)
        });
        &table[..width]
    }
}
