//! Who is let in: secrets, versions, jobs, sizes and ranks.

use std::net::Shutdown;

use spmd_core::ErrorKind::{Rejected, Timeout};
use spmd_tcp::join;

use crate::support::mock::{self, Mock, VERDICT, VERSION};
use crate::support::proxy::Proxy;
use crate::support::*;

const BIG_ENDIAN: bool = cfg!(target_endian = "big");

#[test]
fn an_unfit_joiner_learns_why_and_the_world_still_forms() {
    each_topology(|config| {
        let fit = config.clone().secret(SECRET).job("attempt 2");
        let (addr, first) = host(3, &fit);
        let cases = [
            (fit.clone().secret("a guess"), "secrets differ"),
            (config.job("attempt 2"), "secret"),
            (fit.clone().job("attempt 1"), "another job"),
            (fit.clone().size(4), "size of 4"),
            (fit.clone().rank(0), "rank 0 is taken"),
            (fit.clone().rank(3), "rank 3 is out of range"),
            (fit.clone().rank(usize::MAX), "out of range"),
        ];
        for (config, reason) in cases {
            assert_error(join(addr, &config), Rejected, None, &[reason, &addr.to_string()]);
        }
        assert_works(formed([first, guest(addr, &fit), guest(addr, &fit.clone().size(3))]));
    });
}

#[test]
fn a_joiner_with_a_secret_refuses_a_rank_0_without() {
    watched(|| {
        let open = open();
        let (addr, first) = host(2, &open);
        assert_error(join(addr, &open.clone().secret(SECRET)), Rejected, None, &["secret"]);
        assert_works(formed([first, guest(addr, &open)]));
    });
}

#[test]
fn of_two_that_ask_for_one_rank_one_is_rejected() {
    each_topology(|config| {
        let (addr, first) = host(3, &config);
        let mut rivals = Vec::from([2, 2].map(|rank| guest(addr, &config.clone().rank(rank))));
        let loser = loop {
            match rivals.iter().position(|rival| rival.is_finished()) {
                Some(loser) => break rivals.remove(loser),
                None => std::thread::sleep(SECOND / 100),
            }
        };
        assert_error(finish(loser), Rejected, None, &["rank 2 is taken"]);
        assert_works(formed([first, guest(addr, &config), rivals.remove(0)]));
    });
}

#[test]
fn a_rank_0_that_cannot_prove_the_secret_is_refused() {
    watched(|| {
        for reflect in [false, true] {
            let (listener, addr) = mock::listener();
            let joiner = guest(addr, &open().secret(SECRET));
            let mut impostor = Mock::accept(&listener);
            impostor.greet(true);
            let request = impostor.receive();
            let proof = if reflect { &request[request.len() - 32..] } else { &[0; 32] };
            impostor.send(&[&[VERDICT, 0], proof].concat());
            assert_error(finish(joiner), Rejected, None, &["prove", "secret"]);
        }
    });
}

#[test]
fn a_recorded_handshake_holds_open_and_works_for_neither_side() {
    watched(|| {
        let config = open().secret(SECRET);
        let (addr, first) = host(2, &config);
        let proxy = Proxy::to(addr);
        assert_works(formed([first, guest(proxy.addr, &config)]));
        let (from_joiner, from_host) = (proxy.up.overheard(), proxy.down.overheard());
        for bytes in [&from_joiner, &from_host] {
            assert!(!bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()));
        }
        let handshake = |bytes: &[u8]| {
            let end = |at: usize| at + 4 + usize::from(bytes[at]);
            bytes[..end(end(0))].to_vec()
        };

        let (addr, first) = host(2, &config);
        let mut replay = Mock::dial(addr);
        replay.write(&handshake(&from_joiner));
        assert_eq!(replay.expect(VERDICT)[1], 1, "rank 0 has admitted a replay");
        assert_works(formed([first, guest(addr, &config)]));

        let (listener, addr) = mock::listener();
        let joiner = guest(addr, &config);
        let mut replay = Mock::accept(&listener);
        replay.write(&handshake(&from_host));
        assert_error(finish(joiner), Rejected, None, &["prove"]);
    });
}

#[test]
fn a_proof_holds_only_for_the_rank_that_it_asked_for() {
    watched(|| {
        let config = open().secret(SECRET);
        let (addr, first) = host(3, &config);
        for tampered in [true, false] {
            let mut joiner = Mock::dial(addr);
            let mut request = mock::request(SECRET.as_bytes(), &joiner.greet(true), Some(1));
            request[33] += u8::from(tampered);
            joiner.send(&request);
            assert_eq!(joiner.expect(VERDICT)[1], u8::from(tampered));
            let _ = joiner.0.shutdown(Shutdown::Write);
            joiner.read_to_end();
        }
        assert_works(formed([first, guest(addr, &config), guest(addr, &config)]));
    });
}

#[test]
fn another_version_or_byte_order_is_rejected_on_both_sides() {
    watched(|| {
        let config = open();
        let cases = [
            (mock::hello(VERSION + 1, BIG_ENDIAN, false), "version"),
            (
                [mock::hello(VERSION + (1 << 16), BIG_ENDIAN, false), vec![1; 40]].concat(),
                "version",
            ),
            (mock::hello(VERSION, !BIG_ENDIAN, false), "byte order"),
        ];
        for (hello, reason) in cases {
            let (listener, addr) = mock::listener();
            let joiner = guest(addr, &config);
            let mut other_host = Mock::accept(&listener);
            other_host.send(&hello);
            assert_error(finish(joiner), Rejected, None, &[reason]);

            let (addr, first) = host(2, &config);
            let mut other_joiner = Mock::dial(addr);
            other_joiner.send(&hello);
            // Rank 0's own greeting is what lets the other release name the difference.
            assert_eq!(other_joiner.receive()[..11], mock::hello(VERSION, BIG_ENDIAN, false)[..11]);
            assert_eq!(other_joiner.read_to_end(), []);
            assert_works(formed([first, guest(addr, &config)]));
        }
    });
}

#[test]
fn a_rank_0_that_waits_in_vain_says_that_it_refused_a_secret() {
    watched(|| {
        let config = with_timeout(2 * SECOND).secret(SECRET);
        let (addr, first) = host(3, &config);
        let fit = guest(addr, &config.clone().rank(1));
        assert_error(join(addr, &config.secret("a guess").rank(2)), Rejected, None, &[]);
        for rank in [first, fit] {
            assert_error(finish(rank), Timeout, Some(2), &["missing: rank 2", "secrets differ"]);
        }
    });
}
