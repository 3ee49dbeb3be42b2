//! How links end: one at a time, and all together when the world closes.

use std::io;
use std::time::{Duration, Instant};

use log::debug;
use spmd_core::{Error, ErrorKind, Result};

use super::record::{Ending, Envelope, Kind};
use super::{Links, Sink};
use crate::socket;

impl Links {
    /// Whether two ranks that talk through this one are both still there.
    pub(crate) fn relaying(&self) -> bool {
        let is_open = |&peer: &usize| self.links[peer].is_some();
        let has_partner = |peer| self.routes.partners(peer).any(|partner| is_open(&partner));
        self.routes.rank == 0 && (1..self.routes.size).filter(is_open).any(has_partner)
    }

    /// Shuts each link down once it is flushed, then reads it to its end. Closing a socket that has
    /// unread input would reset it, and lose what the peer has not read yet.
    pub(crate) fn close(&mut self, patience: Duration) -> Result<()> {
        self.end_burst();
        let mut since = Instant::now();
        self.gone_silent = None;
        while let Some(peer) = self.links.iter().position(Option::is_some) {
            self.links.iter_mut().flatten().for_each(|link| link.finish());
            let rest = patience.saturating_sub(since.elapsed());
            if rest.is_zero() {
                self.links.fill_with(|| None);
                let message = format!(
                    "rank {peer} took nothing more within {patience:.1?}, so it may lack the last messages"
                );
                return Err(Error::new(ErrorKind::Timeout, message).with_culprit(peer));
            }
            self.step(&mut Sink::Nowhere, rest)?;
            // A panic does not wait for a slow link.
            if std::mem::take(&mut self.progressed) && !std::thread::panicking() {
                since = Instant::now();
            }
        }
        self.gone_silent.map_or(Ok(()), |peer| Err(lost(peer, &self.describe(Ending::Silent))))
    }

    pub(super) fn end(&mut self, peer: usize, ending: Ending, error: Option<io::Error>) {
        let Some(link) = self.links[peer].take() else { return };
        let detail = error.map_or(String::new(), |error| format!(", {error}"));
        let why = format!("{} ({}{detail})", self.describe(ending), link.address);
        debug!("the link from rank {} to rank {peer} has ended: {why}", self.routes.rank);
        socket::abandon(link.stream);
        self.progressed = true;
        self.gone_silent = self.gone_silent.or((ending == Ending::Silent).then_some(peer));

        if self.routes.rank == 0 {
            for dest in self.routes.partners(peer).collect::<Vec<_>>() {
                self.put(
                    dest,
                    Envelope { kind: Kind::Ended(ending), len: 0, source: peer, dest },
                    [&[], &[]],
                );
            }
        }
        // Rank 0 stays as long as it is needed, so it is lost even if it has said goodbye.
        let mut routed = self.routes.partners(self.routes.rank);
        let stranded = peer == 0 && routed.any(|partner| !self.ended_elsewhere.contains(&partner));
        drop(routed);
        self.report(peer, ending, why.clone());
        if stranded {
            self.stash.fail(lost(0, &format!("{why}, and it carried frames to other ranks")));
        }
    }

    /// `witness` says that its link to `peer` has ended.
    pub(super) fn hear_of_end(&mut self, witness: usize, peer: usize, ending: Ending) {
        if self.ended_elsewhere.insert(peer) {
            self.report(peer, ending, format!("{} (says rank {witness})", self.describe(ending)));
        }
    }

    fn report(&mut self, peer: usize, ending: Ending, why: String) {
        if ending != Ending::Malformed {
            return self.stash.ended(peer, why);
        }
        let advice = "check that every rank runs the same program";
        let message = format!("rank {peer} broke the wire format: {why}; {advice}");
        self.stash.fail(Error::new(ErrorKind::Protocol, message).with_culprit(peer));
    }

    fn describe(&self, ending: Ending) -> String {
        match ending {
            Ending::Closed => "its connection closed without a goodbye".into(),
            Ending::Silent => {
                format!("it has given no sign of life for {:?}", self.clock.liveness())
            }
            Ending::Malformed => {
                "it sent a malformed record, or one with a false sender or destination".into()
            }
        }
    }
}

fn lost(peer: usize, why: &str) -> Error {
    let message = format!("rank {peer} is lost: {why}; look at its log, its host and the network");
    Error::new(ErrorKind::Lost, message).with_culprit(peer)
}
