//! What a grid is to look like, and the choice of its cut.

use crate::tiling::checked_len;

/// The shape of a whole array, and how it is to be divided among ranks. `N` is its number of axes.
///
/// ```
/// use spmd::array::{Grid, Layout};
///
/// # spmd::mem::launch(6, |world| {
/// // Pencils: every rank has whole lines along the last axis.
/// let grid = Grid::new(world, Layout::new([90, 60, 60]).ranks([0, 0, 1]))?;
/// assert_eq!(grid.ranks(), [3, 2, 1]);
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Layout<const N: usize> {
    shape: [usize; N],
    periodic: [bool; N],
    ranks: [usize; N],
}

impl<const N: usize> Layout<N> {
    /// No axis is periodic, and the ranks along each are left open.
    pub fn new(shape: [usize; N]) -> Self {
        const { assert!(N > 0, "an array needs at least one axis") };
        Self { shape, periodic: [false; N], ranks: [0; N] }
    }

    /// The axes along which the last cell is followed by the first.
    pub fn periodic(self, periodic: [bool; N]) -> Self {
        Self { periodic, ..self }
    }

    /// The ranks along each axis. Where that is 0, it is chosen so that the blocks have the least
    /// surface. Of equal cuts, the one with more ranks along the earlier axes is taken.
    #[doc(alias = "MPI_Dims_create")]
    pub fn ranks(self, ranks: [usize; N]) -> Self {
        Self { ranks, ..self }
    }

    pub(crate) fn shape(&self) -> [usize; N] {
        self.shape
    }

    pub(crate) fn periodic_axes(&self) -> [bool; N] {
        self.periodic
    }

    /// The ranks along each axis in a world of that size, or what stands in the way.
    pub(crate) fn cut(&self, size: usize) -> Result<[usize; N], String> {
        let Self { shape, ranks, .. } = *self;
        if checked_len(shape).is_none() {
            return Err(format!("the shape {shape:?} has more cells than can be indexed"));
        }
        let mut cuts = vec![([1; N], size)];
        for (axis, wanted) in ranks.into_iter().enumerate() {
            let extend = |(cut, left): ([usize; N], usize)| {
                let counts = (1..=left).rev().filter(move |&count| left.is_multiple_of(count));
                counts.filter(move |&count| wanted == 0 || wanted == count).map(move |count| {
                    let mut cut = cut;
                    cut[axis] = count;
                    (cut, left / count)
                })
            };
            cuts = cuts.into_iter().flat_map(extend).collect();
        }
        let face =
            |axis| (0..N).filter(|&it| it != axis).map(|it| shape[it] as u128).product::<u128>();
        let surface =
            |cut: &[usize; N]| (0..N).map(|axis| cut[axis] as u128 * face(axis)).sum::<u128>();
        let whole = cuts.into_iter().filter(|&(_, left)| left == 1).map(|(cut, _)| cut);
        whole.min_by_key(surface).ok_or_else(|| {
            format!(
                "{size} ranks cannot be arranged as {ranks:?}; the ranks along the axes must \
                 multiply to the size, and 0 leaves an axis open"
            )
        })
    }
}
