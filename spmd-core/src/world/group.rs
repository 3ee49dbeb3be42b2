//! Groups of ranks, and the one that calls currently refer to.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Terms, World};
use crate::engine::Call;
use crate::wire::{Collective, Element, WHOLE_WORLD};
use crate::{Error, ErrorKind, Result, Transport};

/// Some ranks of a world, in an order of their own. Made by [`World::split`], and used with
/// [`World::within`].
#[derive(Clone)]
#[doc(alias = "ProcessGroup")]
pub struct Group(Arc<Members>);

struct Members {
    /// Tells this world's groups from those of any other in the process.
    world: Arc<()>,
    /// The same on every member, and unlike that of any other group of the world.
    id: u64,
    rank: usize,
    ranks: Vec<usize>,
    /// How many collectives it has begun. Only its world's thread touches it.
    turns: AtomicU64,
}

/// The whole world, or the group of the innermost `within`.
pub(crate) struct Scope {
    group: Option<Group>,
    world: Arc<()>,
    rank: usize,
    size: usize,
    turns: u64,
    /// How many groups this rank has been in.
    splits: u32,
}

impl Group {
    /// This rank's number in the group.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks in the group.
    pub fn size(&self) -> usize {
        self.0.ranks.len()
    }

    /// The members in the group's order, as ranks of the whole world.
    pub fn members(&self) -> &[usize] {
        &self.0.ranks
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("members", &self.members())
            .finish()
    }
}

impl<T: Transport> World<T> {
    /// Collective. Ranks of one colour form a group, ordered by key and then by rank.
    ///
    /// ```
    /// # spmd::mem::launch(4, |world| {
    /// use spmd::op::Sum;
    ///
    /// let row = world.split(world.rank() as u64 / 2, 0)?;
    /// let ranks_in_row = world.within(&row, |row| row.all_reduce_scalar(1, Sum))?;
    /// assert_eq!(ranks_in_row, 2);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Comm_split", alias = "MPI_Comm_dup", alias = "new_group")]
    #[track_caller]
    pub fn split(&mut self, color: u64, key: i64) -> Result<Group> {
        let serial = self.scope.splits.checked_add(1);
        let ours = [color, key as u64, serial.unwrap_or_default().into()];
        let mut all = vec![[0; 3]; self.size()];
        self.collective(Terms::new(Collective::Split, Element::BYTE), |round, _| {
            if serial.is_none() {
                return Err(round.invalid("it has made 2^32 groups already; reuse them"));
            }
            round.all_gather_blocks(bytemuck::bytes_of(&ours), bytemuck::cast_slice_mut(&mut all))
        })?;
        self.scope.splits += 1;

        let mut ranks: Vec<_> = (0..all.len()).filter(|&rank| all[rank][0] == color).collect();
        ranks.sort_by_key(|&rank| all[rank][1] as i64);
        let rank = ranks.iter().take_while(|&&rank| rank != self.rank()).count();
        // The first member has made no other group with this serial number.
        let id = all[ranks[0]][2] << 32 | self.scope.member(ranks[0]) as u64;
        let ranks = ranks.into_iter().map(|rank| self.scope.member(rank)).collect();
        let world = self.scope.world.clone();
        Ok(Group(Arc::new(Members { world, id, rank, ranks, turns: AtomicU64::new(0) })))
    }

    /// Runs `body` with the group's ranks, its size, and messages and collectives of its own, so
    /// that code written for a world works on a group unchanged.
    ///
    /// It is not collective, and it nests, with any group of this world. Another world's group is
    /// an [`InvalidArgument`](ErrorKind::InvalidArgument) that fails this world.
    #[track_caller]
    pub fn within<R>(
        &mut self,
        group: &Group,
        body: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        // Like any call, it returns the world's failure if there is one.
        self.call("within", 0, Element::BYTE, |_, _| Ok(()))?;
        if !Arc::ptr_eq(&group.0.world, &self.scope.world) {
            let (rank, at) = (self.engine.rank(), Location::caller());
            let message = format!(
                "rank {rank} called within at {}:{} with a group of another world; \
                 a group belongs to the world whose split made it",
                at.file(),
                at.line()
            );
            let error = Error::new(ErrorKind::InvalidArgument, message).with_origin(rank);
            return self.call("within", 0, Element::BYTE, |call, _| Err(call.fail(error)));
        }
        let outer = self.scope.group.replace(group.clone());
        let inside = Inside { world: self, outer };
        body(inside.world)
    }
}

/// Restores the outer scope, after a panic too.
struct Inside<'a, T: Transport> {
    world: &'a mut World<T>,
    outer: Option<Group>,
}

impl<T: Transport> Drop for Inside<'_, T> {
    fn drop(&mut self) {
        self.world.scope.group = self.outer.take();
    }
}

impl Scope {
    pub(super) fn whole_world(rank: usize, size: usize) -> Self {
        Self { group: None, world: Arc::new(()), rank, size, turns: 0, splits: 0 }
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        self.group.as_ref().map_or(self.rank, Group::rank)
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.group.as_ref().map_or(self.size, Group::size)
    }

    /// The world's number for a rank that is known to be in range.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> usize {
        self.members().map_or(rank, |members| members[rank])
    }

    #[inline]
    pub(super) fn members(&self) -> Option<&[usize]> {
        self.group.as_ref().map(Group::members)
    }

    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.group.as_ref().map_or(WHOLE_WORLD, |group| group.0.id)
    }

    #[inline]
    pub(super) fn world_rank(&self, rank: usize) -> Option<usize> {
        (rank < self.size()).then(|| self.member(rank))
    }

    /// The world's number for a rank that the program has named as its `role`.
    #[inline]
    pub(super) fn resolve(&self, call: &Call<'_>, role: &str, rank: usize) -> Result<usize> {
        self.world_rank(rank).ok_or_else(|| {
            let whose = if self.group.is_some() { "group" } else { "world" };
            let last = self.size() - 1;
            call.invalid(format_args!(
                "{role} {rank} is out of range: the {whose} has ranks 0 to {last}"
            ))
        })
    }

    /// This scope's number for a rank of the world, which only a broken peer makes `None`.
    pub(super) fn local_rank(&self, world_rank: usize) -> Option<usize> {
        self.members().map_or(Some(world_rank), |ranks| ranks.iter().position(|&r| r == world_rank))
    }

    #[inline]
    pub(super) fn next_turn(&mut self) -> u64 {
        let Some(Group(members)) = &self.group else {
            self.turns = self.turns.wrapping_add(1);
            return self.turns;
        };
        let turn = members.turns.load(Relaxed).wrapping_add(1);
        members.turns.store(turn, Relaxed);
        turn
    }
}
