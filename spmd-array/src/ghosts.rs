//! Ghost values for meshes and sparse matrices, whose cells have ids and no shape.
//!
//! The owners are found through a directory that is spread over all ranks. Each id has a *keeper*,
//! which any rank can work out from the id. Owners register their ids with the keepers, and the
//! ranks that want an id ask its keeper. That is done in passes over a part of the ids each, so
//! that neither the directory's memory nor the time for one id grows with their number.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use spmd_core::op::{Op, Sum};
use spmd_core::{ErrorKind, Result, Transport, World};

use crate::plan::{Plan, Spares, Started};
use crate::selection::Selection;
use crate::space::{self, Space};

const NEW: &str = "Ghosts::new";
/// Consecutive ids have one keeper in runs of this length. A rank with few ids so asks few keepers.
const RUN: u64 = 256;
/// The ids that a keeper has in one pass. They fit the cache, unless its messages would be too short.
const PASS: usize = 8192;
const PASS_FOR_EACH_RANK: usize = 256;

/// A plan for reading values that other ranks own, by their ids. A clone is the same plan.
///
/// ```
/// use spmd::array::Ghosts;
///
/// # spmd::mem::launch(3, |world| {
/// let id = world.rank() as u64;
/// let ghosts = Ghosts::new(world, &[id], &[2, 0])?;
/// let mut wanted = [0.0; 2];
/// ghosts.fetch(&[id as f64 + 0.5], &mut wanted)?;
/// assert_eq!(wanted, [2.5, 0.5]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
#[doc(alias = "PetscSF", alias = "VecScatter", alias = "IndexMap")]
pub struct Ghosts(Arc<Shared>);

/// A fetch that is under way. If it is dropped, the other ranks still get their values.
#[must_use = "the values arrive only through `finish`"]
pub struct Fetch<E> {
    ghosts: Ghosts,
    started: Started<E>,
}

struct Shared {
    space: Space,
    plan: Arc<Plan>,
    /// How many ids this rank owns, and wants.
    owned: usize,
    wanted: usize,
    scratch: Spares,
}

/// A rank, and a place in its list of owned ids.
type Home = [u64; 2];

impl Ghosts {
    /// Collective. Finds the owner of each wanted id. No rank holds all the ids for that.
    ///
    /// Both lists are in any order. `wanted` may name this rank's own ids, and may repeat an id,
    /// whose value then travels each time. A wanted id with no owner, or any id with two, is an
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) on every rank, which names the id.
    #[track_caller]
    pub fn new<T: Transport>(world: &World<T>, owned: &[u64], wanted: &[u64]) -> Result<Self> {
        let space = Space::new(world)?;
        let plan = Arc::new(plan(&space, owned, wanted)?);
        let (owned, wanted) = (owned.len(), wanted.len());
        Ok(Self(Arc::new(Shared { space, plan, owned, wanted, scratch: Spares::default() })))
    }

    /// Collective. Fills `wanted` from the owners' values. Both slices are in the order of their
    /// ids, and have the same lengths. Only the ranks that share an id talk.
    #[track_caller]
    pub fn fetch<E: Pod + Send>(&self, owned: &[E], wanted: &mut [E]) -> Result<()> {
        self.check("Ghosts::fetch", Some(owned), Some(wanted))?;
        let mut scratch = self.0.scratch.take_or(Vec::new);
        self.0.plan.copy(&self.0.space.world(), owned, wanted, &mut scratch)?;
        self.0.scratch.put(scratch);
        Ok(())
    }

    /// Collective. The first half of a [`fetch`](Self::fetch), which then moves while the program
    /// computes. It copies the values that it sends. Several may be under way at once.
    #[track_caller]
    pub fn start_fetch<E: Pod + Send>(&self, owned: &[E]) -> Result<Fetch<E>> {
        self.check("Ghosts::start_fetch", Some(owned), None)?;
        let started = self.0.plan.clone().start(&self.0.space.sound_world()?, owned);
        Ok(Fetch { ghosts: self.clone(), started })
    }

    /// Collective. The reverse of a fetch: each owned value becomes `op` of itself and each wanted
    /// value with its id, by rank and then by place in `wanted`.
    #[doc(alias = "assemble", alias = "PetscSFReduce")]
    #[track_caller]
    pub fn fold<E: Pod + Send>(&self, wanted: &[E], owned: &mut [E], op: impl Op<E>) -> Result<()> {
        self.check("Ghosts::fold", Some(owned), Some(wanted))?;
        self.0.plan.fold(&self.0.space.world(), Some(wanted), owned, op)
    }

    #[track_caller]
    fn check<E>(&self, call: &str, owned: Option<&[E]>, wanted: Option<&[E]>) -> Result<()> {
        for (name, values, ids) in
            [("owned", owned, self.0.owned), ("wanted", wanted, self.0.wanted)]
        {
            if let Some(len) = values.map(<[E]>::len).filter(|&len| len != ids) {
                let problem = format!("passed {len} {name} values for {ids} {name} ids");
                return Err(self.0.space.invalid(call, problem));
            }
        }
        Ok(())
    }
}

impl<E: Pod + Send> Fetch<E> {
    /// Waits for the values that [`Ghosts::start_fetch`] saw, and puts them in `wanted`.
    #[track_caller]
    pub fn finish(self, wanted: &mut [E]) -> Result<()> {
        self.ghosts.check("Fetch::finish", None, Some(wanted))?;
        self.started.finish(wanted)
    }
}

impl fmt::Debug for Ghosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ghosts")
            .field("owned", &self.0.owned)
            .field("wanted", &self.0.wanted)
            .finish()
    }
}

impl<E> fmt::Debug for Fetch<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch").field("ghosts", &self.ghosts).finish_non_exhaustive()
    }
}

#[track_caller]
fn plan(space: &Space, owned: &[u64], wanted: &[u64]) -> Result<Plan> {
    let world = space.world();
    let homes = find_homes(space, &world, owned, wanted)?;
    let asks = by_rank(homes.iter().map(|&[owner, place]: &Home| (owner as usize, place as usize)));
    let sends = world.exchange(asks)?;
    if let Some((rank, _)) =
        sends.iter().find(|(_, places)| places.iter().any(|&it| it >= owned.len()))
    {
        let problem =
            format!("rank {} asked for a value past its list", world.world_rank_of(*rank));
        return Err(space.fail(ErrorKind::Protocol, NEW, problem));
    }
    let receives = by_rank(homes.iter().map(|&[owner, _]| owner as usize).zip(0..));

    let select = |(rank, places)| (rank, Selection::of_places(places));
    let (sends, receives) = (sends.into_iter().map(select), receives.into_iter().map(select));
    Ok(Plan::new(0, world.rank(), sends.collect(), receives.collect()))
}

/// Collective. The home of each wanted id.
#[track_caller]
fn find_homes(
    space: &Space,
    world: &space::World,
    owned: &[u64],
    wanted: &[u64],
) -> Result<Vec<Home>> {
    let size = world.size();
    let ids = world.all_reduce_scalar((owned.len() + wanted.len()) as u64, Sum)? / size as u64;
    let passes = (ids as usize).div_ceil(PASS.max(PASS_FOR_EACH_RANK * size)).max(1);
    let by_pass = |ids: &[u64]| {
        let mut lists =
            Vec::from_iter((0..passes).map(|_| Vec::with_capacity(ids.len() / passes * 9 / 8)));
        for (&id, place) in ids.iter().zip(0..) {
            lists[scale(hash(id).rotate_left(32), passes)].push([id, place]);
        }
        lists
    };
    let by_keeper = |list: Vec<[u64; 2]>| {
        by_rank(list.into_iter().map(|entry| (scale(hash(entry[0]), size), entry)))
    };

    let mut homes = vec![[u64::MAX; 2]; wanted.len()];
    for (owned, wanted) in by_pass(owned).into_iter().zip(by_pass(wanted)) {
        let registered = world.exchange(by_keeper(owned))?;
        let asked = world.exchange(by_keeper(wanted))?;
        let answers = match answer(registered, asked, |rank| world.world_rank_of(rank)) {
            Ok(answers) => answers,
            Err(problem) => return Err(space.invalid(NEW, problem)),
        };
        for [place, owner, owners_place] in world.exchange(answers)?.into_iter().flat_map(|it| it.1)
        {
            if let Some(home) = homes.get_mut(place as usize) {
                *home = [owner, owners_place];
            }
        }
    }
    Ok(homes)
}

/// A keeper's work. Both lists have ids and their places, by the rank that sent them. It gives each
/// rank that has asked the places of its questions, each followed by the id's [`Home`].
fn answer(
    registered: Vec<(usize, Vec<[u64; 2]>)>,
    asked: Vec<(usize, Vec<[u64; 2]>)>,
    world_rank: impl Fn(usize) -> usize,
) -> Result<BTreeMap<usize, Vec<[u64; 3]>>, String> {
    let [registered, asked] = [registered, asked].map(|lists| {
        let mut all = Vec::with_capacity(lists.iter().map(|(_, list)| list.len()).sum());
        for (rank, list) in lists {
            all.extend(list.into_iter().map(|[id, place]| (id, rank, place)));
        }
        all.sort_by_key(|&(id, ..)| id);
        all
    });
    if let Some(&[(id, first, _), (_, second, _)]) =
        registered.windows(2).find(|it| it[0].0 == it[1].0)
    {
        let (first, second) = (world_rank(first), world_rank(second));
        return Err(match first == second {
            true => format!("rank {first} owns id {id} twice"),
            false => format!("id {id} has two owners, rank {first} and rank {second}"),
        });
    }

    let (mut answers, mut homes) = (BTreeMap::<_, Vec<_>>::new(), registered.iter().peekable());
    for (id, rank, place) in asked {
        while homes.next_if(|home| home.0 < id).is_some() {}
        let Some(&&(_, owner, owners_place)) = homes.peek().filter(|home| home.0 == id) else {
            return Err(format!("rank {} wants id {id}, which has no owner", world_rank(rank)));
        };
        answers.entry(rank).or_default().push([place, owner as u64, owners_place]);
    }
    Ok(answers)
}

/// Spreads ids evenly whatever their stride, by the finaliser of SplitMix64.
fn hash(id: u64) -> u64 {
    let mut hash = id / RUN;
    hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}

/// A number below `count`, from the high bits of a hash.
fn scale(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

fn by_rank<T>(entries: impl Iterator<Item = (usize, T)>) -> BTreeMap<usize, Vec<T>> {
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    for (rank, entry) in entries {
        lists.entry(rank).or_default().push(entry);
    }
    lists
}
