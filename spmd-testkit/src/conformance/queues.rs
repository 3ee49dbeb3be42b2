//! The transport on its own, while its queues wrap around, fill up and drain.

use std::time::Duration;

use super::data::{BACKLOG, HEADER, SEGMENT, mix};
use super::end::{End, Exit, Length};
use super::{Outcome, Rig};

/// The most frames that a case has under way on a link while it waits for no answer.
const DEEPEST: usize = 4100;

pub(super) fn long_runs_keep_their_order(rig: &Rig<'_>) -> Outcome {
    /// More than 16 bits can count.
    const RUN: usize = 66_000;
    // The bursts leave a queue at every fill, from one frame to thousands.
    const BURSTS: [usize; 8] = [1, 2, 7, 65, 257, 1000, DEEPEST, 3];
    let enough = rig.counter();
    rig.ends(2, uneven, move |end| {
        let (start, mut total) = (end.now(), 0);
        for (answers, burst) in (1..).zip(BURSTS.into_iter().cycle()) {
            total += burst;
            if end.rank == 0 {
                end.send(1, burst)?;
                end.receive(1, answers)?;
                if enough.is_set() {
                    break;
                }
            } else {
                end.receive(0, total)?;
                // A slow transport is not a wrong one, so it gets a shorter run.
                let is_last = total >= RUN || end.now() - start > end.patience;
                if is_last {
                    enough.add(1);
                }
                end.send(0, 1)?;
                if is_last {
                    break;
                }
            }
        }
        Ok(Exit::WithTheRest)
    })
}

pub(super) fn crossing_runs_keep_their_order(rig: &Rig<'_>) -> Outcome {
    const BURST: usize = 110;
    rig.ends(3, uneven, |end| {
        for lap in 1..=10 {
            for _ in 0..BURST {
                end.peers().try_for_each(|peer| end.send(peer, 1))?;
            }
            // One lap stays under way, so that queues wrap around without ever being empty.
            end.peers().try_for_each(|peer| end.receive(peer, (lap - 1) * BURST))?;
        }
        end.peers().try_for_each(|peer| end.receive(peer, 10 * BURST))?;
        Ok(Exit::WithTheRest)
    })
}

pub(super) fn a_full_queue_loses_nothing(rig: &Rig<'_>) -> Outcome {
    // With its header, each frame takes a power of two, so that a ring fills to its last byte.
    let fills: [(Length, usize); 3] =
        [(|_| 0, DEEPEST), (|_| 128 - HEADER, DEEPEST), (|_| 4096 - HEADER, 1100)];
    fills.into_iter().try_for_each(|(length, count)| {
        let sent = rig.counter();
        rig.ends(2, length, move |end| {
            if end.rank == 0 {
                end.stay_away("the sends had not returned", || sent.is_set())?;
                end.receive(1, count)?;
            } else {
                end.send(0, count)?;
                sent.add(1);
            }
            Ok(Exit::WithTheRest)
        })
    })
}

/// Sends frame by frame to a rank that is away, until the link is full. The last time that the
/// sender heard `flushed` is then the time at which it was least likely to be true.
pub(super) fn flushed_is_never_early(rig: &Rig<'_>) -> Outcome {
    let lengths: [Length; 2] = [|_| 9, |_| 2000];
    lengths.into_iter().try_for_each(|length| {
        let (promised, has_promised) = (rig.counter(), rig.counter());
        let arrived = rig.counter();
        rig.ends(2, length, move |end| {
            let is_promised = || has_promised.is_set();
            if end.rank == 0 {
                end.stay_away("the sends had not returned", is_promised)?;
                end.until("the sends had not returned", |_| is_promised())?;
                end.receive(1, promised.get())
                    .map_err(|why| format!("the sender was told flushed, yet this rank {why}"))?;
                arrived.add(1);
                end.receive(1, DEEPEST.min(promised.get() + 1))?;
                return Ok(Exit::WithTheRest);
            }
            let mut flushed = 0;
            while flushed < DEEPEST && send_and_try_to_flush(end)? {
                flushed += 1;
            }
            promised.add(flushed);
            has_promised.add(1);
            end.stay_away("flushed frames had not arrived", || arrived.is_set())?;
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn room_comes_back(rig: &Rig<'_>) -> Outcome {
    rig.ends(
        2,
        |_| SEGMENT,
        |end| {
            if end.rank == 0 {
                end.receive(1, BACKLOG)?;
                return Ok(Exit::WithTheRest);
            }
            for _ in 0..BACKLOG {
                end.sleep_until("room on a link", |end| end.has_room(0))?;
                end.send(0, 1)?;
            }
            end.sleep_until("room on a link", |end| end.has_room(0))?;
            Ok(Exit::WithTheRest)
        },
    )
}

pub(super) fn an_ended_link_holds_nothing_back(rig: &Rig<'_>) -> Outcome {
    let sent = rig.counter();
    rig.ends(
        2,
        |_| SEGMENT,
        move |end| {
            if end.rank == 1 {
                end.stay_away("the sends had not returned", || sent.is_set())?;
                return Ok(Exit::Drop);
            }
            end.send(1, BACKLOG)?;
            sent.add(1);
            end.until("the link was not said to end", |end| end.has_ended(1))?;
            end.until("the ended link did not become flushed", End::is_flushed)?;
            end.until("the ended link had no room", |end| end.has_room(1))?;
            Ok(Exit::WithTheRest)
        },
    )
}

/// Mostly short and of any alignment, so that a ring's end cuts headers and payloads everywhere. A
/// few are long, because a transport may carry those another way and let short ones overtake them.
fn uneven(number: usize) -> usize {
    let most = match number % 1009 {
        500 => 100_000,
        place if place % 101 == 50 => 20_000,
        _ => 90,
    };
    (mix(0, number as u64) % (most as u64 + 1)) as usize
}

/// Sends one frame to rank 0, and says whether it is flushed after at most one poll.
fn send_and_try_to_flush(end: &mut End) -> Outcome<bool> {
    end.send(0, 1)?;
    if !end.is_flushed() {
        end.poll(Duration::ZERO)?;
    }
    Ok(end.is_flushed())
}
