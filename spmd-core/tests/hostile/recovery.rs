//! Peers that break the rules of a recovery, or speak after they were left out.

use spmd_core::{ErrorKind, Options, Transport, World};

use crate::forge::{DATA, Header, failure, hello};
use crate::{LIMITS, assert_blames_peer, start};

const RECOVERY: u8 = 19;
const PROMISE: u8 = 1;
const PROPOSE: u8 = 2;
const ACCEPT: u8 = 3;
const DECIDED: u8 = 4;
const WITHDRAWN: u8 = 6;
const LOST: u8 = 5;

fn note(code: u8, lists: &[&[u32]]) -> Vec<u8> {
    let mut payload = vec![code];
    for list in lists {
        payload.extend((list.len() as u32).to_le_bytes());
        payload.extend(list.iter().flat_map(|rank| rank.to_ne_bytes()));
    }
    Header::new(RECOVERY).frame(&payload)
}

fn promise() -> Vec<u8> {
    note(PROMISE, &[&[], &[], &[2], &[], &[2]])
}

fn recoverable_hello() -> Vec<u8> {
    let mut frame = hello(LIMITS);
    *frame.last_mut().unwrap() = 1;
    frame
}

/// Rank 0 of three, whose world has failed because rank 1 has lost rank 2. These frames come next.
fn failed_world(frames: Vec<(usize, Vec<u8>)>) -> World<impl Transport> {
    let first = [(1, recoverable_hello()), (2, recoverable_hello()), (1, failure(LOST, 2, b"cut"))];
    let options = Options::default().recoverable(true).warn_after(None);
    let world = start(3, options, first.into_iter().chain(frames).collect());
    assert_eq!(world.recv::<u8>(1, 0).unwrap_err().kind(), ErrorKind::Lost);
    world
}

#[test]
fn a_note_that_is_malformed_or_out_of_turn_is_a_protocol_error() {
    let cases = [
        vec![Header::new(RECOVERY).frame(&[])],
        vec![note(200, &[])],
        vec![Header::new(RECOVERY).announcing(u32::MAX)],
        vec![Header::message(DATA, 1).announcing(u32::MAX)],
        vec![note(DECIDED, &[&[0, 1, 3]])],
        vec![note(ACCEPT, &[])],
        vec![note(PROPOSE, &[&[1]])],
        vec![note(PROMISE, &[&[], &[], &[], &[0], &[]])],
        vec![promise(), promise()],
    ];
    for frames in cases {
        let mut world = failed_world(frames.into_iter().map(|frame| (1, frame)).collect());
        assert_blames_peer(&world.recover().unwrap_err(), ErrorKind::Protocol);
    }
}

#[test]
fn a_second_decision_is_a_protocol_error() {
    let decided = |survivors| note(DECIDED, &[survivors]);
    let mut world = failed_world(vec![(2, decided(&[0, 1, 2])), (1, decided(&[0, 1]))]);
    assert_blames_peer(&world.recover().unwrap_err(), ErrorKind::Protocol);
}

#[test]
fn a_world_that_is_not_recoverable_takes_no_note() {
    let world = crate::world(Options::default(), vec![promise()]);
    assert_blames_peer(&world.recv::<u8>(1, 0).unwrap_err(), ErrorKind::Protocol);
}

#[test]
fn old_frames_and_those_of_a_rank_that_was_left_out_reach_no_receive() {
    let message = |byte| Header::message(DATA, 100).frame(&[byte; 100]);
    let (old, ghost) = (message(1), message(2));
    let mut world = failed_world(vec![
        (2, note(WITHDRAWN, &[])),
        (2, ghost[..100].to_vec()),
        (1, promise()),
        // This frame is half read when the new engine starts.
        (1, [&note(ACCEPT, &[]), &old[..100]].concat()),
        (1, [&old[100..], &note(DECIDED, &[&[0, 1]]), &recoverable_hello()].concat()),
        (2, [&ghost[100..], &ghost, &failure(LOST, 1, b"late"), &[0xff; 200]].concat()),
        (1, message(3)),
    ]);
    assert_eq!(world.recover().unwrap(), [2]);
    assert_eq!(world.recv_any::<u8>(0).unwrap(), (1, vec![3; 100]));
}
