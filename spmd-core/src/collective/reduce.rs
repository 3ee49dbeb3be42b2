//! Reduce and reduce-scatter.
//!
//! A short reduce climbs the reduction tree itself. Each subtree's result is held by the root if it
//! is in that subtree, and otherwise by its first rank, so nothing takes a detour. A short
//! reduce-scatter is an all-reduce. Long ones go by `columns`.

use super::columns::Columns;
use super::{Round, Scratch};
use crate::Result;
use crate::engine::Combine;

impl Round<'_, '_> {
    pub(crate) fn reduce(
        &mut self,
        root: usize,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        scratch: &mut Scratch,
    ) -> Result<()> {
        // Two ranks' tree is a single message, at any length.
        if self.is_short(buffer.len()) || self.size <= 2 {
            return self.climb(root, buffer, op, scratch);
        }
        for chunk in buffer.chunks_mut(self.chunk_for_columns(op.unit())) {
            let columns = Columns::of(chunk.len(), op.unit(), self.size);
            let result = self.reduce_column(|rank| &chunk[columns.range(rank)], op, scratch)?;
            if self.rank == root {
                self.collect_columns(&columns, chunk, result, |_| None)?;
            } else {
                self.send(self.to(root, result))?;
            }
        }
        Ok(())
    }

    pub(crate) fn reduce_scatter(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        op: &mut dyn Combine,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let block = output.len();
        if self.is_short(input.len()) {
            let (all, spare) = scratch.bytes(2 * input.len()).split_at_mut(input.len());
            all.copy_from_slice(input);
            self.hypercube(all, op, spare)?;
            output.copy_from_slice(&all[self.rank * block..][..block]);
            return Ok(());
        }
        let width = self.column_width(op.unit());
        for (index, piece) in output.chunks_mut(width).enumerate() {
            let len = piece.len();
            let column = |rank: usize| &input[rank * block + index * width..][..len];
            piece.copy_from_slice(self.reduce_column(column, op, scratch)?);
        }
        Ok(())
    }

    fn climb(
        &mut self,
        root: usize,
        buffer: &mut [u8],
        op: &mut dyn Combine,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let holder = |first: usize, len: usize| {
            if (first..first + len).contains(&root) { root } else { first }
        };
        // Only the root may change its buffer. Another rank copies it once it has to combine.
        let mut scratch = Some(scratch).filter(|_| self.rank != root);
        let mut partial = buffer;
        for half in self.doublings() {
            let other_half = (self.rank ^ half) & !(half - 1);
            if other_half >= self.size {
                continue;
            }
            let partner = holder(other_half, half);
            if holder(self.rank & !(2 * half - 1), 2 * half) == partner {
                return self.send(self.to(partner, partial));
            }
            if let Some(scratch) = scratch.take() {
                let copy = scratch.bytes(partial.len());
                copy.copy_from_slice(partial);
                partial = copy;
            }
            self.recv(self.fold_from(partner, partial, op))?;
        }
        Ok(())
    }
}
