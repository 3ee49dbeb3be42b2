//! A buffer of the program's, while the scope owns it.

use super::ticket::{Completion, Identity, Unclaimed};
use crate::driver::Received;
use crate::error::Result;
use crate::proto::Sink;

/// Any buffer, and the way back to its request.
pub(super) trait Buffer: Send {
    fn view(&mut self) -> View<'_>;
    fn finish(
        self: Box<Self>,
        outcome: Result<Received>,
        op: Identity<'_>,
        unclaimed: &mut Unclaimed,
    );
}

pub(super) enum View<'a> {
    Source(&'a [u8]),
    Sink(Sink<'a>),
}

/// A buffer with the way to its bytes, and to the request's result.
pub(super) struct Owned<B, R> {
    pub(super) buffer: B,
    pub(super) view: fn(&mut B) -> View<'_>,
    pub(super) output: fn(B, Received) -> R,
}

impl<B: Send, R: Send> Buffer for (Owned<B, R>, Completion<R>) {
    fn view(&mut self) -> View<'_> {
        (self.0.view)(&mut self.0.buffer)
    }

    fn finish(
        self: Box<Self>,
        outcome: Result<Received>,
        op: Identity<'_>,
        unclaimed: &mut Unclaimed,
    ) {
        let (Owned { buffer, output, .. }, completion) = *self;
        completion.fill(outcome.map(|received| output(buffer, received)), op, unclaimed);
    }
}
