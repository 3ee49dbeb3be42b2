//! The first cause reaches every rank, and nobody is blamed for failing second.

use std::panic::resume_unwind;
use std::thread::spawn;
use std::time::Instant;

use spmd_core::ErrorKind::{Failed, Left, Lost};
use spmd_core::{Options, launch};
use spmd_tcp::{Listener, Topology, join_transport};

use crate::support::*;

/// Unwinds through the world's drop, without the time and the noise of the panic hook.
fn panic_with(world: World) {
    let unwind = move || {
        let _world = world;
        resume_unwind(Box::new(()))
    };
    spawn(unwind).join().unwrap_err();
}

#[test]
fn a_rank_that_panics_aborts_or_leaves_is_named_by_all() {
    watched(|| {
        for (kind, word) in [(Failed, "panicked"), (Failed, "out of cheese"), (Left, "left")] {
            side_by_side(under(SETUPS, [0, 2]), |(setup, culprit)| {
                drive(form(5, &config(setup)), |world| match word {
                    _ if world.rank() != culprit => {
                        assert_error(world.barrier(), kind, Some(culprit), &[word]);
                        assert_error(world.send(0, 0, &[1]), kind, Some(culprit), &[word]);
                        assert_error(world.close(), kind, Some(culprit), &[word]);
                    }
                    "panicked" => panic_with(world),
                    "left" => drop(world),
                    reason => drop(world.abort(reason)),
                });
            });
        }
    });
}

#[test]
fn the_cause_passes_a_rank_0_that_computes_and_waits_for_its_next_call() {
    each(SETUPS, |config| {
        let mut worlds = form(4, &config);
        worlds.pop().unwrap().abort("out of cheese");
        let first = worlds.remove(0);
        // Neither waits for the culprit, and each leaves as soon as it knows.
        drive(worlds, |world| {
            assert_error(world.recv::<u8>(0, 0), Failed, Some(3), &["out of cheese"]);
        });
        assert_error(first.recv::<u8>(1, 0), Failed, Some(3), &["out of cheese"]);
    });
}

#[test]
fn a_failure_ends_the_routing_of_a_rank_0_that_has_closed() {
    watched(|| {
        let mut worlds = form(4, &config(Topology::Star));
        let first = worlds.remove(0);
        let closing = spawn(move || first.close());
        assert_error(worlds[0].probe(Some(0), None), Left, Some(0), &[]);
        worlds[0].abort("out of cheese");
        assert_error(finish(closing), Failed, Some(1), &["out of cheese"]);
        assert_error(worlds[1].recv::<u8>(3, 0), Failed, Some(1), &["out of cheese"]);
    });
}

#[test]
fn a_silent_link_is_found_by_the_liveness_of_rank_0() {
    each(OVER_TCP, |config| {
        let (addr, first) = host(4, &config.clone().liveness(Some(SECOND)));
        let (proxy, patient) = (proxy::Proxy::to(addr), config.liveness(None));
        let others = [(1, addr), (2, addr), (3, proxy.addr)]
            .map(|(rank, addr)| guest(addr, &patient.clone().rank(rank)));
        let worlds = formed([first].into_iter().chain(others));
        // A first send waits for the receiver's greeting, which has to get through.
        worlds[3].send(0, 1, &[0_u8]).unwrap();
        proxy.freeze();
        let start = Instant::now();
        drive(worlds, |world| {
            // What the others wait for is held up in the link, so this is no deadlock.
            if world.rank() == 3 {
                world.send(0, 0, &[0_u8]).unwrap();
            }
            let error = world.recv::<u8>(if world.rank() == 0 { 3 } else { 0 }, 0).unwrap_err();
            assert!(start.elapsed() < 3 * SECOND, "it took {:?}", start.elapsed());
            // Each end of the link is lost to the other.
            assert!(error.kind() == Lost && matches!(error.culprit(), Some(0 | 3)), "{error:?}");
        });
    });
}

#[test]
fn a_drop_during_a_panic_waits_at_most_a_second() {
    watched(|| {
        side_by_side(crossed([0, MIB / 4]), |(topology, rate)| {
            let attempt = || {
                let (mut worlds, proxy) = form_with_proxy(3, &config(topology));
                worlds[0].send(2, 0, &[0_u8]).unwrap();
                proxy.down.limit(rate);
                worlds[0].send(2, 0, &vec![0_u8; 12 * MIB]).unwrap();
                let start = Instant::now();
                panic_with(worlds.remove(0));
                let waited = start.elapsed();
                drop(proxy);
                assert_error(worlds[0].recv::<u8>(0, 0), Failed, Some(0), &["panicked"]);
                waited
            };
            // A busy machine can only add to the time, so the best attempt counts.
            assert!((0..3).any(|_| attempt() < SECOND));
        });
    });
}

#[test]
fn an_operator_that_panics_while_data_is_queued_for_a_third_rank_is_a_failure_there_too() {
    watched(|| {
        side_by_side(under(SETUPS, [0, 1]), |(setup, culprit)| {
            let (listener, config) = (Listener::bind("127.0.0.1:0").unwrap(), config(setup));
            let proxy = proxy::Proxy::to(listener.local_addr());
            let joiners = [(1, listener.local_addr()), (2, proxy.addr)].map(|(rank, addr)| {
                let config = config.clone().rank(rank);
                spawn(move || join_transport(addr, &config).unwrap())
            });
            let first = listener.accept_transport(3, &config).unwrap();
            side_by_side([first].into_iter().chain(joiners.map(finish)), |transport| {
                let outcome = launch(vec![transport], Options::default(), |world| {
                    let (rank, pair) =
                        (world.rank(), world.split(u64::from(world.rank() == 2), 0)?);
                    if rank == culprit {
                        proxy.down.limit(10 * MIB);
                        world.send(2, 0, &vec![0_u8; 16 * MIB])?;
                    }
                    let sum = |a: u8, b: u8| match rank == culprit {
                        true => resume_unwind(Box::new("out of cheese")),
                        false => a + b,
                    };
                    world
                        .within(&pair, |pair| pair.reduce(culprit % pair.size(), &mut [1], sum))?;
                    Ok(world.recv::<u8>(culprit, 1)?)
                });
                let error = outcome.unwrap_err();
                assert_eq!(error.culprit(), Some(culprit), "{error}");
                assert!(error.to_string().contains("panicked: out of cheese"), "{error}");
            });
        });
    });
}
