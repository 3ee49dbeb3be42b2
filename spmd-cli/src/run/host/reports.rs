//! Hears from the ranks whether they have joined, and why they fail.
//!
//! The order of exits does not tell the first cause: a rank that fails closes its sockets before it
//! is gone, and another can notice and exit in between. So the library sends datagrams to the port
//! named in `SPMD_INTERNAL_REPORTS`, which holds `PORT TOKEN`. A datagram is `TOKEN RANK` and then
//! `joining`, `joined`, `closed`, `blames RANK`, `recovered RANK...`, `asks RANK...`, or `sees KIND`
//! with an error's text on the following lines. Others are ignored, so that the library and the
//! command need not be of one version. Reports only refine what the launcher does; a job needs none
//! to run.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use parking_lot::Mutex;
use socket2::SockRef;

use crate::run::os;
use crate::run::protocol::Report;

/// The most bytes of a report that are read.
const MAX_REPORT_BYTES: usize = 4096;

/// The most reports that one rank has under way: one of each kind, and a second blame.
const REPORTS_PER_RANK: usize = 7;

type Deliver = dyn FnMut(usize, Report) + Send;

pub(super) struct Reports {
    socket: UdpSocket,
    address: SocketAddr,
    size: usize,
    /// A report must start with this token, which keeps out the machine's other users.
    token: String,
    /// The lock is held while reports are read, which keeps them in order.
    deliver: Mutex<Box<Deliver>>,
    /// Where each rank's latest report came from.
    senders: Mutex<HashMap<usize, SocketAddr>>,
}

impl Reports {
    /// Passes each report to `deliver`, on a thread that ends after the returned value is dropped.
    pub(super) fn listen(
        size: usize,
        token: String,
        deliver: impl FnMut(usize, Report) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        // All ranks may report at once. The system grants as much of this as it allows.
        let _ = SockRef::from(&socket).set_recv_buffer_size((size + 64) * 2 * MAX_REPORT_BYTES);
        let (address, watched) = (socket.local_addr()?, socket.try_clone()?);
        let deliver = Mutex::new(Box::new(deliver) as Box<Deliver>);
        let senders = Mutex::default();
        let reports = Arc::new(Self { socket, address, size, token, deliver, senders });
        let weak = Arc::downgrade(&reports);
        os::background(move || {
            while os::wait_for_datagram(&watched).is_ok()
                && let Some(reports) = weak.upgrade()
            {
                reports.catch_up();
            }
        })?;
        Ok(reports)
    }

    /// What a rank needs in order to report.
    pub(super) fn invitation(&self) -> String {
        format!("{} {}", self.address.port(), self.token)
    }

    /// Says yes to a rank that asks whether these ranks are dead, by returning its question.
    pub(super) fn confirm(&self, rank: usize, dead: &[usize]) {
        let Some(sender) = self.senders.lock().get(&rank).copied() else { return };
        let dead: Vec<_> = dead.iter().map(usize::to_string).collect();
        let answer = format!("{} {rank} asks {}", self.token, dead.join(" "));
        // The rank asks again if this is lost.
        let _ = self.socket.send_to(answer.as_bytes(), sender);
    }

    /// Delivers the reports that have arrived. A thread that has seen a rank write or exit calls
    /// this first, so that the report which explains the event is never overtaken by it.
    pub(super) fn catch_up(&self) {
        let mut deliver = self.deliver.lock();
        let mut datagram = [0; MAX_REPORT_BYTES];
        // The bound keeps a flood of datagrams from holding the caller.
        for _ in 0..REPORTS_PER_RANK * self.size + 64 {
            let Ok((length, sender)) = self.socket.recv_from(&mut datagram) else { return };
            if let Some((rank, report)) = parse(&datagram[..length], &self.token, self.size) {
                self.senders.lock().insert(rank, sender);
                deliver(rank, report);
            }
        }
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        // This wakes the thread, which then finds that it has nobody to work for.
        let _ = self.socket.send_to(b"\n", self.address);
    }
}

fn parse(datagram: &[u8], token: &str, size: usize) -> Option<(usize, Report)> {
    let datagram = String::from_utf8_lossy(datagram);
    let (head, text) = datagram.split_once('\n').unwrap_or((&datagram, ""));
    let words: Vec<_> = head.split(' ').collect();
    let rank = |word: &str| word.parse().ok().filter(|&rank| rank < size);
    let ranks = |words: &[&str]| words.iter().copied().map(rank).collect::<Option<_>>();
    match words[..] {
        [given, ..] if given != token => None,
        [_, from, "joining"] => Some((rank(from)?, Report::Joining)),
        [_, from, "joined"] => Some((rank(from)?, Report::Joined)),
        [_, from, "closed"] => Some((rank(from)?, Report::Closed)),
        [_, from, "recovered", ref gone @ ..] => {
            Some((rank(from)?, Report::Recovered(ranks(gone)?)))
        }
        [_, from, "asks", ref dead @ ..] => Some((rank(from)?, Report::Asks(ranks(dead)?))),
        [_, from, "blames", culprit] => Some((rank(from)?, Report::Blames(rank(culprit)?))),
        [_, from, "sees", kind] => {
            Some((rank(from)?, Report::Sees { kind: kind.into(), text: text.into() }))
        }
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
        assert_eq!(parse(b"key 1 closed", "key", 4), Some((1, Report::Closed)));
        assert_eq!(
            parse(b"key 1 recovered 0 3", "key", 4),
            Some((1, Report::Recovered(vec![0, 3])))
        );
        let sees = Report::Sees { kind: "Lost".into(), text: "a b\nc".into() };
        assert_eq!(parse(b"key 2 sees Lost\na b\nc", "key", 4), Some((2, sees)));
    }

    #[test]
    fn ignores_strangers_and_nonsense() {
        let datagrams: [&[u8]; 8] = [
            b"",
            b"\xff\xff",
            b"other 1 blames 2",
            b"key 4 joined",
            b"key 1 blames 4",
            b"key 1 blames",
            b"key 1 recovered 2 4",
            b"key 1 sings",
        ];
        for datagram in datagrams {
            assert_eq!(parse(datagram, "key", 4), None, "{datagram:?}");
        }
    }
}
