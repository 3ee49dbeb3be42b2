//! Frames that carry no message, and what every frame gets on its way out.

use super::Engine;
use crate::Transport;
use crate::transport::Frame;
use crate::wire::{Header, Kind};

impl Engine {
    pub(super) fn emit(
        &mut self,
        link: &mut dyn Transport,
        dest: usize,
        mut header: Header,
        payload: &[u8],
    ) {
        self.stamp(dest, &mut header, payload);
        link.send(dest, Frame::new(&header, payload, &mut self.pool, None));
    }

    pub(super) fn emit_to_all(&mut self, link: &mut dyn Transport, header: Header, payload: &[u8]) {
        for step in 1..self.size {
            self.emit(link, (self.rank + step) % self.size, header, payload);
        }
    }

    /// Sends the grants and refunds that have fallen due.
    #[inline(always)]
    pub(super) fn reply(&mut self, link: &mut dyn Transport) {
        if self.peers.any_due() {
            self.reply_to_due(link);
        }
    }

    #[inline(never)]
    fn reply_to_due(&mut self, link: &mut dyn Transport) {
        while let Some(rank) = self.peers.next_due() {
            if rank == self.rank || self.peers.has_left(rank) || self.health.is_silent() {
                continue;
            }
            let allowance = &mut self.peers.at(rank).allowance;
            if std::mem::take(&mut allowance.unsent) {
                let mut grant = Header::new(Kind::Grant);
                (grant.signature.sequence, grant.total) = (allowance.offer, allowance.bytes);
                self.emit(link, rank, grant, &[]);
            }
            while self.peers.at(rank).inbound.owes() {
                self.emit(link, rank, Header::new(Kind::Credit), &[]);
            }
        }
    }

    #[inline(always)]
    pub(super) fn stamp(&mut self, dest: usize, header: &mut Header, payload: &[u8]) {
        header.len = payload.len() as u32;
        if header.can_unblock() {
            let peer = self.peers.at(dest);
            peer.tally.sent += 1;
            header.refund = peer.inbound.refund();
        }
    }
}
