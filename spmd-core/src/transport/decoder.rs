//! Finds the frames in byte streams that are cut anywhere.

use std::collections::VecDeque;
use std::io;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::{Payload, Receiver};
use crate::wire::{HEADER, Header, SEGMENT};

/// How much to read before a header has said what is coming. A system call costs about as much as
/// copying this many bytes.
const BLIND_READ: usize = 16 << 10;
/// Bounds on the buffers that are kept for reuse.
const SPARE_BUFFERS: usize = 128;
const SPARE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Decoder {
    /// Only the streams that stand in the middle of a frame, so an idle peer costs nothing.
    partial: FxHashMap<usize, Partial>,
    /// Shared by all streams.
    staging: Vec<u8>,
    spare: VecDeque<Vec<u8>>,
    spare_bytes: usize,
}

enum Partial {
    Header(ArrayVec<u8, HEADER>),
    /// The payload goes straight to a waiting receive.
    Claimed {
        missing: usize,
    },
    Buffered {
        header: Header,
        buffer: Vec<u8>,
        missing: usize,
    },
    /// A header was refused, so there is no telling where the next one starts.
    Ignored,
}

impl Decoder {
    pub(crate) fn bytes(&mut self, receiver: &mut dyn Receiver, from: usize, mut bytes: &[u8]) {
        let mut state = self.resume(from);
        while !bytes.is_empty() {
            state = self.advance(receiver, from, state, &mut bytes);
        }
        self.suspend(from, state);
    }

    pub(crate) fn read(
        &mut self,
        receiver: &mut dyn Receiver,
        from: usize,
        stream: &mut dyn io::Read,
    ) -> io::Result<usize> {
        let mut wanted = BLIND_READ;
        let direct = match self.partial.get_mut(&from) {
            Some(Partial::Claimed { missing }) => {
                wanted = wanted.max(*missing);
                match receiver.space(from) {
                    Some(space) => {
                        let len = stream.read(&mut space[..*missing])?;
                        receiver.filled(from, len);
                        Some((len, missing))
                    }
                    None => None,
                }
            }
            Some(Partial::Buffered { header, buffer, missing }) => {
                let start = buffer.len() - *missing;
                let len = stream.read(&mut buffer[start..])?;
                if (1..*missing).contains(&len) {
                    receiver.buffering(from, header);
                }
                Some((len, missing))
            }
            _ => None,
        };
        if let Some((len, missing)) = direct {
            *missing -= len;
            if *missing == 0 {
                let state = self.resume(from);
                self.complete(receiver, from, state);
            }
            return Ok(len);
        }
        let mut staging = std::mem::take(&mut self.staging);
        staging.resize(wanted.min(SEGMENT).max(staging.len()), 0);
        let result = stream.read(&mut staging[..wanted.min(SEGMENT)]);
        if let Ok(len) = result {
            self.bytes(receiver, from, &staging[..len]);
        }
        self.staging = staging;
        result
    }

    /// Takes back the buffer of a payload that has been received.
    pub(crate) fn recycle(&mut self, payload: Payload) {
        let Payload::Owned(buffer) = payload else { return };
        self.spare_bytes += buffer.capacity();
        self.spare.push_back(buffer);
        while self.spare.len() > SPARE_BUFFERS || self.spare_bytes > SPARE_BYTES {
            self.spare_bytes -= self.spare.pop_front().map_or(0, |oldest| oldest.capacity());
        }
    }

    /// A buffer of that length, with any contents.
    pub(crate) fn buffer(&mut self, len: usize) -> Vec<u8> {
        let fits = |buffer: &Vec<u8>| (len..=2 * len).contains(&buffer.capacity());
        let Some(mut buffer) = self.spare.iter().rposition(fits).and_then(|i| self.spare.remove(i))
        else {
            return vec![0; len];
        };
        self.spare_bytes -= buffer.capacity();
        buffer.resize(len, 0);
        buffer
    }

    /// Consumes at least one byte.
    fn advance(
        &mut self,
        receiver: &mut dyn Receiver,
        from: usize,
        mut state: Partial,
        bytes: &mut &[u8],
    ) -> Partial {
        let missing = match &mut state {
            Partial::Header(start) => {
                let piece = take(bytes, start.remaining_capacity());
                if piece.len() == HEADER {
                    return self.begin(receiver, from, piece, bytes);
                }
                start.extend(piece.iter().copied());
                return if start.is_full() {
                    self.begin(receiver, from, start, bytes)
                } else {
                    state
                };
            }
            Partial::Claimed { missing } => {
                let piece = take(bytes, *missing);
                receiver.feed(from, piece);
                *missing -= piece.len();
                *missing
            }
            Partial::Buffered { header, buffer, missing } => {
                let piece = take(bytes, *missing);
                if piece.len() < *missing {
                    receiver.buffering(from, header);
                }
                let start = buffer.len() - *missing;
                buffer[start..][..piece.len()].copy_from_slice(piece);
                *missing -= piece.len();
                *missing
            }
            Partial::Ignored => {
                *bytes = &[];
                return state;
            }
        };
        if missing == 0 { self.complete(receiver, from, state) } else { state }
    }

    fn begin(
        &mut self,
        receiver: &mut dyn Receiver,
        from: usize,
        header: &[u8],
        rest: &mut &[u8],
    ) -> Partial {
        let header: Header = bytemuck::pod_read_unaligned(header);
        if !receiver.admit(from, &header) {
            return Partial::Ignored;
        }
        let missing = header.len as usize;
        if let Some(payload) = rest.get(..missing).and_then(Payload::inline) {
            take(rest, missing);
            receiver.deliver(from, &header, payload);
            Partial::start()
        } else if receiver.claim(from, &header) {
            Partial::Claimed { missing }
        } else {
            Partial::Buffered { header, buffer: self.buffer(missing), missing }
        }
    }

    fn complete(&mut self, receiver: &mut dyn Receiver, from: usize, state: Partial) -> Partial {
        if let Partial::Buffered { header, buffer, .. } = state {
            if let Some(used) = receiver.deliver(from, &header, Payload::Owned(buffer)) {
                self.recycle(used);
            }
        } else {
            receiver.finish(from);
        }
        Partial::start()
    }

    fn resume(&mut self, from: usize) -> Partial {
        let state = if self.partial.is_empty() { None } else { self.partial.remove(&from) };
        state.unwrap_or_else(Partial::start)
    }

    fn suspend(&mut self, from: usize, state: Partial) {
        if !matches!(&state, Partial::Header(start) if start.is_empty()) {
            self.partial.insert(from, state);
        }
    }
}

impl Partial {
    fn start() -> Self {
        Self::Header(ArrayVec::new())
    }
}

/// Splits off up to `most` bytes.
fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (piece, rest) = bytes.split_at(most.min(bytes.len()));
    *bytes = rest;
    piece
}
