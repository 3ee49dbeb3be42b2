//! What the simulator promises its users.

use std::collections::BTreeSet;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use spmd_core::{BoxError, Error, ErrorKind, LaunchError, Options, World};

use super::watchdog;
use crate::{Sim, Simulation, simulate};

const MS: Duration = Duration::from_millis(1);

#[test]
fn a_seed_gives_one_run_however_the_threads_are_delayed() {
    watchdog("the test", || {
        let runs: BTreeSet<_> = (0..20).map(|seed| race(seed, None)).collect();
        assert!(runs.len() >= 15, "20 seeds gave only {} different runs", runs.len());
        for seed in 0..20 {
            assert_eq!(race(seed, None), race(seed, Some(seed as usize % 4)), "seed {seed}");
        }
    });
}

#[test]
fn a_failure_names_its_seed_and_keeps_its_type() {
    watchdog("the test", || {
        let run = || simulate(4711, 2, |world| Ok(world.recv::<u8>(1 - world.rank(), 0)?));
        let error = run().unwrap_err();
        assert_eq!(kinds(&error), [ErrorKind::Deadlock; 2]);
        assert!(error.to_string().contains("seed 4711 on 2 ranks"), "{error}");
        assert_eq!(error.to_string(), run().unwrap_err().to_string());
    });
}

#[test]
fn killed_and_frozen_ranks_and_cut_links_are_lost() {
    watchdog("the test", || {
        for seed in 0..10 {
            let plain = Simulation::new(seed, 4);
            for (faulty, culprits) in [
                (plain.clone().kill(2, MS), [2, 2]),
                (plain.clone().kill(0, Duration::ZERO), [0, 0]),
                (plain.clone().freeze(3, MS), [3, 3]),
                (plain.clone().cut(1, 3, MS), [1, 3]),
            ] {
                let error = faulty.run(barriers).unwrap_err();
                assert_eq!(kinds(&error), [ErrorKind::Lost; 4], "{error}");
                assert!(culprits.contains(&error.culprit().unwrap()), "{error}");
            }
        }
    });
}

#[test]
fn a_frozen_rank_is_not_lost_before_the_liveness() {
    watchdog("the test", || {
        let options = Options::default().timeout(Some(5000 * MS));
        let frozen = Simulation::new(1, 3).options(options).freeze(2, MS);
        let kind =
            |liveness| kinds(&frozen.clone().liveness(liveness).run(barriers).unwrap_err())[0];
        assert_eq!(kind(4000 * MS), ErrorKind::Lost);
        assert_eq!(kind(6000 * MS), ErrorKind::Timeout);
        assert_eq!(kind(Duration::MAX), ErrorKind::Timeout);
    });
}

#[test]
fn a_stalled_rank_is_waited_for_until_the_timeout() {
    watchdog("the test", || {
        let stalled = Simulation::new(1, 3).stall(1, Duration::ZERO, Duration::from_secs(3600));
        stalled.run(|world| Ok(world.barrier()?)).unwrap();
        let options = Options::default().timeout(Some(Duration::from_secs(600)));
        let error = stalled.options(options).run(barriers).unwrap_err();
        assert_eq!((kinds(&error)[0], error.culprit()), (ErrorKind::Timeout, Some(1)), "{error}");
    });
}

#[test]
fn a_fault_spares_a_rank_that_has_finished() {
    watchdog("the test", || {
        let late = Simulation::new(1, 2).stall(0, Duration::ZERO, 900 * MS).kill(1, 500 * MS);
        let received = late.run(|world| match world.rank() {
            0 => Ok(world.recv::<u8>(1, 0)?),
            _ => Ok(world.send(0, 0, &[7u8]).map(|()| Vec::new())?),
        });
        assert_eq!(received.unwrap()[0], [7]);
    });
}

#[test]
fn programs_that_never_finish_are_stopped() {
    watchdog("the test", || {
        let error = simulate(1, 1, |world| {
            while world.try_probe(None, None)?.is_none() {}
            Ok(())
        });
        assert!(error.unwrap_err().to_string().contains("max_time"));
        let error = Simulation::new(1, 3).max_turns(1000).run(barriers).unwrap_err();
        assert_eq!(kinds(&error), [ErrorKind::Timeout; 3]);
        assert!(error.to_string().contains("max_turns"), "{error}");
    });
}

#[test]
fn ranks_may_wait_for_each_other_outside_the_world() {
    watchdog("the test", || {
        let outside = Barrier::new(3);
        let error = Simulation { grace: 20 * MS, ..Simulation::new(1, 3) }.run::<()>(|world| {
            outside.wait();
            world.barrier()?;
            Err("the end".into())
        });
        let text = error.unwrap_err().to_string();
        assert!(text.contains("the end") && text.contains("may not repeat"), "{text}");
    });
}

#[test]
fn impossible_settings_are_refused() {
    let two = Simulation::new(1, 2);
    for simulation in [
        Simulation::new(1, 0),
        Simulation::new(1, usize::MAX),
        two.clone().kill(2, MS),
        two.clone().cut(1, 1, MS),
        two.clone().liveness(Duration::ZERO),
        two.options(Options::default().max_pending(0)),
    ] {
        assert_eq!(kinds(&simulation.run(|_| Ok(())).unwrap_err()), [ErrorKind::InvalidArgument]);
    }
}

/// The order in which ranks start and messages arrive, while one rank dawdles in real time.
fn race(seed: u64, dawdler: Option<usize>) -> Vec<usize> {
    let order = Mutex::new(Vec::new());
    let result = simulate(seed, 4, |world| {
        if dawdler == Some(world.rank()) {
            thread::sleep(2 * MS);
        }
        order.lock().unwrap().push(world.rank());
        (0..3).try_for_each(|round| world.send(0, 0, &vec![0u8; round * 10_000]))?;
        for _ in 0..if world.rank() == 0 { 12 } else { 0 } {
            let (source, _) = world.recv_any::<u8>(0)?;
            order.lock().unwrap().push(source);
        }
        Ok(())
    });
    result.unwrap();
    order.into_inner().unwrap()
}

fn barriers(world: &mut World<Sim>) -> Result<(), BoxError> {
    loop {
        world.barrier()?;
    }
}

fn kinds(error: &LaunchError) -> Vec<ErrorKind> {
    let errors = error.failures().iter().map(|failure| failure.error().downcast_ref::<Error>());
    errors.map(|error| error.expect("the world's own error").kind()).collect()
}
