//! What the end of a link means: which rank is to be reported, and in what words.

use std::collections::BTreeSet;
use std::time::Duration;

use spmd_core::{Error, ErrorKind};

use super::record::Ending;
use super::routes::Routes;
use super::stash::Stash;

pub(super) struct Endings {
    liveness: Duration,
    /// The peers that another rank has reported as ended.
    heard_of: BTreeSet<usize>,
    /// The first peer that has gone silent since the last [`Endings::take_silence`].
    silent: Option<usize>,
}

impl Endings {
    pub(super) fn new(liveness: Duration) -> Self {
        Self { liveness, heard_of: BTreeSet::new(), silent: None }
    }

    /// Reports the end of this rank's own link to `peer`. `detail` says where that peer was.
    pub(super) fn of_own_link(
        &mut self,
        peer: usize,
        ending: Ending,
        detail: &str,
        routes: &Routes,
        stash: &mut Stash,
    ) {
        let why = format!("{} ({detail})", self.describe(ending));
        self.silent = self.silent.or((ending == Ending::Silent).then_some(peer));
        report(peer, ending, &why, stash);
        // Rank 0 stays as long as it is needed, so it is lost even if it has said goodbye.
        let mut routed = routes.partners(routes.rank());
        if peer == 0 && routed.any(|partner| !self.heard_of.contains(&partner)) {
            stash.fail(lost(0, &format!("{why}, and it carried frames to other ranks")));
        }
        if ending != Ending::Closed {
            stash.seal();
        }
    }

    /// Reports that the link from `witness` to `peer` has ended.
    pub(super) fn heard_of(
        &mut self,
        witness: usize,
        peer: usize,
        ending: Ending,
        stash: &mut Stash,
    ) {
        if self.heard_of.insert(peer) {
            report(
                peer,
                ending,
                &format!("{} (says rank {witness})", self.describe(ending)),
                stash,
            );
        }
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
}

fn report(peer: usize, ending: Ending, why: &str, stash: &mut Stash) {
    let advice = match ending {
        Ending::Closed | Ending::Silent | Ending::Forged => return stash.ended(peer, why.into()),
        Ending::Malformed => "check that every rank runs the same program",
        Ending::Corrupt => "look for a stray write in unsafe or foreign code on that host",
    };
    let message = format!("rank {peer} broke the wire format: {why}; {advice}");
    stash.fail(Error::new(ErrorKind::Protocol, message).with_culprit(peer));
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
            let (mut endings, mut stash) = (Endings::new(Duration::MAX), Stash::new(0));
            if others_have_ended {
                endings.heard_of(0, 2, Ending::Closed, &mut stash);
            }
            endings.of_own_link(0, Ending::Closed, "here", &Routes::star(1, 3), &mut stash);
            assert_eq!(stash.failure().map(|error| error.kind()), failure);
        }
    }

    #[test]
    fn nonsense_is_a_protocol_error_that_names_the_peer() {
        for ending in [Ending::Malformed, Ending::Corrupt] {
            let mut stash = Stash::new(0);
            Endings::new(Duration::MAX).heard_of(0, 2, ending, &mut stash);
            let error = stash.failure().unwrap();
            assert_eq!((error.kind(), error.culprit()), (ErrorKind::Protocol, Some(2)));
        }
    }
}
