//! The programs on every transport, and this crate's transports under the conformance suite.

#![forbid(unsafe_code)]

#[cfg(all(feature = "array", feature = "mpi"))]
mod beside;
#[cfg(all(feature = "tcp", target_os = "linux"))]
mod replaced;

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use downstream::channels;
use downstream::diffusion::Rod;
use downstream::farm::farm;
use downstream::monitor::Monitor;
use downstream::solver::{Solution, expected, solve};
use downstream::training::{TRUTH, train};
use spmd::{Options, Transport, World};

const UNKNOWNS: usize = 101;

mod channels_conform {
    spmd_testkit::conformance!(downstream::channels::connect);
}

#[cfg(unix)]
mod sockets_conform {
    spmd_testkit::conformance!(|size| downstream::sockets::connect(size).unwrap());
}

fn watchdog(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = channel::<()>();
    let test = std::thread::spawn(move || {
        let _running = running;
        test();
    });
    let outcome = ended.recv_timeout(Duration::from_secs(120));
    assert_eq!(outcome, Err(RecvTimeoutError::Disconnected), "the test hangs");
    test.join().unwrap();
}

fn solve_over<T: Transport>(transports: Vec<T>) -> Vec<Solution> {
    spmd::launch(transports, Options::default(), |world| Ok(solve(world, UNKNOWNS)?)).unwrap()
}

fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Compares with channels, which every set of features has, so all builds agree with each other.
#[track_caller]
fn assert_same_bits(solutions: &[Solution], size: usize) {
    let reference = solve_over(channels::connect(size)).remove(0);
    assert_eq!(solutions.len(), size);
    for solution in solutions {
        assert_eq!(bits(&solution.x), bits(&reference.x), "{size} ranks");
        assert_eq!(solution.total.to_bits(), reference.total.to_bits(), "{size} ranks");
    }
}

#[test]
fn the_answer_is_right_at_every_size() {
    watchdog(|| {
        let serial = solve_over(channels::connect(1)).remove(0);
        assert_eq!(serial.x.len(), UNKNOWNS);
        for (i, x) in serial.x.iter().enumerate() {
            assert!((x - expected(i)).abs() < 1e-10, "unknown {i} is {x}");
        }
        let total: f64 = (0..UNKNOWNS).map(expected).sum();
        for solution in [2, 3, 7].map(channels::connect).into_iter().flat_map(solve_over) {
            assert_eq!(bits(&solution.x), bits(&serial.x));
            assert!((solution.total - total).abs() < 1e-8);
        }
    });
}

#[test]
fn too_few_unknowns_are_an_error() {
    watchdog(|| {
        let run = spmd::launch(channels::connect(3), Options::default(), |w| Ok(solve(w, 2)?));
        assert!(run.unwrap_err().to_string().contains("2 unknowns are too few for 3 ranks"));
    });
}

#[test]
fn a_group_gives_the_bits_of_a_world_of_its_size() {
    watchdog(|| {
        let mut odd = spmd::launch(channels::connect(5), Options::default(), |world| {
            let group = world.split(world.rank() as u64 % 2, -(world.rank() as i64))?;
            Ok(world.within(&group, |group| solve(group, UNKNOWNS))?)
        })
        .unwrap();
        let even = [4, 2, 0].map(|rank| odd.remove(rank));
        assert_same_bits(&even, 3);
        assert_same_bits(&odd, 2);
    });
}

#[test]
fn a_simulation_gives_the_same_bits() {
    watchdog(|| {
        for seed in 0..3 {
            let solutions = spmd_testkit::simulate(seed, 3, |world| Ok(solve(world, UNKNOWNS)?));
            assert_same_bits(&solutions.unwrap(), 3);
        }
    });
}

#[test]
fn a_rank_killed_in_a_simulation_is_named() {
    watchdog(|| {
        let simulation = spmd_testkit::Simulation::new(1, 4).kill(2, Duration::from_micros(50));
        let error = simulation.run(|world| Ok(solve(world, UNKNOWNS)?)).unwrap_err();
        assert_eq!(error.culprit(), Some(2), "{error}");
    });
}

#[cfg(unix)]
#[test]
fn sockets_give_the_same_bits() {
    watchdog(|| assert_same_bits(&solve_over(downstream::sockets::connect(5).unwrap()), 5));
}

#[cfg(any(feature = "mem", feature = "tcp"))]
#[test]
fn the_chosen_backend_gives_the_same_bits() {
    watchdog(|| {
        for size in [1, 2, 5] {
            let transports = downstream::backend::connect(size).unwrap();
            let name = std::any::type_name_of_val(&transports[0]);
            assert!(
                name.ends_with(if cfg!(feature = "tcp") { "::Tcp" } else { "::Mem" }),
                "{name}"
            );
            assert_same_bits(&solve_over(transports), size);
        }
    });
}

/// Makes a test of `$check` for each of this crate's transports and for the chosen backend.
macro_rules! on_every_transport {
    ($name:ident, $check:ident) => {
        #[test]
        fn $name() {
            watchdog(|| {
                $check(channels::connect);
                #[cfg(unix)]
                $check(|size| downstream::sockets::connect(size).unwrap());
                #[cfg(any(feature = "mem", feature = "tcp"))]
                $check(|size| downstream::backend::connect(size).unwrap());
            });
        }
    };
}

on_every_transport!(overlapped_halos_give_the_bits_of_a_serial_loop, check_diffusion);
on_every_transport!(sharded_training_finds_the_weights, check_training);
on_every_transport!(a_farm_survives_a_worker, check_farm);
on_every_transport!(a_library_keeps_out_of_its_callers_way, check_monitor);

fn check_diffusion<T: Transport>(connect: impl Fn(usize) -> Vec<T>) {
    const STEPS: usize = 20;
    let stencil = |cells: &[f64]| 0.3 * cells[0] + 0.5 * cells[1] + 0.2 * cells[2];
    let initial = |i: usize| (i * i) as f64;
    for (size, len) in [(1, 5), (3, 4), (4, 30)] {
        let mut serial: Vec<_> = (0..len).map(initial).collect();
        for _ in 0..STEPS {
            serial = [&[0.0], &serial[..], &[0.0]].concat().windows(3).map(stencil).collect();
        }
        let rank = |transport| {
            let mut rod = Rod::new(World::new(transport, Options::default())?, len, initial)?;
            (0..STEPS).try_for_each(|_| rod.step(stencil))?;
            rod.finish()
        };
        let rod: Vec<_> = std::thread::scope(|scope| {
            let spawn = |transport| scope.spawn(move || rank(transport));
            let ranks: Vec<_> = connect(size).into_iter().map(spawn).collect();
            ranks.into_iter().flat_map(|rank| rank.join().unwrap().unwrap()).collect()
        });
        assert_eq!(bits(&rod), bits(&serial), "{size} ranks");
    }
}

fn check_training<T: Transport>(connect: impl Fn(usize) -> Vec<T>) {
    for size in [1, 2, 5] {
        let models = spmd::launch(connect(size), Options::default(), |w| Ok(train(w)?)).unwrap();
        assert!(models.iter().all(|model| bits(model) == bits(&models[0])), "{models:?}");
        assert_eq!(models[0].len(), TRUTH.len());
        assert!(models[0].iter().zip(TRUTH).all(|(a, b)| (a - b).abs() < 1e-6), "{models:?}");
    }
}

fn check_farm<T: Transport>(connect: impl Fn(usize) -> Vec<T>) {
    let tasks: Vec<u64> = (0..20).collect();
    let outcomes = spmd::launch(connect(4), Options::default().recoverable(true), |world| {
        // Every worker gets a task at the start, so rank 2 is sure to give up.
        let is_healthy = world.rank() != 2;
        let answers = farm(world, &tasks, |task| is_healthy.then_some(task * task));
        Ok(answers.ok().map(|answers| (world.size(), answers)))
    });
    let squares = tasks.iter().map(|task| task * task).collect();
    assert_eq!(outcomes.unwrap(), [Some((3, squares)), Some((3, vec![])), None, Some((3, vec![]))]);
}

fn check_monitor<T: Transport>(connect: impl Fn(usize) -> Vec<T>) {
    let outcome = spmd::launch(connect(4), Options::default(), |world| {
        let (rank, mut monitor) = (world.rank(), Monitor::new(world, 2)?);
        let value = (rank * rank) as f64;
        // This would take the library's message, if the two shared a handle.
        let greeting = world.start().recv_any::<usize>(0);
        // The ranks differ in whether the library's collective or their own comes first.
        let early = (rank % 2 == 0).then(|| world.start().barrier());
        assert_eq!(monitor.record(value)?, None);
        assert_eq!(monitor.steepest_rise(value)?, if rank < 2 { 1.0 } else { 5.0 });
        early.unwrap_or_else(|| world.start().barrier()).wait()?;
        world.send(rank ^ 1, 0, &[rank])?;
        assert_eq!(greeting.wait()?, (rank ^ 1, vec![rank ^ 1]));
        // The last mean is still under way when the monitor is dropped.
        Ok(monitor.record(0.0)?)
    });
    assert_eq!(outcome.unwrap(), [Some(3.5); 4]);
}
