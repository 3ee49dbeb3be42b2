//! Makes groups, and chooses the one that calls refer to.

use std::panic::Location;

use super::World;
use super::terms::{Terms, check_owner};
use crate::collective::finish_now;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::proto::Method;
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
    #[doc(alias = "MPI_Comm_split", alias = "MPI_Comm_dup", alias = "new_group")]
    #[track_caller]
    pub fn split(&mut self, color: u64, key: i64) -> Result<Group> {
        let ours = [color, key as u64, self.driver.engine().groups().next_serial()];
        let mut all = vec![[0; 3]; self.size()];
        self.collective((Terms::collective(Collective::Split), &mut ()), |context, _| {
            finish_now(
                context.all_gather_blocks(
                    bytemuck::bytes_of(&ours),
                    bytemuck::cast_slice_mut(&mut all),
                ),
            )
        })?;
        let mut ranks: Vec<_> = (0..all.len()).filter(|&rank| all[rank][0] == color).collect();
        ranks.sort_by_key(|&rank| all[rank][1] as i64);
        let rank = ranks.iter().take_while(|&&rank| rank != self.rank()).count();
        let serial = all[ranks[0]][2];
        let ranks = ranks.into_iter().map(|rank| self.group.member(rank)).collect();
        Ok(self.driver.engine_mut().groups_mut().add(serial, (rank, ranks), Location::caller()))
    }

    /// Runs `body` with the group's ranks, its size, and messages and collectives of its own, so
    /// that code written for a world works on a group unchanged.
    ///
    /// It is not collective, and it nests, with any group of this world. Another world's group is
    /// an [`InvalidArgument`](crate::ErrorKind::InvalidArgument) that fails this world.
    #[track_caller]
    pub fn within<R>(
        &mut self,
        group: &Group,
        body: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        self.try_within(group, body)
    }

    /// As [`within`](Self::within), for a body with an error type of its own.
    #[track_caller]
    pub fn try_within<R, X: From<Error>>(
        &mut self,
        group: &Group,
        body: impl FnOnce(&mut Self) -> Result<R, X>,
    ) -> Result<R, X> {
        self.call(Terms::of(&Method::Named("within"), 0), |driver, (call, _)| {
            check_owner(driver, call, group)
        })?;
        let outer = std::mem::replace(&mut self.group, group.clone());
        let inside = Inside { world: self, outer };
        body(inside.world)
    }
}

/// Restores the outer group, after a panic too.
struct Inside<'a, T: Transport> {
    world: &'a mut World<T>,
    outer: Group,
}

impl<T: Transport> Drop for Inside<'_, T> {
    fn drop(&mut self) {
        std::mem::swap(&mut self.world.group, &mut self.outer);
    }
}
