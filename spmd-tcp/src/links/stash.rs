//! What the engine has yet to be told: frames that came while the rank was away, and ends of links.

use std::collections::BTreeMap;

use spmd_core::transport::Inbox;
use spmd_core::{Error, Result};

use super::queue::{Queue, Spares};

pub(super) struct Stash {
    frames: BTreeMap<usize, Queue>,
    /// How many bytes are kept for each source. An honest peer's credit keeps it below that.
    limit: u64,
    /// The peers whose links have ended, each once, and why.
    ends: Vec<(usize, String)>,
    failure: Option<Error>,
}

impl Stash {
    pub(super) fn new(limit: u64) -> Self {
        Self { frames: BTreeMap::new(), limit, ends: Vec::new(), failure: None }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.ends.is_empty() && self.failure.is_none()
    }

    pub(super) fn is_full(&self, source: usize) -> bool {
        self.frames.get(&source).is_some_and(|queue| queue.len() as u64 > self.limit)
    }

    pub(super) fn keep(&mut self, source: usize, bytes: &[u8], spares: &mut Spares) {
        self.frames.entry(source).or_default().push(bytes, spares);
    }

    pub(super) fn ended(&mut self, peer: usize, why: String) {
        // What ends after a failure may be its consequence, and must not be heard before it.
        if self.failure.is_none() {
            self.ends.push((peer, why));
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    /// Frames go first, because one of them may say why a link ended.
    pub(super) fn hand_over(&mut self, inbox: &mut Inbox<'_>, spares: &mut Spares) -> Result<()> {
        while let Some((source, mut queue)) = self.frames.pop_first() {
            queue.drain_with(spares, |piece, _| {
                inbox.bytes(source, piece);
                piece.len()
            });
        }
        for (peer, why) in self.ends.drain(..) {
            inbox.ended(peer, why);
        }
        self.take_failure().map_or(Ok(()), Err)
    }

    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }
}

#[cfg(test)]
mod tests {
    use spmd_core::ErrorKind;

    use super::*;

    #[test]
    fn each_source_has_its_own_limit() {
        let mut stash = Stash::new(10);
        stash.keep(1, &[0; 11], &mut Spares::default());
        stash.keep(2, &[0; 10], &mut Spares::default());
        assert_eq!([1, 2, 3].map(|source| stash.is_full(source)), [true, false, false]);
    }

    #[test]
    fn the_first_failure_is_kept_and_hides_later_ends() {
        let mut stash = Stash::new(0);
        stash.ended(1, "before".into());
        stash.fail(Error::new(ErrorKind::Protocol, "first"));
        stash.ended(2, "after".into());
        stash.fail(Error::new(ErrorKind::Lost, "second"));
        assert_eq!(stash.ends, [(1, "before".into())]);
        assert_eq!(stash.take_failure().unwrap().kind(), ErrorKind::Protocol);
    }
}
