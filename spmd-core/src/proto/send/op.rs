//! One send that has been started.

use crate::proto::call::Call;
use crate::wire::SEGMENT;

/// Names a send or a receive among those that are under way together.
pub(crate) type OpId = u64;

/// The state of a send. Whoever started it keeps its bytes.
pub(crate) struct SendOp {
    call: Call,
    dest: usize,
    total: usize,
    sent: usize,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    /// It is in its destination's backlog, or is a collective's and has begun.
    Started,
    /// The transport has all of it.
    Sent,
    /// It will arrive without further calls.
    Flushed,
}

impl SendOp {
    #[inline]
    pub(crate) fn new(call: Call, dest: usize, total: usize) -> Self {
        Self { call, dest, total, sent: 0, stage: Stage::New }
    }

    /// For a message that the transport has taken whole, and has yet to flush.
    pub(crate) fn sent(call: Call, dest: usize) -> Self {
        Self { stage: Stage::Sent, ..Self::new(call, dest, 0) }
    }

    #[inline]
    pub(crate) fn call(&self) -> &Call {
        &self.call
    }

    #[inline]
    pub(crate) fn dest(&self) -> usize {
        self.dest
    }

    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// The place of the next segment in the message.
    #[inline]
    pub(crate) fn segment(&self) -> std::ops::Range<usize> {
        self.sent..self.total.min(self.sent + SEGMENT)
    }

    #[inline]
    pub(crate) fn is_new(&self) -> bool {
        self.stage == Stage::New
    }

    #[inline]
    pub(crate) fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent | Stage::Flushed)
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.stage == Stage::Flushed
    }

    #[inline]
    pub(super) fn start(&mut self) {
        self.stage = Stage::Started;
    }

    /// The transport has taken the next segment.
    #[inline]
    pub(super) fn advance(&mut self) {
        self.sent = self.segment().end;
        self.stage = if self.sent == self.total { Stage::Sent } else { Stage::Started };
    }

    #[inline]
    pub(crate) fn flushed(&mut self) {
        self.stage = Stage::Flushed;
    }
}
