//! Leaving, and being left.

use super::Engine;
use crate::error::{Error, Result};
use crate::proto::call::Call;
use crate::proto::order::{self, LAST_CALLS};
use crate::proto::wording;
use crate::wire::{self, Goodbye, Header, Kind};

impl Engine {
    /// Fails the world, because `call` needs a rank that has left.
    #[cold]
    pub(crate) fn fail_for_leaver(&mut self, call: &Call, leaver: usize) {
        let mismatch =
            self.check_strays().and_then(|()| self.order.check_leavers(call, leaver, &self.groups));
        let error = mismatch.err().unwrap_or_else(|| self.nobody_left(call, Some(leaver)));
        self.fail(error);
    }

    /// The error of a call whose possible partners have all left, `leaver` among them.
    pub(crate) fn nobody_left(&self, call: &Call, leaver: Option<usize>) -> Error {
        self.wording().nobody_left(call, leaver)
    }

    /// Looks for a collective that others have made and returned from, and this rank never will.
    pub(crate) fn check_skipped(&self) -> Result<()> {
        self.check_strays()?;
        let mut held =
            self.matcher.unexpected().collectives().filter(|(_, h)| !h.signature.is_unanimous());
        held.try_for_each(|(from, header)| {
            let theirs = self.sites.record(from, header);
            if header.signature.is_before_world(self.groups.world().begun()) {
                Err(order::skipped(self.rank, (from, &theirs), &self.groups))
            } else if self.peers.has_left(from) {
                Err(wording::left(self.rank, from, theirs))
            } else {
                // The sender learns of it from the goodbye.
                Ok(())
            }
        })
    }

    /// Describes the messages that are held, if there are any.
    pub(crate) fn unreceived(&self) -> Option<String> {
        self.wording().unreceived()
    }

    pub(crate) fn say_goodbye(&mut self) {
        let last_calls = Vec::from_iter(self.order.open_records().take(LAST_CALLS));
        let goodbye = Goodbye { begun: self.groups.world().begun(), last_calls };
        self.outbox.push_to_all(Header::new(Kind::Goodbye), goodbye.encode());
        self.lifecycle.said_goodbye();
    }

    /// Every rank passes the cause on to all, ahead of the end of its own links. So whichever link
    /// a peer reads first, it never blames a rank that only failed second.
    pub(crate) fn announce_failure(&mut self) {
        if let Some(failure) = self.lifecycle.announce() {
            self.outbox.push_to_all(Header::new(Kind::Failure), wire::encode_failure(failure));
        }
    }

    pub(super) fn peer_left(&mut self, from: usize, goodbye: Goodbye) -> Result<()> {
        let Goodbye { begun, last_calls } = goodbye;
        if self.matcher.is_busy_with(from) {
            return Err(Error::protocol(from, "a goodbye in the middle of a message"));
        }
        self.peers.left(from);
        self.has_news = true;
        self.receipts.peer_left(from);
        self.order.peer_left(from, last_calls, &self.groups)?;
        match self.receipts.untaken(from, &self.sender).copied() {
            Some(call) if call.signature.is_before_world(begun) => {
                return Err(order::skipped(from, (self.rank, &call.record()), &self.groups));
            }
            Some(call) => self.fail_for_leaver(&call, from),
            None => {}
        }
        Ok(())
    }
}
