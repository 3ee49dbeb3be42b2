//! Heat spreading through an insulated plate, on a grid of ranks that exchange halos.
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
    /// The ranks to the left and right, then above and below. `None` is the plate's edge.
    neighbours: [[Option<usize>; 2]; 2],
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
                [(column > 0).then(|| rank - 1), (column + 1 < columns).then(|| rank + 1)],
                [(row > 0).then(|| rank - columns), (row + 1 < rows).then(|| rank + columns)],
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
    let [left, right] = halos(world, tile.neighbours[0], [&column(0), &column(width - 1)])?;
    let [above, below] = halos(world, tile.neighbours[1], [row(0), row(height - 1)])?;

    let mut next = Vec::with_capacity(heat.len());
    for y in 0..height {
        let north = if y == 0 { &above } else { row(y - 1) };
        let south = if y + 1 == height { &below } else { row(y + 1) };
        let here = [&[left[y]], row(y), &[right[y]]].concat();
        next.extend((0..width).map(|x| {
            let around = north[x] + south[x] + here[x] + here[x + 2];
            here[x + 1] + RATE * (around - 4.0 * here[x + 1])
        }));
    }
    Ok(next)
}

/// Trades two opposite edges of a tile for the cells just beyond them. Where there is no
/// neighbour the edge stands in for its own halo, so no heat flows out: that is the insulation.
fn halos<T: Transport>(
    world: &mut World<T>,
    [before, after]: [Option<usize>; 2],
    [first, last]: [&[f64]; 2],
) -> spmd::Result<[Vec<f64>; 2]> {
    let mut halos = [first.to_vec(), last.to_vec()];
    world.send_recv(after, before, 0, last, &mut halos[0])?;
    world.send_recv(before, after, 0, first, &mut halos[1])?;
    Ok(halos)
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
