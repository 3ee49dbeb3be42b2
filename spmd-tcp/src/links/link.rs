//! One socket, and the writing of it.

use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr};
use std::time::Instant;

use mio::net::TcpStream;

use super::liveness::Vitals;
use super::queue::{Queue, Spares};
use super::reading::Cursor;
use crate::socket;

/// Up to this length, copying a record's parts together is cheaper than a gathering write.
const JOIN_UP_TO: usize = 512;
/// How many chunks of the queue one write offers, which lets the reader start early.
const CHUNKS_PER_WRITE: usize = 4;

pub(super) struct Link {
    pub(super) stream: TcpStream,
    pub(super) address: SocketAddr,
    pub(super) cursor: Cursor,
    pub(super) vitals: Vitals,
    /// What the socket has not taken. The engine's flow control bounds our own frames in it, and
    /// `reading` those that rank 0 passes on.
    queue: Queue,
    /// When the queue last stopped being empty.
    blocked_since: Option<Instant>,
    /// After a shutdown or a failed write. Reading goes on, to the peer's last byte.
    mute: bool,
}

impl Link {
    pub(super) fn new(stream: TcpStream, address: SocketAddr) -> Self {
        let (cursor, vitals, queue) = Default::default();
        Self { stream, address, cursor, vitals, queue, blocked_since: None, mute: false }
    }

    pub(super) fn queued(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn blocked_since(&self) -> Option<Instant> {
        self.blocked_since
    }

    /// Writes what the socket takes, and queues the rest.
    pub(super) fn put(&mut self, parts: [&[u8]; 3], spares: &mut Spares) {
        self.vitals.spoke();
        let mut written = if self.queue.is_empty() { self.write_parts(parts) } else { 0 };
        if self.mute {
            return;
        }
        for part in parts {
            self.queue.push(part.get(written..).unwrap_or_default(), spares);
            written = written.saturating_sub(part.len());
        }
        if !self.queue.is_empty() {
            self.blocked_since.get_or_insert_with(Instant::now);
        }
    }

    /// Writes from the queue until the socket is full. Says whether anything moved.
    pub(super) fn flush(&mut self, spares: &mut Spares) -> bool {
        let before = self.queue.len();
        while !self.queue.is_empty() {
            let mut pieces = [IoSlice::new(&[]); CHUNKS_PER_WRITE];
            pieces
                .iter_mut()
                .zip(self.queue.pieces())
                .for_each(|(slot, piece)| *slot = IoSlice::new(piece));
            match write(&mut self.stream, &pieces, &mut self.mute) {
                0 if self.mute => self.queue.consume(self.queue.len(), spares),
                0 => return self.queue.len() < before,
                len => self.queue.consume(len, spares),
            }
        }
        self.blocked_since = None;
        before > 0
    }

    /// Tells the peer that nothing more will come, once all has been written.
    pub(super) fn finish(&mut self) {
        if self.queue.is_empty() && !std::mem::replace(&mut self.mute, true) {
            let _ = self.stream.shutdown(Shutdown::Write);
        }
    }

    /// Goes on until the socket refuses, since only that makes it signal when it has room again.
    fn write_parts(&mut self, parts: [&[u8]; 3]) -> usize {
        let total: usize = parts.iter().map(|part| part.len()).sum();
        let mut joined = [0; JOIN_UP_TO];
        let mut slices = parts.map(IoSlice::new);
        let mut rest = &mut slices[..];
        if total <= JOIN_UP_TO {
            parts.iter().fold(0, |at, part| {
                joined[at..at + part.len()].copy_from_slice(part);
                at + part.len()
            });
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

/// 0 if the socket is full, or takes nothing any more.
fn write(stream: &mut TcpStream, parts: &[IoSlice<'_>], mute: &mut bool) -> usize {
    while !*mute {
        match socket::write(stream, parts) {
            Ok(len) => return len,
            Err(why) if why.kind() == io::ErrorKind::WouldBlock => break,
            Err(why) => *mute = why.kind() != io::ErrorKind::Interrupted,
        }
    }
    0
}
