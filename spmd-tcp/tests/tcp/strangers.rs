//! Connections that never finish the handshake take no place, delay nobody, and are bounded.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use spmd_tcp::Topology;

use crate::support::mock::{self, DIRECTORY, Mock, PORT, VERDICT};
use crate::support::*;

/// How long a stranger may stay, and so how long one that was waited for would hold things up.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// Returns the connections that stay open.
fn scan(addr: SocketAddr) -> Vec<Mock> {
    drop(Mock::dial(addr));
    let hello = mock::hello(mock::VERSION, cfg!(target_endian = "big"), false);
    let greeting = [&[hello.len() as u8, 0, 0, 0], &hello[..]].concat();
    let openings: [&[u8]; 7] = [
        b"",
        b"abc",
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        &[0xff; 1024],
        &[0; 1024],
        &greeting[..20],
        &greeting,
    ];
    let open = |bytes| {
        let mut stranger = Mock::dial(addr);
        let _ = stranger.0.write_all(bytes);
        stranger
    };
    openings.map(open).into()
}

#[test]
fn a_scan_of_rank_0_delays_nobody() {
    each_topology(|config| {
        let (addr, first) = host(3, &config);
        let (start, strangers) = (Instant::now(), scan(addr));
        let worlds = formed([first, guest(addr, &config), guest(addr, &config)]);
        assert!(start.elapsed() < HANDSHAKE_TIME / 2, "it took {:?}", start.elapsed());
        // None of them keeps a descriptor of the running world.
        for mut stranger in strangers {
            stranger.read_to_end();
        }
        assert_works(worlds);
    });
}

#[test]
fn a_scan_of_a_port_of_the_mesh_delays_nobody_and_gains_no_link() {
    watched(|| {
        let (listener, addr) = mock::listener();
        let mut joiners = [1, 2].map(|rank| {
            let joiner = guest(addr, &open());
            let mut host = Mock::admit(&listener);
            host.send(&mock::welcome(rank, 3, true));
            (joiner, host)
        });
        let port = joiners[0].1.expect(PORT).split_off(1);
        let door = (Ipv4Addr::LOCALHOST, u16::from_le_bytes([port[0], port[1]])).into();
        let (start, _strangers) = (Instant::now(), scan(door));

        // It has the right secret, but not this world's token.
        let mut outsider = Mock::dial(door);
        let nonce = outsider.greet(false);
        outsider.send(&mock::request(b"", &nonce, Some(2)));
        let verdict = outsider.expect(VERDICT);
        assert!(String::from_utf8_lossy(&verdict).contains("secrets differ"));

        joiners[0].1.send(&[DIRECTORY]);
        joiners[1].1.send(&[&[DIRECTORY][..], &[0; 16], &port].concat());
        for (_, host) in &mut joiners {
            assert_eq!(host.expect(mock::LINKED), [mock::LINKED]);
        }
        joiners.iter_mut().for_each(|(_, host)| host.send(&[mock::GO]));
        let [(one, _to_one), (two, _to_two)] =
            joiners.map(|(joiner, host)| (finish(joiner).unwrap(), host));
        assert!(start.elapsed() < HANDSHAKE_TIME / 2, "it took {:?}", start.elapsed());
        one.send(2, 0, &[42]).unwrap();
        assert_eq!(two.recv::<i32>(1, 0).unwrap(), [42]);
    });
}

pub(crate) fn strangers_are_bounded_in_number_memory_and_time() {
    watched(|| {
        let config = config(Topology::Star);
        let (addr, first) = host(2, &config);
        let start = Instant::now();
        let mut boaster = Mock::dial(addr);
        boaster.write(&(1_u32 << 20).to_le_bytes());
        boaster.read_to_end();
        let mut crowd = Vec::from_iter((0..100).map(|_| Mock::dial(addr)));
        for oldest in &mut crowd[..30] {
            oldest.read_to_end();
        }
        assert!(start.elapsed() < HANDSHAKE_TIME, "only the time limit got rid of them");

        for stranger in &mut crowd {
            stranger.read_to_end();
        }
        assert!(start.elapsed() < 2 * HANDSHAKE_TIME, "they stayed for {:?}", start.elapsed());

        let _full_house = Vec::from_iter((0..100).map(|_| Mock::dial(addr)));
        let start = Instant::now();
        assert_works(formed([first, guest(addr, &config)]));
        assert!(start.elapsed() < HANDSHAKE_TIME / 2, "it took {:?}", start.elapsed());
    });
}
