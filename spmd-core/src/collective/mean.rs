//! The mean over all ranks: the sum by the reduction tree, divided by the size.
//!
//! Half-precision numbers are summed in `f32`. A long buffer of them goes by the direct
//! reduce-scatter, in which no partial sum travels, so it moves no more bytes than an all-reduce. A
//! short one, or one that gains by being folded within each host first, is widened and all-reduced.

use std::ops::Div;

use bytemuck::{Pod, cast_slice_mut};

use super::context::{Context, Scratch};
#[cfg(feature = "half")]
use super::shares::Shares;

/// A buffer is reduced at least this much at a time, and divided while that is still in the cache.
const CHUNK: usize = 1 << 20;
/// The elements of each rank that are widened and summed at a time, within the fastest cache.
#[cfg(feature = "half")]
const TILE: usize = 512;

/// The kind of number in a buffer. The call's operator is the sum of `f64` for `F64`, and else of `f32`.
#[derive(Clone, Copy, Debug)]
#[allow(unreachable_pub, reason = "a sealed trait names it")]
pub enum Precision {
    F32,
    F64,
    #[cfg(feature = "half")]
    Half(spmd_kernels::half::Format),
}

impl Context<'_> {
    /// `buffer` is aligned for its numbers.
    pub(crate) async fn all_reduce_mean(
        &mut self,
        precision: Precision,
        buffer: &mut [u8],
        scratch: &mut Scratch,
    ) {
        let (size, width) = (self.size, self.share_width() * self.size);
        // Ranks meet even if the buffer is empty, and so find out if they disagree.
        if buffer.is_empty() {
            return self.all_reduce(buffer, scratch).await;
        }
        #[cfg(feature = "half")]
        if let Precision::Half(format) = precision {
            return self.mean_of_halves(format, buffer, scratch).await;
        }
        for chunk in buffer.chunks_mut(width.max(CHUNK)) {
            self.all_reduce(chunk, scratch).await;
            match precision {
                Precision::F64 => divide(cast_slice_mut(chunk), size as f64),
                _ => divide(cast_slice_mut(chunk), size as f32),
            }
        }
    }
}

#[cfg(feature = "half")]
impl Context<'_> {
    async fn mean_of_halves(
        &mut self,
        format: spmd_kernels::half::Format,
        buffer: &mut [u8],
        scratch: &mut Scratch,
    ) {
        const UNIT: usize = size_of::<u16>();
        let size = self.size;
        if self.is_short(2 * buffer.len()) || self.hosts().await.is_some() {
            let mut wide = vec![0.0; buffer.len().min(CHUNK) / UNIT];
            for chunk in buffer.chunks_mut(CHUNK) {
                let wide = &mut wide[..chunk.len() / UNIT];
                format.widen(chunk, wide);
                self.all_reduce(cast_slice_mut(wide), scratch).await;
                divide(wide, size as f32);
                format.narrow(wide, chunk);
            }
            return;
        }
        let mut tiles = vec![0.0; TILE * size];
        for chunk in buffer.chunks_mut(self.share_width() * size) {
            let shares = Shares::of(chunk.len(), UNIT, size);
            let table = self.transpose(|rank| &chunk[shares.range(rank)], scratch).await;
            let width = table.len() / size;
            for start in (0..width).step_by(TILE * UNIT) {
                let len = TILE.min((width - start) / UNIT);
                for (row, tile) in table.chunks(width).zip(tiles.chunks_mut(len)) {
                    format.widen(&row[start..][..len * UNIT], tile);
                }
                let bytes = len * size_of::<f32>();
                let row = |rank| Some(rank * bytes..(rank + 1) * bytes);
                self.fold_rows(self.size, cast_slice_mut(&mut tiles), row);
                divide(&mut tiles[..len], size as f32);
                format.narrow(&tiles[..len], &mut table[start..][..len * UNIT]);
            }
            let means = &table[..width];
            self.collect_shares(shares, chunk, means, |_| Some(means)).await;
        }
    }
}

fn divide<E: Pod + Div<Output = E>>(sums: &mut [E], size: E) {
    for sum in sums {
        *sum = *sum / size;
    }
}
