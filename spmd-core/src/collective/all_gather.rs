//! All-gather, by Bruck's algorithm: a rank that has the parts of the next `d` ranks sends them `d`
//! ranks back, and gets as many from `d` ahead. After `⌈log2(size)⌉` steps it has them all, and has
//! received each once.
//!
//! That suits equal blocks of any length. But the owner of a part that is much longer than the rest
//! would send it in every step, so long parts of unequal length go round a ring, in pieces.

use bytemuck::Pod;

use super::bundle::{Bundle, SHORT_PART, unpack};
use super::context::Context;
use super::parts::{Parts, Slot};
use super::shares::Shares;
use crate::error::Result;
use crate::proto::Length;
use crate::wire::WINDOW;

/// Below this, a block is not worth a message of its own to every host.
const WORTH_A_MESSAGE: usize = 1 << 10;

impl Context<'_> {
    /// This rank's share is in its place already.
    pub(crate) async fn all_gather_shares(&mut self, shares: Shares, buffer: &mut [u8]) {
        let (rank, size) = (self.rank, self.size);
        if shares.range(0).len() >= WORTH_A_MESSAGE
            && let Some(hosts) = self.hosts().await
        {
            let mut slots =
                Vec::from_iter(shares.cut(buffer, 0..size).map(|room| Slot::<u8>::Place(room, 0)));
            if let Slot::Place(room, filled) = &mut slots[rank] {
                *filled = room.len();
            }
            return self
                .all_gather_by_host(hosts, &mut slots, |rank| Some(shares.range(rank).len() as u64))
                .await;
        }
        for distance in self.doublings() {
            let (dest, source) = (self.behind(distance), self.ahead(distance));
            // A run of shares that passes the end of the buffer goes as two messages.
            let count = distance.min(size - distance);
            let runs = |first: usize| {
                [first..size.min(first + count), 0..(first + count).saturating_sub(size)]
            };
            for (ours, theirs) in runs(rank).into_iter().zip(runs(source)) {
                let bytes = [shares.span(ours.clone()), shares.span(theirs.clone())];
                let [sent, received] =
                    buffer.get_disjoint_mut(bytes).expect("we lack their shares");
                let send = (!ours.is_empty()).then(|| self.to(dest, sent));
                let mut recv = (!theirs.is_empty()).then(|| self.copy_from(source, received));
                self.step(send.as_slice(), recv.as_mut_slice()).await;
            }
        }
    }

    pub(crate) async fn all_gather_blocks(&mut self, own: &[u8], output: &mut [u8]) {
        let blocks = Shares::blocks(own.len(), self.size);
        spmd_kernels::copy(&mut output[blocks.range(self.rank)], own);
        self.all_gather_shares(blocks, output).await
    }

    /// Returns the parts that have not gone into `flat`.
    pub(crate) async fn all_gather<E: Pod>(
        &mut self,
        own: &[u8],
        flat: Option<&mut Parts<E>>,
    ) -> Result<Vec<Vec<E>>> {
        let (rank, size) = (self.rank, self.size);
        self.check_part(rank, own.len() as u64)?;
        let mut bundle = Bundle::new(SHORT_PART);
        bundle.push(own);
        for distance in self.doublings() {
            let count = distance.min(size - distance);
            let send = [self.to(self.behind(distance), bundle.entries(0..count))];
            let theirs = self
                .swap_bundles(&send, (self.ahead(distance), count), (size_of::<E>(), SHORT_PART))
                .await?;
            bundle.append(&theirs);
        }
        let part_of = |owner: usize| bundle.part((owner + size - rank) % size);
        let (mut slots, long) = (unpack(self, own, part_of, flat)?, |owner| part_of(owner).long());
        if let Some(longest) = (0..size).filter_map(long).max() {
            match self.hosts().await {
                Some(hosts) => self.all_gather_by_host(hosts, &mut slots, long).await,
                None => self.ring(&mut slots, longest, long).await,
            }
        }
        Ok(Slot::into_vectors(slots))
    }

    /// Each lap takes one more piece of every long part all the way round.
    async fn ring<E: Pod>(
        &mut self,
        slots: &mut [Slot<'_, E>],
        longest: u64,
        long: impl Fn(usize) -> Option<u64>,
    ) {
        let piece = (WINDOW as usize / 2).next_multiple_of(size_of::<E>());
        for start in (0..longest).step_by(piece) {
            let len = |rank: usize| {
                Some(long(rank)?.saturating_sub(start).min(piece as u64)).filter(|&len| len > 0)
            };
            for step in 1..self.size {
                let (passed, coming) = (self.behind(step - 1), self.behind(step));
                let [ours, theirs] =
                    slots.get_disjoint_mut([passed, coming]).expect("two different ranks");
                let send = len(passed).map(|len| {
                    self.to(self.ahead(1), &ours.bytes()[start as usize..][..len as usize])
                });
                let mut recv = len(coming)
                    .map(|len| self.append_from(self.behind(1), theirs, Length::Exactly(len)));
                self.step(send.as_slice(), recv.as_mut_slice()).await;
            }
        }
    }
}
