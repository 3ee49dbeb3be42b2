//! Broadcast.
//!
//! A short buffer goes down a binomial tree, in `⌈log2(size)⌉` steps. A long one is cut into
//! segments, and each rank passes one on while it receives the next. They go along a chain, in
//! which no rank sends the buffer more than once. Where there are too few segments to fill the
//! chain, they go down a binary tree instead.
//!
//! Ranks that share memory use a wide tree at any length, because a rank copies a segment in once
//! for all its children, who read it in place.
//!
//! Each byte enters a host once. The chain goes through the hosts one after another, and the trees
//! run first among one rank of each host, and then within each host.

use arrayvec::ArrayVec;
use bytemuck::{Pod, bytes_of_mut, cast_slice_mut};

use super::binomial::Binomial;
use super::context::{BATCH, Context, READERS};
use crate::error::{Error, Result};
use crate::hosts::Hosts;
use crate::wire::SEGMENT;

/// How far a vector grows ahead of the bytes that have arrived.
const GROWTH: usize = 16 * SEGMENT;

impl Context<'_> {
    pub(crate) async fn broadcast(&mut self, root: usize, buffer: &mut [u8]) {
        match self.hosts().await {
            Some(hosts) => self.broadcast_by_host(hosts, root, buffer).await,
            None => self.broadcast_flat(root, buffer).await,
        }
    }

    /// For a length that only the root knows.
    pub(crate) async fn broadcast_vec<E: Pod>(
        &mut self,
        root: usize,
        vector: &mut Vec<E>,
    ) -> Result<()> {
        let mut bytes = if self.rank == root { size_of_val(&vector[..]) as u64 } else { 0 };
        self.check_part(root, bytes)?;
        self.broadcast(root, bytes_of_mut(&mut bytes)).await;
        self.check_part(root, bytes)?;
        let len = usize::try_from(bytes).ok().filter(|bytes| bytes.is_multiple_of(size_of::<E>()));
        let len = len
            .ok_or_else(|| Error::protocol(self.member(root), "the length of no such vector"))?
            / size_of::<E>();
        vector.truncate(len);
        let growth = GROWTH.div_ceil(size_of::<E>());
        for start in (0..len).step_by(growth) {
            let end = len.min(start.saturating_add(growth));
            let more = end.saturating_sub(vector.len());
            if more > vector.capacity() - vector.len() {
                let grown = vector.try_reserve_exact(len.min(end.saturating_mul(2)) - vector.len());
                grown.map_err(|_| self.out_of_memory(bytes))?;
            }
            vector.resize(end.max(vector.len()), E::zeroed());
            self.broadcast(root, cast_slice_mut(&mut vector[start..end])).await;
        }
        Ok(())
    }

    /// Takes no notice of hosts.
    pub(super) async fn broadcast_flat(&mut self, root: usize, buffer: &mut [u8]) {
        let tree = Binomial::new(self, root);
        if self.share_memory() {
            return self.broadcast_in_segments(&tree, READERS, buffer).await;
        }
        if buffer.len() > SEGMENT && self.size > 2 {
            let fan_out = if self.fills_chain(buffer) { 1 } else { 2 };
            return self.broadcast_in_segments(&tree, fan_out, buffer).await;
        }
        if let Some(parent) = tree.parent() {
            self.step(&[], &mut [self.copy_from(parent, buffer)]).await;
        }
        let mut sends = ArrayVec::<_, BATCH>::new();
        for child in tree.children().rev() {
            sends.push(self.to(tree.rank_at(child), buffer));
        }
        self.send(&sends).await
    }

    async fn broadcast_by_host(&mut self, hosts: &Hosts, root: usize, buffer: &mut [u8]) {
        let teams = match self.fills_chain(buffer) {
            true => [hosts.chain_from(root), Vec::new()],
            false => [hosts.leaders(root), hosts.beside(self.rank).to_vec()],
        };
        for team in &teams {
            if let Some(mut among) = self.among(team) {
                let root = team.iter().position(|&rank| rank == root).unwrap_or(0);
                among.broadcast_flat(root, buffer).await;
            }
        }
    }

    /// The chain takes `size + segments` steps, and the binary tree twice `segments`.
    fn fills_chain(&self, buffer: &[u8]) -> bool {
        buffer.len().div_ceil(SEGMENT) >= self.size
    }

    async fn broadcast_in_segments(&mut self, tree: &Binomial, fan_out: usize, buffer: &mut [u8]) {
        let place = tree.place();
        let parent = place.checked_sub(1).map(|place| tree.rank_at(place / fan_out));
        let children = place * fan_out + 1..self.size.min((place + 1) * fan_out + 1);
        // An empty buffer is a message too, in which a rank can see a mismatch.
        let empty = buffer.is_empty().then_some(&mut [][..]);
        let (mut previous, mut segments) = (None::<&[u8]>, buffer.chunks_mut(SEGMENT).chain(empty));
        loop {
            let (mut sends, mut segment) = (ArrayVec::<_, READERS>::new(), segments.next());
            if let Some(previous) = previous {
                sends.extend(children.clone().map(|child| self.to(tree.rank_at(child), previous)));
            }
            let mut recv =
                parent.zip(segment.as_deref_mut()).map(|(rank, place)| self.copy_from(rank, place));
            self.step(&sends, recv.as_mut_slice()).await;
            let Some(segment) = segment else { return };
            previous = Some(segment);
        }
    }
}
