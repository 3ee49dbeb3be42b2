//! Point-to-point calls.

use spmd_core::ErrorKind::{InvalidArgument, Mismatch, TooLarge};

use super::data::{SEGMENT, WINDOW, bytes, lengths, repeating, same, words};
use super::rank::is_error;
use super::{Outcome, Rig};

pub(super) fn messages_of_every_length(rig: &Rig<'_>) -> Outcome {
    rig.worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        for len in lengths(1, if size <= 3 { WINDOW } else { SEGMENT }) {
            for dest in 0..size {
                world.send(dest, 1, &bytes(&[rank, dest], len))?;
            }
            for source in 0..size {
                let mut got = vec![0; len + 1];
                if (source + len) % 2 == 0 {
                    got = world.recv(source, 1)?;
                } else {
                    let count = world.recv_into(source, 1, &mut got)?;
                    ensure!(got[len] == 0, "recv_into wrote past a message of {len} bytes");
                    got.truncate(count);
                }
                same("a message", &got, &bytes(&[source, rank], len))?;
            }
        }
        Ok(())
    })
}

pub(super) fn oldest_message_with_the_tag(rig: &Rig<'_>) -> Outcome {
    const TAGS: [u32; 3] = [0, 7, u32::MAX];
    rig.worlds(|world| {
        let (rank, next, previous) = (world.rank(), world.next(), world.previous());
        let message = |source, tag: u32, turn: usize| {
            words(&[source, tag as usize, turn], [1, 0, 2000, 5][turn % 4])
        };
        for turn in 0..20 {
            TAGS.into_iter()
                .try_for_each(|tag| world.send(next, tag, &message(rank, tag, turn)))?;
        }
        for tag in TAGS.into_iter().rev() {
            for turn in 0..20 {
                same("a message", &world.recv(previous, tag)?, &message(previous, tag, turn))?;
            }
        }
        Ok(())
    })
}

pub(super) fn buffers_are_free_after_send(rig: &Rig<'_>) -> Outcome {
    rig.worlds(|world| {
        let (rank, next, previous) = (world.rank(), world.next(), world.previous());
        let (lengths, mut buffer) = (lengths(1, SEGMENT), Vec::with_capacity(2 * SEGMENT));
        for &len in &lengths {
            buffer.clone_from(&bytes(&[rank], len));
            world.send(next, 0, &buffer)?;
            buffer.fill(0);
        }
        world.barrier()?;
        for len in lengths {
            same("a message", &world.recv(previous, 0)?, &bytes(&[previous], len))?;
        }
        Ok(())
    })
}

pub(super) fn elements_straddle_frames(rig: &Rig<'_>) -> Outcome {
    const LEN: usize = 2 * SEGMENT / 24 + 5;
    let of = |rank: u64| repeating(LEN, |place| [rank, place as u64, !rank]);
    rig.world(2, rig.options(), move |world| {
        let (rank, other) = (world.rank(), world.next());
        world.send(other, 0, &of(rank as u64))?;
        same("a message", &world.recv(other, 0)?, &of(other as u64))?;
        let mut buffer = of(rank as u64);
        world.all_reduce(&mut buffer, |a: [u64; 3], b: [u64; 3]| [b[0], a[1] + b[1], a[2]])?;
        same("an all_reduce", &buffer, &repeating(LEN, |place| [1, 2 * place as u64, !0]))
    })
}

pub(super) fn send_recv_shifts_a_ring(rig: &Rig<'_>) -> Outcome {
    rig.worlds(|world| {
        let (rank, next, previous) = (world.rank(), world.next(), world.previous());
        for len in lengths(1, SEGMENT).into_iter().chain([WINDOW + 1]) {
            let mut got = vec![0; len];
            let count = world.send_recv(next, previous, 3, &bytes(&[rank], len), &mut got)?;
            same("a message", &got[..count], &bytes(&[previous], len))?;
        }
        let (mut got, dest) = ([0], Some(next).filter(|&next| next > 0));
        let count = world.send_recv(dest, rank.checked_sub(1), 3, &[rank + 1], &mut got)?;
        ensure!((count, got) == (rank.min(1), [rank]), "an open shift gave {count} of {got:?}");
        Ok(())
    })
}

pub(super) fn any_source_and_probes(rig: &Rig<'_>) -> Outcome {
    const EACH: usize = 4;
    rig.worlds(|world| {
        let (rank, size) = (world.rank(), world.size());
        let last = size - 1;
        (0..EACH).try_for_each(|turn| world.send(last, 5, &[rank, turn]))?;
        world.send(last, 6, &vec![0u16; rank])?;
        if rank == last {
            for source in 0..size {
                let status = world.probe(Some(source), Some(6))?;
                let seen = (status.source(), status.tag(), status.bytes());
                ensure!(seen == (source, 6, 2 * source), "probed {status:?} from rank {source}");
                let again = world.try_probe(Some(source), Some(6))?;
                ensure!(again == Some(status), "probed {status:?}, then {again:?}");
                same("a message", &world.recv(source, 6)?, &vec![0u16; source])?;
            }
            // Tag 6 came last from each, so every rank's messages are here by now.
            let tag = world.probe(None, None)?.tag();
            ensure!(tag == 5, "a probe for anything found tag {tag}");
            for turn in 0..EACH {
                let round = (0..size).map(|_| world.recv_any::<usize>(5));
                let mut round = round.collect::<Result<Vec<_>, _>>()?;
                round.sort();
                let fair: Vec<_> = (0..size).map(|source| (source, vec![source, turn])).collect();
                ensure!(round == fair, "round {turn} of recv_any gave {round:?}");
            }
            let rest = world.try_probe(None, None)?;
            ensure!(rest.is_none(), "{rest:?} is left over");
        }
        Ok(world.barrier()?)
    })
}

pub(super) fn refusals_leave_the_message(rig: &Rig<'_>) -> Outcome {
    const MOST: usize = 2 * SEGMENT;
    [1, 2, 3].into_iter().try_for_each(|size| {
        rig.world(size, rig.options().max_message(MOST as u64), move |world| {
            let (rank, next, previous) = (world.rank(), world.next(), world.previous());
            is_error(world.send(size, 0, &[0u8]), InvalidArgument, None, &["out of range"])?;
            let refused = world.send(next, 0, &vec![0u8; MOST + 1]);
            is_error(refused, TooLarge, Some(rank), &["max_message"])?;
            for len in [2, MOST / 8] {
                world.send(next, 0, &words(&[rank], len))?;
                let refused = world.recv::<f64>(previous, 0).map(drop);
                is_error(refused, Mismatch, None, &["f64", "u64"])?;
                let refused = world.recv_into(previous, 0, &mut vec![0u64; len - 1]);
                is_error(refused, InvalidArgument, None, &["buffer"])?;
                same("a message", &world.recv(previous, 0)?, &words(&[previous], len))?;
            }
            Ok(())
        })
    })
}
