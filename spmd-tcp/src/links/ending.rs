//! What the end of a link means: which rank is to be reported, and in what words.

use std::collections::BTreeSet;
use std::time::Duration;

use spmd_core::transport::Inbox;
use spmd_core::{Error, ErrorKind, Result};

use super::record::Ending;
use super::routed::Routes;

/// The engine hears of ends only after a poll's frames, because one of those may say why.
pub(super) struct Endings {
    liveness: Duration,
    /// The peers that another rank has reported as ended.
    heard_of: BTreeSet<usize>,
    /// The first peer that has gone silent since the last [`Endings::take_silence`].
    silent: Option<usize>,
    /// The peers whose ends the engine has yet to hear of, and why they ended.
    ends: Vec<(usize, String)>,
    failure: Option<Error>,
    has_given_up: bool,
}

impl Endings {
    pub(super) fn new(liveness: Duration) -> Self {
        let (heard_of, ends) = (BTreeSet::new(), Vec::new());
        Self { liveness, heard_of, silent: None, ends, failure: None, has_given_up: false }
    }

    /// Notes the end of this rank's own link to `peer`. `detail` says where that peer was.
    pub(super) fn of_own_link(
        &mut self,
        peer: usize,
        ending: Ending,
        detail: &str,
        routes: &Routes,
    ) {
        let why = format!("{} ({detail})", self.describe(ending));
        if ending == Ending::Silent {
            self.silent.get_or_insert(peer);
        }
        self.note(peer, ending, &why);
        // Rank 0 stays as long as it is needed, so it is lost even if it has said goodbye.
        let mut routed = routes.partners(routes.rank());
        if peer == 0 && routed.any(|partner| !self.heard_of.contains(&partner)) {
            let why = format!("{why}, and it carried frames to other ranks");
            self.failure.get_or_insert(lost(0, &why));
        }
        self.has_given_up |= ending != Ending::Closed;
    }

    /// Notes that the link from `witness` to `peer` has ended.
    pub(super) fn heard_of(&mut self, witness: usize, peer: usize, ending: Ending) {
        if self.heard_of.insert(peer) {
            self.note(peer, ending, &format!("{} (says rank {witness})", self.describe(ending)));
        }
    }

    /// Whether this rank has given up a link, and the engine has yet to hear so. The peer at the
    /// other end will blame this rank, and others will pass that on, so nothing more may be read
    /// before the [report](Self::report).
    #[inline]
    pub(super) fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// Tells the engine of the ends since the last report.
    pub(super) fn report(&mut self, inbox: &mut Inbox<'_>) -> Result<()> {
        self.has_given_up = false;
        if !self.ends.is_empty() {
            for (peer, why) in self.ends.drain(..) {
                inbox.ended(peer, why);
            }
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Takes the place of the report while the world closes.
    pub(super) fn discard_reports(&mut self) {
        self.ends.clear();
        (self.failure, self.has_given_up) = (None, false);
    }

    pub(super) fn has_heard_of(&self, peer: usize) -> bool {
        self.heard_of.contains(&peer)
    }

    /// The error for the first peer that has gone silent since the last call.
    pub(super) fn take_silence(&mut self) -> Option<Error> {
        self.silent.take().map(|peer| lost(peer, &self.describe(Ending::Silent)))
    }

    /// These words are for errors. The engine shows them only if the peer had not said goodbye.
    pub(super) fn describe(&self, ending: Ending) -> String {
        match ending {
            Ending::Closed => "its connection closed without a goodbye".into(),
            Ending::Silent => format!("it has given no sign of life for {:?}", self.liveness),
            Ending::Malformed => {
                "it sent a malformed record, or one with a false sender or destination".into()
            }
            Ending::Corrupt => "the memory that it shares holds nonsense".into(),
            Ending::Forged => "TLS has found that its bytes were changed on the way".into(),
        }
    }

    fn note(&mut self, peer: usize, ending: Ending, why: &str) {
        // What ends after a failure may be its consequence, and must not be heard before it.
        if self.failure.is_some() {
            return;
        }
        let advice = match ending {
            Ending::Closed | Ending::Silent | Ending::Forged => {
                return self.ends.push((peer, why.into()));
            }
            Ending::Malformed => "check that every rank runs the same program",
            Ending::Corrupt => "look for a stray write in unsafe or foreign code on that host",
        };
        let message = format!("rank {peer} broke the wire format: {why}; {advice}");
        self.failure = Some(Error::new(ErrorKind::Protocol, message).with_culprit(peer));
    }
}

fn lost(peer: usize, why: &str) -> Error {
    let message = format!("rank {peer} is lost: {why}; look at its log, its host and the network");
    Error::new(ErrorKind::Lost, message).with_culprit(peer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_rank_0_is_a_failure_only_while_it_routes_to_somebody() {
        for (others_have_ended, failure) in [(false, Some(ErrorKind::Lost)), (true, None)] {
            let mut endings = Endings::new(Duration::MAX);
            if others_have_ended {
                endings.heard_of(0, 2, Ending::Closed);
            }
            endings.of_own_link(0, Ending::Closed, "here", &Routes::star(1, 3));
            assert_eq!(endings.failure.map(|error| error.kind()), failure);
        }
    }

    #[test]
    fn the_first_failure_is_kept_and_hides_later_ends() {
        let mut endings = Endings::new(Duration::MAX);
        let all = [Ending::Closed, Ending::Corrupt, Ending::Closed, Ending::Malformed];
        for (peer, ending) in (1..).zip(all) {
            endings.heard_of(0, peer, ending);
        }
        assert_eq!(Vec::from_iter(endings.ends.iter().map(|(peer, _)| *peer)), [1]);
        assert_eq!(endings.failure.unwrap().culprit(), Some(2));
    }

    #[test]
    fn nonsense_is_a_protocol_error_that_names_the_peer() {
        for ending in [Ending::Malformed, Ending::Corrupt] {
            let mut endings = Endings::new(Duration::MAX);
            endings.heard_of(0, 2, ending);
            let error = endings.failure.unwrap();
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::Protocol, Some(2)));
        }
    }
}
