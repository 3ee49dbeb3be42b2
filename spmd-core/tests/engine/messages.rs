//! Matching, probing and refusing messages.

use std::sync::Barrier;

use spmd_core::ErrorKind::{InvalidArgument, Left, Mismatch};

use crate::support::*;

#[test]
fn a_ring_may_send_first_and_receive_after() {
    run(4, |world| {
        let (rank, previous) = (world.rank(), (world.rank() + 3) % 4);
        for len in [0, KIB, 64 * KIB - 1, 64 * KIB, 64 * KIB + 1, 32 * MIB] {
            world.send((rank + 1) % 4, 0, &pattern(rank, len))?;
            assert!(world.recv::<u8>(previous, 0)? == pattern(previous, len), "{len} bytes");
        }
        Ok(())
    });
}

#[test]
fn what_send_accepted_arrives_while_the_sender_is_away() {
    let (sent, received) = (Barrier::new(2), Barrier::new(2));
    run(2, |world| {
        let lengths = [0, 100, 8 * KIB, 5 * MIB];
        if world.rank() == 0 {
            lengths.iter().try_for_each(|&len| world.send(1, 0, &pattern(0, len)))?;
        }
        sent.wait();
        let whole =
            |&len: &usize| world.rank() == 0 || world.recv::<u8>(0, 0).unwrap() == pattern(0, len);
        let all_whole = lengths.iter().all(whole);
        received.wait();
        assert!(all_whole);
        Ok(())
    });
}

#[test]
fn another_type_is_refused_and_the_right_one_then_works() {
    let floats = [1.0f32, 2.0, 3.0, 4.0];
    run(2, |world| {
        if world.rank() == 0 {
            world.send(1, 9, &floats)?;
            return Ok(world.send(1, 9, &[0f32; 0])?);
        }
        let (refused, at) = (world.recv::<i32>(0, 9), site(0));
        assert_error(refused, Mismatch, None, &["rank 1", "i32", "rank 0 sent f32", &at]);
        assert_error(world.recv_into(0, 9, &mut [0u32; 4]), Mismatch, None, &["u32", "f32"]);
        assert_error(world.recv_any::<f64>(9), Mismatch, None, &["f64", "f32"]);
        assert_error(world.recv::<[f32; 4]>(0, 9), Mismatch, None, &["16 bytes", "f32"]);
        assert_error(world.recv_value::<Vec<f32>>(0, 9), Mismatch, None, &["serde", "f32"]);
        assert_eq!(world.recv::<f32>(0, 9)?, floats);
        assert_error(world.recv::<i32>(0, 9), Mismatch, None, &["i32", "f32"]);
        assert_eq!(world.recv::<f32>(0, 9)?, []);
        Ok(())
    });
}

#[test]
fn primitives_agree_by_kind_and_size_and_others_by_size_and_name() {
    run(1, |world| {
        world.send(0, 0, &[7usize])?;
        #[cfg(target_pointer_width = "64")]
        assert_eq!(world.recv::<u64>(0, 0)?, [7]);
        world.send(0, 1, &[[1u8; 4]])?;
        let says = ["[u16; 2]", "[u8; 4]", "bytemuck::cast_slice"];
        assert_error(world.recv::<[u16; 2]>(0, 1), Mismatch, None, &says);
        assert_error(world.recv::<u32>(0, 1), Mismatch, None, &["u32", "[u8; 4]"]);
        assert_eq!(bytemuck::cast_slice::<_, u8>(&world.recv::<[u8; 4]>(0, 1)?), [1; 4]);
        world.send(0, 2, &[[1u8; 4]])?;
        assert_error(world.recv::<[u8; 2]>(0, 2), Mismatch, None, &["2 bytes", "4 bytes"]);
        world.send_value(0, 3, "text")?;
        assert_error(world.recv::<u8>(0, 3), Mismatch, None, &["serde"]);
        assert_error(world.recv::<[u8; 1]>(0, 3), Mismatch, None, &["serde"]);
        Ok(())
    });
}

#[test]
fn a_refusal_leaves_a_message_however_it_travels() {
    // Inline, copied, lent in several frames, and held back by the byte limit.
    for len in [2, 1000, 600 * KIB, 3 * MIB] {
        let options = defaults().max_pending_bytes(MIB as u64);
        let outcome = try_run(2, options, |world| {
            if world.rank() == 0 {
                world.send(1, 0, &pattern(1, len))?;
                return Ok(world.send(1, 0, &pattern(2, 5))?);
            }
            let mut buffer = vec![0u8; len - 1];
            let says = [&*format!("sent {len} elements"), &format!("holds {}", len - 1)];
            assert_error(world.recv_into(0, 0, &mut buffer), InvalidArgument, None, &says);
            assert!(buffer.iter().all(|&byte| byte == 0));
            assert_error(world.recv::<i8>(0, 0), Mismatch, None, &[]);
            assert!(world.recv::<u8>(0, 0)? == pattern(1, len));
            assert_eq!(world.recv::<u8>(0, 0)?, pattern(2, 5));
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn a_rank_out_of_range_is_refused_by_every_call() {
    run(2, |world| {
        for rank in [2, 1 << 20, usize::MAX] {
            let results = [
                world.send(rank, 0, &[0u8]),
                world.send_value(rank, 0, &0),
                world.recv::<u8>(rank, 0).map(drop),
                world.recv_into(rank, 0, &mut [0u8]).map(drop),
                world.recv_value::<u8>(rank, 0).map(drop),
                world.probe(Some(rank), None).map(drop),
                world.try_probe(Some(rank), None).map(drop),
                world.send_recv(rank, None, 0, &[0u8], &mut []).map(drop),
                world.send_recv(None, rank, 0, &[0u8], &mut []).map(drop),
            ];
            let says = [&*format!("{rank} is out of range"), "0 to 1", file!()];
            assert_all(&results.map(Result::unwrap_err), InvalidArgument, None, &says);
        }
        Ok(world.barrier()?)
    });
}

#[test]
fn send_recv_has_sent_when_its_receive_is_refused() {
    run(2, |world| {
        let (rank, other) = (world.rank(), 1 - world.rank());
        let short = world.send_recv(other, other, 0, &[rank; 3], &mut [0; 2]);
        assert_error(short, InvalidArgument, None, &["holds 2"]);
        let nobody = world.send_recv(other, 2, 1, &[rank], &mut [0]);
        assert_error(nobody, InvalidArgument, None, &["source 2"]);
        assert_eq!(world.recv::<usize>(other, 0)?, [other; 3]);
        assert_eq!(world.recv::<usize>(other, 1)?, [other]);
        assert_eq!(world.send_recv(None, None, 0, &[rank], &mut [0])?, 0);
        Ok(())
    });
}

#[test]
fn send_recv_with_oneself_keeps_the_order() {
    run(1, |world| {
        let mut got = [0];
        world.send(0, 0, &[1])?;
        world.send_recv(0, 0, 0, &[2], &mut got)?;
        assert_eq!((got, world.recv(0, 0)?), ([1], vec![2]));
        assert_eq!(world.send_recv(0, 0, 0, &[], &mut got)?, 0);
        assert_eq!(world.try_probe(None, None)?, None);
        Ok(())
    });
}

#[test]
fn recv_any_starves_no_rank() {
    run(4, |world| {
        let rank = world.rank();
        let count = [0usize, 1000, 3, 30][rank];
        (0..count).try_for_each(|turn| world.send(0, 0, &[turn]))?;
        if rank > 0 {
            return Ok(world.send(0, 1, &[0u8])?);
        }
        (1..4).try_for_each(|source| world.probe(Some(source), Some(1)).map(drop))?;
        let mut taken = [0; 4];
        for _ in 0..1033 {
            let (source, turn) = world.recv_any::<usize>(0)?;
            assert_eq!(turn, [taken[source]]);
            taken[source] += 1;
            let behind =
                |other: usize| taken[other] + 1 < taken[source].min([0, 1001, 4, 31][other]);
            assert!(!(1..4).any(behind), "{taken:?}");
        }
        Ok(())
    });
}

#[test]
fn recv_any_is_left_only_when_nobody_can_send() {
    run(3, |world| {
        match world.rank() {
            1 => {}
            2 => {
                world.recv::<u8>(0, 0)?;
                std::thread::sleep(millis(20));
                world.send(0, 0, &[2u8])?;
            }
            _ => {
                assert_error(world.probe(Some(1), None), Left, Some(1), &[]);
                assert_eq!(world.try_probe(None, None)?, None);
                world.send(2, 0, &[0u8])?;
                assert_eq!(world.recv_any::<u8>(0)?, (2, vec![2]));
                assert_eq!(world.recv_any::<u8>(0).unwrap_err().kind(), Left);
                assert_eq!(world.probe(None, None).unwrap_err().kind(), Left);
                assert_eq!(world.try_probe(None, None).unwrap_err().kind(), Left);
                world.send(0, 0, &[0u8])?;
                assert_eq!(world.recv_any::<u8>(0)?, (0, vec![0]));
            }
        }
        Ok(())
    });
    run(1, |world| {
        assert_error(world.recv_any::<u8>(0), Left, None, &["no other rank"]);
        Ok(world.barrier()?)
    });
}

#[test]
fn a_probe_sees_the_oldest_message_and_no_collective() {
    run(2, |world| {
        if world.rank() == 0 {
            world.broadcast(0, &mut [1u8])?;
            (0..50).try_for_each(|tag| world.send(1, 50 - tag, &vec![0u32; tag as usize]))?;
            return Ok(world.barrier()?);
        }
        world.probe(None, Some(1))?;
        for tag in 0..50 {
            let status = world.probe(None, None)?;
            assert_eq!(
                (status.source(), status.tag(), status.bytes()),
                (0, 50 - tag, 4 * tag as usize)
            );
            world.recv::<u32>(0, status.tag())?;
        }
        assert_eq!(world.try_probe(None, None)?, None);
        world.broadcast(0, &mut [0u8])?;
        Ok(world.barrier()?)
    });
}
