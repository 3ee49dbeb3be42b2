//! The messages that this rank receives.
//!
//! A probe finds a message, and a receive for its source takes it. MPI is up to twice as quick with a
//! receive that is posted already, so a few stand ready. Under Open MPI they are for any source. MPICH
//! 5.0 cannot have those: over UCX, in a job on several hosts, they now and then never deliver a
//! message. So under other libraries they are for the *regulars*, the first few peers to send often.
//!
//! A receive may be matched and yet not complete, as when its sender is frozen. That must not hold
//! up other senders, so receives are taken in any order, and the tags restore each sender's.

use std::collections::HashMap;

use spmd_core::transport::Frame;
use spmd_core::{Error, ErrorKind, Result};

use super::{Look, next_tag};
use crate::ffi::{Comm, Envelope, MOST_HANDLES, Transfer};

/// As many as a sender keeps under way of a long message.
const STANDING: usize = 4;
/// Each has a buffer for a whole frame. Further messages wait inside MPI.
const MOST_POSTED: usize = MOST_HANDLES;
/// A regular gets no further receives while this many are posted.
const MOST_STANDING: usize = 8 * STANDING;
/// A peer is a regular after this many messages. Every peer sends a few as a world starts.
const OFTEN: u16 = 16;
const MOST_SPARE: usize = 8;

pub(super) struct Incoming {
    is_open_mpi: bool,
    /// Oldest first, which is the order in which MPI matches them.
    posted: Vec<Transfer>,
    /// For each source, how many of those name it. Under Open MPI it is not exact, and not used.
    posted_for: Vec<u8>,
    /// The regular whose receive has just completed.
    to_replenish: Option<usize>,
    /// The buffers of messages that have been delivered.
    spare: Vec<Vec<u8>>,
    /// For each source.
    next_tags: Vec<u16>,
    /// The messages that completed before an earlier one of their sender, by source and tag.
    early: HashMap<(usize, u16), Vec<u8>>,
}

impl Incoming {
    pub(super) fn new(size: usize, is_open_mpi: bool) -> Self {
        let (posted, to_replenish, spare, early) = Default::default();
        let (posted_for, next_tags) = (vec![0; size], vec![0; size]);
        Self { is_open_mpi, posted, posted_for, to_replenish, spare, next_tags, early }
    }

    /// Posts receives in place of those that have completed. Doing that only before the next look
    /// keeps it out of the time from a message to its answer.
    #[inline]
    pub(super) fn replenish(&mut self, comm: &Comm) -> Result<()> {
        if self.is_open_mpi {
            while self.posted.len() < STANDING {
                self.post(comm, None)?;
            }
        } else if let Some(regular) = self.to_replenish.take() {
            while usize::from(self.posted_for[regular]) < STANDING
                && self.posted.len() < MOST_STANDING
            {
                self.post(comm, Some(regular))?;
            }
            // A regular that always has a message would otherwise starve the other peers.
            if !self.is_ready_for_all() {
                self.probe(comm)?;
            }
        }
        Ok(())
    }

    /// Returns whether a receive has completed. `deliver` gets the messages whose turn has then come,
    /// each with its source.
    #[inline]
    pub(super) fn take_any(
        &mut self,
        comm: &Comm,
        look: Look,
        deliver: impl FnMut(usize, &[u8]),
    ) -> Result<bool> {
        let Some((place, envelope, buffer)) = self.find(comm, look)? else { return Ok(false) };
        self.posted.remove(place);
        self.take(envelope, buffer, deliver).map(|()| true)
    }

    /// Withdraws the receives, when no more messages can come.
    pub(super) fn cancel(&mut self) -> Result<()> {
        self.posted.iter_mut().try_for_each(Transfer::cancel)
    }

    /// Whether MPI has given back all the receives that were cancelled.
    pub(super) fn is_cancelled(&mut self) -> Result<bool> {
        while let Some(newest) = self.posted.last_mut()
            && newest.finished()?.is_some()
        {
            self.posted.pop();
        }
        Ok(self.posted.is_empty())
    }

    /// A receive that has completed, with its place.
    #[inline]
    fn find(&mut self, comm: &Comm, look: Look) -> Result<Option<(usize, Envelope, Vec<u8>)>> {
        let found = match &mut self.posted[..] {
            [oldest, ..] if self.is_open_mpi => {
                oldest.received()?.map(|(envelope, buffer)| (0, envelope, buffer))
            }
            all => Transfer::any_received(all)?,
        };
        if found.is_some() || (look == Look::Quick && self.is_ready_for_all()) {
            return Ok(found);
        }
        if !self.probe(comm)? && look == Look::Quick {
            return Ok(None);
        }
        Transfer::any_received(&mut self.posted)
    }

    /// Posts a receive for a message that has none, and returns whether there was one.
    #[inline]
    fn probe(&mut self, comm: &Comm) -> Result<bool> {
        if self.posted.len() < MOST_POSTED
            && let Some(source) = comm.unmatched_source()?
        {
            return self.post(comm, Some(source)).map(|()| true);
        }
        Ok(false)
    }

    /// Whether the next message of every peer has a receive. This rank itself never has one.
    #[inline]
    fn is_ready_for_all(&self) -> bool {
        self.is_open_mpi || self.posted_for.iter().filter(|&&count| count == 0).nth(1).is_none()
    }

    fn post(&mut self, comm: &Comm, source: Option<usize>) -> Result<()> {
        let buffer = self.spare.pop().unwrap_or_else(|| vec![0; Frame::MAX_BYTES]);
        self.posted.push(comm.receive(source, buffer)?);
        if let Some(count) = source.and_then(|source| self.posted_for.get_mut(source)) {
            *count = count.saturating_add(1);
        }
        Ok(())
    }

    #[inline]
    fn take(
        &mut self,
        Envelope { source, tag, len }: Envelope,
        buffer: Vec<u8>,
        mut deliver: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let (Some(due), Some(message)) = (self.next_tags.get_mut(source), buffer.get(..len)) else {
            let message = format!("MPI reported a message of {len} bytes from rank {source}");
            return Err(Error::new(ErrorKind::Protocol, message));
        };
        self.posted_for[source] = self.posted_for[source].saturating_sub(1);
        self.to_replenish = (tag >= OFTEN).then_some(source);
        if tag == *due {
            *due = next_tag(*due);
            deliver(source, message);
            while !self.early.is_empty()
                && let Some(message) = self.early.remove(&(source, *due))
            {
                *due = next_tag(*due);
                deliver(source, &message);
            }
        } else {
            self.early.insert((source, tag), message.to_vec());
        }
        if self.spare.len() < MOST_SPARE {
            self.spare.push(buffer);
        }
        Ok(())
    }
}
