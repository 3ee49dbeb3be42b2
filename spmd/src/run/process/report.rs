//! Tells `spmd run` how this rank fares, so that it can name the first cause of a failure, and show
//! that cause only once.
//!
//! `SPMD_INTERNAL_REPORTS` holds the launcher's loopback port and a token. A report is a datagram,
//! which never blocks and outlasts its sender. A job runs correctly even if none arrives.
//! One report is a question, which the launcher answers with yes by sending it back.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fmt, io};

use spmd_core::{Error, LaunchError};
use spmd_host::Withheld;

use crate::env::{Env, Launcher, Place};

/// The most bytes of a report. A longer error is cut short.
const MAX_REPORT_BYTES: usize = 4096;
/// A rank has at most five digits and a space, so this many fit into one report.
const RANKS_PER_REPORT: usize = 512;
/// How long the launcher gets to see a rank exit after its links have ended, and how often it is
/// asked meanwhile.
const EXIT_DELAY: Duration = Duration::from_secs(2);
const ASK_EVERY: Duration = Duration::from_millis(20);

pub(super) struct Reporter {
    rank: usize,
    /// It is opened at the start, since the failure to report may be a lack of descriptors.
    launcher: Option<Channel>,
}

struct Channel {
    /// Nothing that a forked child reports must pass for the rank's.
    _withheld: Withheld,
    socket: UdpSocket,
    token: String,
}

impl Reporter {
    pub(super) fn new(place: &Place, env: &Env) -> Self {
        let connect = |invitation: String| {
            let (port, token) = invitation.split_once(' ')?;
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
            socket.connect((Ipv4Addr::LOCALHOST, port.parse().ok()?)).ok()?;
            Some(Channel { _withheld: Withheld::new(&socket), socket, token: token.to_owned() })
        };
        let invitation = env.text("SPMD_INTERNAL_REPORTS");
        let launcher = invitation.filter(|_| place.launcher == Launcher::SpmdRun).and_then(connect);
        Self { rank: place.rank, launcher }
    }

    pub(super) fn joining(&self) {
        self.send(format_args!("joining"));
    }

    pub(super) fn joined(&self) {
        self.send(format_args!("joined"));
    }

    pub(super) fn recovered(&self, gone: &[usize]) {
        for ranks in gone.chunks(RANKS_PER_REPORT) {
            self.send(format_args!("recovered {}", list(ranks)));
        }
    }

    /// Whether the launcher has seen all these ranks exit, and no rank go on without this one.
    pub(super) fn are_dead(&self, ranks: &[usize]) -> bool {
        ranks.chunks(RANKS_PER_REPORT).all(|ranks| self.confirms(&format!("asks {}", list(ranks))))
    }

    pub(super) fn closed(&self) {
        self.send(format_args!("closed"));
    }

    /// Reports why the world has failed, or could not start.
    pub(super) fn failed(&self, error: &Error) {
        // A `LaunchError` also names the rank that made a mistake for which there is no culprit.
        self.blame(&LaunchError::new(self.rank, error.clone()));
        self.send(format_args!("sees {:?}\n{error}", error.kind()));
    }

    pub(super) fn blame(&self, error: &LaunchError) {
        if let Some(culprit) = error.culprit() {
            self.send(format_args!("blames {culprit}"));
        }
    }

    fn confirms(&self, question: &str) -> bool {
        let Some(Channel { socket, token, .. }) = &self.launcher else { return false };
        let datagram = format!("{token} {} {question}", self.rank);
        let (start, mut answer) = (Instant::now(), [0; MAX_REPORT_BYTES]);
        // A late answer may be left from an earlier world.
        while socket.set_nonblocking(true).and_then(|()| socket.recv(&mut answer)).is_ok() {}
        if socket.set_nonblocking(false).and(socket.set_read_timeout(Some(ASK_EVERY))).is_err() {
            return false;
        }
        while start.elapsed() < EXIT_DELAY && socket.send(datagram.as_bytes()).is_ok() {
            match socket.recv(&mut answer) {
                Ok(len) if answer[..len] == *datagram.as_bytes() => return true,
                Err(why) if why.kind() == io::ErrorKind::ConnectionRefused => break,
                _ => {}
            }
        }
        false
    }

    fn send(&self, report: fmt::Arguments<'_>) {
        if let Some(Channel { socket, token, .. }) = &self.launcher {
            let datagram = format!("{token} {} {report}", self.rank);
            let _ = socket.send(&datagram.as_bytes()[..datagram.len().min(MAX_REPORT_BYTES)]);
        }
    }
}

fn list(ranks: &[usize]) -> String {
    ranks.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
}
