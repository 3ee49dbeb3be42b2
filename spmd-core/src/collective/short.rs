//! The all-reduce of a buffer so short that only the number of steps counts.
//!
//! Neighbours that share windows form a subtree of the reduction tree. Each reads the others' parts
//! in place and combines them all, which takes one step. Recursive doubling does any levels above.

use std::ops::Range;

use super::context::{Context, Scratch};
use crate::placement::Placement;
use crate::window::{LONGEST_PART, Meeting, Word};
use crate::work::{Gate, suspend};

/// The most bytes that a rank reads in one meeting. Beyond that, sharing the work pays.
const TABLE: usize = 8 << 10;

/// The table in which a meeting collects the parts, each in a row of whole words.
pub(crate) struct Rows {
    ranks: Range<usize>,
    len: usize,
    width: usize,
}

impl Rows {
    /// `None` if this rank has no neighbours to meet, or the buffer is too long for that.
    #[inline(always)]
    pub(crate) fn of(placement: &Placement, len: usize) -> Option<Self> {
        let (ranks, width) = (placement.neighbours(), len.next_multiple_of(size_of::<Word>()));
        let fits = ranks.len() > 1 && len <= LONGEST_PART && len * ranks.len() <= TABLE;
        fits.then_some(Self { ranks, len, width })
    }

    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        self.ranks.len()
    }

    /// With that rank's `part` in its row.
    #[inline(always)]
    pub(crate) fn table<'s>(
        &self,
        rank: usize,
        part: &[u8],
        memory: &'s mut Scratch,
    ) -> &'s mut [u8] {
        let table = memory.bytes(self.width * self.count());
        if self.len > 0 {
            table[(rank - self.ranks.start) * self.width..][..self.len].copy_from_slice(part);
        }
        table
    }

    #[inline(always)]
    pub(crate) fn meeting<'t>(&self, table: &'t mut [u8]) -> Meeting<'t> {
        Meeting::new(self.ranks.clone(), table.as_chunks_mut().0, self.width / size_of::<Word>())
    }

    #[inline(always)]
    pub(crate) fn fold(&self, context: &mut Context<'_>, table: &mut [u8], result: &mut [u8]) {
        let Self { len, width, .. } = *self;
        if len > 0 {
            context.fold_rows(self.count(), table, |row| Some(row * width..row * width + len));
            result.copy_from_slice(&table[..len]);
        }
    }
}

impl Context<'_> {
    #[inline]
    pub(super) async fn all_reduce_short(&mut self, buffer: &mut [u8], scratch: &mut Scratch) {
        let (group, len) = (self.group(), buffer.len());
        let placement = loop {
            match group.placement().get() {
                Some(placement) => break placement,
                None => suspend(|step| step.gate(Gate::Places)).await,
            }
        };
        let rows = Rows::of(placement, len);
        let all_meet = rows.as_ref().is_some_and(|rows| rows.count() == self.size);
        if placement.is_crowded() && self.fits_hub(len) && !all_meet {
            return self.through_hub(buffer, scratch).await;
        }
        let mut subtree = 1;
        if let Some(rows) = &rows {
            let table = rows.table(self.rank, buffer, scratch);
            let lent = &mut *table;
            suspend(move |step| step.meet(rows.meeting(lent))).await;
            rows.fold(self, table, buffer);
            subtree = placement.subtree();
        }
        if subtree < self.size {
            self.recursive_doubling(subtree, buffer, scratch.bytes(len)).await;
        }
    }
}
