//! One rank's block of an array, with its ghost cells.

use std::fmt;

use bytemuck::Pod;
use ndarray::{Array, ArrayView, ArrayViewMut, AxisDescription, Dim, Dimension, Slice};
use parking_lot::Mutex;
use spmd_core::op::Op;
use spmd_core::{ErrorKind, Result};

use crate::grid::{Call, Grid};
use crate::plan::Started;
use crate::tiling::{Region, Tiling, add, checked_len, indices, offset};

/// This rank's block of an array on a [`Grid`], with ghost cells on every side.
///
/// A ghost stands for the cell of the whole array at its place, which another rank may own. The
/// ranks must make the same calls on the fields of a grid in the same order, and their fields must
/// have the same number of ghosts. Making, cloning and dropping a field are not collective.
#[doc(alias = "halo", alias = "DistArray")]
pub struct Field<E, const N: usize> {
    grid: Grid<N>,
    ghosts: usize,
    /// The padded array, in row-major order.
    cells: Vec<E>,
    /// The lock only makes the field `Sync`, which a request is not.
    exchange: Mutex<Option<Started<E>>>,
}

impl<E: Pod + Send, const N: usize> Field<E, N> {
    /// A block with that many ghosts on every side, even if it is narrower. All cells start as `fill`.
    ///
    /// # Panics
    ///
    /// If it would have more cells than can be indexed.
    #[track_caller]
    pub fn new(grid: &Grid<N>, ghosts: usize, fill: E) -> Self {
        let Some(len) = checked_len(grid.tiling(ghosts).padded_shape(grid.coords())) else {
            panic!("a block with {ghosts} ghosts has more cells than can be indexed");
        };
        Self { grid: grid.clone(), ghosts, cells: vec![fill; len], exchange: Mutex::default() }
    }

    /// As [`new`](Self::new). Each owned cell is `f` of its index in the whole array, and the ghosts are zero.
    #[track_caller]
    pub fn from_fn(grid: &Grid<N>, ghosts: usize, mut f: impl FnMut([usize; N]) -> E) -> Self {
        let (mut field, block) = (Self::new(grid, ghosts, E::zeroed()), grid.block());
        let (padded, start) = (field.padded_shape(), block.each_ref().map(|range| range.start));
        for index in indices(block.map(|range| range.len())) {
            field.cells[offset(padded, add(index, [ghosts; N]))] = f(add(start, index));
        }
        field
    }

    /// Collective. Fills every ghost from its owner, in the corners too. Ghosts beyond an edge that
    /// is not periodic stay as they are.
    #[doc(alias = "DMGlobalToLocal", alias = "update_halo")]
    #[track_caller]
    pub fn exchange(&mut self) -> Result<()> {
        self.check_idle("Field::exchange")?;
        let world = self.grid.space().world();
        self.grid.exchange_plan(self.ghosts).copy_within(&world, &mut self.cells)
    }

    /// Collective. The first half of an [`exchange`](Self::exchange), which then moves while the
    /// program computes. It copies the values that it sends, so the field can be used and changed
    /// meanwhile. Several fields may be under way at once.
    ///
    /// ```
    /// # use spmd::array::{Field, Grid, Layout};
    /// # spmd::mem::launch(2, |world| {
    /// let grid = Grid::new(world, Layout::new([4]).periodic([true]))?;
    /// let mut u = Field::new(&grid, 1, 0);
    /// u.owned_mut().fill(1);
    /// u.start_exchange()?;
    /// u.owned_mut().fill(2);
    /// u.finish_exchange()?;
    /// assert_eq!(u.padded().to_vec(), [1, 2, 2, 1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start_exchange(&mut self) -> Result<()> {
        self.check_idle("Field::start_exchange")?;
        let (world, plan) =
            (self.grid.space().sound_world()?, self.grid.exchange_plan(self.ghosts));
        *self.exchange.get_mut() = Some(plan.start(&world, &self.cells));
        Ok(())
    }

    /// Waits for the values that [`start_exchange`](Self::start_exchange) saw, and puts them in the ghosts.
    #[track_caller]
    pub fn finish_exchange(&mut self) -> Result<()> {
        match self.exchange.get_mut().take() {
            Some(started) => started.finish(&mut self.cells),
            None => {
                let problem = "this field has no exchange under way; call start_exchange first";
                Err(self.grid.space().invalid("Field::finish_exchange", problem))
            }
        }
    }

    /// Collective. The reverse of an exchange: each owned cell becomes `op` of itself and each ghost
    /// that stands for it, by the ghost's rank and then in row-major order. The ghosts stay as they are.
    ///
    /// ```
    /// # use spmd::array::{Field, Grid, Layout};
    /// # spmd::mem::launch(2, |world| {
    /// let grid = Grid::new(world, Layout::new([6]).periodic([true]))?;
    /// let mut charge = Field::new(&grid, 1, 1.0);
    /// charge.fold_ghosts(spmd::op::Sum)?;
    /// assert_eq!(charge.owned().to_vec(), [2.0, 1.0, 2.0]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "DMLocalToGlobal")]
    #[track_caller]
    pub fn fold_ghosts(&mut self, op: impl Op<E>) -> Result<()> {
        let world = self.grid.space().world();
        self.grid.exchange_plan(self.ghosts).fold(&world, None, &mut self.cells, op)
    }

    /// Collective. Gives each owned cell the value that it has in `source`, whose grid may be cut in
    /// another way. That grid must have the same shape and the same ranks. The ghosts stay as they are.
    ///
    /// ```
    /// # use spmd::array::{Field, Grid, Layout};
    /// # spmd::mem::launch(3, |world| {
    /// let rows = Grid::new(world, Layout::new([3, 3]).ranks([0, 1]))?;
    /// let columns = Grid::new(world, Layout::new([3, 3]).ranks([1, 0]))?;
    /// let mut column = Field::new(&columns, 0, 0);
    /// column.copy_from(&Field::from_fn(&rows, 0, |[i, j]| 10 * i + j))?;
    /// assert_eq!(column.owned()[[2, 0]], 20 + world.rank());
    /// # Ok(()) }).unwrap();
    /// ```
    #[doc(alias = "transpose", alias = "redistribute", alias = "MPI_Alltoallw")]
    #[track_caller]
    pub fn copy_from(&mut self, source: &Self) -> Result<()> {
        const CALL: &str = "Field::copy_from";
        let (space, theirs) = (self.grid.space(), source.grid.space().group());
        let (shape, source_shape) = (self.grid.shape(), source.grid.shape());
        if shape != source_shape {
            let problem = format!("the shape is {shape:?}, and the source's is {source_shape:?}");
            return Err(space.invalid(CALL, problem));
        }
        if space.group().members() != theirs.members() {
            return Err(
                space.invalid(CALL, "the source's grid has other ranks; make both on one handle")
            );
        }
        // This refuses a group of another world.
        space.world().subworld(theirs)?;

        let cut = source
            .grid
            .ranks()
            .iter()
            .fold(0_usize, |cut, &ranks| cut.wrapping_mul(101).wrapping_add(ranks));
        let target = (self.tiling(), &mut self.cells[..]);
        self.grid.copy(Call::Copy.tag(cut), (source.tiling(), &source.cells), target)
    }

    /// The grid that it lies on.
    pub fn grid(&self) -> &Grid<N> {
        &self.grid
    }

    pub(crate) fn tiling(&self) -> Tiling<N> {
        self.grid.tiling(self.ghosts)
    }

    pub(crate) fn cells(&self) -> &[E] {
        &self.cells
    }

    pub(crate) fn cells_mut(&mut self) -> &mut [E] {
        &mut self.cells
    }

    fn padded_shape(&self) -> [usize; N] {
        self.tiling().padded_shape(self.grid.coords())
    }

    #[track_caller]
    fn check_idle(&mut self, call: &str) -> Result<()> {
        if self.exchange.get_mut().is_some() {
            let problem = "this field has an exchange under way; call finish_exchange first";
            return Err(self.grid.space().invalid(call, problem));
        }
        Ok(())
    }
}

/// ndarray has the bound for every `N` up to 6. Code that is generic over `N` must repeat it.
impl<E: Pod + Send, const N: usize> Field<E, N>
where
    Dim<[usize; N]>: Dimension,
{
    /// The block without its ghosts. Its indices start at zero, where the whole array's are
    /// those of [`Grid::block`].
    pub fn owned(&self) -> ArrayView<'_, E, Dim<[usize; N]>> {
        let mut view = self.padded();
        view.slice_each_axis_inplace(without(self.ghosts));
        view
    }

    /// As [`owned`](Self::owned), for writing.
    pub fn owned_mut(&mut self) -> ArrayViewMut<'_, E, Dim<[usize; N]>> {
        let (inside, mut view) = (without(self.ghosts), self.padded_mut());
        view.slice_each_axis_inplace(inside);
        view
    }

    /// The block with its ghosts. It is contiguous and row-major, so `as_slice` works.
    pub fn padded(&self) -> ArrayView<'_, E, Dim<[usize; N]>> {
        ArrayView::from_shape(dim(self.padded_shape()), &self.cells).expect(FITS)
    }

    /// As [`padded`](Self::padded), for writing.
    pub fn padded_mut(&mut self) -> ArrayViewMut<'_, E, Dim<[usize; N]>> {
        ArrayViewMut::from_shape(dim(self.padded_shape()), &mut self.cells).expect(FITS)
    }

    /// Collective. The whole array on `root`, and `None` on the other ranks.
    #[track_caller]
    pub fn gather(&self, root: usize) -> Result<Option<Array<E, Dim<[usize; N]>>>> {
        const CALL: &str = "Field::gather";
        let (space, whole) = (self.grid.space(), Region::whole(self.grid.shape()));
        let (is_root, last) = (space.group().rank() == root, space.group().size() - 1);
        if root > last {
            let problem = format!("root {root} is out of range: the ranks are 0 to {last}");
            return Err(space.invalid(CALL, problem));
        }
        let Ok(mut cells) = bytemuck::try_zeroed_vec(if is_root { whole.len() } else { 0 }) else {
            let problem = format!("it has no memory for an array of {:?}; use save", whole.shape);
            return Err(space.fail(ErrorKind::Io, CALL, problem));
        };
        let target = (Tiling::on_rank(root, whole), &mut cells[..]);
        self.grid.copy(Call::Gather.tag(root), (self.tiling(), &self.cells), target)?;
        Ok(is_root.then(|| Array::from_shape_vec(dim(whole.shape), cells).expect(FITS)))
    }
}

/// The clone has no exchange under way.
impl<E: Clone, const N: usize> Clone for Field<E, N> {
    fn clone(&self) -> Self {
        let (grid, cells) = (self.grid.clone(), self.cells.clone());
        Self { grid, ghosts: self.ghosts, cells, exchange: Mutex::default() }
    }
}

impl<E, const N: usize> fmt::Debug for Field<E, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Field");
        fields.field("grid", &self.grid).field("ghosts", &self.ghosts).finish_non_exhaustive()
    }
}

const FITS: &str = "the cells were counted from this shape";

fn dim<const N: usize>(shape: [usize; N]) -> Dim<[usize; N]>
where
    Dim<[usize; N]>: Dimension,
{
    let mut dim = Dim::<[usize; N]>::zeros(N);
    for (axis, len) in shape.into_iter().enumerate() {
        dim[axis] = len;
    }
    dim
}

fn without(ghosts: usize) -> impl Fn(AxisDescription) -> Slice {
    move |axis| Slice::from(ghosts..axis.len - ghosts)
}
