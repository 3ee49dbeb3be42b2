//! Lengths that do not fit in 31 or 32 bits.

#![cfg(target_pointer_width = "64")]

use spmd_core::Options;
use spmd_core::op::BitXor;
use spmd_mem::launch_with;

use crate::alone;

const LENGTHS: [usize; 2] = [(2 << 30) + 5, (4 << 30) + 5];
/// A prime, so that a mark which has slipped by a power of two lands on no other.
const STRIDE: usize = 65_537;

#[test]
#[ignore = "needs 9 GiB of memory: run .ci/run huge"]
fn messages_past_2_and_4_gib() {
    // The first streams into its receive. The second is within the limits, so it is paid for whole.
    let cases = [Options::default(), Options::default().max_pending_bytes(5 << 30)];
    alone(|| {
        for (len, options) in
            LENGTHS.into_iter().flat_map(|len| cases.clone().map(|case| (len, case)))
        {
            let outcome = launch_with(2, options, |world| {
                if world.rank() == 0 {
                    world.send(1, 0, &marked(len, 1))?;
                    return Ok(world.send(1, 0, &[7u8])?);
                }
                assert_eq!(world.probe(None, None)?.bytes(), len);
                assert_marked(&world.recv(0, 0)?, len, 1);
                assert_eq!(world.recv::<u8>(0, 0)?, [7]);
                Ok(())
            });
            outcome.unwrap();
        }
    });
}

#[test]
#[ignore = "needs 9 GiB of memory: run .ci/run huge"]
fn collectives_past_4_gib() {
    let len = LENGTHS[1];
    alone(|| {
        let outcome = launch_with(2, Options::default(), |world| {
            let mut buffer = marked(len, world.rank() as u8 + 1);
            world.all_reduce(&mut buffer, BitXor)?;
            assert_marked(&buffer, len, 3);
            if world.rank() == 1 {
                buffer.fill(9);
            }
            world.broadcast(0, &mut buffer)?;
            assert_marked(&buffer, len, 3);
            Ok(())
        });
        outcome.unwrap();
    });
}

/// Zeros, with a mark at each stride counted from the end.
fn marked(len: usize, mark: u8) -> Vec<u8> {
    let mut bytes = vec![0; len];
    bytes.iter_mut().rev().step_by(STRIDE).for_each(|byte| *byte = mark);
    bytes
}

fn assert_marked(bytes: &[u8], len: usize, mark: u8) {
    let stride = marked(STRIDE, mark);
    assert_eq!(bytes.len(), len);
    assert!(bytes.rchunks(STRIDE).all(|chunk| stride.ends_with(chunk)));
}
