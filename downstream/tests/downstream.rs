//! The solver on every transport, and this crate's transports under the conformance suite.

#![forbid(unsafe_code)]

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use downstream::channels;
use downstream::solver::{Solution, expected, solve};
use spmd::{Options, Transport};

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
