//! The transport on its own, frame by frame.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::data::{BACKLOG, SEGMENT, lengths};
use super::end::{End, Exit, NAP};
use super::{Outcome, Rig};

/// Long enough for a peer to have fallen asleep.
const DOZE: Duration = Duration::from_millis(20);

pub(super) fn frames_arrive_as_sent(rig: &Rig<'_>) -> Outcome {
    const BURST: usize = 200;
    /// Every length that matters, then a burst of short frames, which a stream cuts anywhere.
    fn length(number: usize) -> usize {
        let lengths = lengths(1, SEGMENT);
        lengths.get(number).map_or(8 + number % 61, |&len| len.min(SEGMENT))
    }
    rig.sizes().try_for_each(|size| {
        rig.ends(size, length, |end| {
            for _ in 0..BURST / 10 {
                end.peers().try_for_each(|peer| end.send(peer, 10))?;
                end.poll(Duration::ZERO)?;
            }
            end.peers().try_for_each(|peer| end.receive(peer, BURST))?;
            // A frame too many would now be one that nobody sent.
            end.idle(NAP)?;
            let extra = end.peers().find(|&peer| end.received(peer) > BURST);
            ensure!(extra.is_none(), "more frames came from {extra:?} than were sent");
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn a_lone_frame_arrives(rig: &Rig<'_>) -> Outcome {
    [2, 3].into_iter().try_for_each(|size| {
        let length = |number| [8, 0, 5000, SEGMENT][number % 4];
        rig.ends(size, length, move |end| {
            let (next, previous) = ((end.rank + 1) % size, (end.rank + size - 1) % size);
            for lap in 0..8 {
                end.receive(previous, lap + usize::from(end.rank != 0))?;
                end.send(next, 1)?;
            }
            end.receive(previous, 8)?;
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn poll_returns_with_nothing(rig: &Rig<'_>) -> Outcome {
    [1, 2].into_iter().try_for_each(|size| {
        rig.ends(size, short, |end| {
            let mut before = end.now();
            for wait in [Duration::ZERO; 100].into_iter().chain([NAP, DOZE]) {
                end.poll(wait)?;
                let after = end.now();
                ensure!(after >= before, "the clock went back by {:?}", before - after);
                let took = after - std::mem::replace(&mut before, after);
                ensure!(took < end.patience / 2, "a poll for {wait:?} took {took:?}");
            }
            end.idle(DOZE)?;
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn send_does_not_wait(rig: &Rig<'_>) -> Outcome {
    rig.ends(2, long, |end| {
        end.send(1 - end.rank, BACKLOG)?;
        end.receive(1 - end.rank, BACKLOG)?;
        Ok(Exit::WithTheRest)
    })
}

pub(super) fn flushed_frames_need_no_more_calls(rig: &Rig<'_>) -> Outcome {
    [1, BACKLOG].into_iter().try_for_each(|count| {
        let arrived = rig.counter();
        rig.ends(2, if count == 1 { short } else { long }, move |end| {
            if end.rank == 0 {
                end.receive(1, count)?;
                arrived.add(1);
                return Ok(Exit::WithTheRest);
            }
            end.send(0, count)?;
            end.flush()?;
            end.stay_away("flushed frames had not arrived", || arrived.is_set())?;
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn an_arrival_ends_the_sleep(rig: &Rig<'_>) -> Outcome {
    [(2, 0, 1), (2, 1, 0), (3, 1, 2)].into_iter().try_for_each(|(size, sleeper, waker)| {
        rig.ends(size, short, move |end| {
            if end.rank == sleeper {
                end.send(waker, 1)?;
                end.flush()?;
                end.sleep_until("a frame's arrival", |end| end.received(waker) == 1)?;
            } else if end.rank == waker {
                end.receive(sleeper, 1)?;
                end.idle(DOZE)?;
                end.send(sleeper, 1)?;
            }
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn a_flush_ends_the_sleep(rig: &Rig<'_>) -> Outcome {
    rig.ends(2, long, |end| {
        if end.rank == 0 {
            end.receive(1, BACKLOG)?;
        } else {
            end.send(0, BACKLOG)?;
            end.sleep_until("a flush", End::is_flushed)?;
        }
        Ok(Exit::WithTheRest)
    })
}

pub(super) fn close_loses_nothing(rig: &Rig<'_>) -> Outcome {
    const COUNT: usize = 9;
    [(2, 0), (2, 1), (3, 2)].into_iter().try_for_each(|(size, leaver)| {
        let length = |number| if number + 1 < COUNT { SEGMENT } else { 8 };
        rig.ends(size, length, move |end| {
            if end.rank == leaver {
                end.peers().try_for_each(|peer| end.send(peer, COUNT))?;
                return Ok(Exit::Close);
            }
            // Closing a socket with unread input resets it, and loses what was on its way out.
            end.send(leaver, 2)?;
            end.receive(leaver, COUNT)?;
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn a_dropped_transport_ends_its_links(rig: &Rig<'_>) -> Outcome {
    [(2, 0), (2, 1), (3, 2)].into_iter().try_for_each(|(size, victim)| {
        let length = |number| if number < 3 { 100 } else { SEGMENT };
        rig.ends(size, length, move |end| {
            if end.rank == victim {
                end.idle(DOZE)?;
                end.peers().try_for_each(|peer| end.send(peer, 3))?;
                return Ok(Exit::Drop);
            }
            end.receive(victim, 3)?;
            // Rank 0 may have to pass the news on, so it does not sleep long among three.
            if size == 2 || end.rank != 0 {
                end.sleep_until("the end of a link", |end| end.has_ended(victim))?;
            }
            end.until("the link was not said to end", |end| end.has_ended(victim))?;
            end.send(victim, BACKLOG)?;
            Ok(Exit::WithTheRest)
        })
    })
}

pub(super) fn the_host_never_changes(rig: &Rig<'_>) -> Outcome {
    rig.ends(3, short, |end| {
        let before = end.host();
        end.peers().try_for_each(|peer| end.send(peer, 1))?;
        end.peers().try_for_each(|peer| end.receive(peer, 1))?;
        let after = end.host();
        ensure!(after == before, "the host changed from {before:?} to {after:?}");
        Ok(Exit::WithTheRest)
    })
}

pub(super) fn a_window_is_shared_and_outlasts_its_link(rig: &Rig<'_>) -> Outcome {
    const MARK: u64 = 7;
    rig.ends(2, short, |end| {
        let first_word = |end: &mut End| Some(end.window(1)?.first()?.load(SeqCst));
        let is_zero = end.window(end.rank).into_iter().flatten().all(|it| it.load(SeqCst) == 0);
        ensure!(is_zero, "a new window is not all zeros");
        if end.rank == 1 {
            if let Some([first, ..]) = end.window(1) {
                first.store(MARK, SeqCst);
            }
            end.send(0, 1)?;
            return Ok(Exit::Drop);
        }
        let expected = first_word(end).map(|_| MARK);
        end.receive(1, 1)?;
        ensure!(first_word(end) == expected, "a window lacks what its owner has written");
        end.until("the link was not said to end", |end| expected.is_none() || end.has_ended(1))?;
        ensure!(first_word(end) == expected, "a window has changed with the end of its link");
        Ok(Exit::WithTheRest)
    })
}

fn short(_: usize) -> usize {
    16
}

fn long(_: usize) -> usize {
    SEGMENT
}
