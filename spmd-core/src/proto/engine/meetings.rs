//! The frames and the checks that go with a meeting in shared windows.

use super::Engine;
use crate::error::Result;
use crate::proto::call::Call;
use crate::proto::recv::Posted;
use crate::wire::{Header, Kind, Signature};

impl Engine {
    pub(crate) fn has_window(&self) -> bool {
        self.peers.place(self.rank).window.is_some()
    }

    /// Whether `call` may take the part that a peer has published. If not, one of the two finds the
    /// mismatch in the other's `Awaiting`, which also has the line in words.
    #[inline(always)]
    pub(crate) fn accepts_part(&mut self, call: &Call, peer: usize, theirs: &Signature) -> bool {
        call.signature.agrees_with(theirs)
            && (call.signature.line == theirs.line || self.accepts_line(call, peer, theirs.line))
    }

    #[cold]
    pub(crate) fn say_awaiting(&mut self, call: &Call, peer: usize) {
        let mut header = Header::of_message(Kind::Awaiting, call.signature, 0);
        header.site = self.sites.number(peer, call, &mut self.outbox);
        self.outbox.push(peer, header, Vec::new());
    }

    #[cold]
    pub(crate) fn say_published(&mut self, peer: usize) {
        if peer != self.rank {
            self.outbox.signal(peer, Kind::Published);
        }
    }

    /// Whether the world has failed just now, because a peer waits for a part that will never come.
    pub(crate) fn fail_if_awaited_in_vain(&mut self, posted: &mut impl Posted) -> bool {
        if !self.is_sound() {
            return false;
        }
        // A peer that has gone on to a later call has sent all that it will for the earlier one.
        let mut is_past_a_receive = |peer, theirs: &Signature| {
            self.order.running_in(theirs.group).is_some_and(|ours| theirs.is_after(&ours.signature))
                && posted.find(peer, theirs).is_some()
        };
        let checked = match self
            .awaiters
            .iter()
            .find(|(peer, it)| is_past_a_receive(**peer, &it.signature))
        {
            Some((&peer, header)) => Err(self.mismatch_with(peer, header)),
            None => self.check_awaiters(),
        };
        checked.map_err(|error| self.fail(error)).is_err()
    }

    pub(super) fn awaited_by(&mut self, peer: usize, header: &Header) -> Result<()> {
        self.awaiters.insert(peer, *header);
        self.check_awaiter(peer, header)
    }

    pub(super) fn check_awaiters(&self) -> Result<()> {
        self.awaiters.iter().try_for_each(|(&peer, header)| self.check_awaiter(peer, header))
    }

    fn check_awaiter(&self, peer: usize, header: &Header) -> Result<()> {
        let theirs = &header.signature;
        let running = self.order.running_in(theirs.group).map(|call| &call.signature);
        let is_in_vain = match running.filter(|ours| ours.same_place(theirs)) {
            Some(ours) => {
                !ours.agrees_with(theirs) || ours.line != theirs.line && self.lines.are_strict(peer)
            }
            None => self.groups.get(theirs.group).is_some_and(|it| it.has_missed(theirs.sequence)),
        };
        if is_in_vain { Err(self.mismatch_with(peer, header)) } else { Ok(()) }
    }

    #[inline(never)]
    fn accepts_line(&mut self, call: &Call, peer: usize, line: u32) -> bool {
        !self.lines.are_strict(peer) && self.check_crossing(call, peer, line).is_ok()
    }
}
