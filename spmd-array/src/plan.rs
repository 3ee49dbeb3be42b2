//! Moves cells between ranks. Ghost exchanges, folds, transposes, gathers and files all come here.

use std::any::Any;
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use parking_lot::Mutex;
use spmd_core::op::{self, Op};
use spmd_core::{Request, Result};

use crate::selection::Selection;
use crate::space::World;

/// Added to a plan's tag when it runs in reverse.
const REVERSE: u32 = 1_000_000_000;

/// One rank's part in one `neighbor_exchange`, from cells of a source to cells of a target.
pub(crate) struct Plan {
    /// Tells this plan from others that ranks might confuse it with.
    tag: u32,
    /// The source's cells that go to each other rank, and the target's that come from it, by rank.
    sends: Vec<(usize, Selection)>,
    receives: Vec<(usize, Selection)>,
    /// The source's cells and the target's that stay on this rank.
    own: [Selection; 2],
    /// The target's runs that are not packed, in the array's order, each with its place among the
    /// buffers of a [`copy`](Self::copy).
    unpacked: Vec<(Range<usize>, usize)>,
    spare: Spares,
}

/// A plan that is under way.
pub(crate) struct Started<E> {
    plan: Arc<Plan>,
    request: Request<'static, (ByRank<E>, ByRank<E>)>,
    parcels: Box<Parcels<E>>,
}

/// Buffers of any type that are not in use. There are as many as were ever in use at once.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Box<dyn Any + Send>>>);

type ByRank<E> = Vec<(usize, Vec<E>)>;

/// A packed copy of each selection of a plan.
struct Parcels<E> {
    sends: ByRank<E>,
    receives: ByRank<E>,
    own: Vec<E>,
}

impl Plan {
    /// The lists are in the order of ranks. This rank is in both, with like runs, or in neither.
    pub(crate) fn new(
        tag: u32,
        rank: usize,
        mut sends: Vec<(usize, Selection)>,
        mut receives: Vec<(usize, Selection)>,
    ) -> Self {
        let own = [&mut sends, &mut receives].map(|list| {
            let place = list.iter().position(|&(other, _)| other == rank);
            place.map(|place| list.remove(place).1).unwrap_or_default()
        });
        let runs = receives.iter().filter(|it| !it.1.needs_packing()).flat_map(|it| it.1.runs());
        let mut unpacked = Vec::from_iter(runs.zip(0..));
        unpacked.sort_by_key(|(run, _)| run.start);
        Self { tag, sends, receives, own, unpacked, spare: Spares::default() }
    }

    /// For a source and a target that are different arrays. It packs only short runs.
    #[track_caller]
    pub(crate) fn copy<'a, E: Pod>(
        &'a self,
        world: &World,
        from: &[E],
        to: &mut [E],
        scratch: &mut Vec<E>,
    ) -> Result<()> {
        let scattered =
            |list: &'a [(usize, Selection)]| list.iter().filter(|(_, cells)| cells.needs_packing());
        let [outgoing, incoming] = [&self.sends, &self.receives]
            .map(|list| scattered(list).map(|(_, cells)| cells.len()).sum::<usize>());
        if scratch.len() < outgoing + incoming {
            *scratch = bytemuck::zeroed_vec(outgoing + incoming);
        }
        let (mut outgoing, mut incoming) = scratch.split_at_mut(outgoing);

        self.own[0].copy(from, &self.own[1], to);
        let mut sends = Vec::new();
        for (dest, cells) in &self.sends {
            if cells.needs_packing() {
                let part = carve(&mut outgoing, cells.len());
                cells.pack(from, part);
                sends.push((*dest, &*part));
            } else {
                cells.runs().for_each(|run| sends.push((*dest, &from[run])));
            }
        }
        let (mut receives, mut free) = (self.lend_runs(to), &mut *incoming);
        for (source, cells) in scattered(&self.receives) {
            receives.push((*source, carve(&mut free, cells.len())));
        }
        world.neighbor_exchange(self.tag, &sends, &mut receives)?;
        for (_, cells) in scattered(&self.receives) {
            cells.unpack(carve(&mut incoming, cells.len()), to);
        }
        Ok(())
    }

    /// For a source and a target in one array. It packs long runs too: sending a halo's rows in place
    /// gains a little between 2 processes, but loses up to a fifth with threads or more ranks.
    #[track_caller]
    pub(crate) fn copy_within<E: Pod + Send>(&self, world: &World, array: &mut [E]) -> Result<()> {
        let mut parcels = self.pack(array);
        self.own[0].copy_within(&self.own[1], array);
        world.neighbor_exchange(self.tag, &parcels.sends, &mut parcels.receives)?;
        self.unpack(parcels, array);
        Ok(())
    }

    #[track_caller]
    pub(crate) fn start<E: Pod + Send>(self: Arc<Self>, world: &World, from: &[E]) -> Started<E> {
        let (ops, mut parcels) = (world.start(), self.pack(from));
        self.own[0].pack(from, &mut parcels.own);
        let (sends, receives) = (take(&mut parcels.sends), take(&mut parcels.receives));
        Started { request: ops.neighbor_exchange(self.tag, sends, receives), plan: self, parcels }
    }

    /// The reverse: combines the target's cells into the source's, by rank and then in their order.
    /// With no `target`, they are in the same array.
    #[track_caller]
    pub(crate) fn fold<E: Pod + Send>(
        &self,
        world: &World,
        target: Option<&[E]>,
        source: &mut [E],
        mut op: impl Op<E>,
    ) -> Result<()> {
        let (mut parcels, target) = (self.parcels(), target.unwrap_or(source));
        for ((_, cells), (_, parcel)) in self.receives.iter().zip(&mut parcels.receives) {
            cells.pack(target, parcel);
        }
        self.own[1].pack(target, &mut parcels.own);
        world.neighbor_exchange(REVERSE + self.tag, &parcels.receives, &mut parcels.sends)?;

        let lower = self.sends.partition_point(|&(rank, _)| rank < world.rank());
        let others = self.sends.iter().zip(&parcels.sends).map(|(cells, it)| (&cells.1, &it.1));
        let own = (&self.own[0], &parcels.own);
        for (cells, parcel) in others.clone().take(lower).chain([own]).chain(others.skip(lower)) {
            cells.fold(parcel, source, |a, b| op::apply(&mut op, a, b));
        }
        self.spare.put(parcels);
        Ok(())
    }

    /// The runs of the target that are not packed, each with the rank that fills it.
    fn lend_runs<'t, E>(&self, mut to: &'t mut [E]) -> Vec<(usize, &'t mut [E])> {
        let (mut lent, mut passed) = (Vec::with_capacity(self.unpacked.len()), 0);
        for (source, cells) in self.receives.iter().filter(|it| !it.1.needs_packing()) {
            cells.runs().for_each(|_| lent.push((*source, &mut [][..])));
        }
        for (run, place) in &self.unpacked {
            carve(&mut to, run.start - passed);
            (lent[*place].1, passed) = (carve(&mut to, run.len()), run.end);
        }
        lent
    }

    /// Packs what goes to other ranks.
    fn pack<E: Pod + Send>(&self, from: &[E]) -> Box<Parcels<E>> {
        let mut parcels = self.parcels();
        for ((_, cells), (_, parcel)) in self.sends.iter().zip(&mut parcels.sends) {
            cells.pack(from, parcel);
        }
        parcels
    }

    fn unpack<E: Pod + Send>(&self, parcels: Box<Parcels<E>>, to: &mut [E]) {
        for ((_, cells), (_, parcel)) in self.receives.iter().zip(&parcels.receives) {
            cells.unpack(parcel, to);
        }
        self.spare.put(parcels);
    }

    fn parcels<E: Pod + Send>(&self) -> Box<Parcels<E>> {
        let parcel = |cells: &Selection| bytemuck::zeroed_vec(cells.len());
        let by_rank = |list: &[(usize, Selection)]| {
            list.iter().map(|(rank, cells)| (*rank, parcel(cells))).collect()
        };
        self.spare.take_or(|| Parcels {
            sends: by_rank(&self.sends),
            receives: by_rank(&self.receives),
            own: parcel(&self.own[0]),
        })
    }
}

impl<E: Pod + Send> Started<E> {
    #[track_caller]
    pub(crate) fn finish(self, to: &mut [E]) -> Result<()> {
        let Self { plan, request, mut parcels } = self;
        (parcels.sends, parcels.receives) = request.wait()?;
        plan.own[1].unpack(&parcels.own, to);
        plan.unpack(parcels, to);
        Ok(())
    }
}

impl Spares {
    pub(crate) fn take_or<T: Any>(&self, new: impl FnOnce() -> T) -> Box<T> {
        let mut spares = self.0.lock();
        let place = spares.iter().position(|spare| spare.is::<T>());
        let spare = place.and_then(|place| spares.swap_remove(place).downcast().ok());
        spare.unwrap_or_else(|| Box::new(new()))
    }

    pub(crate) fn put(&self, spare: Box<dyn Any + Send>) {
        self.0.lock().push(spare);
    }
}

/// Takes the first cells off a slice.
fn carve<'a, E>(slice: &mut &'a mut [E], len: usize) -> &'a mut [E] {
    let first;
    (first, *slice) = take(slice).split_at_mut(len);
    first
}
