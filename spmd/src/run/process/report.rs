//! Tells `spmd run` how this rank fares, so that it can name the first cause of a failure.
//!
//! `SPMD_INTERNAL_REPORTS` holds the launcher's loopback port and a token. A report is a datagram,
//! which never blocks and outlasts its sender. Nothing depends on its arrival.

use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};

use crate::env::{Env, Launcher, Place};

pub(super) struct Reporter {
    rank: usize,
    /// Opened at the start, since the failure to report may be a lack of descriptors.
    launcher: Option<(UdpSocket, String)>,
}

impl Reporter {
    pub(super) fn new(place: &Place, env: &Env) -> Self {
        let connect = |invitation: String| {
            let (port, token) = invitation.split_once(' ')?;
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).ok()?;
            socket.connect((Ipv4Addr::LOCALHOST, port.parse().ok()?)).ok()?;
            Some((socket, token.to_owned()))
        };
        let invitation = env.text("SPMD_INTERNAL_REPORTS");
        let launcher = invitation.filter(|_| place.launcher == Launcher::Spmd).and_then(connect);
        Self { rank: place.rank, launcher }
    }

    pub(super) fn joining(&self) {
        // One of two is there to speak if the other deserts. Thousands could fill the launcher's
        // queue, and crowd out the news that the world has formed.
        if self.rank < 2 {
            self.send(format_args!("joining"));
        }
    }

    pub(super) fn joined(&self) {
        self.send(format_args!("joined"));
    }

    pub(super) fn blame(&self, culprit: Option<usize>) {
        if let Some(culprit) = culprit {
            self.send(format_args!("blames {culprit}"));
        }
    }

    fn send(&self, report: fmt::Arguments<'_>) {
        if let Some((socket, token)) = &self.launcher {
            let _ = socket.send(format!("{token} {} {report}", self.rank).as_bytes());
        }
    }
}
