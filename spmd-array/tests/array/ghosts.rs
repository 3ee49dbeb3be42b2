//! Seeded cases of `Ghosts`, against a table of all ids.

use std::collections::HashMap;

use fastrand::Rng;
use spmd::array::Ghosts;

use crate::support::*;

/// Each rank's owned ids and wanted ones. Some ranks have none, and ids are dense, strided or anywhere.
fn draw(seed: u64) -> Vec<[Vec<u64>; 2]> {
    let mut rng = Rng::with_seed(seed);
    let (size, count) = ([1, 2, 3, 5, 8, 13][rng.usize(..6)], [1, 10, 1500][rng.usize(..3)]);
    let stride = [1, 1 << 40, 0x9e37_79b9_7f4a_7c15][rng.usize(..3)];
    let mut ids = Vec::from_iter((0..count).map(|n: u64| u64::MAX - n.wrapping_mul(stride)));
    rng.shuffle(&mut ids);
    let mut ranks = vec![[Vec::new(), Vec::new()]; size];
    for &id in &ids {
        ranks[rng.usize(..size) / 2 * 2][0].push(id);
    }
    for [_, wanted] in &mut ranks {
        let len = [0, 3, 200][rng.usize(..3)];
        wanted.extend((0..len).map(|_| ids[rng.usize(..ids.len())]));
    }
    ranks
}

#[test]
fn values_come_in_the_order_of_the_ids_and_fold_by_rank_and_place() {
    let chain = |a: u64, b: u64| a.wrapping_mul(1_000_003).wrapping_add(b);
    let given = |rank: usize, place: usize| (rank << 32 | place) as u64;
    for seed in 0..60 {
        let ranks = draw(seed);
        let mut folded = HashMap::new();
        for (rank, [_, wanted]) in ranks.iter().enumerate() {
            for (place, &id) in wanted.iter().enumerate() {
                let value = folded.entry(id).or_insert(id);
                *value = chain(*value, given(rank, place));
            }
        }
        run_seed(seed, ranks.len(), &|world| {
            let [owned, wanted] = &ranks[world.rank()];
            let ghosts = Ghosts::new(world, owned, wanted)?;
            let short = |ids: &[u64]| Vec::from_iter(ids.iter().map(|id| [(id % 251) as u8; 3]));

            let (mut values, mut fetched) = (owned.clone(), vec![0; wanted.len()]);
            let first = ghosts.start_fetch(&values)?;
            values.fill(0);
            let second = ghosts.start_fetch(&short(owned))?;
            drop(ghosts.start_fetch(owned)?);
            ghosts.fetch(owned, &mut fetched)?;
            assert_eq!(&fetched, wanted, "seed {seed}");
            let (mut late, mut bytes) = (vec![0; wanted.len()], vec![[0; 3]; wanted.len()]);
            second.finish(&mut bytes)?;
            first.finish(&mut late)?;
            assert_eq!((&late, bytes), (wanted, short(wanted)), "seed {seed}");

            let gifts = Vec::from_iter((0..wanted.len()).map(|place| given(world.rank(), place)));
            values.copy_from_slice(owned);
            ghosts.fold(&gifts, &mut values, chain)?;
            let expected = owned.iter().map(|id| *folded.get(id).unwrap_or(id));
            assert_eq!(values, Vec::from_iter(expected), "seed {seed}");
            Ok(())
        });
    }
}

#[test]
fn ids_that_take_several_passes() {
    run(3, &|world| {
        let owned = Vec::from_iter(world.share(60_000).map(|id| 7 * id as u64));
        let wanted =
            Vec::from_iter((world.rank()..60_000).step_by(11).rev().map(|id| 7 * id as u64));
        let mut fetched = vec![0; wanted.len()];
        Ghosts::new(world, &owned, &wanted)?.fetch(&owned, &mut fetched)?;
        assert!(fetched == wanted);
        Ok(())
    });
}

#[test]
fn a_fetch_waits_only_for_partners() {
    run(3, &|world| {
        let rank = world.rank();
        let (wanted, mut value) = ([[1, 0, 2][rank]], [0]);
        let ghosts = Ghosts::new(world, &[rank as u64], &wanted)?;
        if rank == 2 {
            world.recv::<u8>(0, 0)?;
            world.recv::<u8>(1, 0)?;
        }
        ghosts.fetch(&[rank as u64], &mut value)?;
        if rank < 2 {
            world.send(2, 0, &[0u8])?;
        }
        assert_eq!(value, wanted);
        Ok(())
    });
}
