//! What the engine has yet to be told: frames that came while the rank was away, and ends of links.

use std::collections::BTreeMap;

use spmd_core::transport::Inbox;
use spmd_core::{Error, Result};

use super::queue::{Queue, Spares};

pub(super) struct Stash {
    frames: BTreeMap<usize, Queue>,
    /// For each source.
    limit: u64,
    /// One for each peer at most.
    ends: Vec<(usize, String)>,
    failure: Option<Error>,
}

impl Stash {
    pub(super) fn new(limit: u64) -> Self {
        Self { frames: BTreeMap::new(), limit, ends: Vec::new(), failure: None }
    }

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
            while !queue.is_empty() {
                let piece = queue.pieces().next().unwrap_or_default();
                inbox.bytes(source, piece);
                let len = piece.len();
                queue.consume(len, spares);
            }
        }
        for (peer, why) in self.ends.drain(..) {
            inbox.ended(peer, why);
        }
        self.failure.take().map_or(Ok(()), Err)
    }
}
