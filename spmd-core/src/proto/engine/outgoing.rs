//! Frames on their way out. The outbox must be emptied ahead of each header that is given out here.

use super::Engine;
use crate::error::Result;
use crate::proto::call::Call;
use crate::proto::outbox::Control;
use crate::proto::send::{OpId, SendOp};
use crate::wire::{Cap, Header, Kind, SEGMENT};

impl Engine {
    /// Refuses a point-to-point message that either end finds too large. `dest` has greeted.
    #[inline]
    pub(crate) fn check_length(&self, call: &Call, dest: usize, bytes: usize) -> Result<()> {
        let checked = self.sender.check_length(self.rank, dest, bytes as u64);
        checked.map_err(|error| error.noticed(self.rank, call))
    }

    /// Pays for a message of one frame, if it can go now with no place in the backlog.
    #[inline(always)]
    pub(crate) fn only_segment(&mut self, call: &Call, dest: usize, len: usize) -> Option<Header> {
        let may_go = self.peers.is_present(dest) && self.lifecycle.is_sound() && len <= SEGMENT;
        if !(may_go && self.sender.pay_at_once(dest, &call.signature, len)) {
            return None;
        }
        let header = self.header(call, dest, len);
        self.note_receipt(call, dest, len);
        Some(header)
    }

    /// Puts a send in its destination's backlog, where it is paid for or offered.
    pub(crate) fn enqueue(&mut self, id: OpId, call: &Call, op: &SendOp<'_>) {
        let header = self.header(call, op.dest(), op.total());
        self.sender.enqueue(op.dest(), id, header, &mut self.outbox);
    }

    /// The peer at this place among those for which a send in the backlog is ready to go.
    #[inline]
    pub(crate) fn ready_peer(&mut self, place: usize) -> Option<usize> {
        self.sender.ready_peer(place)
    }

    /// The send whose turn it is in that lane of the link to `dest`.
    pub(crate) fn current_send(&self, dest: usize, lane: usize) -> Option<OpId> {
        self.sender.current(dest, lane)
    }

    /// The header for the next segment of the current send, if that may go now.
    pub(crate) fn next_segment(&mut self, call: &Call, op: &SendOp<'_>) -> Option<Header> {
        let (dest, len) = (op.dest(), op.segment().bytes_left());
        let header = self.sender.pay_segment(dest, call.signature.lane(), len)?;
        if header.is(Kind::Data) {
            self.note_receipt(call, dest, len);
        }
        Some(header)
    }

    /// The segment that [`next_segment`](Self::next_segment) was for has gone.
    pub(crate) fn segment_sent(&mut self, call: &Call, op: &mut SendOp<'_>) {
        op.advance();
        self.sender.advance(op.dest(), call.signature.lane(), op.is_sent(), &mut self.outbox);
    }

    /// The pending limit that holds a point-to-point send.
    pub(crate) fn obstacle(&self, call: &Call, dest: usize) -> Option<Cap> {
        self.sender.obstacle(dest, call.signature.channel())
    }

    #[inline]
    pub(crate) fn has_control(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// The next control frame that is still of use.
    pub(crate) fn next_control(&mut self) -> Option<Control> {
        loop {
            let mut control = self.outbox.pop()?;
            let Some(dest) = control.dest else { return Some(control) };
            if !self.lifecycle.is_member() || self.peers.has_left(dest) {
                continue;
            }
            if control.header.is(Kind::Credit) {
                let Some(payload) = self.matcher.credit_payload(dest) else { continue };
                // More may be owed than one header can carry.
                self.outbox.signal(dest, Kind::Credit);
                control.payload = payload;
            }
            return Some(control);
        }
    }

    /// What every frame gets at the moment that it goes.
    #[inline(always)]
    pub(crate) fn stamp(&mut self, dest: usize, header: &mut Header, len: usize) {
        header.len = len as u32;
        if header.can_unblock() {
            self.sender.count_frame(dest);
            header.credit = self.matcher.credit(dest);
        } else if header.is(Kind::Goodbye) {
            header.credit = self.matcher.credit(dest);
        }
    }

    #[inline(always)]
    fn header(&mut self, call: &Call, dest: usize, total: usize) -> Header {
        let mut header = Header::of_message(Kind::Data, call.signature, total as u64);
        if call.signature.is_collective() || !call.signature.element.is_primitive() {
            header.site = self.sites.number(dest, call, &mut self.outbox);
        }
        header
    }

    /// A segment that credit has paid for is about to go.
    #[inline(always)]
    fn note_receipt(&mut self, call: &Call, dest: usize, len: usize) {
        if call.signature.is_collective() {
            let mark = self.sender.use_window(dest, len);
            if !call.signature.is_unanimous() {
                self.receipts.sent(dest, call, mark);
            }
        }
    }
}
