//! Stands between one joiner and rank 0, to slow their link down, hold it up or listen in.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use super::mock;

pub(crate) const FULL_SPEED: usize = usize::MAX;
const PIECE: usize = 32 << 10;
/// How much of each direction is remembered.
const OVERHEARD: usize = 4096;

pub(crate) struct Proxy {
    pub(crate) addr: SocketAddr,
    /// Towards rank 0.
    pub(crate) up: Arc<Lane>,
    pub(crate) down: Arc<Lane>,
}

pub(crate) struct Lane {
    bytes_per_second: AtomicUsize,
    overheard: Mutex<Vec<u8>>,
}

impl Proxy {
    pub(crate) fn to(target: SocketAddr) -> Self {
        Self::hanging_up_at_first(target, 0)
    }

    /// Accepts and closes that many connections, as a port forwarder does before its target is up.
    pub(crate) fn hanging_up_at_first(target: SocketAddr, times: usize) -> Self {
        let (listener, addr) = mock::listener();
        let lane = || Lane { bytes_per_second: FULL_SPEED.into(), overheard: Mutex::default() };
        let (up, down) = (Arc::new(lane()), Arc::new(lane()));
        let lanes = (up.clone(), down.clone());
        thread::spawn(move || {
            let joiner = listener.incoming().nth(times).unwrap().unwrap();
            let host = TcpStream::connect(target).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| lanes.0.carry(&joiner, &host));
                lanes.1.carry(&host, &joiner);
            });
        });
        Self { addr, up, down }
    }

    /// Nothing passes any more, and neither end is told.
    pub(crate) fn freeze(&self) {
        self.up.limit(0);
        self.down.limit(0);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.up.limit(FULL_SPEED);
        self.down.limit(FULL_SPEED);
    }
}

impl Lane {
    pub(crate) fn limit(&self, bytes_per_second: usize) {
        self.bytes_per_second.store(bytes_per_second, Relaxed);
    }

    pub(crate) fn overheard(&self) -> Vec<u8> {
        self.overheard.lock().unwrap().clone()
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) {
        // What is on its way should wait with the sender, as it does on a slow wire.
        let _ = SockRef::from(from).set_recv_buffer_size(8 * PIECE);
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; PIECE];
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            self.delay(len);
            if len == 0 {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
            let mut overheard = self.overheard.lock().unwrap();
            let room = OVERHEARD - overheard.len();
            overheard.extend(&buffer[..len.min(room)]);
            drop(overheard);
            let _ = to.write_all(&buffer[..len]);
        }
    }

    fn delay(&self, len: usize) {
        loop {
            match self.bytes_per_second.load(Relaxed) {
                FULL_SPEED => return,
                0 => thread::sleep(Duration::from_millis(20)),
                rate => return thread::sleep(Duration::from_secs_f64(len as f64 / rate as f64)),
            }
        }
    }
}
