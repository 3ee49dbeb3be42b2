//! Saving and loading a field beside plain files, and finding the owners of more and more ids.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Instant;

use spmd::BoxError;
use spmd::array::{Field, Ghosts, Grid, Layout};
use spmd::op::Max;

use crate::bench::timing::median;
use crate::{World, print_slowest};

const SIDE: usize = 256;
const REPEATS: usize = 5;

/// An array of 128 MiB. The plain file is written with one call and synced, as `save` syncs its own.
/// It is read with one call from the page cache, into memory that is already mapped.
pub(crate) fn files(world: &mut World) -> Result<(), BoxError> {
    let grid = Grid::new(world, Layout::new([SIDE; 3]))?;
    let value = |[i, j, k]: [usize; 3]| ((i * SIDE + j) * SIDE + k) as f64;
    let (field, mut loaded) = (Field::from_fn(&grid, 1, value), Field::new(&grid, 1, -1.0));
    let is_first = world.rank() == 0;
    let mut bytes = vec![1; if is_first { SIDE.pow(3) * size_of::<f64>() } else { 0 }];

    let mut seconds = [const { Vec::new() }; 4];
    for _ in 0..REPEATS {
        let folder = tempfile::tempdir()?;
        let (plain, npy) = (folder.path().join("plain"), folder.path().join("u.npy"));
        seconds[0].push(time(world, || {
            if is_first {
                let mut file = File::create(&plain)?;
                file.write_all(&bytes)?;
                file.sync_all()?;
            }
            Ok(())
        })?);
        seconds[1].push(time(world, || Ok(field.save(&npy)?))?);
        seconds[2].push(time(world, || {
            if is_first {
                File::open(&plain)?.read_exact(&mut bytes)?;
            }
            Ok(())
        })?);
        seconds[3].push(time(world, || Ok(loaded.load(&npy)?))?);
    }
    if loaded.owned() != field.owned() {
        return Err("the loaded array is not the saved one".into());
    }
    for (name, seconds) in ["write", "save", "read", "load"].into_iter().zip(seconds) {
        print_slowest(world, &format!("{name}_seconds"), median(seconds))?;
    }
    Ok(())
}

/// Each rank owns that many ids, and wants a tenth as many from all over.
pub(crate) fn ids(world: &mut World) -> Result<(), BoxError> {
    let mut rng = fastrand::Rng::with_seed(world.rank() as u64);
    for (name, stride) in [("consecutive", 1), ("scattered", 0x9e37_79b9_7f4a_7c15)] {
        for count in [10_000, 100_000, 1_000_000] {
            let (all, id) = (count * world.size(), |n: usize| (n as u64).wrapping_mul(stride));
            let owned = Vec::from_iter(world.share(all).map(id));
            let wanted = Vec::from_iter((0..count / 10).map(|_| id(rng.usize(..all))));
            let (mut seconds, mut fetched) = (Vec::new(), vec![0; wanted.len()]);
            for _ in 0..REPEATS {
                seconds.push(time(world, || {
                    Ok(Ghosts::new(world, &owned, &wanted)?.fetch(&owned, &mut fetched)?)
                })?);
            }
            if fetched != wanted {
                return Err("the fetched values are wrong".into());
            }
            print_slowest(world, &format!("{name}_{count}_seconds"), median(seconds))?;
        }
    }
    Ok(())
}

/// The slowest rank's time.
fn time(world: &World, work: impl FnOnce() -> Result<(), BoxError>) -> Result<f64, BoxError> {
    world.barrier()?;
    let start = Instant::now();
    work()?;
    Ok(world.all_reduce_scalar(start.elapsed().as_secs_f64(), Max)?)
}
