//! Rings between processes that one thread plays in turn.

#![cfg(all(feature = "mapping", target_os = "linux", not(loom)))]
#![forbid(unsafe_code)]

use std::fs::File;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixDatagram, UnixStream};

use fastrand::Rng;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use spmd_shm::{Corrupt, Memory, Rings, Sleep};

/// The first `size` of `slots` processes, attached to each other.
fn host(size: usize, slots: usize) -> (Vec<Rings>, Vec<OwnedFd>) {
    let (mut all, memories): (Vec<_>, Vec<_>) =
        (0..size).map(|slot| Rings::create(slot, slots).unwrap()).unzip();
    for (slot, rings) in all.iter_mut().enumerate() {
        (0..size).filter(|&peer| peer != slot).for_each(|peer| {
            rings.attach(peer, memories[peer].try_clone().unwrap().into()).unwrap()
        });
    }
    (all, memories)
}

fn drain(rings: &mut Rings, peer: usize, into: &mut Vec<u8>) -> Result<(), Corrupt> {
    for _ in 0..rings.capacity() {
        rings.read(peer, |parts| into.extend(parts.concat()), || {})?;
    }
    Ok(())
}

fn random_bytes(random: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

#[test]
fn each_peer_reads_exactly_what_was_written_to_it() {
    for slots in [3, 200] {
        let (mut random, (mut rings, _)) = (Rng::with_seed(slots as u64), host(3, slots));
        let (noise, mut header) = (random_bytes(&mut random, 2 << 20), [0; 64]);
        let mut on_the_way = [(); 3].map(|()| Vec::<u8>::new());
        for _ in 0..4000 {
            let peer = random.usize(1..3);
            (0..random.usize(..12)).for_each(|_| header[random.usize(..64)] = random.u8(..));
            let (header, most) = (&header[..8 * random.usize(..=8)], 1 << random.u32(..20));
            let payload = &noise[random.usize(..1 << 20)..][..random.usize(..=most)];
            let written = rings[0].write(peer, header, payload, || {});
            on_the_way[peer].extend(&[header, payload].concat()[..written]);
            if random.usize(..40) == 0 {
                assert!(on_the_way[peer].is_empty() || rings[peer].next_with_input(0) == Some(0));
                let mut received = Vec::new();
                drain(&mut rings[peer], 0, &mut received).unwrap();
                assert!(received == std::mem::take(&mut on_the_way[peer]));
                rings[peer].forget_idle();
            }
        }
    }
}

#[test]
fn a_ring_outlasts_its_count_of_laps() {
    let (mut rings, _) = host(2, 200);
    for number in 0..rings[0].capacity() as u64 * 66_000 {
        assert_eq!(rings[0].write(1, &[], &number.to_ne_bytes(), || {}), 8);
        let mut received = None;
        rings[1].read(0, |[_, bytes]| received = bytes.try_into().ok(), || {}).unwrap();
        assert_eq!(received, Some(number.to_ne_bytes()));
    }
}

#[test]
fn peers_that_have_stopped_reading_block_nobody_else() {
    let (mut rings, _) = host(6, 6);
    let long = random_bytes(&mut Rng::with_seed(1), 2 << 20);
    (1..5).for_each(|frozen| assert!(rings[0].write(frozen, &[], &long, || {}) < long.len()));
    let mut received = Vec::new();
    while received.len() < long.len() {
        assert!(rings[0].write(5, &[], &long[received.len()..], || {}) > 0);
        drain(&mut rings[5], 0, &mut received).unwrap();
    }
    assert!(received == long);
}

#[test]
fn only_peers_that_are_reading_count_against_the_budget() {
    let long = vec![0; 512 << 10];
    let releases: [fn(&mut [Rings]); 3] = [
        |rings| drain(&mut rings[1], 0, &mut Vec::new()).unwrap(),
        |rings| rings[0].give_up_waiting(),
        |rings| assert!(!rings[1].fall_asleep(Sleep::Deep, &[])),
    ];
    for release in releases {
        let (mut rings, _) = host(3, 3);
        assert_eq!(rings[0].write(1, &[], &long, || {}), long.len());
        assert!(rings[1].is_long_next(0) && !rings[0].has_room(2, 256 << 10, || {}));
        release(&mut rings);
        assert!(rings[0].has_room(2, 256 << 10, || {}));
    }
}

#[test]
fn a_writer_that_waits_for_the_budget_is_woken_by_whoever_frees_it() {
    let ((mut rings, _), mut woken) = (host(3, 3), false);
    rings[0].write(1, &[], &vec![0; 512 << 10], || {});
    assert!(rings[0].fall_asleep(Sleep::Light, &[2]));
    rings[1].read(0, |_| {}, || woken = true).unwrap();
    assert!(woken);
}

#[test]
fn only_a_sleeper_is_woken_and_a_deep_one_only_by_a_writer_without_room() {
    let long = vec![0; 2 << 20];
    for (sleep, len, wakes) in [
        (None, long.len(), 0),
        (Some(Sleep::Light), 8, 1),
        (Some(Sleep::Deep), 8, 0),
        (Some(Sleep::Deep), long.len(), 1),
    ] {
        let ((mut rings, _), mut count) = (host(2, 2), 0);
        assert!(sleep.is_none_or(|sleep| rings[1].fall_asleep(sleep, &[])));
        rings[0].write(1, &[], &long[..len], || count += 1);
        assert_eq!(count, wakes, "{sleep:?}, {len} B");
    }
}

#[test]
fn memory_that_could_shrink_or_has_another_layout_is_refused() {
    let (mut rings, _) = Rings::create(0, 2).unwrap();
    assert!(rings.attach(1, Rings::create(1, 3).unwrap().1.into()).is_err());
    let program = OwnedFd::from(File::open(std::env::current_exe().unwrap()).unwrap());
    assert!(rings.attach(1, program.into()).is_err());
    assert!(File::from(Rings::create(1, 2).unwrap().1).set_len(0).is_err());
}

/// Reads a long payload of ones from slot 0, and checks it again after `meddle` has run.
fn assert_unchanged_by(reader: &mut Rings, mut meddle: impl FnMut()) {
    let mut pieces = 0;
    let check = |[_, bytes]: [&[u8]; 2]| {
        meddle();
        assert!(std::hint::black_box(bytes).iter().all(|&byte| byte == 1));
        pieces += 1;
    };
    reader.read(0, check, || {}).unwrap();
    assert_eq!(pieces, 1);
}

fn passed(descriptor: &OwnedFd, (from, to): (impl AsFd, impl AsFd)) -> Memory {
    let (files, mut space) = ([descriptor.as_fd()], [MaybeUninit::uninit(); 64]);
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(from, &[IoSlice::new(b"x")], &mut ancillary, SendFlags::empty()).unwrap();
    Memory::receive(to, &mut [0]).unwrap().1.unwrap()
}

#[test]
fn a_write_through_the_descriptor_changes_no_bytes_that_are_being_read() {
    let ways: [fn(&OwnedFd) -> Memory; 3] = [
        |descriptor| descriptor.try_clone().unwrap().into(),
        |descriptor| passed(descriptor, UnixStream::pair().unwrap()),
        |descriptor| {
            let folder = tempfile::tempdir().unwrap();
            let to = UnixDatagram::bind(folder.path().join("socket")).unwrap();
            let from = UnixDatagram::unbound().unwrap();
            from.connect(folder.path().join("socket")).unwrap();
            passed(descriptor, (from, to))
        },
    ];
    for way in ways {
        let [(mut writer, first), (mut reader, second)] =
            [0, 1].map(|slot| Rings::create(slot, 2).unwrap());
        writer.attach(1, second.into()).and(reader.attach(0, way(&first))).unwrap();
        writer.write(1, &[], &[1; 16 << 10], || {});
        let file = File::from(first);
        let zeros = vec![0; file.metadata().unwrap().len() as usize];
        assert_unchanged_by(&mut reader, || file.write_all_at(&zeros, 0).unwrap());
    }
}

/// Readers take turns at random, so chunks are shared with some that have finished and some that lag.
#[test]
fn a_payload_with_an_id_is_copied_once_and_stays_until_its_last_reader_has_it() {
    let (mut random, (mut rings, _)) = (Rng::with_seed(1), host(5, 5));
    let (noise, mut on_the_way) = (random_bytes(&mut random, 1 << 20), [const { Vec::new() }; 5]);
    for id in 1..1000 {
        let payload = &noise[random.usize(..1 << 19)..][..random.usize(100..=256 << 10)];
        let (is_idle, mut copied) = (on_the_way.iter().all(Vec::is_empty), 0);
        for (peer, expected) in on_the_way.iter_mut().enumerate().skip(1) {
            let fill = |start: usize, block: &mut [u8]| {
                block.copy_from_slice(&payload[start..][..block.len()]);
                copied += block.len();
            };
            let id = NonZeroU64::new(id);
            let written = rings[0].write_with(peer, &[], (payload.len(), id), fill, || {});
            expected.extend(&payload[..written]);
            let written = rings[0].write(peer, &[], &noise[..9000 * random.usize(..2)], || {});
            expected.extend(&noise[..written]);
        }
        assert!(!is_idle || copied == payload.len(), "{copied} bytes for {}", payload.len());
        for peer in (1..5).filter(|_| id % 10 == 0 || random.usize(..4) == 0) {
            let mut received = Vec::new();
            drain(&mut rings[peer], 0, &mut received).unwrap();
            assert!(received == std::mem::take(&mut on_the_way[peer]));
        }
    }
}

#[test]
fn a_chunk_that_is_taken_back_too_early_changes_no_bytes_that_are_being_read() {
    let (mut rings, _) = host(3, 3);
    let [writer, reader, _] = &mut rings[..] else { unreachable!() };
    writer.write(1, &[], &[1; 16 << 10], || {});
    assert_unchanged_by(reader, || {
        writer.detach(1, false);
        writer.write(2, &[], &[2; 16 << 10], || {});
    });
}

#[test]
fn nonsense_is_refused_or_delivered_but_never_a_crash() {
    let mut refusals = 0;
    for seed in 0..200 {
        let (mut random, (mut rings, memories)) = (Rng::with_seed(seed), host(2, 2));
        let (memory, payload) = (File::from(memories[0].try_clone().unwrap()), [7; 40_000]);
        for _ in 0..20 {
            rings[0].write(
                1,
                &[seed as u8; 64],
                &payload[..[8, 300, 40_000][random.usize(..3)]],
                || {},
            );
            memory.write_all_at(&[random.u8(..)], random.u64(..2048)).unwrap();
        }
        refusals += usize::from(drain(&mut rings[1], 0, &mut Vec::new()).is_err());
        rings[0].write(1, &[], &payload, || {});
        let _ = (rings[0].next_with_input(0), rings[0].fall_asleep(Sleep::Light, &[1]));
    }
    assert!(refusals > 20, "only {refusals} of the rings were refused");
}
