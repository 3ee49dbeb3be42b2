//! Settings and addresses that are refused, and what the refusals say.

use std::time::Duration;

use spmd_core::ErrorKind::{InvalidArgument, Io};
use spmd_core::Options;
use spmd_tcp::{Listener, join, listen};

use crate::support::*;

#[test]
fn a_zero_setting_is_refused_by_name_before_any_waiting() {
    watched(|| {
        let with = |options: Options| open().options(options);
        let cases = [
            ("timeout", with_timeout(Duration::ZERO)),
            ("max_message", with(Options::default().max_message(0))),
            ("max_pending", with(Options::default().max_pending(0))),
            ("max_pending_bytes", with(Options::default().max_pending_bytes(0))),
            ("liveness", open().liveness(Some(Duration::ZERO))),
            ("secret", open().secret("")),
            ("ranks", open().size(0)),
        ];
        let (_silent, addr) = mock::listener();
        for (name, config) in cases {
            let listener = Listener::bind("127.0.0.1:0").unwrap();
            assert_error(listener.accept(2, &config), InvalidArgument, None, &[name]);
            assert_error(listen("127.0.0.1:0", 2, &config), InvalidArgument, None, &[name]);
            assert_error(join(addr, &config), InvalidArgument, None, &[name]);
        }
    });
}

#[test]
fn an_impossible_size_or_address_is_refused() {
    watched(|| {
        let config = open();
        for size in [0, usize::MAX] {
            let result = listen("127.0.0.1:0", size, &config);
            assert_error(result, InvalidArgument, None, &[&format!("not {size}")]);
        }
        for addr in ["127.0.0.1", "127.0.0.1:port", "127.0.0.1:65536", ""] {
            assert_error(listen(addr, 2, &config), InvalidArgument, None, &["host:port"]);
            assert_error(join(addr, &config), InvalidArgument, None, &["host:port"]);
        }
        assert_error(join("127.0.0.1:0", &config), InvalidArgument, None, &["port"]);
    });
}

#[test]
fn the_largest_and_the_absent_limits_work() {
    watched(|| {
        side_by_side(crossed([None, Some(Duration::MAX)]), |(topology, time)| {
            let options = Options::default().timeout(time).max_message(u64::MAX);
            let options = options.max_pending(usize::MAX).max_pending_bytes(u64::MAX);
            assert_works(form(3, &config(topology).options(options).liveness(time)));
        });
    });
}

#[test]
fn a_secret_file_as_spmd_has_written_it_gives_its_line() {
    watched(|| {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tcp/secret.sample");
        let (addr, first) = host(2, &open().secret_file(sample).unwrap());
        let line = "3f9c1a7e5b2d48c06e81f4a9d7b35c20a6e4098f1b7d2c53e9f0486a1d5b7c3e";
        assert_works(formed([first, guest(addr, &open().secret(line))]));
        assert_error(open().secret_file("absent/key"), InvalidArgument, None, &["absent/key"]);
    });
}

#[test]
fn a_port_in_use_is_named() {
    watched(|| {
        let (_taken, addr) = mock::listener();
        assert_error(listen(addr, 2, &open()), Io, None, &[&addr.to_string()]);
    });
}

#[test]
fn debug_hides_the_secret() {
    let show = |secret| format!("{0:?} {0:#?}", open().secret(secret));
    assert_eq!(show("hunter2"), show("another of another length"));
    assert!(show("hunter2").contains("secret: Some"));
}
