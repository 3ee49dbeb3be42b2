//! What the engine has yet to be told: frames that came while the rank was away, and ends of links.

use std::collections::BTreeMap;

use spmd_core::transport::Inbox;
use spmd_core::{Error, Result};

use super::queue::{Queue, Spares};

pub(super) struct Stash {
    /// All that there was when this rank gave up a link. The peer at its other end will blame this
    /// rank, and other ranks will pass that on, so nothing that comes later may be heard first.
    sealed: Option<News>,
    news: News,
    /// How many bytes are kept for each source. An honest peer's credit keeps it below that.
    limit: u64,
}

#[derive(Default)]
struct News {
    frames: BTreeMap<usize, Queue>,
    /// The peers whose links have ended, each once, and why.
    ends: Vec<(usize, String)>,
    failure: Option<Error>,
}

impl Stash {
    pub(super) fn new(limit: u64) -> Self {
        Self { sealed: None, news: News::default(), limit }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let News { frames, ends, failure } = &self.news;
        frames.is_empty() && ends.is_empty() && failure.is_none() && !self.is_sealed()
    }

    /// Whether frames must be kept here even if the engine is there to take them.
    #[inline]
    pub(super) fn is_sealed(&self) -> bool {
        self.sealed.is_some()
    }

    pub(super) fn is_full(&self, source: usize) -> bool {
        let queues = self.all().filter_map(|news| news.frames.get(&source));
        queues.map(|queue| queue.len() as u64).sum::<u64>() > self.limit
    }

    pub(super) fn keep(&mut self, source: usize, bytes: &[u8], spares: &mut Spares) {
        self.news.frames.entry(source).or_default().push(bytes, spares);
    }

    pub(super) fn ended(&mut self, peer: usize, why: String) {
        // What ends after a failure may be its consequence, and must not be heard before it.
        if self.news.failure.is_none() {
            self.news.ends.push((peer, why));
        }
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.news.failure.get_or_insert(error);
    }

    /// Puts all that has been kept so far ahead of all that is still to come.
    pub(super) fn seal(&mut self) {
        self.sealed.get_or_insert_with(|| std::mem::take(&mut self.news));
    }

    /// After an error, what is left waits for the next call.
    pub(super) fn hand_over(&mut self, inbox: &mut Inbox<'_>, spares: &mut Spares) -> Result<()> {
        self.sealed.take().map_or(Ok(()), |mut sealed| sealed.hand_over(inbox, spares))?;
        self.news.hand_over(inbox, spares)
    }

    #[cfg(test)]
    pub(super) fn failure(&self) -> Option<&Error> {
        self.all().find_map(|news| news.failure.as_ref())
    }

    fn all(&self) -> impl Iterator<Item = &News> {
        self.sealed.iter().chain([&self.news])
    }
}

impl News {
    /// Frames go first, because one of them may say why a link ended.
    fn hand_over(&mut self, inbox: &mut Inbox<'_>, spares: &mut Spares) -> Result<()> {
        while let Some((source, mut queue)) = self.frames.pop_first() {
            queue.drain_with(spares, |piece, _| {
                inbox.bytes(source, piece);
                piece.len()
            });
        }
        for (peer, why) in self.ends.drain(..) {
            inbox.ended(peer, why);
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use spmd_core::ErrorKind;

    use super::*;

    #[test]
    fn each_source_has_its_own_limit() {
        let mut stash = Stash::new(10);
        stash.keep(1, &[0; 5], &mut Spares::default());
        stash.seal();
        stash.keep(1, &[0; 6], &mut Spares::default());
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
        assert_eq!(stash.news.ends, [(1, "before".into())]);
        assert_eq!(stash.failure().unwrap().kind(), ErrorKind::Protocol);
    }
}
