//! The collective in which a rank meets only the ranks that it names.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::World;
use super::terms::Terms;
use crate::error::Result;
use crate::transport::Transport;
use crate::wire::Collective;

/// Ranks, each with the bytes that go to it or come from it.
pub(super) struct Neighbors<'a> {
    pub(super) sends: Vec<(usize, &'a [u8])>,
    pub(super) receives: Vec<(usize, &'a mut [u8])>,
}

impl<T: Transport> World<T> {
    /// Collective. Sends each part to the rank that comes with it, and fills each buffer from its rank.
    ///
    /// Only the ranks that name each other talk, as with sends and receives. But it has a place in
    /// the order of collectives, so ranks that exchange two arrays in different orders get a
    /// [`Mismatch`](crate::ErrorKind::Mismatch), not each other's values. So do ranks that differ
    /// in `tag`, or in how much goes from one to the other.
    ///
    /// A rank may be named more than once. Its parts are then one message, which fills its buffers in
    /// order, however those are cut. So rows of a matrix need no packing. A rank may not name
    /// itself. If receivers do not know their senders, use [`exchange`](Self::exchange).
    ///
    /// ```
    /// # spmd::mem::launch(3, |world| {
    /// let (next, previous) = ((world.rank() + 1) % 3, (world.rank() + 2) % 3);
    /// let mut halo = [0];
    /// world.neighbor_exchange(0, &[(next, [world.rank()])], &mut [(previous, &mut halo)])?;
    /// assert_eq!(halo, [previous]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Neighbor_alltoallv")]
    #[track_caller]
    pub fn neighbor_exchange<E: Pod>(
        &self,
        tag: u32,
        sends: &[(usize, impl AsRef<[E]>)],
        receives: &mut [(usize, impl AsMut<[E]>)],
    ) -> Result<()> {
        let Neighbors { mut sends, mut receives } = Neighbors::of(sends, receives);
        let terms = Terms::collective(Collective::NeighborExchange).tag(tag).element::<E>();
        self.collective((terms, &mut ()), async |context, _| {
            context.neighbor_exchange(&mut sends, &mut receives).await
        })
    }
}

impl<'a> Neighbors<'a> {
    pub(super) fn of<E: Pod>(
        sends: &'a [(usize, impl AsRef<[E]>)],
        receives: &'a mut [(usize, impl AsMut<[E]>)],
    ) -> Self {
        let sends = sends.iter().map(|(dest, part)| (*dest, cast_slice(part.as_ref())));
        let receives =
            receives.iter_mut().map(|(rank, part)| (*rank, cast_slice_mut(part.as_mut())));
        Self { sends: sends.collect(), receives: receives.collect() }
    }
}
