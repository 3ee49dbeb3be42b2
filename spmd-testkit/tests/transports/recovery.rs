//! A recovery needs nothing of a transport beyond its required methods.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use spmd_core::op::Sum;
use spmd_core::{Options, Result, Transport, World};

#[test]
fn a_world_recovers_over_channels_rings_and_sockets() {
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        lose_two_ranks(crate::channel::connect(5));
        lose_two_ranks(crate::ring::connect(crate::ring::Flaw::None, 5));
        #[cfg(unix)]
        lose_two_ranks(crate::socket::connect(5));
        done.send(())
    });
    finished.recv_timeout(Duration::from_secs(100)).expect("it has failed, or it hangs");
}

/// Rank 0 dies while long messages are under way, and rank 3 aborts in the next epoch.
fn lose_two_ranks<T: Transport>(mut transports: Vec<T>) {
    let doomed = transports.remove(0);
    let (started, all_started) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || (all_started.iter().take(4).count(), doomed).0);
        let launched =
            spmd_core::launch(transports, Options::default().recoverable(true), |world| {
                started.send(())?;
                pass_round(world, 0).unwrap_err();
                assert_eq!(world.recover()?, [0]);
                if world.world_rank() == 3 {
                    pass_round(world, 1)?;
                    world.abort("enough");
                    return Ok(0);
                }
                pass_round(world, 1).and_then(|()| pass_round(world, 2)).unwrap_err();
                assert_eq!(world.recover()?, [3]);
                pass_round(world, 3)?;
                Ok(world.all_reduce_scalar(world.world_rank(), Sum)?)
            });
        assert_eq!(launched.unwrap(), [7, 7, 0, 7]);
    });
}

fn pass_round<T: Transport>(world: &mut World<T>, mark: u8) -> Result<()> {
    let (rank, size, ours) = (world.rank(), world.size(), vec![mark; 1 << 20]);
    let mut theirs = vec![u8::MAX; ours.len()];
    world.send_recv((rank + 1) % size, (rank + size - 1) % size, 0, &ours, &mut theirs)?;
    assert!(theirs == ours);
    world.barrier()
}
