//! The collectives that move elements without combining them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::{Terms, World};
use crate::wire::{Collective, Element};
use crate::{Result, Transport};

impl<T: Transport> World<T> {
    /// Returns when every rank has entered it.
    #[doc(alias = "MPI_Barrier")]
    #[track_caller]
    pub fn barrier(&mut self) -> Result<()> {
        self.collective(Terms::new(Collective::Barrier, Element::BYTE), |round, _| round.barrier())
    }

    /// Copies the root's buffer into every rank's, which must be as long.
    #[doc(alias = "MPI_Bcast")]
    #[track_caller]
    pub fn broadcast<E: Pod>(&mut self, root: usize, buffer: &mut [E]) -> Result<()> {
        let terms = Terms::on(Collective::Broadcast, buffer).root(root);
        self.collective(terms, |round, _| round.broadcast(root, cast_slice_mut(buffer)))
    }

    /// Gives the root every rank's part, in rank order, and the others `None`. Lengths may differ.
    #[doc(alias = "MPI_Gather", alias = "MPI_Gatherv")]
    #[track_caller]
    pub fn gather<E: Pod>(&mut self, root: usize, part: &[E]) -> Result<Option<Vec<Vec<E>>>> {
        let terms = Terms::new(Collective::Gather, Element::of::<E>()).root(root);
        self.collective(terms, |round, _| round.gather(root, part))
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
        let terms = Terms::new(Collective::AllGather, Element::of::<E>());
        self.collective(terms, |round, _| round.all_gather(part))
    }

    /// Fills block `i` of `output` with the `block` of rank `i`. All blocks are equally long.
    #[doc(alias = "MPI_Allgather", alias = "all_gather_into_tensor")]
    #[track_caller]
    pub fn all_gather_into<E: Pod>(&mut self, block: &[E], output: &mut [E]) -> Result<()> {
        self.collective(Terms::on(Collective::AllGatherInto, block), |round, _| {
            round.check_blocks("output", output.len(), block.len())?;
            round.all_gather_blocks(cast_slice(block), cast_slice_mut(output))
        })
    }

    /// Gives rank `i` part `i` of the root's parts. Lengths may differ. The root passes `Some`, with
    /// one part for each rank; what the others pass is ignored.
    #[doc(alias = "MPI_Scatter", alias = "MPI_Scatterv")]
    #[track_caller]
    pub fn scatter<E: Pod>(&mut self, root: usize, parts: Option<Vec<&[E]>>) -> Result<Vec<E>> {
        let is_root = self.rank() == root;
        let terms = Terms::new(Collective::Scatter, Element::of::<E>()).root(root);
        self.collective(terms, |round, _| {
            if is_root && parts.is_none() {
                return Err(round.invalid("the root passed None; it must pass Some(parts)"));
            }
            let parts = parts.filter(|_| is_root).unwrap_or_default();
            if is_root {
                round.check_parts(parts.len())?;
            }
            round.scatter(root, &parts.into_iter().map(cast_slice).collect::<Vec<_>>())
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
        // One more than is needed shows that there are too many, even if they never end.
        let parts: Vec<_> = parts.into_iter().take(self.size() + 1).collect();
        let parts: Vec<&[u8]> = parts.iter().map(|part| cast_slice(part.as_ref())).collect();
        self.collective(Terms::new(Collective::AllToAll, Element::of::<E>()), |round, _| {
            round.check_parts(parts.len())?;
            round.all_to_all(&parts)
        })
    }

    /// Sends block `i` of `input` to rank `i`, and fills block `i` of `output` from rank `i`. Both
    /// are [`size`](Self::size) equal blocks.
    #[doc(alias = "MPI_Alltoall", alias = "all_to_all_single")]
    #[track_caller]
    pub fn all_to_all_into<E: Pod>(&mut self, input: &[E], output: &mut [E]) -> Result<()> {
        let (size, len) = (self.size(), input.len());
        self.collective(Terms::on(Collective::AllToAllInto, input), |round, scratch| {
            if !len.is_multiple_of(size) {
                return Err(round.invalid(format_args!(
                    "{len} elements do not divide into {size} equal blocks"
                )));
            }
            round.check_blocks("output", output.len(), len / size)?;
            round.all_to_all_blocks(cast_slice(input), cast_slice_mut(output), scratch)
        })
    }
}
