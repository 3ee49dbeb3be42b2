//! What TLS protects from whom, tested through relays on loopback.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Barrier;
use std::sync::mpsc::{self, Sender};
use std::thread;

use spmd_core::ErrorKind::{InvalidArgument, Lost, Rejected, Timeout};
use spmd_tcp::{Config, Topology, join, listen};

use crate::support::mock;
use crate::support::proxy::Proxy;
use crate::support::*;

const ENCRYPTED: [Setup; 2] = [Tls(Topology::Star), Tls(Topology::Mesh)];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Flip,
    Repeat,
    Drop,
    InjectByte,
}

/// Carries a joiner's link to rank 0. Once it is sent a fault, it applies that to the joiner's next
/// long record.
fn relay(target: SocketAddr) -> (SocketAddr, Sender<Fault>) {
    let ((listener, addr), (sender, faults)) = (mock::listener(), mpsc::channel());
    thread::spawn(move || {
        let (mut joiner, mut root) = (listener.accept()?.0, TcpStream::connect(target)?);
        let (mut to_joiner, mut from_root) = (joiner.try_clone()?, root.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut from_root, &mut to_joiner);
            to_joiner.shutdown(Shutdown::Both)
        });
        std::iter::repeat(()).try_for_each(|()| {
            let mut record = vec![0; 5];
            joiner.read_exact(&mut record)?;
            record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
            joiner.read_exact(&mut record[5..])?;
            match (record.len() > 1000).then(|| faults.try_recv().ok()).flatten() {
                Some(Fault::Flip) => record[500] ^= 1,
                Some(Fault::Repeat) => record = record.repeat(2),
                Some(Fault::Drop) => record.clear(),
                Some(Fault::InjectByte) => record.insert(500, 0),
                None => {}
            }
            root.write_all(&record)
        })
    });
    (addr, sender)
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_relay_can_read_a_plain_link_and_nothing_of_one_with_tls() {
    const TEXT: &[u8] = b"the weights of the model";
    watched(|| {
        side_by_side(OVER_TCP, |setup| {
            let (worlds, proxy) = form_with_proxy(3, &config(setup));
            drive(worlds, |world| {
                let mut answer = [0; TEXT.len()];
                let peer = 2 - world.rank();
                world.send_recv(peer, peer, 0, TEXT, &mut answer).unwrap();
                assert_eq!(answer, TEXT);
            });
            for bytes in [proxy.up.overheard(), proxy.down.overheard()] {
                let readable = [contains(&bytes, TEXT), contains(&bytes, b"spmd")];
                assert_eq!(readable, [matches!(setup, Plain(_)); 2]);
            }
        });
    });
}

/// Spoils the link from rank 2 to rank 0. If rank 0 `is_away`, it makes no call until the others
/// have failed, and have told it why.
fn spoil_a_link((setup, fault): (Setup, Fault), is_away: bool) {
    let (addr, first) = host(3, &config(setup));
    let (relay, faults) = relay(addr);
    let others = [(1, addr), (2, relay)].map(|(rank, to)| guest(to, &config(setup).rank(rank)));
    let (worlds, failed) = (formed([first].into_iter().chain(others)), Barrier::new(3));
    faults.send(fault).unwrap();
    drive(worlds, |world| {
        if world.rank() == 0 {
            if is_away {
                failed.wait();
                thread::sleep(SECOND / 10);
            }
            assert_error(world.recv::<u8>(2, 0), Lost, Some(2), &["changed on the way"]);
            return;
        }
        let result = match world.rank() {
            2 => world.send(0, 0, &pattern(100_000, 0)).and_then(|()| world.recv::<u8>(0, 0)),
            _ => world.recv(2, 0),
        };
        if is_away {
            failed.wait();
        }
        // Each end of the link is lost to the other.
        let error = result.unwrap_err();
        assert!(error.kind() == Lost && error.culprit() != Some(1), "{error:?}");
    });
}

#[test]
fn a_changed_repeated_dropped_or_injected_record_ends_the_link_and_is_never_delivered() {
    use Fault::*;
    let cases = under(ENCRYPTED, [Flip, Repeat, Drop, InjectByte]);
    watched(|| drop(side_by_side(cases, |case| spoil_a_link(case, false))));
}

#[test]
fn a_rank_that_has_ended_a_link_reports_why_and_not_what_the_others_made_of_it() {
    let cases = under(ENCRYPTED, [Fault::Flip, Fault::Repeat]);
    watched(|| drop(side_by_side(cases, |case| spoil_a_link(case, true))));
}

#[test]
fn ranks_that_differ_in_tls_are_rejected_either_way_round_and_the_world_still_forms() {
    watched(|| {
        side_by_side([true, false], |tls| {
            let config = Config::default().secret(SECRET).tls(tls);
            let (addr, first) = host(2, &config);
            let proxy = Proxy::to(addr);
            assert_error(
                join(proxy.addr, &config.clone().tls(!tls)),
                Rejected,
                None,
                &["SPMD_TLS"],
            );
            // All that the end with TLS has said is one record: an alert, or its greeting.
            let said = if tls { proxy.down.overheard() } else { proxy.up.overheard() };
            assert_eq!(said[..2], [if tls { 21 } else { 22 }, 3]);
            assert!(!contains(&said, b"spmd"));
            assert_works(formed([first, guest(addr, &config)]));
        });
    });
}

/// A forwarded port looks the same to the end that sees loopback, while the other end needs TLS.
#[test]
fn a_rank_with_no_setting_encrypts_loopback_for_a_peer_that_insists() {
    watched(|| {
        side_by_side(0..4, |insistent| {
            let config = |rank| {
                let config = Config::default().secret(SECRET).topology(Topology::Mesh).rank(rank);
                if rank == insistent { config.tls(true) } else { config }
            };
            let (addr, first) = host(4, &config(0));
            let others = (1..4).map(|rank| guest(addr, &config(rank)));
            assert_works(formed([first].into_iter().chain(others)));
        });
    });
}

#[test]
fn a_rank_0_that_waits_in_vain_says_that_a_joiner_differed_in_tls() {
    watched(|| {
        side_by_side([true, false], |tls| {
            let config = with_timeout(SECOND).secret(SECRET);
            let (addr, first) = host(2, &config.clone().tls(tls));
            assert_error(join(addr, &config.tls(!tls)), Rejected, None, &[]);
            assert_error(finish(first), Timeout, Some(1), &["SPMD_TLS"]);
        });
    });
}

#[test]
fn another_secret_is_rejected_inside_the_channel() {
    each(ENCRYPTED, |config| {
        let (addr, first) = host(2, &config);
        let guess = config.clone().secret("sixteen bytes, but wrong");
        assert_error(join(addr, &guess), Rejected, None, &["secrets differ"]);
        assert_works(formed([first, guest(addr, &config)]));
    });
}

#[test]
fn tls_without_a_long_secret_is_refused_before_any_connection() {
    watched(|| {
        let ((_silent, addr), tls) = (mock::listener(), Config::default().tls(true));
        for config in [tls.clone().secret([7; 15]), tls.clone().allow_unauthenticated(true)] {
            assert_error(join(addr, &config), InvalidArgument, None, &["16 bytes"]);
            assert_error(listen("127.0.0.1:0", 1, &config), InvalidArgument, None, &["16 bytes"]);
        }
        assert_works(form(3, &tls.secret([7; 16]).shared_memory(true)));
    });
}
