//! All-to-all. Every rank sends to every other directly, unless the parts are short and the ranks
//! many. Then they go by Bruck's algorithm: a part that has `d` places to go moves `2^k` of them in
//! step `k` if `d` has that bit, together with all others that do.

use bytemuck::Pod;

use super::bundle::{Bundle, elements};
use super::columns::Columns;
use super::{Round, Scratch};
use crate::Result;
use crate::engine::{Incoming, Sink};

/// The longest part for which being forwarded `log2(size) / 2` times beats a message of its own.
const SHORT: usize = 256;
/// Up to this many ranks, Bruck's algorithm saves no more than one message.
const FEW: usize = 4;

impl Round<'_, '_> {
    pub(crate) fn all_to_all_blocks(
        &mut self,
        input: &[u8],
        output: &mut [u8],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (size, block) = (self.size, input.len() / self.size);
        let place = |rank: usize| rank * block..(rank + 1) * block;
        if block > SHORT || size <= FEW {
            let blocks = Columns::of(output.len(), 1, size);
            return self.collect_columns(&blocks, output, &input[place(self.rank)], |rank| {
                Some(&input[place(rank)])
            });
        }
        // Whatever has `d` places to go waits where the block from `d` ranks back will end up.
        for d in 0..size {
            output[place(self.behind(d))].copy_from_slice(&input[place(self.ahead(d))]);
        }
        for step in self.doublings() {
            let moving = (0..size).filter(|d| d & step != 0);
            let len = moving.clone().count() * block;
            let (ours, theirs) = scratch.bytes(2 * len).split_at_mut(len);
            for (index, d) in moving.clone().enumerate() {
                ours[place(index)].copy_from_slice(&output[place(self.behind(d))]);
            }
            self.swap(
                Some(self.to(self.ahead(step), ours)),
                Some(self.copy_from(self.behind(step), theirs)),
            )?;
            for (index, d) in moving.enumerate() {
                output[place(self.behind(d))].copy_from_slice(&theirs[place(index)]);
            }
        }
        Ok(())
    }

    pub(crate) fn all_to_all<E: Pod>(&mut self, parts: &[&[u8]]) -> Result<Vec<Vec<E>>> {
        let (own, size, limit) = (self.rank, self.size, self.call.max_message());
        parts.iter().try_for_each(|part| self.check_part(own, part.len() as u64))?;
        let mut received = vec![Vec::new(); size];
        if size <= FEW {
            self.with_all(
                |rank| Some(parts[rank]),
                self.others(&mut received),
                |round, rank, vector| {
                    Some(Incoming::at_most(round.member(rank), Sink::Append(vector), limit))
                },
            )?;
        } else {
            let bundle = self.route_bundles::<E>(parts)?;
            let part_of = |rank: usize| bundle.part((own + size - rank) % size);
            for (rank, vector) in received.iter_mut().enumerate() {
                *vector = self.unpack(rank, part_of(rank))?;
            }
            let long = |rank: usize| Some(parts[rank]).filter(|part| bundle.is_long(part));
            self.with_all(long, self.others(&mut received), |round, rank, vector| {
                Some(round.append_from(rank, vector, part_of(rank).long()?))
            })?;
        }
        received[own] = elements(parts[own]);
        Ok(received)
    }

    /// Entry `d` starts as the part for `d` ranks ahead, and ends as that from `d` ranks back.
    fn route_bundles<E: Pod>(&mut self, parts: &[&[u8]]) -> Result<Bundle> {
        let mut bundle = Bundle::new(SHORT);
        (0..self.size).for_each(|d| bundle.push(parts[self.ahead(d)]));
        for step in self.doublings() {
            let moving = (0..self.size).filter(|d| d & step != 0);
            let mut ours = Bundle::new(SHORT);
            moving.clone().for_each(|d| ours.push_entry(&bundle, d));
            let send = self.to(self.ahead(step), ours.all());
            let theirs =
                self.swap_bundles::<E>(Some(send), self.behind(step), moving.count(), SHORT)?;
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
