//! Groups of ranks. The whole world is one too.

use std::fmt::{self, Display};
use std::panic::Location;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;

use crate::placement::Placement;
use crate::window;
use crate::wire::{MAX_RANKS, WHOLE_WORLD};

/// A group's id is a serial number above its first member, which takes these bits.
const RANK_BITS: u32 = MAX_RANKS.ilog2();
/// The most members that a group's description lists.
const LISTED: usize = 6;

static NEXT_OWNER: AtomicU64 = AtomicU64::new(0);

/// Some ranks of a world, in an order of their own. Made by [`World::split`](crate::World::split),
/// and used with [`World::subworld`](crate::World::subworld) or [`World::within`](crate::World::within).
#[derive(Clone)]
#[doc(alias = "ProcessGroup")]
pub struct Group(Arc<Members>);

struct Members {
    /// The same on every member, and unlike that of any other group of the world.
    id: u64,
    /// The [`Groups::owner`] that made it.
    owner: u64,
    rank: usize,
    size: usize,
    /// Ranks of the whole world. Empty where they are `0..size`, to save memory in large worlds.
    ranks: Vec<usize>,
    split_at: Option<&'static Location<'static>>,
    /// How many collectives this rank has begun here, and finished. One thread at a time uses them.
    begun: AtomicU64,
    finished: AtomicU64,
    placement: OnceLock<Placement>,
    /// Its lane in every member's shared window, if one was free in all.
    lane: Option<usize>,
    /// How many meetings this rank has begun there, and the collective of the last that it finished.
    meetings: AtomicU32,
    met_in: AtomicU64,
}

/// A group that has a lane, or has had it.
struct Tenant {
    lane: usize,
    group: Weak<Members>,
    /// The ranks of the whole world that this one may have met there.
    neighbours: Vec<usize>,
}

/// The groups that one rank is in, and that its program still holds.
pub(crate) struct Groups {
    /// Unlike that of any other rank's groups in this process, and of this rank's before a recovery.
    owner: u64,
    world: Group,
    by_id: FxHashMap<u64, Weak<Members>>,
    /// How many groups this rank has been in.
    splits: u64,
    /// The whole world has lane 0, and is not among these.
    tenants: Vec<Tenant>,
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

    #[inline]
    pub(crate) fn lane(&self) -> Option<usize> {
        self.0.lane
    }

    /// The number of a new meeting.
    #[inline]
    pub(crate) fn begin_meeting(&self) -> u32 {
        let number = self.0.meetings.load(Relaxed).wrapping_add(1);
        self.0.meetings.store(number, Relaxed);
        number
    }

    #[inline]
    pub(crate) fn finish_meeting(&self, sequence: u64) {
        self.0.met_in.store(sequence, Relaxed);
    }

    /// Whether this rank has finished that collective without a meeting.
    pub(crate) fn has_missed(&self, sequence: u64) -> bool {
        self.0.met_in.load(Relaxed) < sequence && sequence <= self.0.finished.load(Relaxed)
    }

    /// As if that many more collectives had been made.
    #[cfg(test)]
    pub(crate) fn skip_collectives(&self, count: u64) {
        self.0.begun.fetch_add(count, Relaxed);
        self.0.finished.fetch_add(count, Relaxed);
    }

    fn new(
        owner: u64,
        id: u64,
        (rank, size): (usize, usize),
        ranks: Vec<usize>,
        (lane, split_at): (Option<usize>, SplitAt),
    ) -> Self {
        let (begun, finished, placement, meetings, met_in) = Default::default();
        Self(Arc::new(Members {
            id,
            owner,
            rank,
            size,
            ranks,
            split_at,
            begun,
            finished,
            placement,
            lane,
            meetings,
            met_in,
        }))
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
        Self::of_world(rank, size, Vec::new())
    }

    /// For a world that has gone on with these ranks, which are in ascending order.
    pub(crate) fn of_survivors(rank: usize, ranks: Vec<usize>) -> Self {
        let (rank, size) = (ranks.partition_point(|&other| other < rank), ranks.len());
        Self::of_world(rank, size, ranks)
    }

    fn of_world(rank: usize, size: usize, ranks: Vec<usize>) -> Self {
        let owner = NEXT_OWNER.fetch_add(1, Relaxed);
        let world = Group::new(owner, WHOLE_WORLD, (rank, size), ranks, (Some(0), None));
        Self { owner, world, by_id: FxHashMap::default(), splits: 0, tenants: Vec::new() }
    }

    /// From now on it [owns](Self::owns) no group.
    pub(crate) fn disown_all(&mut self) {
        self.owner = NEXT_OWNER.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn world(&self) -> &Group {
        &self.world
    }

    /// The serial number that this rank proposes for its next group.
    pub(crate) fn next_serial(&self) -> u64 {
        self.splits + 1
    }

    /// One bit for each lane that is taken. That of a group which is gone stays so until `is_read`
    /// denies that any of those ranks still reads it.
    pub(crate) fn taken_lanes(&mut self, is_read: impl Fn(usize, &[usize]) -> bool) -> u64 {
        self.tenants.retain(|it| it.group.strong_count() > 0 || is_read(it.lane, &it.neighbours));
        self.tenants.iter().fold(1, |taken, tenant| taken | 1 << tenant.lane)
    }

    /// `serial` is the first member's, which has proposed it for no other group.
    pub(crate) fn add(
        &mut self,
        (serial, lane): (u64, Option<usize>),
        (rank, ranks): (usize, Vec<usize>),
        split_at: &'static Location<'static>,
    ) -> Group {
        let id = serial << RANK_BITS | ranks[0] as u64;
        let group = Group::new(self.owner, id, (rank, ranks.len()), ranks, (lane, Some(split_at)));
        if let Some(lane) = lane {
            let near = group.members().chunks(window::MOST_RANKS).nth(rank / window::MOST_RANKS);
            let neighbours = near.unwrap_or_default().to_vec();
            self.tenants.push(Tenant { lane, group: Arc::downgrade(&group.0), neighbours });
        }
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

    /// Whether that is the whole world, or a split of it, since the last recovery.
    #[inline]
    pub(crate) fn owns(&self, group: &Group) -> bool {
        group.0.owner == self.owner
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
        groups.add((groups.next_serial(), None), (1, vec![3, 0]), Location::caller())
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
