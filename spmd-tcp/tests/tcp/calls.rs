//! Ordinary calls and ordinary mistakes, where sockets and routing could change the outcome.

use std::sync::Barrier;
use std::thread::sleep;

use spmd_core::ErrorKind::{Deadlock, Mismatch, PendingCap, Timeout, TooLarge};
use spmd_core::Options;
use spmd_core::op::Sum;

use crate::support::proxy::{FULL_SPEED, Proxy};
use crate::support::*;

#[test]
fn a_ring_can_send_first_and_receive_after() {
    each(SETUPS, |config| {
        drive(form(4, &config), |world| {
            let (rank, before) = (world.rank(), (world.rank() + 3) % 4);
            for len in [0, 1 << 10, (64 << 10) - 1, 64 << 10, (64 << 10) + 1, 32 * MIB] {
                world.send((rank + 1) % 4, 0, &pattern(len, rank)).unwrap();
                assert!(world.recv::<u8>(before, 0).unwrap() == pattern(len, before), "{len} B");
            }
        });
    });
}

/// The sender makes no call until all has come, so only its progress thread can write the end of the burst.
#[test]
fn a_burst_arrives_in_order_while_its_sender_computes() {
    each(SETUPS, |config| {
        let received = Barrier::new(3);
        let len = |number: usize| if number % 50 == 20 { 5000 } else { number % 30 };
        drive(form(3, &config), |world| {
            for count in [4, 5, 64, 1000] {
                for number in 0..count {
                    let message = pattern(len(number), number);
                    match world.rank() {
                        1 => world.send(2, 0, &message).unwrap(),
                        2 => assert!(world.recv::<u8>(1, 0).unwrap() == message, "{number}"),
                        _ => {}
                    }
                }
                // With nothing made between them, these are sure to count as a burst.
                for number in 0..count {
                    match world.rank() {
                        1 => world.send(2, 1, &[number]).unwrap(),
                        2 => assert_eq!(world.recv::<usize>(1, 1).unwrap(), [number]),
                        _ => {}
                    }
                }
                received.wait();
            }
        });
    });
}

#[test]
fn a_ring_past_the_limit_is_told_of_send_recv() {
    each_topology(|config| {
        let config = config.options(Options::default().max_pending_bytes(1000));
        drive(form(4, &config), |world| {
            let error = world.send((world.rank() + 1) % 4, 0, &[0_u8; 2000]).unwrap_err();
            assert_eq!(error.kind(), PendingCap, "{error}");
            assert!(error.to_string().contains("send_recv"), "{error}");
        });
    });
}

#[test]
fn collectives_of_different_lengths_succeed_nowhere() {
    watched(|| {
        side_by_side(crossed([(1000, 998), (0, 8), (8, 300_000)]), |(topology, (first, rest))| {
            drive(form(4, &config(topology)), |world| {
                let mut buffer = vec![1_f32; if world.rank() == 0 { first } else { rest }];
                let words = [format!(" {first} f32"), format!(" {rest} f32")];
                let result = world.all_reduce(&mut buffer, Sum);
                assert_error(result, Mismatch, None, &[&words[0], &words[1]]);
            });
        });
    });
}

#[test]
fn collectives_that_only_wait_for_each_other_are_a_mismatch() {
    each_topology(|config| {
        drive(form(3, &config), |world| {
            let root = if world.rank() == 1 { 2 } else { 1 };
            let result = world.broadcast(root, &mut [0]).and_then(|()| world.barrier());
            assert_error(result, Mismatch, None, &["broadcast", file!()]);
        });
    });
}

#[test]
fn a_deadlock_is_found_with_no_timeout() {
    each(SETUPS, |config| {
        drive(form(3, &config.options(Options::default().timeout(None))), |world| {
            assert_error(world.recv::<u8>((world.rank() + 1) % 3, 0), Deadlock, None, &[file!()]);
        });
    });
}

#[test]
fn a_refused_call_leaves_the_world_sound_and_the_receivers_limit_holds() {
    each_topology(|config| {
        let (addr, first) = host(3, &config);
        let strict = config.clone().rank(2).options(Options::default().max_message(16));
        drive(formed([first, guest(addr, &config), guest(addr, &strict)]), |world| {
            if world.rank() == 1 {
                assert_error(world.send(2, 0, &[0_f32; 5]), TooLarge, Some(1), &["max_message"]);
                world.send(2, 0, &[0.5_f32; 4]).unwrap();
            } else if world.rank() == 2 {
                assert_error(world.recv::<i32>(1, 0), Mismatch, None, &["f32", "i32"]);
                assert_eq!(world.recv::<f32>(1, 0).unwrap(), [0.5; 4]);
            }
            world.barrier().unwrap();
        });
    });
}

pub(crate) fn a_timeout_names_the_rank_that_has_not_arrived() {
    watched(|| {
        side_by_side(crossed([0, 3]), |(topology, absent)| {
            let mut worlds = form(5, &config(topology));
            let latecomer = worlds.remove(absent);
            let start = Barrier::new(4);
            drive(worlds, |world| {
                world.set_timeout(Some(2 * SECOND)).unwrap();
                start.wait();
                assert_error(world.barrier(), Timeout, Some(absent), &[]);
            });
            assert_error(latecomer.barrier().and(latecomer.barrier()), Timeout, Some(absent), &[]);
        });
    });
}

/// One thread drives all the ranks in turn, so whichever waited for another's program would hang.
#[test]
fn what_a_send_has_accepted_arrives_while_everyone_else_computes() {
    each(SETUPS, |config| {
        let (worlds, message) = (form(3, &config), pattern(24 * MIB, 0));
        for (source, dest) in [(1, 2), (0, 1), (2, 0)] {
            worlds[source].send(dest, 0, &message).unwrap();
            for tag in 1..1000 {
                worlds[source].send(dest, tag, &[tag]).unwrap();
            }
            assert_eq!(worlds[dest].recv::<u32>(source, 999).unwrap(), [999]);
            assert!(worlds[dest].recv::<u8>(source, 0).unwrap() == message);
        }
        assert_works(worlds);
    });
}

pub(crate) fn a_rank_whose_calls_never_poll_is_alive() {
    each(SETUPS, |config| {
        drive(form(2, &config.liveness(Some(2 * SECOND))), |world| {
            for _ in 0..if world.rank() == 0 { 5000 } else { 0 } {
                world.start().send(None, 0, [0u8]).wait().unwrap();
                sleep(SECOND / 1000);
            }
            world.barrier().unwrap();
        });
    });
}

pub(crate) fn a_rank_that_computes_for_ten_times_the_liveness_is_alive() {
    watched(|| {
        side_by_side(
            under(SETUPS, [(0, false), (0, true), (2, false)]),
            |(setup, (busy, talk))| {
                let chat_over = Barrier::new(3);
                drive(form(3, &config(setup).liveness(Some(2 * SECOND))), |mut world| {
                    let rank = world.rank();
                    if rank == busy {
                        sleep(20 * SECOND);
                    } else if talk {
                        for round in 0..50 {
                            let mut answer = [0];
                            world.send_recv(3 - rank, 3 - rank, 0, &[round], &mut answer).unwrap();
                            assert_eq!(answer, [round]);
                            sleep(SECOND / 5);
                        }
                    }
                    if talk {
                        chat_over.wait();
                    }
                    exercise(&mut world).unwrap();
                });
            },
        );
    });
}

pub(crate) fn a_slow_message_outlasts_the_timeout_and_the_liveness() {
    watched(|| {
        // The first is past the limits, so its sender waits for it too.
        side_by_side(crossed([MIB as u64, 64 << 20]), |(topology, limit)| {
            let options = Options::default().max_pending_bytes(limit);
            let config = config(topology).liveness(Some(SECOND)).options(options);
            let (addr, first) = host(3, &config);
            let proxy = Proxy::to(addr);
            let worlds =
                formed([first, guest(addr, &config.clone().rank(1)), guest(proxy.addr, &config)]);
            let (source, message) = (usize::from(topology == TOPOLOGIES[0]), pattern(8 * MIB, 0));
            proxy.down.limit(MIB / 2);
            let start = Barrier::new(3);
            drive(worlds, |world| {
                world.set_timeout(Some(SECOND)).unwrap();
                start.wait();
                if world.rank() == source {
                    world.send(2, 0, &message).unwrap();
                    assert_eq!(world.recv::<u8>(2, 0).unwrap(), [1]);
                } else if world.rank() == 2 {
                    assert!(world.recv::<u8>(source, 0).unwrap() == message);
                    world.send(source, 0, &[1_u8]).unwrap();
                } else {
                    sleep(3 * SECOND);
                    proxy.down.limit(FULL_SPEED);
                }
                world.close().unwrap();
            });
        });
    });
}

pub(crate) fn a_probe_outlasts_its_timeout_while_a_message_trickles_in() {
    watched(|| {
        side_by_side(TOPOLOGIES, |topology| {
            let (worlds, proxy) = form_with_proxy(3, &config(topology));
            let message = pattern(256 << 10, 0);
            worlds[0].send(2, 1, &[0_u8]).unwrap();
            worlds[2].recv::<u8>(0, 1).unwrap();
            proxy.down.limit(100 << 10);
            worlds[0].send(2, 0, &message).unwrap();
            worlds[2].set_timeout(Some(SECOND)).unwrap();
            assert_eq!(worlds[2].probe(Some(0), None).unwrap().tag(), 0);
            assert!(worlds[2].recv::<u8>(0, 0).unwrap() == message);
            drive(worlds, drop);
        });
    });
}
