//! Takes one step of a random program, and compares what comes out with the serial answer.

use bytemuck::Pod;
use fastrand::Rng;
use spmd_core::op::{Max, Op};
use spmd_core::{ErrorKind, Parts, Result, World};

use super::program::{Element, Kind, Limits, Step, below};
use crate::Sim;

/// Any step that leaves nothing behind. `limits` are those of the group's ranks, and `tag` is this
/// step's alone. Returns whether every answer was right.
pub(super) fn take(world: &World<Sim>, step: &Step, tag: u32, limits: &[Limits]) -> Result<bool> {
    let at = Place { step, tag, limits, rank: world.rank(), size: world.size() };
    match step.element {
        Element::U32 => at.take::<u32>(world),
        Element::I32 => at.take::<i32>(world),
        Element::Triple => at.take::<[u8; 3]>(world),
    }
}

struct Place<'a> {
    step: &'a Step,
    tag: u32,
    limits: &'a [Limits],
    rank: usize,
    size: usize,
}

impl Place<'_> {
    fn take<E: Pod + Ord + Send + Sync>(&self, world: &World<Sim>) -> Result<bool> {
        match self.step.kind {
            Kind::Shift => self.shift::<E>(world),
            Kind::Pairs => self.pairs::<E>(world),
            Kind::Burst => self.burst::<E>(world),
            Kind::Funnel => self.funnel::<E>(world),
            Kind::Tangle => self.tangle::<E>(world),
            Kind::AllReduce
            | Kind::ReduceScatterInPlace
            | Kind::ReduceScatter
            | Kind::Scan
            | Kind::ExclusiveScan
            | Kind::Reduce => match self.step.builtin {
                true => self.reduction(world, Max, E::max),
                false => self.reduction::<E>(world, mix, mix),
            },
            _ => self.movement::<E>(world),
        }
    }

    fn reduction<E: Pod + Eq + Send>(
        &self,
        world: &World<Sim>,
        op: impl Op<E> + Send,
        serial: fn(E, E) -> E,
    ) -> Result<bool> {
        let Self { rank, size, .. } = *self;
        let block = self.step.len.div_ceil(size);
        let len = if self.step.kind == Kind::ReduceScatter { block * size } else { self.step.len };
        let input = |rank| self.data::<E>(rank, 0, len);
        let over = |ranks: usize| tree(0, ranks, &input, serial);
        let (mut buffer, root, first) = (input(rank), self.root(), self.data(0, 1, 1)[0]);
        let (share, by_request) = (world.share(len), self.step.is_request(world.world_rank()));
        Ok(match self.step.kind {
            Kind::AllReduce if by_request => {
                world.overlap(|ops| ops.all_reduce(buffer, op).wait())? == over(size)
            }
            Kind::Reduce if by_request => {
                world.overlap(|ops| ops.reduce(root, buffer, op).wait())?
                    == if rank == root { over(size) } else { input(rank) }
            }
            Kind::ReduceScatterInPlace => {
                match by_request {
                    true => drop(
                        world.overlap(|ops| Ok(ops.reduce_scatter_in_place(&mut buffer, op)))?,
                    ),
                    false => world.reduce_scatter_in_place(&mut buffer, op)?,
                }
                buffer[share.clone()] == over(size)[share]
            }
            Kind::AllReduce if len == 1 => [world.all_reduce_scalar(buffer[0], op)?] == *over(size),
            Kind::AllReduce => world.all_reduce(&mut buffer, op).map(|()| buffer == over(size))?,
            Kind::Scan => world.scan(&mut buffer, op).map(|()| buffer == over(rank + 1))?,
            Kind::ExclusiveScan => {
                world.exclusive_scan(&mut buffer, first, op)?;
                buffer == if rank == 0 { vec![first; len] } else { over(rank) }
            }
            Kind::Reduce => {
                world.reduce(root, &mut buffer, op)?;
                buffer == if rank == root { over(size) } else { input(rank) }
            }
            _ => {
                let mut output = vec![first; block];
                world.reduce_scatter(&buffer, &mut output, op)?;
                output == over(size)[rank * block..][..block]
            }
        })
    }

    fn movement<E: Pod + Eq + Send>(&self, world: &World<Sim>) -> Result<bool> {
        let (rank, ranks, root, len) = (self.rank, 0..self.size, self.root(), self.step.len);
        let parts_for = |to| ranks.clone().map(|from| self.part::<E>(from, to)).collect::<Vec<_>>();
        let parts_of = |from| ranks.clone().map(|to| self.part::<E>(from, to)).collect::<Vec<_>>();
        let blocks_for = |to| ranks.clone().flat_map(move |from| self.data::<E>(from, to, len));
        let values = || ranks.clone().map(|from| self.value(from)).collect::<Vec<_>>();
        let output = || vec![E::zeroed(); len * self.size];
        let by_request = self.step.is_request(world.world_rank());
        let mut flat = Parts::default();
        // A buffer that has held as much before takes the parts in place.
        let mut twice = |call: &mut dyn FnMut(&mut Parts<E>) -> Result<()>,
                         expected: Vec<Vec<E>>| {
            (0..2).try_fold(true, |right, _| {
                call(&mut flat).map(|()| right && flat.iter().eq(&expected))
            })
        };
        Ok(match self.step.kind {
            Kind::Barrier if by_request => world.start().barrier().wait().map(|()| true)?,
            Kind::Broadcast if by_request => {
                world.overlap(|ops| ops.broadcast(root, self.data::<E>(rank, 0, len)).wait())?
                    == self.data(root, 0, len)
            }
            Kind::AllToAll if by_request => {
                world.overlap(|ops| ops.all_to_all(parts_of(rank)).wait())? == parts_for(rank)
            }
            Kind::AllGatherInPlace => {
                let (all, mut buffer, share) =
                    (self.data::<E>(0, 0, len), vec![E::zeroed(); len], world.share(len));
                buffer[share.clone()].copy_from_slice(&all[share]);
                match by_request {
                    true => buffer = world.overlap(|ops| ops.all_gather_in_place(buffer).wait())?,
                    false => world.all_gather_in_place(&mut buffer)?,
                }
                buffer == all
            }
            Kind::BroadcastVec => {
                let mut vector = self.part::<E>(rank, 0);
                world.broadcast_vec(root, &mut vector).map(|()| vector == self.part(root, 0))?
            }
            Kind::GatherParts => {
                let expected = if rank == root { parts_for(0) } else { Vec::new() };
                twice(&mut |flat| world.gather_parts(root, &self.part(rank, 0), flat), expected)?
            }
            Kind::AllGatherParts => {
                twice(&mut |flat| world.all_gather_parts(&self.part(rank, 0), flat), parts_for(0))?
            }
            Kind::AllToAllParts => {
                twice(&mut |flat| world.all_to_all_parts(parts_of(rank), flat), parts_for(rank))?
            }
            Kind::Barrier => world.barrier().map(|()| true)?,
            Kind::Broadcast => {
                let mut buffer = self.data::<E>(rank, 0, len);
                world.broadcast(root, &mut buffer)?;
                buffer == self.data(root, 0, len)
            }
            Kind::Gather => {
                world.gather(root, &self.part(rank, 0))? == (rank == root).then(|| parts_for(0))
            }
            Kind::AllGather => world.all_gather(&self.part::<E>(rank, 0))? == parts_for(0),
            Kind::Scatter => {
                let parts = if rank == root { parts_of(root) } else { Vec::new() };
                let parts = Some(parts.iter().map(Vec::as_slice).collect());
                world.scatter(root, parts)? == self.part(root, rank)
            }
            Kind::AllToAll => world.all_to_all::<E>(parts_of(rank))? == parts_for(rank),
            Kind::AllGatherInto => {
                let mut output = output();
                world.all_gather_into(&self.data(rank, 0, len), &mut output)?;
                output.into_iter().eq(blocks_for(0))
            }
            Kind::AllToAllInto => {
                let input: Vec<E> = ranks.clone().flat_map(|to| self.data(rank, to, len)).collect();
                let mut output = output();
                world.all_to_all_into(&input, &mut output)?;
                output.into_iter().eq(blocks_for(rank))
            }
            Kind::ExactSum => {
                // The large terms cancel, and would swallow the small ones in any other sum.
                let small = |rank| f64::from(self.data::<u32>(rank, 0, 1)[0]);
                let large = if rank == 0 { -1e30 } else { 0.0 };
                let also = if rank == self.size - 1 { 1e30 } else { 0.0 };
                world.exact_sum([large, small(rank), also])? == ranks.map(small).sum::<f64>()
            }
            Kind::AllGatherValue => world.all_gather_value(&self.value(rank))? == values(),
            Kind::GatherValue => {
                world.gather_value(root, &self.value(rank))? == (rank == root).then(values)
            }
            Kind::BroadcastValue => {
                world.broadcast_value(root, Some(self.value(rank)))? == self.value(root)
            }
            other => unreachable!("{other:?} is taken elsewhere"),
        })
    }

    fn shift<E: Pod + Eq>(&self, world: &World<Sim>) -> Result<bool> {
        let Self { rank, size, tag, .. } = *self;
        let (dest, source) = ((rank + self.root()) % size, (rank + size - self.root()) % size);
        let mut buffer = vec![E::zeroed(); self.step.len];
        let len = world.send_recv(dest, source, tag, &self.part(rank, dest), &mut buffer)?;
        Ok(buffer[..len] == self.part(source, rank))
    }

    fn pairs<E: Pod + Eq>(&self, world: &World<Sim>) -> Result<bool> {
        let (mut rng, tag, mut right) = (self.step.rng(0, 0), self.tag, true);
        for index in 0..2 * self.size {
            let (from, to, way) =
                (below(&mut rng, self.size), below(&mut rng, self.size), rng.u8(..6));
            if from == to || (self.rank != from && self.rank != to) {
                continue;
            }
            let message = self.part::<E>(index, to);
            right &= match (self.rank == from, way) {
                (true, 0) => world.send_value(to, tag, &self.value(index)).map(|()| true)?,
                (true, _) => world.send(to, tag, &message).map(|()| true)?,
                (false, 0) => world.recv_value::<String>(from, tag)? == self.value(index),
                (false, _) => self.receive(world, from, way, &message)?,
            };
        }
        Ok(right)
    }

    fn receive<E: Pod + Eq>(
        &self,
        world: &World<Sim>,
        from: usize,
        way: u8,
        message: &[E],
    ) -> Result<bool> {
        let mut buffer = vec![E::zeroed(); message.len() + 1];
        let refusal = |result: Result<usize>, kind| match result {
            Err(error) if error.kind() == kind => Ok(true),
            other => other.map(|_| false),
        };
        let before = match way {
            1 => return Ok(world.recv::<E>(from, self.tag)? == message),
            2 => match world.probe(Some(from), Some(self.tag)) {
                Ok(status) => (status.source(), status.bytes()) == (from, size_of_val(message)),
                // A probe does not fail the world, so it is left to the receive to do that.
                Err(_) => false,
            },
            3 => {
                // Only so many times, because a rank that keeps polling never counts as waiting.
                let mut polls = (0..40).map(|_| world.try_probe(Some(from), Some(self.tag)));
                let status = polls.find_map(|status| status.ok()?);
                status.is_none_or(|status| status.bytes() == size_of_val(message))
            }
            4 if !message.is_empty() => {
                let short = &mut buffer[..message.len() - 1];
                refusal(world.recv_into(from, self.tag, short), ErrorKind::InvalidArgument)?
            }
            _ => refusal(world.recv_into(from, self.tag, &mut [0.0f64]), ErrorKind::Mismatch)?,
        };
        let len = world.recv_into(from, self.tag, &mut buffer)?;
        Ok(before && buffer[..len] == *message)
    }

    fn burst<E: Pod + Eq>(&self, world: &World<Sim>) -> Result<bool> {
        let messages = |from: usize, to: usize| {
            let count = self.limits[to].messages.min(3);
            let len = self.step.len.min(self.limits[to].bytes / count / size_of::<E>());
            (0..count as u32).map(move |index| (index, self.data::<E>(from, index as usize, len)))
        };
        let (rank, mut right) = (self.rank, true);
        for to in 0..self.size {
            messages(rank, to)
                .try_for_each(|(index, data)| world.send(to, self.tag + index, &data))?;
        }
        for from in 0..self.size {
            for (index, data) in messages(from, rank).rev() {
                right &= world.recv::<E>(from, self.tag + index)? == data;
            }
        }
        Ok(right)
    }

    fn funnel<E: Pod + Eq + Send>(&self, world: &World<Sim>) -> Result<bool> {
        let (root, each) = (self.root(), 1 + self.step.salt as usize % 4);
        if self.rank != root {
            (0..each).try_for_each(|index| {
                world.send::<E>(root, self.tag, &self.part(self.rank, index))
            })?;
            return Ok(true);
        }
        let (mut taken, mut right) = (vec![0; self.size], true);
        for _ in 0..each * (self.size - 1) {
            let (from, message) = match self.step.is_request(world.world_rank()) {
                true => world.overlap(|ops| ops.recv_any::<E>(self.tag).wait())?,
                false => world.recv_any::<E>(self.tag)?,
            };
            right &= taken[from] < each && message == self.part(from, taken[from]);
            taken[from] += 1;
        }
        Ok(right)
    }

    fn tangle<E: Pod + Ord + Send + Sync>(&self, world: &World<Sim>) -> Result<bool> {
        let Self { rank, size, .. } = *self;
        let (mut shared, mut own) = (self.step.rng(0, 0), self.step.rng(rank, 1));
        let mut draw = |index| {
            (index, below(&mut shared, size), below(&mut shared, size), self.tag + shared.u32(..3))
        };
        let messages = Vec::from_iter((0..4 * size).map(&mut draw));
        // Only the messages of one pair and tag have to be started in order.
        let (mut starts, salt) = (Vec::new(), own.u64(..));
        for &(index, from, to, tag) in &messages {
            let key = |sends: bool| {
                Rng::with_seed(
                    salt ^ (from << 40 | to << 20) as u64 ^ u64::from(tag << 1 | u32::from(sends)),
                )
                .u64(..)
            };
            starts.extend((from == rank).then(|| (key(true), index, true)));
            starts.extend((to == rank).then(|| (key(false), index, false)));
        }
        starts.sort_unstable();
        let input = |rank| self.data::<E>(rank, 0, self.step.len);
        world.overlap(|ops| {
            let (mut sums, mut recvs, mut expected) = (Vec::new(), Vec::new(), Vec::new());
            for (_, index, sends) in starts {
                let ((_, from, to, tag), message) = (messages[index], self.part::<E>(index, 0));
                if sends {
                    ops.send(to, tag, message);
                } else {
                    recvs.push(ops.recv_into(from, tag, vec![E::zeroed(); message.len()]));
                    expected.push(message);
                }
                if sums.is_empty() && own.u8(..4) == 0 {
                    sums.push(ops.all_reduce(input(rank), mix));
                }
            }
            sums.extend((sums.len()..2).map(|_| ops.all_reduce(input(rank), mix)));
            let mut right = world.all_gather(&[rank])?.concat().into_iter().eq(0..size);
            while !recvs.is_empty() {
                let index = below(&mut own, recvs.len());
                let (index, (message, _)) = match own.bool() || recvs[index].is_done() {
                    true => (index, recvs.remove(index).wait()?),
                    false => ops.wait_any(&mut recvs)?,
                };
                right &= message == expected.remove(index);
            }
            sums.into_iter().rev().try_fold(right, |right, sum| {
                Ok(right & (sum.wait()? == tree(0, size, &input, mix)))
            })
        })
    }

    fn root(&self) -> usize {
        self.step.root % self.size
    }

    fn data<E: Pod>(&self, from: usize, to: usize, len: usize) -> Vec<E> {
        self.step.data(from, to, len)
    }

    /// Of a length that differs from pair to pair.
    fn part<E: Pod>(&self, from: usize, to: usize) -> Vec<E> {
        let len = self.step.len;
        self.data(from, to, [len, len, len / 7, 0][usize::from(self.step.rng(to, from).u8(..4))])
    }

    fn value(&self, from: usize) -> String {
        format!("{:x}", self.step.rng(from, 0).u16(..)).repeat(self.part::<u8>(from, 0).len())
    }
}

/// The reduction tree, as the documentation of `op` states it.
pub(super) fn tree<E: Copy>(
    lo: usize,
    hi: usize,
    input: &dyn Fn(usize) -> Vec<E>,
    op: fn(E, E) -> E,
) -> Vec<E> {
    if hi - lo == 1 {
        return input(lo);
    }
    let mid = lo + (hi - lo).next_power_of_two() / 2;
    let (left, right) = (tree(lo, mid, input, op), tree(mid, hi, input, op));
    left.into_iter().zip(right).map(|(a, b)| op(a, b)).collect()
}

/// Neither commutes nor associates, so any other order shows.
pub(super) fn mix<E: Pod>(mut a: E, b: E) -> E {
    for (a, b) in bytemuck::bytes_of_mut(&mut a).iter_mut().zip(bytemuck::bytes_of(&b)) {
        *a = a.wrapping_mul(3).wrapping_add(b.rotate_left(3));
    }
    a
}
