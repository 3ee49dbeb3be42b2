//! A peer that writes the wire format by hand, so that it can get it wrong. It shares no code with
//! the crate, so it also notices a change of format that keeps the version.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::WATCHDOG;

pub(crate) const VERSION: u32 = spmd_core::transport::WIRE_VERSION << 16 | 4;
pub(crate) const NONCE: [u8; 16] = [7; 16];

/// The tags of the messages of joining.
pub(crate) const REQUEST: u8 = 1;
pub(crate) const VERDICT: u8 = 2;
pub(crate) const WELCOME: u8 = 4;
pub(crate) const PORT: u8 = 5;
pub(crate) const DIRECTORY: u8 = 6;
pub(crate) const LINKED: u8 = 7;
pub(crate) const GO: u8 = 8;
pub(crate) const ABORT: u8 = 9;
/// The kinds of record.
pub(crate) const FRAMES: u8 = 1;
pub(crate) const HEARTBEAT: u8 = 2;
pub(crate) const ENDED: u8 = 4;

pub(crate) struct Mock(pub(crate) TcpStream);

impl Mock {
    pub(crate) fn dial(addr: SocketAddr) -> Self {
        Self::new(TcpStream::connect(addr).unwrap())
    }

    pub(crate) fn accept(listener: &TcpListener) -> Self {
        Self::new(listener.accept().unwrap().0)
    }

    /// Returns once a rank 0 with no secret has admitted it.
    pub(crate) fn join(addr: SocketAddr, rank: Option<u32>) -> Self {
        let mut mock = Self::dial(addr);
        let nonce = mock.greet(false);
        mock.send(&request(b"", &nonce, rank));
        assert_eq!(mock.receive()[..2], [VERDICT, 0], "rank 0 has refused the mock");
        mock
    }

    /// Plays a rank 0 with no secret, up to the admission of one joiner.
    pub(crate) fn admit(listener: &TcpListener) -> Self {
        let mut mock = Self::accept(listener);
        let nonce = mock.greet(false);
        let request = mock.receive();
        let proof = proof(b"", b"admit", [&nonce, &NONCE], &request[1..request.len() - 32]);
        mock.send(&[&[VERDICT, 0][..], &proof].concat());
        mock
    }

    /// Returns the other end's nonce.
    pub(crate) fn greet(&mut self, has_secret: bool) -> Vec<u8> {
        self.send(&hello(VERSION, cfg!(target_endian = "big"), has_secret));
        self.receive().split_off(11)
    }

    pub(crate) fn send(&mut self, message: &[u8]) {
        self.write(&[&(message.len() as u32).to_le_bytes(), message].concat());
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub(crate) fn receive(&mut self) -> Vec<u8> {
        let len = u32::from_le_bytes(self.read(4).try_into().unwrap());
        self.read(len as usize)
    }

    /// Skips messages up to one with that tag.
    pub(crate) fn expect(&mut self, tag: u8) -> Vec<u8> {
        std::iter::repeat_with(|| self.receive()).find(|message| message[0] == tag).unwrap()
    }

    /// The bytes of the next record that has any. The first is an engine's greeting.
    pub(crate) fn frames(&mut self) -> Vec<u8> {
        loop {
            let [_, a, b, c, ..] = self.read(8)[..] else { unreachable!() };
            if let len @ 1.. = u32::from_le_bytes([a, b, c, 0]) {
                return self.read(len as usize);
            }
        }
    }

    /// Returns all that came before the other end hung up.
    pub(crate) fn read_to_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(why) = self.0.read_to_end(&mut bytes) {
            assert!(!matches!(why.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut), "{why}");
        }
        bytes
    }

    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(WATCHDOG / 2)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    fn read(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

pub(crate) fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = listener.local_addr().unwrap();
    (listener, addr)
}

pub(crate) fn hello(version: u32, big_endian: bool, has_secret: bool) -> Vec<u8> {
    let flags = [big_endian, has_secret].map(u8::from);
    [&b"\0spmd"[..], &version.to_le_bytes(), &flags, &NONCE].concat()
}

/// Asks rank 0 of a job with no name for a place.
pub(crate) fn request(secret: &[u8], their_nonce: &[u8], rank: Option<u32>) -> Vec<u8> {
    let numbers = [rank.unwrap_or(u32::MAX), u32::MAX, 0, 0, 0].map(u32::to_le_bytes);
    let claim = [&Sha256::digest(b"")[..], numbers.as_flattened()].concat();
    [&[REQUEST][..], &claim, &proof(secret, b"dial", [&NONCE, their_nonce], &claim)].concat()
}

/// To the first world of a job, with no liveness. A mesh is strict.
pub(crate) fn welcome(rank: u32, size: u32, mesh: bool) -> Vec<u8> {
    let (numbers, flags) = ([rank, size, 0, 0].map(u32::to_le_bytes), [mesh, mesh, false, true]);
    [&[WELCOME][..], numbers.as_flattened(), &flags.map(u8::from), &NONCE, &[1, 0, 0, 0]].concat()
}

pub(crate) fn record(kind: u8, source: u16, dest: u16, bytes: &[u8]) -> Vec<u8> {
    let len = (bytes.len() as u32).to_le_bytes();
    [&[kind], &len[..3], &source.to_le_bytes(), &dest.to_le_bytes(), bytes].concat()
}

/// The header of a frame of the engine.
pub(crate) fn header(kind: u8, len: u32, total: u64) -> Vec<u8> {
    [&[kind][..], &[0; 11], &len.to_ne_bytes(), &total.to_ne_bytes(), &[0; 40]].concat()
}

fn proof(secret: &[u8], role: &[u8], nonces: [&[u8]; 2], claim: &[u8]) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(&Sha256::digest(secret)).unwrap();
    mac.chain_update([role, nonces[0], nonces[1], claim].concat()).finalize().into_bytes().to_vec()
}
