//! Broadcast.
//!
//! A short buffer goes down a binomial tree, in `⌈log2(size)⌉` steps. A long one is cut into
//! segments, and each rank passes one on while it receives the next. They go along a chain, in
//! which no rank sends the buffer more than once. Where there are too few segments to fill the
//! chain, they go down a binary tree instead.

use arrayvec::ArrayVec;

use super::Round;
use crate::Result;
use crate::wire::SEGMENT;

/// The binomial tree, numbered from its root. A rank's subtree is the ranks from it up to the next
/// multiple of its lowest set bit.
pub(super) struct Binomial {
    root: usize,
    size: usize,
    /// This rank, counted from the root.
    pub(super) place: usize,
}

impl Binomial {
    pub(super) fn new(round: &Round<'_, '_>, root: usize) -> Self {
        Self { root, size: round.size, place: round.behind(root) }
    }

    pub(super) fn rank_at(&self, place: usize) -> usize {
        (place + self.root) % self.size
    }

    pub(super) fn parent(&self) -> Option<usize> {
        (self.place > 0).then(|| self.rank_at(self.place & (self.place - 1)))
    }

    /// The places of the children, nearest first.
    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let place = self.place;
        let levels = self.span(place).next_power_of_two().ilog2();
        (0..levels).map(move |level| place + (1 << level))
    }

    /// How many ranks the subtree at that place has.
    pub(super) fn span(&self, place: usize) -> usize {
        if place == 0 { self.size } else { (self.size - place).min(1 << place.trailing_zeros()) }
    }
}

impl Round<'_, '_> {
    pub(crate) fn broadcast(&mut self, root: usize, buffer: &mut [u8]) -> Result<()> {
        let tree = Binomial::new(self, root);
        if buffer.len() > SEGMENT && self.size > 2 {
            return self.broadcast_in_segments(&tree, buffer);
        }
        if let Some(parent) = tree.parent() {
            self.recv(self.copy_from(parent, buffer))?;
        }
        let mut sends = ArrayVec::<_, { crate::wire::MAX_RANKS.ilog2() as usize }>::new();
        sends.extend(tree.children().rev().map(|child| self.to(tree.rank_at(child), buffer)));
        self.call.exchange(&mut sends, &mut [])
    }

    /// For a length that only the root knows. The others' vectors grow as the bytes come.
    #[cfg(feature = "serde")]
    pub(crate) fn broadcast_vec(&mut self, root: usize, bytes: &mut Vec<u8>) -> Result<()> {
        const STEP: u64 = 16 * SEGMENT as u64;
        let mut len = bytes.len() as u64;
        self.check_part(root, len)?;
        self.broadcast(root, bytemuck::bytes_of_mut(&mut len))?;
        self.check_part(root, len)?;
        for start in (0..len).step_by(STEP as usize) {
            let end = len.min(start + STEP) as usize;
            bytes.resize(end.max(bytes.len()), 0);
            self.broadcast(root, &mut bytes[start as usize..end])?;
        }
        Ok(())
    }

    fn broadcast_in_segments(&mut self, tree: &Binomial, buffer: &mut [u8]) -> Result<()> {
        // The chain takes `size + segments` steps, and the binary tree twice `segments`.
        let fan_out = if buffer.len().div_ceil(SEGMENT) >= self.size { 1 } else { 2 };
        let parent = tree.place.checked_sub(1).map(|place| tree.rank_at(place / fan_out));
        let children = tree.place * fan_out + 1..self.size.min((tree.place + 1) * fan_out + 1);
        let mut previous: Option<&[u8]> = None;
        for mut segment in buffer.chunks_mut(SEGMENT).map(Some).chain([None]) {
            let mut sends = ArrayVec::<_, 2>::new();
            if let Some(previous) = previous {
                sends.extend(children.clone().map(|child| self.to(tree.rank_at(child), previous)));
            }
            let mut recv =
                parent.zip(segment.as_deref_mut()).map(|(rank, place)| self.copy_from(rank, place));
            self.call.exchange(&mut sends, recv.as_mut_slice())?;
            previous = segment.map(|segment| &*segment);
        }
        Ok(())
    }
}
