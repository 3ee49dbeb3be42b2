//! The collectives that move elements without combining them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::World;
use super::terms::Terms;
use crate::collective::{Parts, Shares};
use crate::error::Result;
use crate::transport::Transport;
use crate::wire::Collective;

impl<T: Transport> World<T> {
    /// Returns when every rank has entered it.
    #[doc(alias = "MPI_Barrier")]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.all_reduce_bytes(Terms::collective(Collective::Barrier), &mut (), &mut [])
    }

    /// Copies the root's buffer into every rank's, which must be as long.
    #[doc(alias = "MPI_Bcast")]
    #[track_caller]
    pub fn broadcast<E: Pod>(&self, root: usize, buffer: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::Broadcast).on(buffer).root(root);
        self.collective((terms, &mut ()), async |context, _| {
            context.broadcast(root, cast_slice_mut(buffer)).await;
            Ok(())
        })
    }

    /// Replaces every rank's vector with a copy of the root's. Only the root need know the length.
    #[track_caller]
    pub fn broadcast_vec<E: Pod>(&self, root: usize, vector: &mut Vec<E>) -> Result<()> {
        let terms = Terms::collective(Collective::BroadcastVec).element::<E>().root(root);
        self.collective((terms, &mut ()), async |context, _| {
            context.broadcast_vec(root, vector).await
        })
    }

    /// Gives the root every rank's part, in rank order, and the others `None`. Lengths may differ.
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
    #[track_caller]
    pub fn gather<E: Pod>(&self, root: usize, part: &[E]) -> Result<Option<Vec<Vec<E>>>> {
        let terms = Terms::collective(Collective::Gather).element::<E>().root(root);
        self.collective((terms, &mut ()), async |context, _| {
            context.gather(root, cast_slice(part), None).await
        })
    }

    /// As [`gather`](Self::gather), into one buffer. On the other ranks, `parts` is left empty.
    #[track_caller]
    pub fn gather_parts<E: Pod>(
        &self,
        root: usize,
        part: &[E],
        parts: &mut Parts<E>,
    ) -> Result<()> {
        let terms = Terms::collective(Collective::GatherParts).element::<E>().root(root);
        let gathered = self.collective((terms, &mut ()), async |context, _| {
            let rest = context.gather(root, cast_slice(part), Some(parts)).await?;
            parts.adopt(context, rest)
        });
        gathered.inspect_err(|_| parts.clear())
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
    pub fn all_gather<E: Pod>(&self, part: &[E]) -> Result<Vec<Vec<E>>> {
        let terms = Terms::collective(Collective::AllGather).element::<E>();
        self.collective((terms, &mut ()), async |context, _| {
            context.all_gather(cast_slice(part), None).await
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
    pub fn all_gather_parts<E: Pod>(&self, part: &[E], parts: &mut Parts<E>) -> Result<()> {
        let terms = Terms::collective(Collective::AllGatherParts).element::<E>();
        let gathered = self.collective((terms, &mut ()), async |context, _| {
            let rest = context.all_gather(cast_slice(part), Some(parts)).await?;
            parts.adopt(context, Some(rest))
        });
        gathered.inspect_err(|_| parts.clear())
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
    pub fn all_gather_in_place<E: Pod>(&self, buffer: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::AllGatherInPlace).on(buffer);
        let shares = Shares::of(size_of_val(buffer), size_of::<E>(), self.size());
        self.collective((terms, &mut ()), async |context, _| {
            context.all_gather_shares(shares, cast_slice_mut(buffer)).await;
            Ok(())
        })
    }

    /// Fills block `i` of `output` with the `block` of rank `i`. All blocks are equally long.
    #[doc(alias = "MPI_Allgather", alias = "all_gather_into_tensor")]
    #[track_caller]
    pub fn all_gather_into<E: Pod>(&self, block: &[E], output: &mut [E]) -> Result<()> {
        let terms = Terms::collective(Collective::AllGatherInto).on(block);
        self.collective((terms, &mut ()), async |context, _| {
            context.check_blocks("output", output.len(), block.len())?;
            context.all_gather_blocks(cast_slice(block), cast_slice_mut(output)).await;
            Ok(())
        })
    }

    /// Gives rank `i` part `i` of the root's parts. Lengths may differ. The root passes `Some`, with
    /// one part for each rank; what the others pass is ignored.
    #[doc(alias = "MPI_Scatter", alias = "MPI_Scatterv")]
    #[track_caller]
    pub fn scatter<E: Pod>(&self, root: usize, parts: Option<Vec<&[E]>>) -> Result<Vec<E>> {
        let is_root = self.rank() == root;
        let terms = Terms::collective(Collective::Scatter).element::<E>().root(root);
        self.collective((terms, &mut ()), async |context, _| {
            if is_root && parts.is_none() {
                return Err(context.invalid("the root passed None; it must pass Some(parts)"));
            }
            let parts = parts.filter(|_| is_root).unwrap_or_default();
            context.scatter(root, &Vec::from_iter(parts.into_iter().map(cast_slice))).await
        })
    }

    /// Sends part `i` to rank `i`, and returns what each rank sent to this one, in rank order.
    /// Lengths may differ.
    #[doc(alias = "MPI_Alltoallv")]
    #[track_caller]
    pub fn all_to_all<E: Pod>(
        &self,
        parts: impl IntoIterator<Item: AsRef<[E]>>,
    ) -> Result<Vec<Vec<E>>> {
        self.exchange_parts(Collective::AllToAll, parts, None)
    }

    /// As [`all_to_all`](Self::all_to_all), into one buffer.
    #[track_caller]
    pub fn all_to_all_parts<E: Pod>(
        &self,
        outgoing: impl IntoIterator<Item: AsRef<[E]>>,
        parts: &mut Parts<E>,
    ) -> Result<()> {
        let exchanged = self.exchange_parts(Collective::AllToAllParts, outgoing, Some(parts));
        exchanged.map(drop).inspect_err(|_| parts.clear())
    }

    /// Sends block `i` of `input` to rank `i`, and fills block `i` of `output` from rank `i`. Both
    /// are [`size`](Self::size) equal blocks.
    #[doc(alias = "MPI_Alltoall", alias = "all_to_all_single")]
    #[track_caller]
    pub fn all_to_all_into<E: Pod>(&self, input: &[E], output: &mut [E]) -> Result<()> {
        let (size, len) = (self.size(), input.len());
        self.collective(
            (Terms::collective(Collective::AllToAllInto).on(input), &mut ()),
            async |context, scratch| {
                if !len.is_multiple_of(size) {
                    return Err(context.invalid(format_args!(
                        "{len} elements do not divide into {size} equal blocks"
                    )));
                }
                context.check_blocks("output", output.len(), len / size)?;
                context.all_to_all_blocks(cast_slice(input), cast_slice_mut(output), scratch).await;
                Ok(())
            },
        )
    }

    /// Collective. Sends each part to the rank that comes with it, and returns the parts that were
    /// sent to this rank, with their sources. They are ordered by source, and then as they were given.
    ///
    /// A rank names only those that it sends to, any of them more than once, itself too. An empty part
    /// arrives like any other. The cost grows with a rank's partners and the logarithm of the size,
    /// where that of an [`all_to_all`](Self::all_to_all) grows with the size.
    ///
    /// ```
    /// # spmd::mem::launch(4, |world| {
    /// let leaving = (world.rank() % 2 == 1).then(|| (0, vec![10 * world.rank()]));
    /// let arrived = world.exchange(leaving)?;
    /// assert_eq!(arrived, if world.rank() == 0 { vec![(1, vec![10]), (3, vec![30])] } else { vec![] });
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "NBX", alias = "PetscCommBuildTwoSided")]
    #[track_caller]
    pub fn exchange<E: Pod>(
        &self,
        parts: impl IntoIterator<Item = (usize, impl AsRef<[E]>)>,
    ) -> Result<Vec<(usize, Vec<E>)>> {
        let parts = Vec::from_iter(parts);
        let parts = Vec::from_iter(parts.iter().map(|(to, part)| (*to, cast_slice(part.as_ref()))));
        let terms = Terms::collective(Collective::Exchange).element::<E>();
        self.collective((terms, &mut ()), async |context, _| context.exchange(&parts).await)
    }

    #[track_caller]
    fn exchange_parts<E: Pod>(
        &self,
        kind: Collective,
        parts: impl IntoIterator<Item: AsRef<[E]>>,
        flat: Option<&mut Parts<E>>,
    ) -> Result<Vec<Vec<E>>> {
        // One more than is needed shows that there are too many, even if they never end.
        let parts: Vec<_> = parts.into_iter().take(self.size() + 1).collect();
        let parts: Vec<&[u8]> = parts.iter().map(|part| cast_slice(part.as_ref())).collect();
        self.collective((Terms::collective(kind).element::<E>(), &mut ()), async |context, _| {
            let Some(flat) = flat else { return context.all_to_all(&parts, None).await };
            let rest = context.all_to_all(&parts, Some(flat)).await?;
            flat.adopt(context, Some(rest)).map(|()| Vec::new())
        })
    }
}
