//! Reads a link, checks each record's sender and destination, and sends its bytes on their way: to
//! the engine, to the stash while the rank is away, or from rank 0 to another link.

use std::io::{self, Read};

use mio::net::TcpStream;
use spmd_core::transport::Inbox;

use super::Links;
use super::record::{ENVELOPE, Ending, Envelope, Kind};

/// How much to read before an envelope has said what is coming. It is copied once more than what
/// follows, which goes straight to the engine.
const BLIND_READ: usize = 16 << 10;
pub(super) const LONGEST_READ: usize = 256 << 10;
/// Rank 0 stops reading a link while the one that it feeds has this much queued.
const ROUTED_BACKLOG: usize = 4 << 20;

/// Where this rank's own frames go.
pub(crate) enum Sink<'a, 'b> {
    Engine(&'a mut Inbox<'b>),
    Stash,
    /// The world is closing.
    Nowhere,
}

/// Where the reading of a link stands.
#[derive(Default)]
pub(super) struct Cursor {
    envelope: [u8; ENVELOPE],
    filled: usize,
    /// The record whose bytes are coming, with the length of those still missing.
    record: Option<Envelope>,
    /// Whether the link is on the list of those to read.
    listed: bool,
    /// The peer has hung up, so the socket will not signal again.
    hung_up: bool,
    /// The source and destination of the last frames, whose queue may be full.
    last: (usize, usize),
}

impl Cursor {
    pub(super) fn may_have_input(&self) -> bool {
        self.listed
    }

    pub(super) fn feeds(&self, dest: usize) -> bool {
        self.last.1 == dest && dest != 0
    }

    /// Returns whether it has to be put on the list.
    pub(super) fn signal(&mut self, hung_up: bool) -> bool {
        self.hung_up |= hung_up;
        !std::mem::replace(&mut self.listed, true)
    }
}

/// Reads no further than the end of a record, and notes whether the socket had that much.
struct Limited<'a> {
    stream: &'a TcpStream,
    limit: usize,
    drained: bool,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.limit);
        let len = self.stream.read(&mut buffer[..wanted])?;
        self.drained = len < wanted;
        Ok(len)
    }
}

impl Links {
    /// Whether reading this link would overfill a queue. An honest peer's credit keeps it below the
    /// stash's limit, and a live peer's transport always drains a routed backlog.
    pub(super) fn is_held_up(&self, peer: usize, sink: &Sink<'_, '_>) -> bool {
        let Some(link) = &self.links[peer] else { return false };
        match link.cursor.last {
            (source, dest) if dest == self.routes.rank => {
                matches!(sink, Sink::Stash) && self.stash.is_full(source)
            }
            (_, dest) => {
                self.routes.rank == 0
                    && self.links[dest].as_ref().is_some_and(|link| link.queued() > ROUTED_BACKLOG)
            }
        }
    }

    /// Reads once, so that the engine can post its next receive before that message is read.
    /// Returns whether the link may have more.
    pub(super) fn read(&mut self, peer: usize, sink: &mut Sink<'_, '_>) -> bool {
        let Some(link) = &mut self.links[peer] else { return false };
        let missing = link.cursor.record.map_or(0, |record| record.len);
        let mut stream =
            Limited { stream: &link.stream, limit: missing.max(BLIND_READ), drained: false };
        let direct = link
            .cursor
            .record
            .filter(|record| record.dest == self.routes.rank && missing >= BLIND_READ);
        let mut buffer = std::mem::take(&mut self.buffer);
        let (result, buffered) = match (&mut *sink, direct) {
            (Sink::Engine(inbox), Some(record)) => (inbox.read(record.source, &mut stream), false),
            _ => (stream.read(&mut buffer), true),
        };
        // Only epoll and kqueue promise a new signal after a read that was merely short.
        let mut more = !(stream.drained && cfg!(unix)) || link.cursor.hung_up;
        let answered = result.is_ok();
        match result {
            Ok(0) => self.end(peer, Ending::Closed, None),
            Ok(len) => {
                link.vitals.heard();
                if !buffered {
                    link.vitals.heard_frames();
                    link.cursor.record = direct.and_then(|record| after(record, len));
                } else if self.parse(peer, &buffer[..len], sink).is_none() {
                    self.end(peer, Ending::Malformed, None);
                }
            }
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => more = false,
            Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
            Err(why) => self.end(peer, Ending::Closed, Some(why)),
        }
        self.buffer = buffer;
        if answered {
            self.end_burst();
        }
        let Some(link) = &mut self.links[peer] else { return false };
        link.cursor.listed = more;
        more
    }

    /// `None` if the peer has broken the format.
    fn parse(&mut self, peer: usize, mut bytes: &[u8], sink: &mut Sink<'_, '_>) -> Option<()> {
        while !bytes.is_empty() {
            let link = self.links[peer].as_mut()?;
            let cursor = &mut link.cursor;
            if let Some(record) = cursor.record {
                let piece = bytes.split_off(..record.len.min(bytes.len()))?;
                (cursor.record, cursor.last) =
                    (after(record, piece.len()), (record.source, record.dest));
                link.vitals.heard_frames();
                self.pass_on(Envelope { len: piece.len(), ..record }, piece, sink);
                continue;
            }
            let piece = bytes.split_off(..bytes.len().min(ENVELOPE - cursor.filled))?;
            cursor.envelope[cursor.filled..][..piece.len()].copy_from_slice(piece);
            cursor.filled = (cursor.filled + piece.len()) % ENVELOPE;
            if cursor.filled == 0 {
                let envelope = Envelope::decode(cursor.envelope)?;
                self.open(peer, envelope)?;
            }
        }
        Some(())
    }

    fn open(&mut self, peer: usize, envelope: Envelope) -> Option<()> {
        let (Envelope { kind, source, dest, .. }, rank) = (envelope, self.routes.rank);
        let direct = (source, dest) == (peer, rank);
        let via_host = || peer == 0 && dest == rank && self.routes.is_routed(rank, source);
        let via_us = || rank == 0 && source == peer && self.routes.is_routed(source, dest);
        match kind {
            Kind::Frames if direct || via_host() || via_us() => {
                self.links[peer].as_mut()?.cursor.record = after(envelope, 0)
            }
            Kind::Heartbeat if direct => {}
            Kind::Receipt if direct => self.take_receipt(peer),
            Kind::Ended(ending) if via_host() => self.hear_of_end(peer, source, ending),
            Kind::Ended(Ending::Closed)
                if source == 0 && dest == rank && peer != 0 && rank != 0 =>
            {
                self.hear_of_end(peer, 0, Ending::Closed)
            }
            _ => return None,
        }
        Some(())
    }

    fn pass_on(&mut self, envelope: Envelope, bytes: &[u8], sink: &mut Sink<'_, '_>) {
        match sink {
            _ if envelope.dest != self.routes.rank => {
                self.put(envelope.dest, envelope, [bytes, &[]])
            }
            Sink::Engine(inbox) => inbox.bytes(envelope.source, bytes),
            Sink::Stash => self.stash.keep(envelope.source, bytes, &mut self.spares),
            Sink::Nowhere => {}
        }
    }
}

/// What is left of a record after that many of its bytes.
fn after(record: Envelope, len: usize) -> Option<Envelope> {
    (record.len > len).then(|| Envelope { len: record.len - len, ..record })
}
