//! One socket of a running world, with what it has not taken yet and how far it has been read.

use std::io::{self, IoSlice, Read};

use mio::event::Source;
use spmd_core::transport::Inbox;
use spmd_host::Withheld;

use crate::links::heartbeats::{Finding, Signs, Tick};
use crate::links::queue::{Queue, Spares};
use crate::links::record::{Ending, Envelope, Item, Kind, Parser};
use crate::stream::Stream;
use crate::tls::Session;

/// How much to read before an envelope has said what is coming. It is copied once more than what
/// follows, which goes straight to the engine.
const BLIND_READ: usize = 16 << 10;
/// Up to this length, copying a record's parts together is cheaper than a gathering write.
const JOIN_UP_TO: usize = 512;
/// How many chunks of the queue one write offers, which lets the reader start early.
const CHUNKS_PER_WRITE: usize = 4;

pub(in crate::links) struct SocketLink {
    _withheld: Withheld,
    stream: Stream,
    parser: Parser,
    signs: Signs,
    /// What the socket has not taken. The engine's flow control bounds this rank's own frames in
    /// it, and `routed` those that rank 0 passes on.
    queue: Queue,
    /// The socket was shut down, or a write failed. Reading goes on, to the peer's last byte.
    mute: bool,
    /// Whether the socket may have input.
    readable: bool,
    /// The peer has hung up, so the socket will not signal again.
    hung_up: bool,
    /// Whether the last record of frames was too long for a blind read.
    last_was_long: bool,
}

/// What a read has brought.
pub(in crate::links) enum Input {
    Nothing,
    /// So many bytes are in the buffer, for [`SocketLink::parse`].
    Buffered(usize),
    /// Frames went straight to the engine.
    Delivered,
    Ended(Ending, Option<io::Error>),
}

/// Reads no further than a limit, and notes whether the socket had that much.
struct Limited<'a> {
    stream: &'a mut Stream,
    limit: usize,
    short: bool,
}

impl SocketLink {
    pub(super) fn new(withheld: Withheld, stream: Stream) -> Self {
        Self {
            _withheld: withheld,
            stream,
            parser: Parser::default(),
            signs: Signs::default(),
            queue: Queue::default(),
            mute: false,
            readable: false,
            hung_up: false,
            last_was_long: false,
        }
    }

    pub(super) fn source(&mut self) -> &mut dyn Source {
        self.stream.source()
    }

    #[cfg(test)]
    pub(in crate::links) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    /// The bytes that wait for the socket. Those that TLS holds count as one.
    pub(super) fn queued(&self) -> usize {
        self.queue.len() + usize::from(self.stream.has_unsent() && !self.mute)
    }

    pub(super) fn is_readable(&self) -> bool {
        self.readable
    }

    /// Whether TLS has refused a record. Reads then give only the sound bytes before it, and the end.
    pub(in crate::links) fn is_forged(&self) -> bool {
        self.stream.session().is_some_and(Session::has_failed)
    }

    pub(super) fn has_hung_up(&self) -> bool {
        self.hung_up
    }

    /// Whether what comes next is likely to be part of a long message.
    pub(in crate::links) fn carries_long_frames(&self) -> bool {
        self.last_was_long
    }

    /// Notes that the socket has signalled input. Returns whether that is news.
    pub(super) fn signal(&mut self, hung_up: bool) -> bool {
        self.hung_up |= hung_up;
        !std::mem::replace(&mut self.readable, true)
    }

    /// Has the next tick tell the peer that its frames are moving.
    pub(in crate::links) fn owe_receipt(&mut self) {
        self.signs.heard_frames();
    }

    pub(in crate::links) fn tick(&mut self, tick: &Tick) -> Finding {
        // A link that is not being read cannot be judged for its silence.
        if self.readable {
            self.signs.heard();
        }
        self.signs.tick(tick)
    }

    /// Reads once. A long record for `rank` goes straight to `inbox`, if there is one.
    pub(in crate::links) fn read(
        &mut self,
        buffer: &mut [u8],
        rank: usize,
        inbox: Option<&mut Inbox<'_>>,
    ) -> Input {
        let missing = self.parser.body().map_or(0, |body| body.len);
        let mut stream =
            Limited { stream: &mut self.stream, limit: missing.max(BLIND_READ), short: false };
        let long = self.parser.body().filter(|body| body.dest == rank && missing >= BLIND_READ);
        let (result, direct) = match long.zip(inbox) {
            Some((body, inbox)) => (inbox.read(body.source, &mut stream), true),
            None => (stream.read(buffer), false),
        };
        self.readable = self.hung_up || !(stream.short && self.stream.short_read_drains());
        match result {
            Ok(0) => Input::Ended(Ending::Closed, None),
            Ok(len) if direct => {
                self.signs.heard_frames();
                self.parser.skip(len);
                self.signs.heard();
                Input::Delivered
            }
            Ok(len) => {
                self.signs.heard();
                Input::Buffered(len)
            }
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => {
                self.readable = false;
                Input::Nothing
            }
            Err(why) if why.kind() == io::ErrorKind::Interrupted => Input::Nothing,
            Err(why) if why.kind() == io::ErrorKind::InvalidData => {
                Input::Ended(Ending::Forged, Some(why))
            }
            Err(why) => Input::Ended(Ending::Closed, Some(why)),
        }
    }

    /// Takes the next item off the front of bytes that [`read`](Self::read) has buffered.
    pub(in crate::links) fn parse<'a>(&mut self, bytes: &mut &'a [u8]) -> Option<Item<'a>> {
        let item = self.parser.next(bytes)?;
        if let Item::Envelope(Envelope { kind: Kind::Frames, len, .. }) = item {
            self.last_was_long = len > BLIND_READ;
        } else if let Item::Frames(..) = item {
            self.signs.heard_frames();
        }
        Some(item)
    }

    /// Writes what the socket takes, and queues the rest.
    pub(super) fn put(&mut self, parts: [&[u8]; 3], spares: &mut Spares) {
        self.signs.spoke();
        let written = if self.queue.is_empty() { self.write_parts(parts) } else { 0 };
        if !self.mute {
            self.queue.push_after(written, &parts, spares);
        }
    }

    /// Writes a heartbeat to a Unix socket, which takes so few bytes whole or not at all. If it is
    /// full, the peer has input to wake it anyway.
    pub(super) fn wake(&mut self, heartbeat: Envelope) {
        if self.queue.is_empty() {
            write(&mut self.stream, &[IoSlice::new(&heartbeat.encode())], &mut self.mute);
        }
    }

    /// Writes from the queue until the socket is full. Says whether anything moved.
    pub(super) fn flush(&mut self, spares: &mut Spares) -> bool {
        let before = self.queued();
        while !self.queue.is_empty() {
            let mut pieces = [IoSlice::new(&[]); CHUNKS_PER_WRITE];
            for (slot, piece) in pieces.iter_mut().zip(self.queue.pieces()) {
                *slot = IoSlice::new(piece);
            }
            match write(&mut self.stream, &pieces, &mut self.mute) {
                0 if self.mute => self.queue.consume(self.queue.len(), spares),
                0 => break,
                len => self.queue.consume(len, spares),
            }
        }
        if self.queue.is_empty() && self.stream.has_unsent() && !self.mute {
            self.mute =
                self.stream.flush().is_err_and(|why| why.kind() != io::ErrorKind::WouldBlock);
        }
        self.queued() < before
    }

    /// Tells the peer that nothing more will come, once all has been written.
    pub(in crate::links) fn finish(&mut self) {
        if self.queued() == 0 && !std::mem::replace(&mut self.mute, true) {
            self.stream.shut_down();
        }
    }

    /// Goes on until the socket refuses, since only that makes it signal when it has room again.
    fn write_parts(&mut self, parts: [&[u8]; 3]) -> usize {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let mut joined = [0; JOIN_UP_TO];
        let mut slices = parts.map(IoSlice::new);
        let mut rest = &mut slices[..];
        if total <= JOIN_UP_TO {
            let mut at = 0;
            for part in parts {
                spmd_kernels::copy(&mut joined[at..at + part.len()], part);
                at += part.len();
            }
            rest = &mut rest[..1];
            rest[0] = IoSlice::new(&joined[..total]);
        }
        let mut written = 0;
        while written < total {
            match write(&mut self.stream, rest, &mut self.mute) {
                0 => break,
                len => {
                    written += len;
                    IoSlice::advance_slices(&mut rest, len);
                }
            }
        }
        written
    }
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.limit);
        let len = self.stream.read(&mut buffer[..wanted])?;
        self.short = len < wanted;
        Ok(len)
    }
}

/// Returns 0 if the socket is full, or takes nothing any more.
fn write(stream: &mut Stream, parts: &[IoSlice<'_>], mute: &mut bool) -> usize {
    while !*mute {
        match stream.write(parts) {
            Ok(len) => return len,
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => break,
            Err(why) => *mute = why.kind() != io::ErrorKind::Interrupted,
        }
    }
    0
}
