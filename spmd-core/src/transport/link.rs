//! The trait that a backend implements.

use std::sync::atomic::AtomicU64;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::frame::Frame;
use super::inbox::Inbox;
use super::pieces::Pieces;
use super::upkeep::Upkeep;
use crate::error::Result;

/// One rank's links to all the others.
///
/// Frames from one rank to another arrive once, whole and in order, until the link ends. A
/// transport over channels moves the [`Packet`](super::Packet) of [`Frame::detach`] to [`Inbox::packet`]. One
/// over byte streams moves [`Frame::bytes`] to [`Inbox::read`] or [`Inbox::bytes`].
///
/// The engine bounds what it has under way to each peer, so a transport's queues need no bound of
/// their own. It also spins before it sleeps, so a transport need not.
pub trait Transport: Send + 'static {
    /// This rank, below [`size`](Self::size). It never changes.
    fn rank(&self) -> usize;

    /// The number of ranks. It never changes.
    fn size(&self) -> usize;

    /// Sends a frame to another rank, never to this one. It must not wait: what cannot go now is
    /// queued. A link that has ended discards the frame.
    fn send(&mut self, dest: usize, frame: Frame<'_>);

    /// Hands what has arrived to `inbox`, and moves queued frames on.
    ///
    /// If there is nothing to do it sleeps for up to `wait`, which is often zero and at most a
    /// few seconds. It must return as soon as something arrives or a destination becomes
    /// [`flushed`](Self::flushed), and may return early. When a peer's transport is dropped unclosed
    /// or its process dies, it calls [`Inbox::ended`] after that peer's last frame.
    ///
    /// An error fails the world.
    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()>;

    /// As [`send`](Self::send), for a frame whose payload lies in pieces, as the rows of a transpose
    /// do. Its bytes are `header` and then those. A transport that can gather them straight into its
    /// own memory saves a copy.
    ///
    /// `false` says that it has sent nothing. The engine then joins the pieces, and calls `send`.
    fn send_pieces(&mut self, _dest: usize, _header: &[u8], _payload: Pieces<'_>) -> bool {
        false
    }

    /// Whether all that was sent to `dest` will arrive without further calls, or the link has
    /// ended. A send does not return before this is true.
    fn flushed(&self, _dest: usize) -> bool {
        true
    }

    /// Whether the next frame of a long message to `dest` could go now without being queued. While
    /// it is false the engine polls, and holds that frame back, which saves the transport a copy.
    ///
    /// It must become true again whatever the receiver's program does, and
    /// [`poll`](Self::poll) must return when it does.
    fn has_room(&self, dest: usize) -> bool {
        self.flushed(dest)
    }

    /// A number that the ranks of this rank's machine share, and that no other rank has. Collectives
    /// use it to send less between machines, and to find ranks that share cores. `None` says that it
    /// is not known.
    fn host(&self) -> Option<u64> {
        None
    }

    /// Memory of that rank which this one can read and write, for a transport that has some. Ranks
    /// that all see each other's windows run barriers and short all-reduces there, with no frames.
    ///
    /// A window is all zeros at first, and only the engine uses it. All are as long: 2,048 words serve
    /// the world and a dozen groups, and they best start on a multiple of 128 bytes. The answer for a
    /// rank never changes, even once its link has ended.
    fn shared_window(&self, _rank: usize) -> Option<&[AtomicU64]> {
        None
    }

    /// Whether other ranks still need this one to pass their frames on. While they do, a rank that
    /// closes keeps polling.
    fn relaying(&self) -> bool {
        false
    }

    /// Whether the processes of all these ranks are known to have ended, and no other rank has gone
    /// on without this one. A recovery asks before it gives up for lack of a majority, and the
    /// answer may take a moment. A link that has ended is no proof: a false `true` can split a world.
    fn are_dead(&mut self, _ranks: &[usize]) -> bool {
        false
    }

    /// Called once when a world starts, before any other call that takes `&mut self`.
    ///
    /// While the program computes, a progress thread polls the transport, as often as `upkeep` is
    /// told. A transport may return a waker that makes a sleeping [`poll`](Self::poll) return, or
    /// else the next one. The thread then sleeps inside `poll`, and not between polls.
    ///
    /// A wrapper may fail to forward this call, so a transport must be right without it.
    fn attach(&mut self, _upkeep: Upkeep) -> Option<Waker> {
        None
    }

    /// Ends the links without losing what was sent, and gives up once nothing has moved for
    /// `wait`. Nothing is called afterwards.
    fn close(&mut self, _wait: Duration) -> Result<()> {
        Ok(())
    }

    /// The engine's clock, so that a simulation can own it. It must advance while a rank polls.
    fn now(&self) -> Instant {
        Instant::now()
    }

    /// Whether ranks take turns on a virtual clock, which passes only while they poll. The engine
    /// then neither spins nor yields, and moves requests only inside the program's calls.
    fn is_simulated(&self) -> bool {
        false
    }
}

// A method that the trait gains must be forwarded too, or its default would hide the inner one.
#[deny(clippy::missing_trait_methods)]
impl<T: Transport + ?Sized> Transport for Box<T> {
    fn rank(&self) -> usize {
        (**self).rank()
    }

    fn size(&self) -> usize {
        (**self).size()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        (**self).send(dest, frame);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        (**self).poll(inbox, wait)
    }

    fn send_pieces(&mut self, dest: usize, header: &[u8], payload: Pieces<'_>) -> bool {
        (**self).send_pieces(dest, header, payload)
    }

    fn flushed(&self, dest: usize) -> bool {
        (**self).flushed(dest)
    }

    fn has_room(&self, dest: usize) -> bool {
        (**self).has_room(dest)
    }

    fn host(&self) -> Option<u64> {
        (**self).host()
    }

    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        (**self).shared_window(rank)
    }

    fn relaying(&self) -> bool {
        (**self).relaying()
    }

    fn are_dead(&mut self, ranks: &[usize]) -> bool {
        (**self).are_dead(ranks)
    }

    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        (**self).attach(upkeep)
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        (**self).close(wait)
    }

    fn now(&self) -> Instant {
        (**self).now()
    }

    fn is_simulated(&self) -> bool {
        (**self).is_simulated()
    }
}
