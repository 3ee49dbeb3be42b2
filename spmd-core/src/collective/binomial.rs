//! The binomial tree, numbered from its root. A rank's subtree is the ranks from it up to the next
//! multiple of its lowest set bit.

use super::context::Ranks;

pub(super) struct Binomial {
    root: usize,
    size: usize,
    place: usize,
}

impl Binomial {
    #[inline]
    pub(super) fn new(ranks: &Ranks<'_>, root: usize) -> Self {
        Self { root, size: ranks.size, place: ranks.behind(root) }
    }

    /// This rank, counted from the root.
    pub(super) fn place(&self) -> usize {
        self.place
    }

    #[inline]
    pub(super) fn rank_at(&self, place: usize) -> usize {
        let rank = place + self.root;
        if rank < self.size { rank } else { rank - self.size }
    }

    #[inline]
    pub(super) fn parent(&self) -> Option<usize> {
        (self.place > 0).then(|| self.rank_at(self.place & (self.place - 1)))
    }

    /// The places of the children, nearest first.
    #[inline]
    pub(super) fn children(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let place = self.place;
        let levels = self.span(place).next_power_of_two().ilog2();
        (0..levels).map(move |level| place + (1 << level))
    }

    /// How many ranks the subtree at that place has.
    #[inline]
    pub(super) fn span(&self, place: usize) -> usize {
        if place == 0 { self.size } else { (self.size - place).min(1 << place.trailing_zeros()) }
    }
}
