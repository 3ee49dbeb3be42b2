//! A peer that has been admitted, and then breaks the wire format.

use std::io::Write;

use spmd_core::ErrorKind::{self, Lost, PendingCap, Protocol, TooLarge};
use spmd_core::Options;
use spmd_tcp::{Config, Topology};

use crate::support::mock::{self, ENDED, FRAMES, HEARTBEAT, Mock, WELCOME, header, record};
use crate::support::*;

/// Kinds of the engine's frames.
const DATA: u8 = 1;
const FAILURE: u8 = 12;

/// A star of three whose rank 2 is a mock that has greeted the others.
fn star_with_mock(config: Config) -> (Vec<World>, Mock) {
    let (addr, first) = host(3, &config.clone().topology(Topology::Star));
    let mut mock = Mock::join(addr, Some(2));
    let worlds = formed([first, guest(addr, &config)]);
    mock.expect(WELCOME);
    let greeting = mock.frames();
    mock.write(&[0, 1].map(|dest| record(FRAMES, 2, dest, &greeting)).concat());
    (worlds, mock)
}

fn assert_all_blame_the_mock(bytes: &[u8], kind: ErrorKind) {
    let (worlds, mut mock) = star_with_mock(open());
    mock.write(bytes);
    std::thread::spawn(move || mock.read_to_end());
    drive(worlds, |world| assert_error(world.recv::<u8>(2, 9), kind, Some(2), &["rank 2"]));
}

#[test]
fn a_welcome_with_an_impossible_rank_is_refused() {
    watched(|| {
        let any = open;
        let cases = [
            (any(), 0, 3),
            (any(), 3, 3),
            (any(), 1, 0),
            (any(), 1, u32::MAX - 1),
            (any().rank(2), 1, 3),
            (any().size(4), 1, 3),
        ];
        for (config, rank, size) in cases {
            let (listener, addr) = mock::listener();
            let joiner = guest(addr, &config);
            let mut host = Mock::admit(&listener);
            host.send(&mock::welcome(rank, size, false));
            assert_error(finish(joiner), Protocol, Some(0), &[&format!("rank {rank} of {size}")]);
        }
    });
}

#[test]
fn a_joiner_that_dials_another_service_says_so() {
    watched(|| {
        let (listener, addr) = mock::listener();
        let joiner = guest(addr, &open());
        let mut server = Mock::accept(&listener);
        server.write(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        assert_error(finish(joiner), Protocol, Some(0), &[&addr.to_string(), "check the address"]);
    });
}

#[test]
fn a_false_sender_or_destination_is_blamed_on_the_link_that_it_came_by() {
    watched(|| {
        let cases = [
            (FRAMES, 1, 0),
            (FRAMES, 0, 1),
            (FRAMES, 1, 2),
            (FRAMES, 9, 1),
            (FRAMES, 2, 2),
            (FRAMES, 2, 3),
            (FRAMES, 2, u16::MAX),
            (HEARTBEAT, 2, 1),
            (ENDED, 1, 0),
            (ENDED, 2, 1),
            (0, 2, 0),
            (0xff, 2, 0),
        ];
        side_by_side(cases, |(kind, source, dest)| {
            let frame = if kind == FRAMES { header(DATA, 0, 0) } else { Vec::new() };
            assert_all_blame_the_mock(&record(kind, source, dest, &frame), Protocol);
        });
    });
}

#[test]
fn a_joiner_checks_what_rank_0_passes_on() {
    watched(|| {
        side_by_side([(1, 1), (3, 1), (0, 2), (2, 0)], |(source, dest)| {
            let (listener, addr) = mock::listener();
            let joiner = guest(addr, &open());
            let mut host = Mock::admit(&listener);
            host.send(&mock::welcome(1, 3, false));
            host.write(&record(FRAMES, source, dest, &header(DATA, 0, 0)));
            assert_error(finish(joiner).unwrap().barrier(), Protocol, Some(0), &["false sender"]);
        });
    });
}

/// The payload never comes, so a rank that waited for it before checking would hang.
#[test]
fn an_announced_length_is_refused_on_its_header_alone() {
    watched(|| {
        let cases = [
            (DATA, 256 << 10, u64::MAX, TooLarge),
            (DATA, 256 << 10, (16 << 30) + 1, TooLarge),
            (DATA, 256 << 10, 1 << 30, PendingCap),
            (DATA, u32::MAX, 8, Protocol),
            (FAILURE, u32::MAX, 0, Protocol),
            (0xff, 0, 0, Protocol),
        ];
        for dest in [0, 1] {
            side_by_side(cases, |(kind, len, total, error)| {
                assert_all_blame_the_mock(
                    &record(FRAMES, 2, dest, &header(kind, len, total)),
                    error,
                );
            });
        }
    });
}

#[test]
fn a_link_that_ends_inside_a_record_is_lost() {
    watched(|| {
        side_by_side([(0, 3), (0, 30), (1, 30), (1, 70)], |(dest, len)| {
            let (worlds, mut mock) = star_with_mock(open());
            mock.write(
                &record(FRAMES, 2, dest, &[header(DATA, 99, 99), vec![0; 99]].concat())[..len],
            );
            drop(mock);
            drive(worlds, |world| assert_error(world.recv::<u8>(2, 9), Lost, Some(2), &[]));
        });
    });
}

#[test]
fn a_peer_that_ignores_the_limits_cannot_fill_a_rank_that_computes() {
    watched(|| {
        let options = Options::default().max_pending_bytes(MIB as u64);
        let (worlds, mut mock) = star_with_mock(open().options(options));
        let len = 64 << 10;
        let message = [header(DATA, len, len.into()), vec![0; len as usize]].concat();
        let flood = record(FRAMES, 2, 0, &message);
        mock.0.set_write_timeout(Some(SECOND / 2)).unwrap();
        let taken = (0..2048).take_while(|_| mock.0.write_all(&flood).is_ok()).count();
        // The sockets' own buffers hold some of it.
        assert!(taken < 1024, "rank 0 took {taken} messages of 64 KiB");
        drive(worlds, |world| assert_error(world.recv::<u8>(2, 9), PendingCap, Some(2), &[]));
    });
}
