//! Heat spreading through an insulated plate, with checkpoints.
//!
//! ```text
//! cargo run --release --example heat --features heat    # writes heat.png and heat.STEP.npy
//! SPMD_SIZE=5 cargo run --release --example heat --features heat -- heat.png 200    # from step 200
//! ```
//!
//! The result has the same bits with any number of ranks, before and after a restart, and is checked
//! against theory.

mod picture;

use std::f64::consts::PI;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;

use spmd::array::ndarray::{ArrayView2, ArrayViewMut2, s};
use spmd::array::{Field, Grid, Layout};
use spmd::{AnyTransport, BoxError, World};

const WIDTH: usize = 800;
const HEIGHT: usize = 360;
const STEPS: i32 = 400;
const CHECKPOINT_STEPS: i32 = 200;
/// The share of a difference that crosses a cell's side in one step. Above 0.25 it is unstable.
const RATE: f64 = 0.2;

fn main() -> Result<(), BoxError> {
    let mut args = std::env::args_os().skip(1);
    let path = PathBuf::from(args.next().unwrap_or("heat.png".into()));
    let first = args.next().map_or(Some(0), |step| step.to_str()?.parse().ok());
    let first = first.filter(|step| (0..=STEPS).contains(step));
    let first = first.ok_or("usage: heat [PICTURE [STEP OF A CHECKPOINT]]")?;
    let checkpoint = |step| path.with_extension(format!("{step}.npy"));

    spmd::run(|world| {
        let grid = Grid::new(world, Layout::new([HEIGHT, WIDTH]))?;
        let initial = Field::from_fn(&grid, 1, picture::initial_heat);
        let (mut heat, mut next) = (initial.clone(), initial.clone());
        if first > 0 {
            heat.load(checkpoint(first))?;
        }
        for step in first + 1..=STEPS {
            insulate(heat.padded_mut());
            heat.exchange()?;
            relax(heat.padded(), next.owned_mut());
            std::mem::swap(&mut heat, &mut next);
            if step % CHECKPOINT_STEPS == 0 {
                heat.save(checkpoint(step))?;
            }
        }
        check(world, &initial, &heat)?;

        if let Some(plate) = heat.gather(0)? {
            let mut checksum = DefaultHasher::new();
            plate.iter().for_each(|heat| checksum.write_u64(heat.to_bits()));
            println!("{STEPS} steps agree with theory; checksum {:016x}", checksum.finish());
            picture::write(&path, plate.view())
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
            println!("wrote {}", path.display());
        }
        Ok(())
    })?;
    Ok(())
}

/// Makes each ghost as hot as the cell beside it, so that no heat flows out. An exchange then
/// overwrites all but those beyond the plate's edge.
fn insulate(mut padded: ArrayViewMut2<f64>) {
    for (ghost, edge) in [(0, 1), (-1, -2)] {
        let (mut ghosts, edges) = padded.multi_slice_mut((s![ghost, ..], s![edge, ..]));
        ghosts.assign(&edges);
        let (mut ghosts, edges) = padded.multi_slice_mut((s![.., ghost], s![.., edge]));
        ghosts.assign(&edges);
    }
}

/// One step. `heat` has a ghost cell on every side, and `next` has none.
fn relax(heat: ArrayView2<f64>, mut next: ArrayViewMut2<f64>) {
    const ROWS: &str = "a field is row-major";
    for (y, next) in next.rows_mut().into_iter().enumerate() {
        let [north, row, south] = [y, y + 1, y + 2].map(|y| heat.row(y).to_slice().expect(ROWS));
        for (next, x) in next.into_slice().expect(ROWS).iter_mut().zip(1..) {
            *next = row[x] + RATE * (north[x] + south[x] + row[x - 1] + row[x + 1] - 4.0 * row[x]);
        }
    }
}

/// Each step shrinks every cosine wave in the plate by a known factor. The first wave is flat,
/// and its factor of 1 says that no heat is lost.
fn check(
    world: &World<AnyTransport>,
    initial: &Field<f64, 2>,
    heat: &Field<f64, 2>,
) -> Result<(), BoxError> {
    for (across, down) in [(0.0, 0.0), (7.0, 2.0), (12.0, 5.0)] {
        let (kx, ky) = (PI * across / WIDTH as f64, PI * down / HEIGHT as f64);
        let wave =
            |[y, x]: [usize; 2]| (kx * (x as f64 + 0.5)).cos() * (ky * (y as f64 + 0.5)).cos();
        let wave = Field::from_fn(heat.grid(), 0, wave);
        let amplitude = |heat: &Field<f64, 2>| world.exact_sum(&wave.owned() * &heat.owned());
        let factor = 1.0 - 2.0 * RATE * (2.0 - kx.cos() - ky.cos());
        let (expected, found) = (amplitude(initial)? * factor.powi(STEPS), amplitude(heat)?);
        if found.is_nan() || (found - expected).abs() > 1e-10 * expected.abs() {
            return Err(format!("wave ({across}, {down}) is {found}, not {expected}").into());
        }
    }
    Ok(())
}
