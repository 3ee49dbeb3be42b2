//! All-to-all. Every rank sends to every other directly, unless the parts are short and the ranks
//! many. Then they go by Bruck's algorithm: a part that has `d` places to go moves `2^k` of them in
//! step `k` if `d` has that bit, together with all others that do.

use bytemuck::Pod;

use super::bundle::{Bundle, elements, unpack};
use super::context::{Context, Scratch};
use super::parts::{Parts, Slot};
use super::shares::Shares;
use crate::error::Result;
use crate::proto::Length;

/// The longest part for which being forwarded `log2(size) / 2` times beats a message of its own.
const SHORT: usize = 256;
/// Up to this many ranks, Bruck's algorithm saves no more than one message.
const FEW: usize = 4;

impl Context<'_> {
    pub(crate) async fn all_to_all_blocks(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        scratch: &mut Scratch,
    ) {
        let (size, block) = (self.size, input.len() / self.size);
        let blocks = Shares::blocks(block, size);
        let place = |rank: usize| blocks.range(rank);
        if block > SHORT || size <= FEW {
            let own = &input[place(self.rank)];
            return self
                .collect_shares(blocks, output, own, |rank| Some(&input[place(rank)]))
                .await;
        }
        // Whatever has `d` places to go waits where the block from `d` ranks back will end up.
        for d in 0..size {
            spmd_kernels::copy(&mut output[place(self.behind(d))], &input[place(self.ahead(d))]);
        }
        for step in self.doublings() {
            let moving = || (0..size).filter(move |d| d & step != 0);
            let len = moving().count() * block;
            let (ours, theirs) = scratch.bytes(2 * len).split_at_mut(len);
            for (index, d) in moving().enumerate() {
                spmd_kernels::copy(&mut ours[place(index)], &output[place(self.behind(d))]);
            }
            self.step(
                &[self.to(self.ahead(step), ours)],
                &mut [self.copy_from(self.behind(step), theirs)],
            )
            .await;
            for (index, d) in moving().enumerate() {
                spmd_kernels::copy(&mut output[place(self.behind(d))], &theirs[place(index)]);
            }
        }
    }

    /// Returns the parts that have not gone into `flat`.
    pub(crate) async fn all_to_all<E: Pod>(
        &mut self,
        parts: &[&[u8]],
        flat: Option<&mut Parts<E>>,
    ) -> Result<Vec<Vec<E>>> {
        let (own, size) = (self.rank, self.size);
        self.check_parts(parts.len())?;
        parts.iter().try_for_each(|part| self.check_part(own, part.len() as u64))?;
        // A flat buffer needs all lengths before the first part can go into its place.
        if size <= FEW && flat.is_none() {
            let mut received = vec![Vec::new(); size];
            let (ours, others) = self.split(&mut received);
            *ours = elements(self, parts[own])?;
            self.with_all(
                |rank| Some(parts[rank]),
                others,
                |ranks, rank, vector| Some(ranks.append_from(rank, vector, ranks.any_part())),
            )
            .await;
            return Ok(received);
        }
        let bundle = self.route_bundles(parts, size_of::<E>()).await?;
        let part_of = |rank: usize| bundle.part((own + size - rank) % size);
        let mut slots = unpack(self, parts[own], part_of, flat)?;
        let long = |rank: usize| Some(parts[rank]).filter(|part| bundle.is_long(part));
        let (_, others) = self.split(&mut slots);
        self.with_all(long, others, |ranks, rank, slot| {
            Some(ranks.append_from(rank, slot, Length::Exactly(part_of(rank).long()?)))
        })
        .await;
        Ok(Slot::into_vectors(slots))
    }

    /// Entry `d` starts as the part for `d` ranks ahead, and ends as that from `d` ranks back.
    async fn route_bundles(&mut self, parts: &[&[u8]], unit: usize) -> Result<Bundle> {
        let mut bundle = Bundle::new(SHORT);
        for d in 0..self.size {
            bundle.push(parts[self.ahead(d)]);
        }
        for step in self.doublings() {
            let (mut ours, mut count) = (Bundle::new(SHORT), 0);
            for d in (0..self.size).filter(|d| d & step != 0) {
                ours.push_entry(&bundle, d);
                count += 1;
            }
            let send = [self.to(self.ahead(step), ours.all())];
            let theirs =
                self.swap_bundles(&send, (self.behind(step), count), (unit, SHORT)).await?;
            let (mut next, mut arrived) = (Bundle::new(SHORT), 0);
            for d in 0..self.size {
                if d & step == 0 {
                    next.push_entry(&bundle, d);
                } else {
                    next.push_entry(&theirs, arrived);
                    arrived += 1;
                }
            }
            bundle = next;
        }
        Ok(bundle)
    }
}
