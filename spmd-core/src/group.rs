//! Groups of ranks. The whole world is one too.

use std::fmt::{self, Display};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;

use crate::placement::Placement;
use crate::wire::{MAX_RANKS, WHOLE_WORLD};

/// A group's id is a serial number above its first member, which takes these bits.
const RANK_BITS: u32 = MAX_RANKS.ilog2();
/// The most members that a group's description lists.
const LISTED: usize = 6;

/// Some ranks of a world, in an order of their own. Made by [`World::split`](crate::World::split),
/// and used with [`World::within`](crate::World::within).
#[derive(Clone)]
#[doc(alias = "ProcessGroup")]
pub struct Group(Arc<Members>);

struct Members {
    /// The same on every member, and unlike that of any other group of the world.
    id: u64,
    rank: usize,
    size: usize,
    /// Ranks of the whole world. Empty where they are `0..size`, to save memory in large worlds.
    ranks: Vec<usize>,
    split_at: Option<&'static Location<'static>>,
    /// How many collectives this rank has begun here, and finished. One thread at a time uses them.
    begun: AtomicU64,
    finished: AtomicU64,
    placement: OnceLock<Placement>,
}

/// The groups that one rank is in, and that its program still holds.
pub(crate) struct Groups {
    world: Group,
    by_id: FxHashMap<u64, Weak<Members>>,
    /// How many groups this rank has been in.
    splits: u64,
}

impl Group {
    /// This rank's number in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks in the group.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The members in the group's order, as ranks of the whole world.
    pub fn members(&self) -> &[usize] {
        &self.0.ranks
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// The world's number for a rank of the group that is known to be in range.
    #[inline]
    pub(crate) fn member(&self, rank: usize) -> usize {
        self.0.ranks.get(rank).copied().unwrap_or(rank)
    }

    pub(crate) fn world_ranks(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size()).map(|rank| self.member(rank))
    }

    /// The group's number for a rank of the world, if that is a member.
    pub(crate) fn rank_of(&self, world_rank: usize) -> Option<usize> {
        match self.members() {
            [] => Some(world_rank),
            ranks => ranks.iter().position(|&rank| rank == world_rank),
        }
    }

    /// The sequence number of a new collective.
    #[inline]
    pub(crate) fn begin_collective(&self) -> u64 {
        let sequence = self.begun() + 1;
        self.0.begun.store(sequence, Relaxed);
        sequence
    }

    #[inline]
    pub(crate) fn finish_collective(&self, sequence: u64) {
        self.0.finished.store(sequence, Relaxed);
    }

    #[inline]
    pub(crate) fn begun(&self) -> u64 {
        self.0.begun.load(Relaxed)
    }

    #[inline]
    pub(crate) fn placement(&self) -> &OnceLock<Placement> {
        &self.0.placement
    }

    /// As if that many more collectives had been made.
    #[cfg(test)]
    pub(crate) fn skip_collectives(&self, count: u64) {
        self.0.begun.fetch_add(count, Relaxed);
        self.0.finished.fetch_add(count, Relaxed);
    }

    fn new(id: u64, rank: usize, size: usize, ranks: Vec<usize>, split_at: SplitAt) -> Self {
        let (begun, finished, placement) = Default::default();
        Self(Arc::new(Members { id, rank, size, ranks, split_at, begun, finished, placement }))
    }
}

type SplitAt = Option<&'static Location<'static>>;

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group")
            .field("rank", &self.rank())
            .field("members", &self.members())
            .finish()
    }
}

impl Groups {
    pub(crate) fn new(rank: usize, size: usize) -> Self {
        let world = Group::new(WHOLE_WORLD, rank, size, Vec::new(), None);
        Self { world, by_id: FxHashMap::default(), splits: 0 }
    }

    /// For a world that has gone on with these ranks, which are in ascending order.
    pub(crate) fn of_survivors(rank: usize, ranks: Vec<usize>) -> Self {
        let (rank, size) = (ranks.partition_point(|&other| other < rank), ranks.len());
        Self { world: Group::new(WHOLE_WORLD, rank, size, ranks, None), ..Self::new(rank, size) }
    }

    #[inline]
    pub(crate) fn world(&self) -> &Group {
        &self.world
    }

    /// The serial number that this rank proposes for its next group.
    pub(crate) fn next_serial(&self) -> u64 {
        self.splits + 1
    }

    /// `serial` is the first member's, which has proposed it for no other group.
    pub(crate) fn add(
        &mut self,
        serial: u64,
        (rank, ranks): (usize, Vec<usize>),
        split_at: &'static Location<'static>,
    ) -> Group {
        let id = serial << RANK_BITS | ranks[0] as u64;
        let group = Group::new(id, rank, ranks.len(), ranks, Some(split_at));
        if self.by_id.len() == self.by_id.capacity() {
            self.by_id.retain(|_, members| members.strong_count() > 0);
            self.by_id.reserve(self.by_id.len());
        }
        self.by_id.insert(id, Arc::downgrade(&group.0));
        self.splits += 1;
        group
    }

    pub(crate) fn get(&self, id: u64) -> Option<Group> {
        match id {
            WHOLE_WORLD => Some(self.world.clone()),
            _ => self.by_id.get(&id)?.upgrade().map(Group),
        }
    }

    /// Whether a split of this world made that group.
    #[inline]
    pub(crate) fn owns(&self, group: &Group) -> bool {
        self.by_id.get(&group.id()).is_some_and(|ours| ours.as_ptr() == Arc::as_ptr(&group.0))
    }

    /// How many collectives this rank has finished in a group, or 0 if it does not hold that.
    #[inline]
    pub(crate) fn finished(&self, id: u64) -> u64 {
        match id {
            WHOLE_WORLD => self.world.0.finished.load(Relaxed),
            _ => self.get(id).map_or(0, |group| group.0.finished.load(Relaxed)),
        }
    }

    /// The whole world first.
    pub(crate) fn all(&self) -> impl Iterator<Item = Group> {
        let groups = self.by_id.values().filter_map(Weak::upgrade).map(Group);
        std::iter::once(self.world.clone()).chain(groups)
    }

    /// Reads as `group 2 (ranks 0, 3; split at src/main.rs:7)`.
    pub(crate) fn name(&self, id: u64) -> impl Display + use<> {
        let serial = id >> RANK_BITS;
        let Some((group, at)) = self.get(id).and_then(|g| Some((g.clone(), g.0.split_at?))) else {
            return if id == WHOLE_WORLD {
                "the whole world".into()
            } else {
                format!("group {serial}")
            };
        };
        let ranks = Vec::from_iter(group.members().iter().take(LISTED).map(usize::to_string));
        let more = if group.size() > LISTED { ", …" } else { "" };
        let (ranks, file, line) = (ranks.join(", "), at.file(), at.line());
        format!("group {serial} (ranks {ranks}{more}; split at {file}:{line})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(groups: &mut Groups) -> Group {
        groups.add(groups.next_serial(), (1, vec![3, 0]), Location::caller())
    }

    #[test]
    fn groups_that_the_program_has_dropped_are_forgotten() {
        let mut groups = Groups::new(0, 4);
        let kept = split(&mut groups);
        (0..10_000).for_each(|_| drop(split(&mut groups)));
        assert!(groups.by_id.capacity() < 64 && groups.owns(&kept));
        assert_eq!(groups.all().count(), 2);
    }

    #[test]
    fn ids_stay_apart_past_four_billion_splits() {
        let mut groups = Groups::new(0, 4);
        let first = split(&mut groups);
        groups.splits = 1 << 32;
        assert_ne!(split(&mut groups).id(), first.id());
    }

    #[test]
    fn a_group_with_the_same_id_in_another_world_is_foreign() {
        let (mut ours, mut theirs) = (Groups::new(0, 4), Groups::new(0, 4));
        let (own, foreign) = (split(&mut ours), split(&mut theirs));
        assert_eq!(own.id(), foreign.id());
        assert!(ours.owns(&own) && !ours.owns(&foreign));
    }
}
