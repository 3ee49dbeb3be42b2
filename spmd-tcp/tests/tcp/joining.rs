//! Forming a world: in any order, by any address, and with ranks that never come or do not stay.

use std::cell::Cell;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, ToSocketAddrs};
use std::thread::{sleep, spawn};

use socket2::{Domain, Socket, Type};
use spmd_core::ErrorKind::{Lost, Timeout};
use spmd_tcp::{Listener, Topology, join, listen};

use crate::support::mock::{self, ABORT, DIRECTORY, LINKED, Mock, PORT, WELCOME};
use crate::support::proxy::Proxy;
use crate::support::*;

/// A port that refuses connections, and that no other test can take.
fn reserve(ip: impl Into<std::net::IpAddr>) -> (Socket, SocketAddr) {
    let addr = SocketAddr::new(ip.into(), 0);
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None).unwrap();
    socket.bind(&addr.into()).unwrap();
    let addr = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, addr)
}

fn has_ipv6() -> bool {
    TcpListener::bind("[::1]:0").inspect_err(|why| eprintln!("no IPv6 here: {why}")).is_ok()
}

/// A name whose first look-ups fail.
struct Name {
    failures: Cell<usize>,
    addresses: Vec<SocketAddr>,
}

impl ToSocketAddrs for Name {
    type Iter = std::vec::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        match self.failures.replace(self.failures.get().saturating_sub(1)) {
            0 => Ok(self.addresses.clone().into_iter()),
            _ => Err(io::Error::other("no such name")),
        }
    }
}

#[test]
fn a_world_of_one_starts_at_once() {
    each_topology(|config| assert_works(vec![listen("127.0.0.1:0", 1, &config).unwrap()]));
}

#[test]
fn ranks_go_by_order_of_arrival_around_those_that_are_asked_for() {
    watched(|| {
        let (addr, first) = host(6, &config(Topology::Star));
        let joiners = [None, None, Some(1), None, Some(3)].map(|rank| Mock::join(addr, rank));
        let places = joiners.map(|mut joiner| {
            let welcome = joiner.expect(WELCOME);
            (welcome[1], welcome[5])
        });
        assert_eq!(places, [2, 4, 1, 5, 3].map(|rank| (rank, 6)));
        assert_eq!(finish(first).unwrap().rank(), 0);
    });
}

pub(crate) fn many_joiners_can_start_before_rank_0() {
    watched(|| {
        // A mesh of 65 in one process would take 4,000 descriptors.
        side_by_side([(Topology::Star, 65), (Topology::Mesh, 12)], |(topology, size)| {
            let (socket, addr) = reserve(Ipv4Addr::LOCALHOST);
            let joiners = Vec::from_iter((1..size).map(|_| guest(addr, &open())));
            sleep(2 * SECOND);
            socket.listen(128).unwrap();
            let listener = Listener::try_from(TcpListener::from(socket)).unwrap();
            let first = spawn(move || listener.accept(size, &config(topology)));
            assert_works(formed(joiners.into_iter().chain([first])));
        });
    });
}

pub(crate) fn everyone_learns_who_never_came_whoever_gives_up_first() {
    watched(|| {
        side_by_side([(2, 60), (3, 2), (2, 2)], |(host_seconds, guest_seconds)| {
            let (addr, first) = host(5, &with_timeout(host_seconds * SECOND));
            let config = with_timeout(guest_seconds * SECOND);
            let others = [1, 2, 4].map(|rank| guest(addr, &config.clone().rank(rank)));
            for rank in others.into_iter().chain([first]) {
                assert_error(finish(rank), Timeout, Some(3), &["rank 3", "missing", "timeout"]);
            }
        });
    });
}

#[test]
fn a_joiner_says_why_it_never_reached_rank_0() {
    watched(|| {
        let ((_closed, refusing), (_open, silent)) =
            (reserve(Ipv4Addr::LOCALHOST), mock::listener());
        let cases = [
            (0, refusing, refusing.to_string()),
            (0, silent, "does not answer".into()),
            (usize::MAX, silent, "does not resolve".into()),
        ];
        side_by_side(cases, |(failures, addr, words)| {
            let name = Name { failures: failures.into(), addresses: vec![addr] };
            assert_error(join(name, &with_timeout(SECOND / 2)), Timeout, Some(0), &[&words]);
        });
    });
}

#[test]
fn nobody_is_admitted_once_the_world_has_formed() {
    each_topology(|config| {
        // An address of its own keeps the late joiner from another test's port of the same number.
        let ip = if cfg!(target_os = "linux") { "127.0.0.77:0" } else { "127.0.0.1:0" };
        let (addr, first) = host_on(ip, 2, &config);
        let worlds = formed([first, guest(addr, &config)]);
        assert_error(join(addr, &with_timeout(SECOND / 4)), Timeout, Some(0), &["rank 0"]);
        assert_works(worlds);
    });
}

#[test]
fn a_joiner_retries_when_a_proxy_hangs_up_or_the_name_is_late() {
    each_topology(|config| {
        let (addr, first) = host(3, &config);
        let proxy = Proxy::hanging_up_at_first(addr, 3);
        let late = Name { failures: 5.into(), addresses: vec![addr] };
        assert_works(formed([first, guest(proxy.addr, &config), guest(late, &config)]));
    });
}

#[test]
fn either_family_works_where_a_name_has_both() {
    if !has_ipv6() {
        return;
    }
    each_topology(|config| {
        let ((_v4, dead_v4), (_v6, dead_v6)) =
            (reserve(Ipv4Addr::LOCALHOST), reserve(Ipv6Addr::LOCALHOST));
        for (bind, dead) in [("[::1]:0", dead_v4), ("127.0.0.1:0", dead_v6)] {
            let (addr, first) = host_on(bind, 4, &config);
            let others = [vec![dead, addr], vec![addr, dead], vec![addr]]
                .map(|addresses| guest(Name { failures: 0.into(), addresses }, &config));
            assert_works(formed(others.into_iter().chain([first])));
        }
    });
}

#[test]
fn a_joiner_that_goes_away_frees_its_place() {
    each_topology(|config| {
        let (addr, first) = host(3, &config);
        let mut quitter = Mock::join(addr, Some(1));
        quitter.0.shutdown(Shutdown::Write).unwrap();
        quitter.read_to_end();
        assert_works(formed([first, guest(addr, &config.clone().rank(1)), guest(addr, &config)]));
    });
}

#[test]
fn a_rank_that_dies_while_the_mesh_is_built_is_named_by_all() {
    watched(|| {
        let cases = [Topology::Auto, Topology::Mesh].map(|topology| [(topology, 0), (topology, 1)]);
        side_by_side(cases.concat(), |(topology, steps)| {
            let (addr, first) = host(6, &config(topology));
            let mut victim = Mock::join(addr, Some(2));
            let others = [1, 3, 4, 5].map(|rank| guest(addr, &open().rank(rank)));
            victim.expect(WELCOME);
            let (_door, door) = mock::listener();
            if steps > 0 {
                victim.send(&[&[PORT][..], &door.port().to_le_bytes()].concat());
                victim.expect(DIRECTORY);
            }
            drop(victim);
            for rank in others.into_iter().chain([first]) {
                assert_error(finish(rank), Lost, Some(2), &["rank 2"]);
            }
        });
    });
}

/// The peer has closed its port only because it heard of the real cause first.
#[test]
fn a_joiner_that_cannot_reach_a_peer_takes_rank_0s_word_for_the_cause() {
    watched(|| {
        side_by_side([0, 3], |culprit| {
            let ((listener, addr), (_closed, peer)) =
                (mock::listener(), reserve(Ipv4Addr::LOCALHOST));
            let joiner = guest(addr, &open());
            let mut host = Mock::admit(&listener);
            host.send(&mock::welcome(2, 4, true));
            host.expect(PORT);
            host.send(&[&[DIRECTORY][..], &[0; 16], &peer.port().to_le_bytes()].concat());
            host.expect(ABORT);
            if culprit > 0 {
                host.send(&[&[ABORT, 2, 3, 0, 0, 0, 15, 0, 0, 0][..], b"rank 3 was lost"].concat());
            }
            drop(host);
            assert_error(finish(joiner), Lost, Some(culprit), &[]);
        });
    });
}

/// Rank 1 has started, and sees rank 2 hang up before it sees the end of rank 0.
#[test]
fn a_rank_0_that_dies_between_two_go_aheads_is_named_by_both_ranks() {
    watched(|| {
        let (listener, addr) = mock::listener();
        let [(one, mut to_one), (two, mut to_two)] = [1, 2].map(|rank| {
            let joiner = guest(addr, &open());
            let mut host = Mock::admit(&listener);
            host.send(&mock::welcome(rank, 3, true));
            (joiner, host)
        });
        let port = to_one.expect(PORT);
        to_one.send(&[DIRECTORY]);
        to_two.send(&[&[DIRECTORY][..], &[0; 16], &port[1..]].concat());
        to_one.expect(LINKED);
        to_two.expect(LINKED);
        to_one.send(&[mock::GO]);
        let one = finish(one).unwrap();
        drop(to_two);
        assert_error(finish(two), Lost, Some(0), &[]);
        assert_error(one.barrier(), Lost, Some(0), &[]);
    });
}
