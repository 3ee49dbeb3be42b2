//! Reduce and reduce-scatter.
//!
//! A short reduce climbs the reduction tree itself. Each subtree's result is held by the root if it
//! is in that subtree, and otherwise by its first rank, so nothing takes a detour. A short
//! reduce-scatter is an all-reduce. Long ones go by the direct reduce-scatter.

use super::context::{Context, Scratch};
use super::shares::Shares;

/// The buffers of a reduce-scatter.
pub(crate) enum Blocks<'a> {
    /// The input, and the output for this rank's share.
    Apart(&'a [u8], &'a mut [u8]),
    InPlace(&'a mut [u8]),
}

impl Context<'_> {
    pub(crate) async fn reduce(&mut self, root: usize, buffer: &mut [u8], scratch: &mut Scratch) {
        // Two ranks' tree is a single message, at any length.
        if self.is_short(buffer.len()) || self.size <= 2 {
            // Only the root may change its buffer.
            let scratch = Some(scratch).filter(|_| self.rank != root);
            return self.climb(root, buffer, scratch).await;
        }
        let Some(hosts) = self.hosts().await else {
            for chunk in buffer.chunks_mut(self.share_width() * self.size) {
                let shares = Shares::of(chunk.len(), self.op().unit(), self.size);
                let result = self.reduce_share(|rank| &chunk[shares.range(rank)], scratch).await;
                self.gather_shares(root, shares, chunk, result).await;
            }
            return;
        };
        // Among many hosts, the root's link would be the bottleneck if all sent to it.
        let owners = if hosts.all().len() == 2 { vec![root] } else { hosts.leaders(root) };
        let root = owners.iter().position(|&rank| rank == root).unwrap_or(0);
        for chunk in buffer.chunks_mut(self.share_width() * owners.len()) {
            let shares = Shares::of(chunk.len(), self.op().unit(), owners.len());
            let result = self
                .reduce_by_host(hosts, &owners, |index| &chunk[shares.range(index)], scratch)
                .await;
            if let Some(mut among) = self.among(&owners) {
                among.gather_shares(root, shares, chunk, result).await;
            }
        }
    }

    pub(crate) async fn reduce_scatter(&mut self, mut blocks: Blocks<'_>, scratch: &mut Scratch) {
        let (rank, len) = (self.rank, blocks.input().len());
        let shares = Shares::of(len, self.op().unit(), self.size);
        if self.size == 2 {
            let (ours, theirs) = blocks.halves(shares, rank);
            return self
                .step(&[self.to(1 - rank, theirs)], &mut [self.fold_from(1 - rank, ours)])
                .await;
        }
        if self.is_short(len) {
            let (all, spare) = scratch.bytes(2 * len).split_at_mut(len);
            let Blocks::Apart(input, output) = blocks else {
                return self.recursive_doubling(1, blocks.output(0), spare).await;
            };
            spmd_kernels::copy(all, input);
            self.recursive_doubling(1, all, spare).await;
            spmd_kernels::copy(output, &all[shares.range(rank)]);
            return;
        }
        let by_host = self.hosts().await.map(|hosts| (hosts, Vec::from_iter(0..self.size)));
        let width = self.share_width();
        for start in (0..shares.range(0).len()).step_by(width) {
            let piece = |rank: usize| {
                let share = &blocks.input()[shares.range(rank)];
                &share[start.min(share.len())..share.len().min(start + width)]
            };
            let result = match &by_host {
                Some((hosts, all)) => self.reduce_by_host(hosts, all, piece, scratch).await,
                None => self.reduce_share(piece, scratch).await,
            };
            if !result.is_empty() {
                let output = blocks.output(shares.range(rank).start);
                spmd_kernels::copy(&mut output[start..][..result.len()], result);
            }
        }
    }

    /// Reduces to the root along the tree. With `scratch`, the buffer is copied there once this rank
    /// has to combine.
    pub(super) async fn climb(
        &mut self,
        root: usize,
        buffer: &mut [u8],
        mut scratch: Option<&mut Scratch>,
    ) {
        let holder = |first: usize, len: usize| {
            if (first..first + len).contains(&root) { root } else { first }
        };
        let mut partial = buffer;
        for half in self.doublings() {
            let other_half = (self.rank ^ half) & !(half - 1);
            if other_half >= self.size {
                continue;
            }
            let partner = holder(other_half, half);
            if holder(self.rank & !(2 * half - 1), 2 * half) == partner {
                return self.send(&[self.to(partner, partial)]).await;
            }
            if let Some(scratch) = scratch.take() {
                let copy = scratch.bytes(partial.len());
                spmd_kernels::copy(copy, partial);
                partial = copy;
            }
            self.step(&[], &mut [self.fold_from(partner, partial)]).await;
        }
    }

    async fn gather_shares(&mut self, root: usize, shares: Shares, chunk: &mut [u8], own: &[u8]) {
        match self.rank == root {
            true => self.collect_shares(shares, chunk, own, |_| None).await,
            false => self.send(&[self.to(root, own)]).await,
        }
    }
}

impl Blocks<'_> {
    fn input(&self) -> &[u8] {
        match self {
            Self::Apart(input, _) => input,
            Self::InPlace(buffer) => buffer,
        }
    }

    /// Where the result goes for the share that begins at `start` of the input.
    fn output(&mut self, start: usize) -> &mut [u8] {
        match self {
            Self::Apart(_, output) => output,
            Self::InPlace(buffer) => &mut buffer[start..],
        }
    }

    /// For two ranks: the output with this rank's share of the input in it, and the other share.
    fn halves(&mut self, shares: Shares, rank: usize) -> (&mut [u8], &[u8]) {
        let (ours, theirs) = (shares.range(rank), shares.range(1 - rank));
        match self {
            Self::Apart(input, output) => {
                spmd_kernels::copy(output, &input[ours]);
                (output, &input[theirs])
            }
            Self::InPlace(buffer) => {
                let [ours, theirs] = buffer.get_disjoint_mut([ours, theirs]).expect("two shares");
                (ours, theirs)
            }
        }
    }
}
