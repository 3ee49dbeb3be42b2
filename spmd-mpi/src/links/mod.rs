//! One rank's links to the others, over a communicator of their own.
//!
//! A frame is one MPI message or a few, and a tag counts the messages of its link. An empty one ends a
//! link, and is answered with another. MPI has no other sign that a peer has gone, and it must not
//! be finalized with a message unreceived. So links that have been closed *wind down*: they discard
//! what arrives until every peer has answered, and then free the communicator.

mod incoming;
mod outgoing;
mod pieces;

use incoming::Incoming;
use outgoing::Outgoing;
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Error, Result};

use crate::ffi::Comm;
use crate::invalid;

/// The most messages that one poll takes, so that a fast sender cannot keep it from returning.
const MOST_PER_POLL: usize = 256;

pub(crate) struct Links {
    /// `None` once MPI must no longer be called for these links.
    comm: Option<Comm>,
    rank: usize,
    outgoing: Outgoing,
    incoming: Incoming,
    /// For each rank, whether its last message has come.
    has_ended: Vec<bool>,
    open_peers: usize,
    phase: Phase,
    /// The error that has made MPI unusable.
    fault: Option<Error>,
    has_reported_fault: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    WindingDown,
    Cancelling,
}

/// How far a poll looks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Look {
    /// Only as far as nearly always finds the next message.
    Quick,
    Thorough,
}

impl Links {
    pub(crate) fn new(comm: Comm, is_open_mpi: bool) -> Result<Self> {
        let (rank, size) = (comm.rank()?, comm.size()?);
        let mut incoming = Incoming::new(size, is_open_mpi);
        incoming.replenish(&comm)?;
        Ok(Self {
            comm: Some(comm),
            rank,
            outgoing: Outgoing::new(size, is_open_mpi),
            incoming,
            has_ended: vec![false; size],
            open_peers: size - 1,
            phase: Phase::Open,
            fault: None,
            has_reported_fault: false,
        })
    }

    pub(crate) fn rank_and_size(&self) -> (usize, usize) {
        (self.rank, self.has_ended.len())
    }

    /// A peer whose last message has not come.
    pub(crate) fn silent_peer(&self) -> Option<usize> {
        (0..self.has_ended.len()).find(|&peer| peer != self.rank && !self.has_ended[peer])
    }

    /// Lets a send count once MPI has taken it, since an engine goes on polling.
    pub(crate) fn rely_on_polls(&mut self) {
        self.outgoing.is_synchronous = false;
    }

    /// Keeps the frame for the next poll, without calling MPI.
    #[inline]
    pub(crate) fn queue(&mut self, dest: usize, frame: &Frame<'_>) {
        self.outgoing.push(dest, frame.bytes());
    }

    #[inline]
    pub(crate) fn send(&mut self, dest: usize, frame: &Frame<'_>) {
        let Some(comm) = &self.comm else { return self.queue(dest, frame) };
        if let Err(error) = self.outgoing.send(comm, dest, frame.bytes()) {
            // The link must not look flushed before a poll has reported the fault.
            self.outgoing.push_end(dest);
            (self.fault, self.comm) = (Some(error), None);
        }
    }

    /// Returns whether anything has moved.
    #[inline]
    pub(crate) fn poll(&mut self, inbox: &mut Inbox<'_>, look: Look) -> Result<bool> {
        match self.phase {
            Phase::Open => self.exchange(Some(inbox), look).map_err(|error| self.report(error)),
            _ => Err(invalid("MPI has been finalized; close the world before MPI_Finalize")),
        }
    }

    /// If so, every link is flushed.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.outgoing.is_idle()
    }

    #[inline]
    pub(crate) fn is_flushed(&self, dest: usize) -> bool {
        self.outgoing.is_flushed(dest) || self.discards(dest)
    }

    #[inline]
    pub(crate) fn has_room(&self, dest: usize) -> bool {
        self.outgoing.has_room(dest) || self.discards(dest)
    }

    pub(crate) fn has_frames_to_send(&self) -> bool {
        self.outgoing.owed_frames().any(|dest| !self.has_ended[dest])
    }

    pub(crate) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Whether they have wound down, or have failed and never will.
    pub(crate) fn is_over(&self) -> bool {
        self.comm.is_none()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    /// Ends every link behind what has been sent. It does not call MPI.
    pub(crate) fn close(&mut self) {
        if self.phase == Phase::Open {
            self.phase = Phase::WindingDown;
            for peer in (0..self.has_ended.len()).filter(|&peer| peer != self.rank) {
                self.outgoing.push_end(peer);
            }
        }
    }

    /// Takes links that have been closed a step further, and returns whether anything has moved.
    pub(crate) fn wind_down(&mut self) -> Result<bool> {
        if self.is_over() {
            return Ok(false);
        }
        self.try_to_wind_down().map_err(|error| self.report(error))
    }

    /// Makes sure that MPI is never called for these links again.
    pub(crate) fn abandon(&mut self) {
        self.close();
        self.comm = None;
    }

    fn try_to_wind_down(&mut self) -> Result<bool> {
        let has_moved = self.phase == Phase::WindingDown && self.exchange(None, Look::Thorough)?;
        if self.phase == Phase::WindingDown && self.open_peers == 0 && self.outgoing.is_idle() {
            self.phase = Phase::Cancelling;
            self.incoming.cancel()?;
        }
        if self.phase == Phase::Cancelling && self.incoming.is_cancelled()? {
            return self.comm.take().map_or(Ok(()), Comm::free).map(|()| true);
        }
        Ok(has_moved)
    }

    /// Moves sends on, and gives what has arrived to the inbox, if there is one.
    #[inline]
    fn exchange(&mut self, mut inbox: Option<&mut Inbox<'_>>, look: Look) -> Result<bool> {
        let Self { comm, outgoing, incoming, has_ended, open_peers, .. } = self;
        let Some(comm) = comm else { return Err(invalid("MPI has failed")) };
        let mut has_moved = outgoing.advance_all(comm)?;
        for _ in 0..MOST_PER_POLL {
            let (mut is_satisfied, mut has_to_answer) = (false, false);
            let deliver = |source: usize, message: &[u8]| match &mut inbox {
                inbox if message.is_empty() => {
                    *open_peers -= usize::from(!std::mem::replace(&mut has_ended[source], true));
                    outgoing.answer_end(source);
                    has_to_answer = true;
                    if let Some(inbox) = inbox {
                        inbox.ended(source, "it ended its part in MPI with its world still open");
                    }
                }
                Some(inbox) => {
                    let was_awaited = inbox.awaits(source);
                    inbox.bytes(source, message);
                    is_satisfied = was_awaited && !inbox.awaits(source);
                }
                None => {}
            };
            incoming.replenish(comm)?;
            if !incoming.take_any(comm, look, deliver)? {
                break;
            }
            has_moved = true;
            if has_to_answer {
                outgoing.advance_all(comm)?;
            }
            // What comes next would have to be copied aside, since its receive is not posted yet.
            if is_satisfied {
                break;
            }
        }
        Ok(has_moved)
    }

    /// A fault counts only once it has been reported, so that no send passes for delivered.
    #[inline]
    fn discards(&self, dest: usize) -> bool {
        self.has_ended[dest] || self.has_reported_fault || self.phase != Phase::Open
    }

    /// The first error, for a poll to return.
    #[cold]
    fn report(&mut self, error: Error) -> Error {
        (self.comm, self.has_reported_fault) = (None, true);
        self.fault.get_or_insert(error).clone()
    }
}

/// Every library allows tags up to 32,767.
#[inline]
fn next_tag(tag: u16) -> u16 {
    (tag + 1) % (1 << 15)
}
