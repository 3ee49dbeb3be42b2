//! The geometry of a grid.

use spmd::array::{Grid, Layout};

use crate::support::*;

fn cut<const N: usize>(size: usize, layout: Layout<N>) -> [usize; N] {
    run(size, &|world| Ok(Grid::new(world, layout)?.ranks()))[0]
}

#[test]
fn the_cut_has_the_least_surface() {
    assert_eq!(cut(4, Layout::new([64, 64])), [2, 2]);
    assert_eq!(cut(4, Layout::new([10, 1000])), [1, 4]);
    assert_eq!(cut(6, Layout::new([200, 300]).periodic([true; 2])), [2, 3]);
    assert_eq!(cut(7, Layout::new([9, 9, 9])), [7, 1, 1]);
    assert_eq!(cut(12, Layout::new([9, 9, 9])), [3, 2, 2]);
    assert_eq!(cut(12, Layout::new([9, 9, 9]).ranks([1, 0, 0])), [1, 4, 3]);
    assert_eq!(cut(12, Layout::new([9, 9, 9]).ranks([0, 1, 6])), [2, 1, 6]);
}

#[test]
fn blocks_owners_and_neighbours_agree_with_the_coordinates() {
    let layout = Layout::new([7, 2, 5]).ranks([3, 4, 1]).periodic([false, true, true]);
    run(12, &|world| {
        let (grid, rank) = (Grid::new(world, layout)?, world.rank());
        let [i, j, _] = grid.coords();
        assert_eq!((grid.shape(), grid.coords()), ([7, 2, 5], [rank / 4, rank % 4, 0]));
        for axis in 0..3 {
            let line = world.subworld(grid.along(axis))?;
            assert_eq!((line.rank(), line.size()), (grid.coords()[axis], grid.ranks()[axis]));
            assert_eq!(grid.block()[axis], line.share(grid.shape()[axis]));
        }
        assert_eq!(grid.along(0).members(), [j, 4 + j, 8 + j]);
        assert_eq!(grid.block_of(rank), grid.block());
        for index in (0..70).map(|cell| [cell / 10, cell / 5 % 2, cell % 5]) {
            let block = grid.block_of(grid.owner(index));
            assert!(block.iter().zip(&index).all(|(range, index)| range.contains(index)));
        }

        assert_eq!(grid.neighbor(0, -1), rank.checked_sub(4));
        assert_eq!(grid.neighbor(0, 2), (i == 0).then_some(rank + 8));
        assert_eq!(grid.neighbor(1, -5), Some(4 * i + (j + 3) % 4));
        assert_eq!(grid.neighbor(2, 1), Some(rank));
        assert_eq!([isize::MIN, isize::MAX].map(|step| grid.neighbor(0, step)), [None; 2]);
        assert_eq!(grid.neighbor(1, isize::MIN), Some(rank));
        Ok(())
    });
}
