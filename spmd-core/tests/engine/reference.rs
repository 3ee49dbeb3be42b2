//! Seeded programs of collectives, compared bit for bit with a serial reference.

use std::ops::Range;

use bytemuck::{Pod, cast_slice};
use fastrand::Rng;
use spmd_core::Result;
use spmd_core::op::Sum;

use crate::support::*;

/// Data repeats after this many elements, which keeps the reference cheap. It is a prime.
const PERIOD: usize = 127;

#[test]
fn reductions_with_a_closure_that_neither_commutes_nor_associates() {
    each_size(|world, rng| {
        let op = |a: u64, b: u64| (a.rotate_left(23) ^ b).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        for len in lengths(world.size(), 8, rng) {
            Inputs::draw(world.size(), rng, |rng| rng.u64(..), op).check(world, len, rng, op)?;
        }
        Ok(())
    });
}

#[test]
fn sums_of_floats_of_very_different_magnitudes() {
    each_size(|world, rng| {
        let float = |rng: &mut Rng| (rng.f64() - 0.5) * 2f64.powi(rng.i32(-30..30));
        for len in short_lengths(world.size(), 8) {
            Inputs::draw(world.size(), rng, float, |a, b| a + b).check(world, len, rng, Sum)?;
        }
        Ok(())
    });
}

#[test]
fn reductions_of_elements_whose_size_divides_no_threshold() {
    each_size(|world, rng| {
        let op = |a: [u8; 7], b: [u8; 7]| [b[1], a[2], a[3] ^ b[0], b[4], a[5], !b[6], a[0] ^ b[2]];
        let element = |rng: &mut Rng| [(); 7].map(|()| rng.u8(..));
        for len in short_lengths(world.size(), 7).into_iter().chain([300 * KIB / 7]) {
            Inputs::draw(world.size(), rng, element, op).check(world, len, rng, op)?;
        }
        Ok(())
    });
}

#[test]
fn broadcasts() {
    each_size(|world, rng| {
        let (size, segment) = (world.size(), 256 * KIB);
        // With as many segments as ranks, a chain takes over from a tree.
        let chain =
            (size <= 7 || size == 13).then_some([0, 1].map(|more| (size - 1) * segment + more));
        for len in [0, 1, size, segment, segment + 1].into_iter().chain(chain.into_iter().flatten())
        {
            let (root, mut buffer) = (rng.usize(..size), pattern(len + world.rank(), len));
            world.broadcast(root, &mut buffer)?;
            assert!(buffer == pattern(len + root, len), "{len} bytes from {root}");
        }
        Ok(())
    });
}

#[test]
fn ragged_parts() {
    each_size(|world, rng| {
        let (rank, size) = (world.rank(), world.size());
        for turn in 0..6 {
            let usual = [0, 0, 1, size, 85, 86, 1365, 1366];
            let mut lengths: Vec<_> =
                (0..size * size).map(|_| usual[rng.usize(..=turn + 2)]).collect();
            let (root, long) = (rng.usize(..size), rng.usize(..size));
            lengths[long * size + root] = [0, 3000, 90_000, 0, 0, 400_000][turn];
            let part = |source: usize, dest: usize| -> Vec<[u8; 3]> {
                let place = source * size + dest;
                cast_slice(&pattern(place, 3 * lengths[place])).to_vec()
            };
            let ours: Vec<_> = (0..size).map(|dest| part(rank, dest)).collect();
            let for_rank = |dest| (0..size).map(|source| part(source, dest)).collect::<Vec<_>>();

            assert!(world.gather(root, &ours[root])? == (rank == root).then(|| for_rank(root)));
            assert!(world.all_gather(&ours[root])? == for_rank(root));
            assert!(world.all_to_all(&ours)? == for_rank(rank));
            let parts = ours.iter().map(Vec::as_slice).collect();
            assert!(world.scatter(long, Some(parts))? == part(long, rank));
        }
        Ok(())
    });
}

#[test]
fn equal_blocks() {
    each_size(|world, _| {
        let (rank, size) = (world.rank(), world.size());
        for len in [0, 1, size, 256, 257, 600 * KIB / size] {
            let block = |source: usize, dest: usize| pattern(source * size + dest, len);
            let blocks = |block: &dyn Fn(usize) -> Vec<u8>| {
                (0..size).map(block).collect::<Vec<_>>().concat()
            };
            let mut output = vec![0; size * len];
            world.all_gather_into(&block(rank, 0), &mut output)?;
            assert!(output == blocks(&|source| block(source, 0)), "blocks of {len}");
            world.all_to_all_into(&blocks(&|dest| block(rank, dest)), &mut output)?;
            assert!(output == blocks(&|source| block(source, rank)), "blocks of {len}");
        }
        Ok(())
    });
}

/// Every rank's input, one period of each, and how to combine them serially.
struct Inputs<E, F> {
    periods: Vec<Vec<E>>,
    combine: F,
}

impl<E: Pod, F: Fn(E, E) -> E> Inputs<E, F> {
    fn draw(size: usize, rng: &mut Rng, element: impl Fn(&mut Rng) -> E, combine: F) -> Self {
        let periods = (0..size).map(|_| (0..PERIOD).map(|_| element(rng)).collect()).collect();
        Self { periods, combine }
    }

    fn check(
        &self,
        world: &mut World,
        len: usize,
        rng: &mut Rng,
        op: impl spmd_core::op::Op<E> + Copy,
    ) -> Result<()> {
        let (rank, size, root) = (world.rank(), world.size(), rng.usize(..world.size()));
        let (input, total) = (self.over(rank..rank + 1, len), self.over(0..size, len));
        let compare = |call: &str, got: &[E], wanted: &[E]| {
            assert!(cast_slice::<E, u8>(got) == cast_slice(wanted), "{call} of {len}, root {root}");
        };
        let mut buffer = input.clone();
        world.all_reduce(&mut buffer, op)?;
        compare("all_reduce", &buffer, &total);

        buffer.copy_from_slice(&input);
        world.reduce(root, &mut buffer, op)?;
        compare("reduce", &buffer, if rank == root { &total } else { &input });

        buffer.copy_from_slice(&input);
        world.scan(&mut buffer, op)?;
        compare("scan", &buffer, &self.over(0..rank + 1, len));

        buffer.copy_from_slice(&input);
        let first = self.periods[root][0];
        world.exclusive_scan(&mut buffer, first, op)?;
        let wanted = if rank == 0 { vec![first; len] } else { self.over(0..rank, len) };
        compare("exclusive_scan", &buffer, &wanted);

        // Rounded up, so that a length past a threshold stays past it.
        let block = if len.is_multiple_of(2) { len / size } else { len.div_ceil(size) };
        world.reduce_scatter(&self.over(rank..rank + 1, size * block), &mut buffer[..block], op)?;
        compare(
            "reduce_scatter",
            &buffer[..block],
            &self.over(0..size, size * block)[rank * block..][..block],
        );
        Ok(())
    }

    fn over(&self, ranks: Range<usize>, len: usize) -> Vec<E> {
        let period: Vec<_> =
            (0..len.min(PERIOD)).map(|place| self.tree(ranks.clone(), place)).collect();
        let mut elements = period.repeat(len / PERIOD + 1);
        elements.truncate(len);
        elements
    }

    fn tree(&self, Range { start, end }: Range<usize>, place: usize) -> E {
        if end - start == 1 {
            return self.periods[start][place];
        }
        let middle = start + (1 << (end - start - 1).ilog2());
        (self.combine)(self.tree(start..middle, place), self.tree(middle..end, place))
    }
}

/// Runs `body` at each size, with the same generator on every rank. At one size it runs in a group
/// whose order is not the world's. Launched ranks know when they are a crowd on this machine's
/// cores, and those from `run_owned` never do, so the larger sizes run both ways.
fn each_size(body: impl Fn(&mut World, &mut Rng) -> Result<()> + Sync) {
    let seed = std::env::var("SPMD_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    for size in (1..=13).chain([16, 17, 21, 37]) {
        let rng = || Rng::with_seed(seed * 100 + size as u64);
        if size >= 8 {
            run_owned(&vec![defaults(); size], |mut world| body(&mut world, &mut rng()));
        }
        let outcome = try_run(size, defaults(), |world| {
            let mut rng = rng();
            body(world, &mut rng)?;
            if size == 7 {
                let group =
                    world.split(u64::from(world.rank() % 4 == 1), -(world.rank() as i64))?;
                world.within(&group, |group| body(group, &mut rng))?;
            }
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("SPMD_TEST_SEED={seed}, {size} ranks: {error}"));
    }
}

/// Around the number of ranks, and around the longest buffer that goes by a short algorithm.
fn short_lengths(size: usize, unit: usize) -> Vec<usize> {
    let short = size.max(16) * KIB / unit;
    vec![0, 1, size - 1, size, size + 1, short, short + 1]
}

/// Also a length at random, and at some sizes both sides of where a buffer is cut into chunks.
fn lengths(size: usize, unit: usize, rng: &mut Rng) -> Vec<usize> {
    let mut lengths = short_lengths(size, unit);
    lengths.push(rng.usize(..200 * KIB / unit));
    let columns = (2 * MIB / size).min(256 * KIB).div_ceil(unit) * size;
    match size {
        4 => lengths.extend([MIB / unit, MIB / unit + 1]),
        6 | 11 => lengths.extend([columns, columns + 1]),
        17 => lengths.push(columns + size),
        _ => {}
    }
    lengths
}
