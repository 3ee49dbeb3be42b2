//! Makes groups, and handles on them.

use std::marker::PhantomData;

use bytemuck::{bytes_of, cast_slice_mut};

use super::World;
use super::terms::Terms;
use crate::collective::Context;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::{Call, Method};
use crate::transport::Transport;
use crate::wire::Collective;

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
    #[doc(alias = "MPI_Comm_split", alias = "new_group")]
    #[track_caller]
    pub fn split(&self, color: u64, key: i64) -> Result<Group> {
        self.split_as(Collective::Split, color, key)
    }

    /// A handle with the group's ranks, its size, and messages and collectives of its own, so that
    /// code written for a world works on a group unchanged. All handles on one group share those.
    ///
    /// It is not collective, and takes any group of this world. Another world's group is an
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) that fails this world.
    #[doc(alias = "MPI_Comm_create")]
    #[track_caller]
    pub fn subworld(&self, group: &Group) -> Result<Self> {
        self.handle_on(&Method::Named("subworld"), group)
    }

    /// Collective. A handle on the same ranks, whose messages and collectives never meet those of any
    /// other. A library should make one, and keep it.
    ///
    /// ```
    /// # spmd::mem::launch(2, |world| {
    /// let (library, other) = (world.duplicate()?, 1 - world.rank());
    /// world.send(other, 0, &[1])?;
    /// library.send(other, 0, &[2])?;
    /// assert_eq!(library.recv::<i32>(other, 0)?, [2]);
    /// assert_eq!(world.recv::<i32>(other, 0)?, [1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "MPI_Comm_dup")]
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        Ok(self.on(&self.split_as(Collective::Duplicate, 0, 0)?))
    }

    /// Another handle with this one's ranks, messages and collectives, whose type does not name the
    /// transport. It is for a library whose types would otherwise all be generic. It is not the
    /// rank's first handle, so [closing](Self::close) it only drops it.
    #[doc(alias = "dyn", alias = "boxed")]
    pub fn erased(&self) -> World<Box<dyn Transport>> {
        World { handle: self.handle.clone(), is_first: false, transport: PhantomData }
    }

    /// Runs `body` with the group's [`subworld`](Self::subworld).
    #[track_caller]
    pub fn within<R>(&self, group: &Group, body: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        self.try_within(group, body)
    }

    /// As [`within`](Self::within), for a body with an error type of its own.
    #[track_caller]
    pub fn try_within<R, X: From<Error>>(
        &self,
        group: &Group,
        body: impl FnOnce(&mut Self) -> Result<R, X>,
    ) -> Result<R, X> {
        body(&mut self.handle_on(&Method::Named("within"), group)?)
    }

    #[track_caller]
    fn split_as(&self, kind: Collective, color: u64, key: i64) -> Result<Group> {
        let (call, mut all) =
            (Terms::collective(kind).call(&self.handle), vec![[0; 4]; self.size()]);
        let (group, max_message) = (&self.handle.group, self.endpoint().facts().max_message);
        self.handle.call(call, |state, call| {
            let ours = [color, key as u64, state.next_group_serial(), state.free_lanes()];
            state.collective(
                call,
                Context::new(call, group, &mut (), max_message),
                async |context, _| {
                    context.all_gather_blocks(bytes_of(&ours), cast_slice_mut(&mut all)).await;
                    Ok(())
                },
            )?;
            let mut ranks: Vec<_> = (0..all.len()).filter(|&rank| all[rank][0] == color).collect();
            ranks.sort_by_key(|&rank| all[rank][1] as i64);
            let (rank, serial) =
                (ranks.iter().take_while(|&&rank| rank != self.rank()).count(), all[ranks[0]][2]);
            let free = ranks.iter().fold(u64::MAX, |free, &rank| free & all[rank][3]) & ours[3];
            let lane = (free != 0 && ranks.len() > 1).then(|| free.trailing_zeros() as usize);
            Ok(state.add_group(
                call,
                (serial, lane),
                rank,
                ranks.into_iter().map(|rank| group.member(rank)).collect(),
            ))
        })
    }

    #[track_caller]
    fn handle_on(&self, method: &'static Method, group: &Group) -> Result<Self> {
        self.handle.call(Call::named(method), |state, call| state.check_owner(call, group))?;
        Ok(self.on(group))
    }

    fn on(&self, group: &Group) -> Self {
        Self { handle: self.handle.on(group), is_first: false, transport: PhantomData }
    }
}
