//! Tells `spmd run` how this rank fares, so that it can name the first cause of a failure, and show
//! that cause only once.
//!
//! `SPMD_INTERNAL_REPORTS` holds the launcher's loopback port and a token. A report is a datagram,
//! which never blocks and outlasts its sender. A job runs correctly even if none arrives.

use std::fmt;
use std::net::{Ipv4Addr, UdpSocket};

use spmd_core::{Error, LaunchError};

use crate::env::{Env, Launcher, Place};

/// The most bytes of a report. A longer error is cut short.
const MAX_REPORT_BYTES: usize = 4096;

pub(super) struct Reporter {
    rank: usize,
    /// The socket and the token. The socket is opened at the start, since the failure to report may
    /// be a lack of descriptors.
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
        // A rank has at most five digits and a space, so this many fit into one report.
        for ranks in gone.chunks(512) {
            let ranks: Vec<_> = ranks.iter().map(usize::to_string).collect();
            self.send(format_args!("recovered {}", ranks.join(" ")));
        }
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

    fn send(&self, report: fmt::Arguments<'_>) {
        if let Some((socket, token)) = &self.launcher {
            let datagram = format!("{token} {} {report}", self.rank);
            let _ = socket.send(&datagram.as_bytes()[..datagram.len().min(MAX_REPORT_BYTES)]);
        }
    }
}
