//! One send that has been started.

use std::num::NonZeroU64;
use std::ptr;

use crate::transport::Pieces;
use crate::wire::SEGMENT;

/// A shorter payload is quicker to copy for each receiver than to keep track of.
const WORTH_SHARING: usize = 1 << 10;

/// Names a send or a receive among those that are under way together.
pub(crate) type OpId = u64;

/// A send, and its bytes. Whoever started it keeps its call.
#[derive(Clone)]
pub(crate) struct SendOp<'b> {
    /// A rank of the whole world.
    dest: usize,
    /// The bytes that the transport has yet to get.
    unsent: Pieces<'b>,
    total: usize,
    state: State,
    may_lend: bool,
    /// Set if the message is one frame, whose payload other sends of its step have too.
    payload_id: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unsent,
    /// The transport has all of it.
    Sent,
    /// It will arrive without further calls.
    Flushed,
}

impl<'b> SendOp<'b> {
    #[inline]
    pub(crate) fn new(dest: usize, bytes: &'b [u8]) -> Self {
        Self::of_pieces(dest, Pieces::whole(bytes))
    }

    #[inline]
    pub(crate) fn of_pieces(dest: usize, unsent: Pieces<'b>) -> Self {
        let total = unsent.bytes_left();
        Self { dest, unsent, total, state: State::Unsent, may_lend: true, payload_id: None }
    }

    /// For a message that the transport has taken whole, and has yet to flush.
    pub(crate) fn unflushed(dest: usize) -> Self {
        Self { state: State::Sent, ..Self::new(dest, &[]) }
    }

    /// For a message that is better copied than waited for, because the next step is urgent.
    #[inline]
    pub(crate) fn never_lent(self) -> Self {
        Self { may_lend: false, ..self }
    }

    /// Gives the sends of a step one `id`, if they are one payload that is worth sharing.
    #[inline]
    pub(crate) fn mark_shared(sends: &mut [Self], id: impl FnOnce() -> Option<NonZeroU64>) {
        if let [first, others @ ..] = sends
            && !others.is_empty()
            && (WORTH_SHARING..=SEGMENT).contains(&first.total())
            && let Some(bytes) = first.unsent.contiguous()
            && others.iter().all(|it| it.unsent.contiguous().is_some_and(|it| ptr::eq(it, bytes)))
        {
            let id = id();
            sends.iter_mut().for_each(|send| send.payload_id = id);
        }
    }

    #[inline]
    pub(crate) fn payload_id(&self) -> Option<NonZeroU64> {
        self.payload_id
    }

    #[inline]
    pub(crate) fn may_lend(&self) -> bool {
        self.may_lend
    }

    #[inline]
    pub(crate) fn dest(&self) -> usize {
        self.dest
    }

    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// The payload of the next frame.
    #[inline]
    pub(crate) fn segment(&self) -> Pieces<'b> {
        self.unsent.up_to(SEGMENT)
    }

    #[inline]
    pub(crate) fn has_begun(&self) -> bool {
        self.unsent.bytes_left() < self.total
    }

    #[inline]
    pub(crate) fn is_sent(&self) -> bool {
        self.state != State::Unsent
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.state == State::Flushed
    }

    /// The transport has taken the next segment.
    #[inline]
    pub(crate) fn advance(&mut self) {
        self.unsent.skip_bytes(SEGMENT);
        if self.unsent.bytes_left() == 0 {
            self.state = State::Sent;
        }
    }

    /// The transport has taken it as one frame.
    #[inline]
    pub(crate) fn went_whole(&mut self) {
        self.state = State::Sent;
    }

    #[inline]
    pub(crate) fn flushed(&mut self) {
        self.state = State::Flushed;
    }
}
