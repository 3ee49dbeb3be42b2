//! Flow control, with limits that are small enough to reach.

use std::time::Duration;

use spmd_core::op::Sum;

use super::data::{SEGMENT, WINDOW, bytes, same};
use super::{Outcome, Rig};

pub(super) fn a_fast_producer_is_slowed(rig: &Rig<'_>) -> Outcome {
    const COUNT: usize = 100;
    // Each length meets another limit first, and may get that many messages ahead.
    [(0, 8), (1000, 4)].into_iter().try_for_each(|(len, ahead)| {
        let sent = rig.counter();
        rig.world(3, rig.options().max_pending(8).max_pending_bytes(4000), move |world| match world
            .rank()
        {
            1 => (0..COUNT).try_for_each(|turn| {
                world.send(2, 0, &bytes(&[turn], len))?;
                sent.add(1);
                Ok(())
            }),
            2 => {
                world.compute(Duration::from_millis(20))?;
                (0..COUNT).try_for_each(|turn| {
                    let sent = sent.get();
                    ensure!(sent <= turn + ahead, "{sent} were sent with {turn} received");
                    same("a message", &world.recv(1, 0)?, &bytes(&[turn], len))
                })
            }
            _ => Ok(()),
        })
    })
}

pub(super) fn a_long_message_streams(rig: &Rig<'_>) -> Outcome {
    rig.world(3, rig.options().max_pending(2).max_pending_bytes(1000), |world| {
        for len in [1001, SEGMENT + 1, WINDOW, WINDOW + 1, 3 * WINDOW + 5] {
            if world.rank() == 2 {
                world.send(1, 0, &bytes(&[0], 1000))?;
                world.send(1, 1, &bytes(&[1], len))?;
            } else if world.rank() == 1 {
                let announced = world.probe(Some(2), Some(1))?.bytes();
                ensure!(announced == len, "a message of {len} bytes probed as {announced}");
                same("a long message", &world.recv(2, 1)?, &bytes(&[1], len))?;
                same("the message before it", &world.recv(2, 0)?, &bytes(&[0], 1000))?;
            }
        }
        Ok(())
    })
}

pub(super) fn full_limits_stop_no_collective(rig: &Rig<'_>) -> Outcome {
    [2, 3, 5].into_iter().try_for_each(|size| {
        rig.world(size, rig.options().max_pending(1).max_pending_bytes(8), move |world| {
            let (rank, next, previous) = (world.rank(), world.next(), world.previous());
            (0..size).try_for_each(|dest| world.send(dest, 0, &[rank as u64]))?;
            for len in [1, SEGMENT + 1] {
                let mut buffer = vec![1u8; len];
                world.all_reduce(&mut buffer, Sum)?;
                same("an all_reduce", &buffer, &vec![size as u8; len])?;
                let parts = world.all_gather(&bytes(&[rank], len))?;
                same("a part", &parts[next], &bytes(&[next], len))?;
                world.send_recv(next, previous, 1, &parts[rank], &mut buffer)?;
                same("a message", &buffer, &bytes(&[previous], len))?;
            }
            (0..size).try_for_each(|source| {
                same("a held message", &world.recv(source, 0)?, &[source as u64])
            })
        })
    })
}
