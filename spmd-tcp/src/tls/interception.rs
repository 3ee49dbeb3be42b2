//! The test of a relay that ends TLS on both sides, for which it borrows this crate's sessions.

use std::io::IoSlice;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use spmd_core::{ErrorKind, Options};

use super::Session;
use super::session::tests::endpoint;
use crate::{Config, Listener, join};

/// Passes on what one side has said, and returns how many bytes that was.
fn pass_on(from: &mut (Session, TcpStream), to: &mut (Session, TcpStream)) -> usize {
    let mut buffer = [0; 1024];
    let _ = from.0.flush(&mut from.1);
    let len = from.0.read(&mut from.1, &mut buffer).unwrap_or(0);
    if len > 0 {
        assert_eq!(to.0.write(&mut to.1, &[IoSlice::new(&buffer[..len])]).unwrap(), len);
    }
    len
}

#[test]
fn a_relay_that_ends_tls_on_both_sides_and_passes_the_proofs_along_is_refused() {
    let options = Options::default().timeout(Some(Duration::from_secs(30)));
    let config = &Config::default().secret([7; 16]).tls(true).options(options);
    let (root, relay) =
        (Listener::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (root_addr, relay_addr) = (root.local_addr(), relay.local_addr().unwrap());
    thread::scope(|scope| {
        let root = scope.spawn(|| root.accept(2, config));
        let joiner = scope.spawn(|| join(relay_addr, config));
        let endpoint = endpoint();
        let near = &mut (endpoint.accept().unwrap(), relay.accept().unwrap().0);
        let far = &mut (endpoint.dial().unwrap(), TcpStream::connect(root_addr).unwrap());
        near.1.set_nonblocking(true).and(far.1.set_nonblocking(true)).unwrap();
        let mut passed = 0;
        while !joiner.is_finished() {
            passed += pass_on(near, far);
            pass_on(far, near);
            thread::sleep(Duration::from_millis(1));
        }
        let error = joiner.join().unwrap().expect_err("the joiner was admitted");
        assert!(passed > 100, "only {passed} bytes were passed on, so no proof was");
        assert!(error.kind() == ErrorKind::Rejected, "{error}");
        assert!(error.to_string().contains("intercepts TLS"), "{error}");
        // The place is still free for a rank that comes directly.
        assert!(join(root_addr, config).is_ok() & root.join().unwrap().is_ok());
    });
}
