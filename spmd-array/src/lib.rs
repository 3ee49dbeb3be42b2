//! Arrays that are divided among the ranks of a world. Programs use this crate as `spmd::array`,
//! with the feature `array`.
//!
//! A [`Grid`] gives each rank a block of an array, and a [`Field`] holds that block as an
//! [`ndarray`] array with ghost cells around it. [`Ghosts`] does the same for meshes and sparse
//! matrices, whose values have ids.
//!
//! ```
//! use spmd::array::{Field, Grid, Layout};
//!
//! # spmd::mem::launch(4, |world| {
//! let grid = Grid::new(world, Layout::new([6, 8]).periodic([true, true]))?;
//! let mut u = Field::from_fn(&grid, 1, |[i, j]| (10 * i + j) as f64);
//! u.exchange()?;
//! if world.rank() == 0 {
//!     assert_eq!(grid.block(), [0..3, 0..4]);
//!     assert_eq!(u.padded()[[0, 0]], 57.0);
//! }
//! # Ok(()) }).unwrap();
//! ```
//!
//! Every call that returns a `Result` is collective. An error fails the world, except for one that
//! [`Field::save`] or [`Field::load`] has with its file.

#![forbid(unsafe_code)]

// Each of these imports only those after it: `npy`, `field`, `grid`, `ghosts`, `layout`, `patch`,
// `plan`, `selection`, `tiling`, `space`.

mod field;
mod ghosts;
mod grid;
mod layout;
mod npy;
mod patch;
mod plan;
mod selection;
mod space;
mod tiling;

pub use field::Field;
pub use ghosts::{Fetch, Ghosts};
pub use grid::Grid;
pub use layout::Layout;
pub use ndarray;
pub use npy::Number;

use static_assertions::assert_impl_all;

assert_impl_all!(Layout<2>: Copy, Send, Sync);
assert_impl_all!(Grid<2>: Clone, Send, Sync);
assert_impl_all!(Field<f64, 2>: Clone, Send, Sync);
assert_impl_all!(Ghosts: Clone, Send, Sync);
assert_impl_all!(Fetch<f64>: Send);
