//! Seeded cases of every call on a field, against a model that works cell by cell on the whole array.

use std::array;
use std::ops::Range;

use fastrand::Rng;
use spmd::BoxError;
use spmd::array::ndarray::{Dim, Dimension};
use spmd::array::{Field, Grid, Layout};

use crate::support::*;

const SEEDS: u64 = 60;
/// In a ghost that nothing has written.
const UNTOUCHED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug)]
struct Case<const N: usize> {
    size: usize,
    shape: [usize; N],
    periodic: [bool; N],
    /// The ranks along each axis, and the ghosts, of two fields.
    cuts: [[usize; N]; 2],
    ghosts: [usize; 2],
}

impl<const N: usize> Case<N> {
    fn draw(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed << 8 | N as u64);
        let size: usize = [1, 2, 3, 4, 5, 6, 7, 8, 12, 13][rng.usize(..10)];
        let (longest, widest) = [(30, 40), (12, 9), (6, 4), (4, 2)][N - 1];
        let mut cut = || {
            let (mut cut, mut left) = ([1; N], size);
            while let Some(factor) = (2..=left).find(|&factor| left.is_multiple_of(factor)) {
                cut[rng.usize(..N)] *= factor;
                left /= factor;
            }
            cut.map(|ranks| if rng.usize(..3) == 0 { 0 } else { ranks })
        };
        let cuts = [cut(), cut()];
        let shortest = usize::from(seed % 10 != 9);
        let shape = array::from_fn(|_| rng.usize(shortest..=longest));
        let ghosts =
            array::from_fn(|_| if rng.bool() { rng.usize(..3) } else { rng.usize(..=widest) });
        Self { size, shape, periodic: array::from_fn(|_| rng.bool()), cuts, ghosts }
    }

    /// For each cell of a padded block in row-major order: whether it is owned, and the cell of the
    /// whole array that it stands for, counted in row-major order too.
    fn cells(&self, block: [Range<usize>; N], ghosts: usize) -> Vec<(bool, Option<u64>)> {
        let mut cells = vec![(true, Some(0))];
        for (axis, range) in block.into_iter().enumerate() {
            let (len, range) = (self.shape[axis] as i64, range.start as i64..range.end as i64);
            let line = range.start - ghosts as i64..range.end + ghosts as i64;
            let extend = |(is_owned, cell): (bool, Option<u64>), index: i64| {
                let exists = (0..len).contains(&index) || self.periodic[axis] && len > 0;
                let cell = cell
                    .filter(|_| exists)
                    .map(|it| it * len as u64 + index.rem_euclid(len) as u64);
                (is_owned && range.contains(&index), cell)
            };
            cells = cells.iter().flat_map(|&it| line.clone().map(move |i| extend(it, i))).collect();
        }
        cells
    }

    fn number(&self, index: [usize; N]) -> u64 {
        (0..N).fold(0, |number, axis| number * self.shape[axis] + index[axis]) as u64
    }
}

/// An operator that shows every change in the order of its operands.
fn chain(a: u64, b: u64) -> u64 {
    a.wrapping_mul(1_000_003).wrapping_add(b)
}

fn check<const N: usize>(
    world: &World,
    case: &Case<N>,
    folder: &std::path::Path,
) -> Result<(), BoxError>
where
    Dim<[usize; N]>: Dimension,
{
    let layout = Layout::new(case.shape).periodic(case.periodic);
    let (grid, ghosts) = (Grid::new(world, layout.ranks(case.cuts[0]))?, case.ghosts[0]);
    let other = Grid::new(world, layout.ranks(case.cuts[1]))?;
    let (cells, other_cells) =
        (case.cells(grid.block(), ghosts), case.cells(other.block(), case.ghosts[1]));
    let flat = |field: &Field<u64, N>| field.padded().as_slice().unwrap().to_vec();
    let owned_only = |cells: &[(bool, Option<u64>)], ghost| {
        Vec::from_iter(
            cells.iter().map(|&(is_owned, cell)| cell.filter(|_| is_owned).unwrap_or(ghost)),
        )
    };

    let numbered = Field::from_fn(&grid, ghosts, |index| case.number(index));
    assert_eq!(flat(&numbered), owned_only(&cells, 0), "from_fn: {case:?}");
    let mut u = Field::new(&grid, ghosts, UNTOUCHED);
    u.owned_mut().assign(&numbered.owned());
    let (mut v, mut w) = (u.clone(), u.clone());
    u.exchange()?;
    let exchanged = Vec::from_iter(cells.iter().map(|(_, cell)| cell.unwrap_or(UNTOUCHED)));
    assert_eq!(flat(&u), exchanged, "exchange: {case:?}");

    // Two are under way beside a blocking call, and ranks finish them in different orders.
    v.start_exchange()?;
    w.owned_mut().fill(5);
    w.start_exchange()?;
    v.owned_mut().fill(9);
    u.exchange()?;
    let mut fields = [&mut v, &mut w];
    fields.rotate_left(world.rank() % 2);
    fields.into_iter().try_for_each(Field::finish_exchange)?;
    let later = cells.iter().zip(&exchanged).map(|(cell, &value)| if cell.0 { 9 } else { value });
    assert_eq!(flat(&v), Vec::from_iter(later), "two halves: {case:?}");
    assert_eq!(flat(&w), Vec::from_iter(cells.iter().map(|it| it.1.map_or(UNTOUCHED, |_| 5))));

    let mut copy = Field::new(&other, case.ghosts[1], UNTOUCHED);
    let mut loaded = copy.clone();
    copy.copy_from(&u)?;
    assert_eq!(flat(&copy), owned_only(&other_cells, UNTOUCHED), "copy_from: {case:?}");
    u.save(folder.join("u.npy"))?;
    loaded.load(folder.join("u.npy"))?;
    assert_eq!(flat(&loaded), flat(&copy), "save and load: {case:?}");

    let (root, len) = (case.size / 2, case.shape.iter().product::<usize>());
    let whole = u.gather(root)?.map(|it| (it.shape().to_vec(), Vec::from_iter(it)));
    let expected =
        (world.rank() == root).then(|| (case.shape.to_vec(), Vec::from_iter(0..len as u64)));
    assert_eq!(whole, expected, "gather: {case:?}");

    let value = |rank: usize, place: usize| (rank << 32 | place) as u64;
    let mut folded = vec![0; len];
    for owners in [true, false] {
        for rank in 0..case.size {
            for (place, cell) in case.cells(grid.block_of(rank), ghosts).into_iter().enumerate() {
                if let (true, Some(cell)) = (cell.0 == owners, cell.1) {
                    folded[cell as usize] = chain(folded[cell as usize], value(rank, place));
                }
            }
        }
    }
    u.padded_mut().iter_mut().zip(0..).for_each(|(cell, place)| *cell = value(world.rank(), place));
    u.fold_ghosts(chain)?;
    let expected = cells.iter().enumerate().map(|(place, cell)| match *cell {
        (true, Some(cell)) => folded[cell as usize],
        _ => value(world.rank(), place),
    });
    assert_eq!(flat(&u), Vec::from_iter(expected), "fold_ghosts: {case:?}");
    Ok(())
}

fn check_seeds<const N: usize>()
where
    Dim<[usize; N]>: Dimension,
{
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..SEEDS {
        let case = Case::<N>::draw(seed);
        run_seed(seed, case.size, &|world| check(world, &case, folder.path()));
    }
}

#[test]
fn one_axis() {
    check_seeds::<1>();
}

#[test]
fn two_axes() {
    check_seeds::<2>();
}

#[test]
fn three_axes() {
    check_seeds::<3>();
}

#[test]
fn four_axes() {
    check_seeds::<4>();
}

#[test]
fn copies_and_files_that_take_several_rounds() {
    let folder = tempfile::tempdir().unwrap();
    let (periodic, ghosts) = ([true, false], [1, 0]);
    for (size, shape, cuts) in
        [(2, [401, 503], [[2, 1], [1, 2]]), (3, [2, 100_003], [[1, 3], [3, 1]])]
    {
        let case = Case { size, shape, periodic, cuts, ghosts };
        run(size, &|world| check(world, &case, folder.path()));
    }
}

#[test]
fn more_partners_than_a_step_takes() {
    let folder = tempfile::tempdir().unwrap();
    let (shape, cuts) = ([3, 5, 27], [[3, 3, 3], [1, 1, 27]]);
    let case = Case { size: 27, shape, periodic: [true; 3], cuts, ghosts: [1, 1] };
    run(27, &|world| check(world, &case, folder.path()));
}

#[test]
fn a_grid_lies_on_a_group_and_leaves_its_messages_alone() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let case = Case {
        size: 3,
        shape: [7, 4],
        periodic: [true; 2],
        cuts: [[0, 1], [1, 0]],
        ghosts: [2, 1],
    };
    run(6, &|world| {
        let colour = world.rank() % 2;
        let half = world.subworld(&world.split(colour as u64, -(world.rank() as i64))?)?;
        let arriving = half.start().recv_any::<u8>(0);
        let sum = half.start().all_reduce_scalar(1, spmd::op::Sum);
        check(&half, &case, folders[colour].path())?;
        half.send((half.rank() + 1) % 3, 0, &[7u8])?;
        assert_eq!((arriving.wait()?.1, sum.wait()?), (vec![7], 3));
        Ok(())
    });
}
