//! Heat spreading through an insulated plate, on a grid of ranks. Each rank exchanges halos with its
//! neighbours while it computes the cells that need none.
//!
//! ```text
//! cargo run --release --example heat               # writes heat.png
//! cargo run --release --example heat -- plate.png
//! ```
//!
//! The result has the same bits with any number of ranks, and is checked against theory.

mod picture;

use std::f64::consts::PI;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;
use std::path::PathBuf;

use spmd::{BoxError, Transport, World};

const WIDTH: usize = 800;
const HEIGHT: usize = 360;
const STEPS: i32 = 400;
/// The share of a difference that crosses a cell's side in one step. Above 0.25 it is unstable.
const RATE: f64 = 0.2;

/// A rank's rectangle of the plate.
struct Tile {
    xs: Range<usize>,
    ys: Range<usize>,
    /// The ranks to the left, to the right, above and below. `None` is the plate's edge.
    neighbours: [Option<usize>; 4],
}

impl Tile {
    /// Arranges the ranks in the squarest grid that their number allows.
    fn of(rank: usize, size: usize) -> Self {
        let rows = (1..=size.isqrt()).rfind(|&rows| size.is_multiple_of(rows)).unwrap_or(1);
        let columns = size / rows;
        let (row, column) = (rank / columns, rank % columns);
        Self {
            xs: WIDTH * column / columns..WIDTH * (column + 1) / columns,
            ys: HEIGHT * row / rows..HEIGHT * (row + 1) / rows,
            neighbours: [
                (column > 0).then(|| rank - 1),
                (column + 1 < columns).then(|| rank + 1),
                (row > 0).then(|| rank - columns),
                (row + 1 < rows).then(|| rank + columns),
            ],
        }
    }

    /// The coordinates of its cells, row by row.
    fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        self.ys.clone().flat_map(|y| self.xs.clone().map(move |x| (x, y)))
    }
}

fn main() -> Result<(), spmd::LaunchError> {
    let path = PathBuf::from(std::env::args_os().nth(1).unwrap_or("heat.png".into()));
    spmd::run(|world| {
        let size = world.size();
        let tile = Tile::of(world.rank(), size);
        if tile.cells().next().is_none() {
            return Err(format!("the plate is too small for a grid of {size} ranks").into());
        }
        let initial: Vec<f64> = tile.cells().map(|(x, y)| picture::initial_heat(x, y)).collect();
        let mut heat = initial.clone();
        for _ in 0..STEPS {
            heat = step(world, &tile, &heat)?;
        }
        check(world, &tile, &initial, &heat)?;

        if let Some(tiles) = world.gather(0, &heat)? {
            let mut plate = vec![0.0; WIDTH * HEIGHT];
            for (rank, heat) in tiles.into_iter().enumerate() {
                for ((x, y), heat) in Tile::of(rank, size).cells().zip(heat) {
                    plate[y * WIDTH + x] = heat;
                }
            }
            let mut checksum = DefaultHasher::new();
            plate.iter().for_each(|heat| checksum.write_u64(heat.to_bits()));
            println!("{STEPS} steps agree with theory; checksum {:016x}", checksum.finish());
            picture::write(&path, &plate)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            println!("wrote {}", path.display());
        }
        Ok(())
    })
}

fn step<T: Transport>(world: &mut World<T>, tile: &Tile, heat: &[f64]) -> spmd::Result<Vec<f64>> {
    let (width, height) = (tile.xs.len(), tile.ys.len());
    let column = |x: usize| heat.chunks(width).map(|row| row[x]).collect::<Vec<_>>();
    let row = |y: usize| &heat[y * width..][..width];
    let edges = [column(0), column(width - 1), row(0).to_vec(), row(height - 1).to_vec()];
    // Where there is no neighbour, the edge stands in for its own halo, so no heat flows out. That
    // is the insulation.
    let mut halos = edges.clone();
    let mut next = vec![0.0; heat.len()];

    world.overlap(|ops| {
        for ((neighbour, edge), halo) in tile.neighbours.into_iter().zip(&edges).zip(&mut halos) {
            if let Some(neighbour) = neighbour {
                ops.recv_into(neighbour, 0, &mut halo[..]);
                ops.send(neighbour, 0, &edge[..]);
            }
        }
        for y in 1..height - 1 {
            let (north, here, south) = (row(y - 1), row(y), row(y + 1));
            for x in 1..width - 1 {
                next[y * width + x] =
                    relax(here[x], [north[x], south[x], here[x - 1], here[x + 1]]);
            }
        }
        // The scope waits for its requests as it ends.
        Ok(())
    })?;

    let [left, right, above, below] = &halos;
    let top_and_bottom = (0..width).flat_map(|x| [(x, 0), (x, height - 1)]);
    for (x, y) in top_and_bottom.chain((0..height).flat_map(|y| [(0, y), (width - 1, y)])) {
        let north = if y == 0 { above[x] } else { row(y - 1)[x] };
        let south = if y + 1 == height { below[x] } else { row(y + 1)[x] };
        let west = if x == 0 { left[y] } else { row(y)[x - 1] };
        let east = if x + 1 == width { right[y] } else { row(y)[x + 1] };
        next[y * width + x] = relax(row(y)[x], [north, south, west, east]);
    }
    Ok(next)
}

/// A cell's heat after one step.
fn relax(here: f64, [north, south, west, east]: [f64; 4]) -> f64 {
    here + RATE * (north + south + west + east - 4.0 * here)
}

/// Each step shrinks every cosine wave in the plate by a known factor. The first wave is flat,
/// and its factor of 1 says that no heat is lost.
fn check<T: Transport>(
    world: &mut World<T>,
    tile: &Tile,
    initial: &[f64],
    heat: &[f64],
) -> Result<(), BoxError> {
    for (across, down) in [(0.0, 0.0), (7.0, 2.0), (12.0, 5.0)] {
        let (kx, ky) = (PI * across / WIDTH as f64, PI * down / HEIGHT as f64);
        let wave = |(x, y)| (kx * (x as f64 + 0.5)).cos() * (ky * (y as f64 + 0.5)).cos();
        let mut amplitude =
            |heat: &[f64]| world.exact_sum(tile.cells().map(wave).zip(heat).map(|(w, h)| w * h));
        let factor = 1.0 - 2.0 * RATE * (2.0 - kx.cos() - ky.cos());
        let (expected, found) = (amplitude(initial)? * factor.powi(STEPS), amplitude(heat)?);
        if found.is_nan() || (found - expected).abs() > 1e-10 * expected.abs() {
            return Err(format!("wave ({across}, {down}) is {found}, not {expected}").into());
        }
    }
    Ok(())
}
