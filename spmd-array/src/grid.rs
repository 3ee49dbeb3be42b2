//! Which rank has which block, and the plans that the fields on a grid share.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::{array, fmt};

use bytemuck::Pod;
use parking_lot::Mutex;
use spmd_core::{ErrorKind, Group, Result, Transport, World};

use crate::layout::Layout;
use crate::patch::Move;
use crate::plan::{Plan, Spares};
use crate::space::Space;
use crate::tiling::{Region, Tiling};

/// The bytes that a rank sends in one round of a copy on one host, so that they stay in its cache,
/// and the limits of each receiver's share.
const ROUND_BYTES_ON_HOST: usize = 512 << 10;
const SHARE_ON_HOST: Range<usize> = 64 << 10..256 << 10;
/// Between hosts, each receiver's share. A round must take much longer than the network's latency.
const ROUND_BYTES: usize = 1 << 20;

/// An array's division into one block for each rank. A clone is the same grid.
///
/// Ranks lie in row-major order, and each axis is divided as by [`World::share`]. With more ranks
/// than cells along an axis, the last blocks are empty. A grid and its fields have a message space
/// of their own, so they never disturb the program's other calls.
#[derive(Clone)]
#[doc(alias = "MPI_Cart_create", alias = "DMDA")]
pub struct Grid<const N: usize>(Arc<Shared<N>>);

struct Shared<const N: usize> {
    space: Space,
    tiling: Tiling<N>,
    periodic: [bool; N],
    coords: [usize; N],
    /// The ranks in line with this one along each axis.
    lines: Vec<Group>,
    round_bytes: usize,
    /// By the number of ghosts.
    exchanges: Mutex<HashMap<usize, Arc<Plan>>>,
    copies: Mutex<HashMap<CopyKey<N>, Arc<[Plan]>>>,
    scratch: Spares,
}

/// A tag, a move, and the cells in a round.
type CopyKey<const N: usize> = (u32, Move<N>, usize);

/// The calls on a grid, which errors show as the first digits of a tag.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Exchange,
    Copy,
    Gather,
    Save,
    Load,
}

impl<const N: usize> Grid<N> {
    /// Collective. Divides an array among the ranks of this handle.
    ///
    /// Layouts that differ between ranks are a [`Mismatch`](ErrorKind::Mismatch), and one that the
    /// size does not fit is an [`InvalidArgument`](ErrorKind::InvalidArgument).
    #[track_caller]
    pub fn new<T: Transport>(world: &World<T>, layout: Layout<N>) -> Result<Self> {
        let space = Space::new(world)?;
        let (world, ours) = (space.world(), format!("{layout:?}"));
        let mut first = ours.clone().into_bytes();
        world.broadcast_vec(0, &mut first)?;
        if first != ours.as_bytes() {
            let (rank, first) = (world.world_rank_of(0), String::from_utf8_lossy(&first));
            let problem = format!(
                "the layouts differ:\n  rank {rank} has {first}\n  rank {} has {ours}\n\
                 every rank must give the shape of the whole array",
                world.world_rank()
            );
            return Err(space.fail(ErrorKind::Mismatch, "Grid::new", problem));
        }
        let ranks = match layout.cut(world.size()) {
            Ok(ranks) => ranks,
            Err(problem) => return Err(space.invalid("Grid::new", problem)),
        };

        let tiling = Tiling { ranks, ..Tiling::on_rank(0, Region::whole(layout.shape())) };
        let coords = tiling.coords_of(world.rank()).expect("the cut has a block for every rank");
        let mut lines = Vec::new();
        for axis in 0..N {
            let mut first = coords;
            first[axis] = 0;
            lines.push(world.split(tiling.rank_at(first) as u64, 0)?);
        }
        let is_on_one_host = world.split_host()?.size() == world.size();
        let share =
            (ROUND_BYTES_ON_HOST / world.size()).clamp(SHARE_ON_HOST.start, SHARE_ON_HOST.end);
        let round_bytes = if is_on_one_host { share } else { ROUND_BYTES };
        let (periodic, (exchanges, copies, scratch)) = (layout.periodic_axes(), Default::default());
        Ok(Self(Arc::new(Shared {
            space,
            tiling,
            periodic,
            coords,
            lines,
            round_bytes,
            exchanges,
            copies,
            scratch,
        })))
    }

    /// The shape of the whole array.
    pub fn shape(&self) -> [usize; N] {
        self.0.tiling.region.shape
    }

    /// The number of ranks along each axis.
    pub fn ranks(&self) -> [usize; N] {
        self.0.tiling.ranks
    }

    /// This rank's place along each axis.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coords(&self) -> [usize; N] {
        self.0.coords
    }

    /// The indices of the whole array that this rank owns.
    pub fn block(&self) -> [Range<usize>; N] {
        array::from_fn(|axis| self.0.tiling.range(axis, self.0.coords[axis]))
    }

    /// The [`block`](Self::block) of any rank.
    ///
    /// # Panics
    ///
    /// If the rank is out of range.
    #[track_caller]
    pub fn block_of(&self, rank: usize) -> [Range<usize>; N] {
        let Some(coords) = self.0.tiling.coords_of(rank) else {
            panic!("rank {rank} is out of range: the grid has {:?} ranks", self.ranks());
        };
        array::from_fn(|axis| self.0.tiling.range(axis, coords[axis]))
    }

    /// The rank whose block has an index of the whole array.
    ///
    /// # Panics
    ///
    /// If the index is out of range.
    #[track_caller]
    pub fn owner(&self, index: [usize; N]) -> usize {
        let (tiling, shape) = (&self.0.tiling, self.shape());
        let is_inside = index.iter().zip(&shape).all(|(index, len)| index < len);
        assert!(is_inside, "the index {index:?} is out of range: the shape is {shape:?}");
        tiling.rank_at(array::from_fn(|axis| tiling.coord_with(axis, index[axis])))
    }

    /// The rank that is `step` places further along an axis. It is `None` past an edge that is not periodic.
    ///
    /// # Panics
    ///
    /// If the axis is out of range.
    #[doc(alias = "MPI_Cart_shift")]
    #[track_caller]
    pub fn neighbor(&self, axis: usize, step: isize) -> Option<usize> {
        let (mut coords, ranks) = (self.coords(), self.ranks()[axis]);
        let step = if self.0.periodic[axis] { step.rem_euclid(ranks as isize) } else { step };
        let place = coords[axis].checked_add_signed(step)?;
        coords[axis] = place % ranks;
        (self.0.periodic[axis] || place < ranks).then(|| self.0.tiling.rank_at(coords))
    }

    /// The ranks whose coordinates differ from this one's only along an axis, in that order.
    ///
    /// # Panics
    ///
    /// If the axis is out of range.
    #[doc(alias = "MPI_Cart_sub")]
    #[track_caller]
    pub fn along(&self, axis: usize) -> &Group {
        &self.0.lines[axis]
    }

    pub(crate) fn space(&self) -> &Space {
        &self.0.space
    }

    pub(crate) fn tiling(&self, ghosts: usize) -> Tiling<N> {
        Tiling { ghosts, ..self.0.tiling }
    }

    pub(crate) fn exchange_plan(&self, ghosts: usize) -> Arc<Plan> {
        let plan = || {
            let copy = Move::to_ghosts(self.tiling(ghosts), self.0.periodic);
            Arc::new(copy.plan(Call::Exchange.tag(ghosts), self.space().group().rank()))
        };
        self.0.exchanges.lock().entry(ghosts).or_insert_with(plan).clone()
    }

    /// Collective. Copies between two tilings of the whole array, each with this rank's cells.
    #[track_caller]
    pub(crate) fn copy<E: Pod + Send>(
        &self,
        tag: u32,
        (from, source): (Tiling<N>, &[E]),
        (to, target): (Tiling<N>, &mut [E]),
    ) -> Result<()> {
        let world = self.space().world();
        let (copy, limit) = (Move::to_blocks(from, to), self.0.round_bytes / size_of::<E>());
        let plan = || copy.rounds(tag, world.rank(), limit).into();
        let rounds = self.0.copies.lock().entry((tag, copy, limit)).or_insert_with(plan).clone();
        let mut scratch = self.0.scratch.take_or(Vec::new);
        for round in &*rounds {
            round.copy(&world, source, target, &mut scratch)?;
        }
        self.0.scratch.put(scratch);
        Ok(())
    }
}

impl Call {
    /// `detail` is what else the ranks must agree on.
    pub(crate) fn tag(self, detail: usize) -> u32 {
        const DETAILS: usize = 100_000_000;
        (self as usize * DETAILS + detail % DETAILS) as u32
    }
}

impl<const N: usize> fmt::Debug for Grid<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grid")
            .field("shape", &self.shape())
            .field("periodic", &self.0.periodic)
            .field("ranks", &self.ranks())
            .field("block", &self.block())
            .finish()
    }
}
