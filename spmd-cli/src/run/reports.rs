//! Hears from the ranks whether they have joined, and whom they blame for a failure.
//!
//! The order of exits does not tell the first cause: a rank that fails closes its sockets before it
//! is gone, and another can notice and exit in between. So `spmd::run` sends a datagram to the port
//! named in `SPMD_INTERNAL_REPORTS`, which holds `PORT TOKEN`. A datagram is `TOKEN RANK joining`,
//! `TOKEN RANK joined` or `TOKEN RANK blames RANK`. Others are ignored, so that the library and the
//! command need not be of one version. Reports only refine the verdict; a job needs none to run.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use super::{Event, background};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Report {
    Joining,
    Joined,
    Blames(usize),
}

pub(super) struct Reports {
    socket: Arc<UdpSocket>,
    address: SocketAddr,
    /// Keeps out the machine's other users.
    token: String,
    finishing: Arc<AtomicBool>,
}

impl Reports {
    pub(super) fn listen(
        size: usize,
        token: String,
        events: SyncSender<Event>,
    ) -> io::Result<Self> {
        let socket = Arc::new(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?);
        let address = socket.local_addr()?;
        let finishing = Arc::new(AtomicBool::new(false));
        let reports = Self {
            socket: socket.clone(),
            address,
            token: token.clone(),
            finishing: finishing.clone(),
        };
        background(move || {
            let mut datagram = [0; 256];
            // At the end, what is queued is read: at most three from each rank and the wake-up.
            let mut left_to_read = 3 * size + 1;
            while left_to_read > 0 {
                if finishing.load(Ordering::SeqCst) {
                    left_to_read -= 1;
                    if socket.set_nonblocking(true).is_err() {
                        break;
                    }
                }
                match socket.recv(&mut datagram) {
                    Ok(length) => {
                        if let Some((rank, report)) = parse(&datagram[..length], &token, size) {
                            let _ = events.send(Event::Reported(rank, report));
                        }
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(_) => break,
                }
            }
            let _ = events.send(Event::Drained(Ok(())));
        })?;
        Ok(reports)
    }

    /// What a rank needs in order to report.
    pub(super) fn invitation(&self) -> String {
        format!("{} {}", self.address.port(), self.token)
    }

    /// Has the reader pass on what has arrived, and then send [`Event::Drained`].
    pub(super) fn finish(&self) -> io::Result<()> {
        self.finishing.store(true, Ordering::SeqCst);
        // This is dropped only if the queue is full, and then the reader is not asleep.
        self.socket.send_to(b"\n", self.address).map(drop)
    }
}

fn parse(datagram: &[u8], token: &str, size: usize) -> Option<(usize, Report)> {
    let words: Vec<_> = str::from_utf8(datagram).ok()?.split(' ').collect();
    let rank = |word: &str| word.parse().ok().filter(|&rank| rank < size);
    match words[..] {
        [given, ..] if given != token => None,
        [_, from, "joining"] => Some((rank(from)?, Report::Joining)),
        [_, from, "joined"] => Some((rank(from)?, Report::Joined)),
        [_, from, "blames", culprit] => Some((rank(from)?, Report::Blames(rank(culprit)?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_report() {
        assert_eq!(parse(b"key 0 joining", "key", 4), Some((0, Report::Joining)));
        assert_eq!(parse(b"key 3 joined", "key", 4), Some((3, Report::Joined)));
        assert_eq!(parse(b"key 1 blames 2", "key", 4), Some((1, Report::Blames(2))));
    }

    #[test]
    fn ignores_strangers_and_nonsense() {
        let datagrams: [&[u8]; 7] = [
            b"",
            b"\xff\xff",
            b"other 1 blames 2",
            b"key 4 joined",
            b"key 1 blames 4",
            b"key 1 blames",
            b"key 1 sings",
        ];
        for datagram in datagrams {
            assert_eq!(parse(datagram, "key", 4), None, "{datagram:?}");
        }
    }
}
