//! The collectives that move elements without combining them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::World;
use super::terms::Terms;
use crate::collective::{Parts, Shares, finish_now};
use crate::error::Result;
use crate::transport::Transport;
use crate::wire::Collective;

impl<T: Transport> World<T> {
    /// Returns when every rank has entered it.
    #[doc(alias = "MPI_Barrier")]
    #[track_caller]
    pub fn barrier(&mut self) -> Result<()> {
        self.collective((Terms::collective(Collective::Barrier), &mut ()), |context, _| {
            finish_now(context.barrier())
        })
    }

    /// Copies the root's buffer into every rank's, which must be as long.
    #[doc(alias = "MPI_Bcast")]
    #[track_caller]
    pub fn broadcast<E: Pod>(&mut self, root: usize, buffer: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::Broadcast).on(buffer).root(root);
        self.collective((terms, &mut ()), |context, _| {
            finish_now(context.broadcast(root, cast_slice_mut(buffer)))
        })
    }

    /// Replaces every rank's vector with a copy of the root's. Only the root need know the length.
    #[track_caller]
    pub fn broadcast_vec<E: Pod>(&mut self, root: usize, vector: &mut Vec<E>) -> Result<()> {
        let terms = Terms::collective(Collective::BroadcastVec).element::<E>().root(root);
        self.collective((terms, &mut ()), |context, _| {
            finish_now(context.broadcast_vec(root, vector))
        })
    }

    /// Gives the root every rank's part, in rank order, and the others `None`. Lengths may differ.
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
    #[track_caller]
    pub fn gather<E: Pod>(&mut self, root: usize, part: &[E]) -> Result<Option<Vec<Vec<E>>>> {
        let terms = Terms::collective(Collective::Gather).element::<E>().root(root);
        self.collective((terms, &mut ()), |context, _| {
            finish_now(context.gather(root, cast_slice(part), None))
        })
    }

    /// As [`gather`](Self::gather), into one buffer. On the other ranks, `parts` is left empty.
    #[track_caller]
    pub fn gather_parts<E: Pod>(
        &mut self,
        root: usize,
        part: &[E],
        parts: &mut Parts<E>,
    ) -> Result<()> {
        let terms = Terms::collective(Collective::GatherParts).element::<E>().root(root);
        let rest = self.collective((terms, &mut ()), |context, _| {
            finish_now(context.gather(root, cast_slice(part), Some(parts)))
        });
        parts.adopt(rest)
    }

    /// Gives every rank every rank's part, in rank order. Lengths may differ.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// let part = vec![7; world.rank()];
    /// assert_eq!(world.all_gather(&part)?, [vec![], vec![7], vec![7, 7]]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Allgatherv")]
    #[track_caller]
    pub fn all_gather<E: Pod>(&mut self, part: &[E]) -> Result<Vec<Vec<E>>> {
        let terms = Terms::collective(Collective::AllGather).element::<E>();
        self.collective((terms, &mut ()), |context, _| {
            finish_now(context.all_gather(cast_slice(part), None))
        })
    }

    /// As [`all_gather`](Self::all_gather), into one buffer.
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// let mut parts = spmd::Parts::default();
    /// world.all_gather_parts(&vec![world.rank(); world.rank()], &mut parts)?;
    /// assert_eq!(parts.flat(), [1, 2, 2]);
    /// assert_eq!(parts[2], [2, 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_gather_parts<E: Pod>(&mut self, part: &[E], parts: &mut Parts<E>) -> Result<()> {
        let terms = Terms::collective(Collective::AllGatherParts).element::<E>();
        let rest = self.collective((terms, &mut ()), |context, _| {
            finish_now(context.all_gather(cast_slice(part), Some(parts)))
        });
        parts.adopt(rest.map(Some))
    }

    /// Fills every rank's buffer from each rank's [`share`](Self::share) of it. The buffer may have
    /// any length, the same on every rank.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// let mut weights = [0; 5];
    /// weights[world.share(5)].fill(world.rank() + 1);
    /// world.all_gather_in_place(&mut weights)?;
    /// assert_eq!(weights, [1, 1, 1, 2, 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_IN_PLACE")]
    #[track_caller]
    pub fn all_gather_in_place<E: Pod>(&mut self, buffer: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::AllGatherInPlace).on(buffer);
        let shares = Shares::of(size_of_val(buffer), size_of::<E>(), self.size());
        self.collective((terms, &mut ()), |context, _| {
            finish_now(context.all_gather_shares(shares, cast_slice_mut(buffer)))
        })
    }

    /// Fills block `i` of `output` with the `block` of rank `i`. All blocks are equally long.
    #[doc(alias = "MPI_Allgather", alias = "all_gather_into_tensor")]
    #[track_caller]
    pub fn all_gather_into<E: Pod>(&mut self, block: &[E], output: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::AllGatherInto).on(block);
        self.collective((terms, &mut ()), |context, _| {
            context.check_blocks("output", output.len(), block.len())?;
            finish_now(context.all_gather_blocks(cast_slice(block), cast_slice_mut(output)))
        })
    }

    /// Gives rank `i` part `i` of the root's parts. Lengths may differ. The root passes `Some`, with
    /// one part for each rank; what the others pass is ignored.
    #[doc(alias = "MPI_Scatter", alias = "MPI_Scatterv")]
    #[track_caller]
    pub fn scatter<E: Pod>(&mut self, root: usize, parts: Option<Vec<&[E]>>) -> Result<Vec<E>> {
        let is_root = self.rank() == root;
        let terms = Terms::collective(Collective::Scatter).element::<E>().root(root);
        self.collective((terms, &mut ()), |context, _| {
            if is_root && parts.is_none() {
                return Err(context.invalid("the root passed None; it must pass Some(parts)"));
            }
            let parts = parts.filter(|_| is_root).unwrap_or_default();
            finish_now(context.scatter(root, &Vec::from_iter(parts.into_iter().map(cast_slice))))
        })
    }

    /// Sends part `i` to rank `i`, and returns what each rank sent to this one, in rank order.
    /// Lengths may differ.
    #[doc(alias = "MPI_Alltoallv")]
    #[track_caller]
    pub fn all_to_all<E: Pod>(
        &mut self,
        parts: impl IntoIterator<Item: AsRef<[E]>>,
    ) -> Result<Vec<Vec<E>>> {
        self.exchange_parts(Collective::AllToAll, parts, None)
    }

    /// As [`all_to_all`](Self::all_to_all), into one buffer.
    #[track_caller]
    pub fn all_to_all_parts<E: Pod>(
        &mut self,
        outgoing: impl IntoIterator<Item: AsRef<[E]>>,
        parts: &mut Parts<E>,
    ) -> Result<()> {
        let rest = self.exchange_parts(Collective::AllToAllParts, outgoing, Some(parts));
        parts.adopt(rest.map(Some))
    }

    /// Sends block `i` of `input` to rank `i`, and fills block `i` of `output` from rank `i`. Both
    /// are [`size`](Self::size) equal blocks.
    #[doc(alias = "MPI_Alltoall", alias = "all_to_all_single")]
    #[track_caller]
    pub fn all_to_all_into<E: Pod>(&mut self, input: &[E], output: &mut [E]) -> Result<()> {
        let (size, len) = (self.size(), input.len());
        self.collective(
            (Terms::collective(Collective::AllToAllInto).on(input), &mut ()),
            |context, scratch| {
                if !len.is_multiple_of(size) {
                    return Err(context.invalid(format_args!(
                        "{len} elements do not divide into {size} equal blocks"
                    )));
                }
                context.check_blocks("output", output.len(), len / size)?;
                finish_now(context.all_to_all_blocks(
                    cast_slice(input),
                    cast_slice_mut(output),
                    scratch,
                ))
            },
        )
    }

    #[track_caller]
    fn exchange_parts<E: Pod>(
        &mut self,
        kind: Collective,
        parts: impl IntoIterator<Item: AsRef<[E]>>,
        flat: Option<&mut Parts<E>>,
    ) -> Result<Vec<Vec<E>>> {
        // One more than is needed shows that there are too many, even if they never end.
        let parts: Vec<_> = parts.into_iter().take(self.size() + 1).collect();
        let parts: Vec<&[u8]> = parts.iter().map(|part| cast_slice(part.as_ref())).collect();
        self.collective((Terms::collective(kind).element::<E>(), &mut ()), |context, _| {
            finish_now(context.all_to_all(&parts, flat))
        })
    }
}
