//! Leaving is not failing: what was sent arrives, and the rest carry on.

use std::thread::{sleep, spawn};

use spmd_core::ErrorKind::{Left, Lost, Timeout};
use spmd_tcp::Topology;

use crate::support::proxy::FULL_SPEED;
use crate::support::*;

#[test]
fn a_last_message_always_comes_before_left() {
    each(SETUPS, |config| {
        for round in 0..90 {
            let (leaver, receiver) = [(1, 2), (0, 1), (2, 0)][round % 3];
            drive(form(3, &config), |world| {
                if world.rank() == leaver {
                    world.send(receiver, 0, &[round]).unwrap();
                } else if world.rank() == receiver {
                    assert_eq!(world.recv::<usize>(leaver, 0).unwrap(), [round]);
                    assert_error(world.recv::<usize>(leaver, 0), Left, Some(leaver), &[]);
                }
            });
        }
    });
}

/// One thread drives all the ranks, so a close that waited for a program would hang.
#[test]
fn close_delivers_everything_without_waiting_for_a_rank_that_computes() {
    each(SETUPS, |config| {
        let (mut worlds, message) = (form(3, &config), pattern(24 * MIB, 0));
        let leaver = worlds.pop().unwrap();
        (0..2).for_each(|dest| leaver.send(dest, 0, &message).unwrap());
        leaver.close().unwrap();
        for world in &mut worlds {
            assert!(world.recv::<u8>(2, 0).unwrap() == message);
            assert_error(world.probe(Some(2), None), Left, Some(2), &[]);
        }
        // With one other rank left, rank 0 routes for nobody.
        worlds[0].send(1, 0, &[7]).unwrap();
        worlds.remove(0).close().unwrap();
        assert_eq!(worlds[0].recv::<i32>(0, 0).unwrap(), [7]);
        assert_error(worlds[0].send(0, 0, &[8]), Left, Some(0), &[]);
    });
}

pub(crate) fn rank_0_says_goodbye_and_stays_only_while_it_routes() {
    watched(|| {
        side_by_side(TOPOLOGIES, |topology| {
            let mut worlds = form(3, &config(topology));
            let first = worlds.remove(0);
            // Routing is no wait, so it has no limit.
            let timeout = if topology == Topology::Star { SECOND } else { WATCHDOG };
            first.set_timeout(Some(timeout)).unwrap();
            let closing = spawn(move || first.close());
            for world in &mut worlds {
                assert_error(world.probe(Some(0), None), Left, Some(0), &[]);
            }
            if topology == Topology::Star {
                sleep(timeout * 3 / 2);
                assert!(!closing.is_finished());
            }
            while topology == Topology::Mesh && !closing.is_finished() {
                sleep(SECOND / 100);
            }
            drive(worlds, |world| {
                let (rank, mut answer) = (world.rank(), vec![0; 8 * MIB]);
                world
                    .send_recv(3 - rank, 3 - rank, 0, &pattern(8 * MIB, rank), &mut answer)
                    .unwrap();
                assert!(answer == pattern(8 * MIB, 3 - rank));
                world.close().unwrap();
            });
            finish(closing).unwrap();
        });
    });
}

#[test]
fn a_rank_that_leaves_while_data_for_it_is_arriving_loses_none_of_its_own() {
    each(SETUPS, |config| {
        let ((mut worlds, proxy), message) = (form_with_proxy(3, &config), pattern(8 * MIB, 0));
        worlds.remove(1).close().unwrap();
        let (last, first) = (worlds.remove(1), worlds.remove(0));
        proxy.up.limit(4 * MIB);
        last.send(0, 0, &vec![0_u8; 32 * MIB]).unwrap();
        first.send(2, 0, &message).unwrap();
        drop(first);
        sleep(SECOND);
        assert!(last.recv::<u8>(0, 0).unwrap() == message);
        assert_error(last.recv::<u8>(0, 0), Left, Some(0), &[]);
    });
}

pub(crate) fn close_outlasts_its_timeout_while_a_slow_link_moves() {
    watched(|| {
        let [star, mesh, tls_star, tls_mesh] = OVER_TCP;
        let cases = [(mesh, 0), (star, 0), (star, 1), (tls_mesh, 0), (tls_star, 1)];
        side_by_side(cases, |(setup, source)| {
            let (worlds, proxy) = form_with_proxy(3, &config(setup));
            let message = pattern(24 * MIB, 0);
            proxy.down.limit(MIB / 4);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    sleep(4 * SECOND);
                    proxy.down.limit(FULL_SPEED);
                });
                drive(worlds, |world| {
                    if world.rank() == source {
                        world.send(2, 0, &message).unwrap();
                        world.set_timeout(Some(SECOND * 3 / 2)).unwrap();
                    } else if world.rank() == 2 {
                        assert!(world.recv::<u8>(source, 0).unwrap() == message);
                    }
                    world.close().unwrap();
                });
            });
        });
    });
}

pub(crate) fn close_gives_up_on_a_link_that_does_not_move() {
    watched(|| {
        let cases = [(Some(SECOND), None, Timeout), (None, Some(SECOND), Lost)];
        side_by_side(
            under([OVER_TCP[1], OVER_TCP[3]], cases),
            |(setup, (timeout, liveness, kind))| {
                let (mut worlds, proxy) = form_with_proxy(2, &config(setup).liveness(liveness));
                worlds[0].send(1, 0, &[1]).unwrap();
                worlds[0].set_timeout(timeout).unwrap();
                proxy.freeze();
                assert_error(worlds.remove(0).close(), kind, Some(1), &["rank 1"]);
            },
        );
    });
}

pub(crate) fn close_with_a_very_short_timeout_loses_nothing_while_bytes_move() {
    watched(|| {
        side_by_side(under([OVER_TCP[0], OVER_TCP[2]], [0, 1]), |(setup, source)| {
            let ((worlds, proxy), message) =
                (form_with_proxy(3, &config(setup)), pattern(12 * MIB, 0));
            proxy.down.limit(4 * MIB);
            drive(worlds, |world| {
                if world.rank() == source {
                    world.send(2, 0, &message).unwrap();
                    world.set_timeout(Some(SECOND / 10)).unwrap();
                } else if world.rank() == 2 {
                    assert!(world.recv::<u8>(source, 0).unwrap() == message);
                }
                world.close().unwrap();
            });
        });
    });
}
