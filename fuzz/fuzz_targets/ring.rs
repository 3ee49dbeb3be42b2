//! Two processes' rings, while anything at all is written into their shared memory. Nothing may
//! crash or go on without bound, and until the first stray write every byte arrives as it was sent.

#![no_main]
#![forbid(unsafe_code)]

use std::fs::File;
use std::os::unix::fs::FileExt;

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use spmd_shm::{Rings, Sleep};

/// So many processes that the rings are small, and a few moves fill them.
const SLOTS: usize = 70;
const LONGEST_PIECE: usize = 64 + (32 << 10);

#[derive(Arbitrary, Debug)]
enum Move<'a> {
    Write {
        header: Vec<[u8; 8]>,
        len: u16,
        fill: u8,
    },
    Read,
    LookForRoom(u16),
    Sleep {
        deep: bool,
        for_room: bool,
    },
    /// The doorbell and the ring between these two are in the first pages.
    Scribble {
        offset: u16,
        bytes: &'a [u8],
    },
}

fuzz_target!(|moves: Vec<(bool, Move<'_>)>| {
    let [(first, first_memory), (second, second_memory)] =
        [0, 1].map(|slot| Rings::create(slot, SLOTS).unwrap());
    let mut both = [first, second];
    both[0].attach(1, second_memory.try_clone().unwrap().into()).unwrap();
    both[1].attach(0, first_memory.try_clone().unwrap().into()).unwrap();
    let memories = [first_memory, second_memory].map(File::from);
    let (mut on_the_way, mut is_sound) = ([Vec::<u8>::new(), Vec::new()], true);

    for (second_moves, next) in moves {
        let (slot, peer) = (usize::from(second_moves), usize::from(!second_moves));
        let rings = &mut both[slot];
        match next {
            Move::Write { header, len, fill } => {
                let (header, payload) = (header.as_flattened(), vec![fill; len.into()]);
                let written = rings.write(peer, header, &payload, || {});
                on_the_way[peer].extend(&[header, &payload].concat()[..written]);
            }
            Move::Read => {
                let (announced, mut received) = (rings.next_with_input(0), Vec::new());
                let result = rings.read(peer, |parts| received.extend(parts.concat()), || {});
                assert!(received.len() <= rings.capacity() * LONGEST_PIECE);
                if is_sound {
                    assert!(result.is_ok() && rings.check(peer).is_ok());
                    assert_eq!(announced.is_some(), !on_the_way[slot].is_empty());
                    assert!(on_the_way[slot].drain(..received.len()).eq(received));
                }
                rings.forget_idle();
            }
            Move::LookForRoom(len) => drop(rings.has_room(peer, len.into(), || {})),
            Move::Sleep { deep, for_room } => {
                let sleep = if deep { Sleep::Deep } else { Sleep::Light };
                let _ = rings.fall_asleep(sleep, &[peer][..for_room.into()]);
            }
            Move::Scribble { offset, bytes } => {
                memories[slot].write_all_at(bytes, u64::from(offset) % 4400).unwrap();
                is_sound = false;
            }
        }
    }
});
