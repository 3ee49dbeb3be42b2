//! Finds the frames in byte streams that are cut anywhere.

use std::io;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

use super::lending::{Pool, Shared};
use super::payload::Payload;
use super::receiver::Receiver;
use crate::wire::{HEADER, Header, SEGMENT};

/// How much to read before a header has said what is coming. A system call costs about as much as
/// copying this many bytes.
const BLIND_READ: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Decoder {
    /// The stream that was read last, and where it stands.
    source: usize,
    position: Position,
    /// The other streams that stand in the middle of a frame, so an idle peer costs nothing.
    suspended: FxHashMap<usize, Position>,
    /// For reads that do not go straight to their place.
    staging: Vec<u8>,
    pool: Pool,
}

#[derive(Default)]
enum Position {
    #[default]
    Between,
    Header(ArrayVec<u8, HEADER>),
    /// With no buffer, the payload goes straight to the receive that claimed it.
    Payload {
        header: Header,
        missing: usize,
        buffer: Option<Shared>,
    },
    /// A header was refused, so there is no telling where the next one starts.
    Ignored,
}

impl Decoder {
    /// The rank's buffers, which frames on their way out use too.
    #[inline]
    pub(crate) fn pool(&mut self) -> &mut Pool {
        &mut self.pool
    }

    pub(crate) fn bytes(&mut self, receiver: &mut dyn Receiver, from: usize, mut bytes: &[u8]) {
        self.turn_to(from);
        self.note_trickle(receiver, bytes.len());
        while !bytes.is_empty() {
            match (&mut self.position, bytes.split_first_chunk::<HEADER>()) {
                (Position::Between, Some((header, rest))) => {
                    bytes = rest;
                    self.begin(receiver, &bytemuck::pod_read_unaligned(header), &mut bytes);
                }
                (Position::Between, None) => self.position = Position::Header(ArrayVec::new()),
                (Position::Header(start), _) => {
                    start.extend(take(&mut bytes, start.remaining_capacity()).iter().copied());
                    if start.is_full() {
                        let header = bytemuck::pod_read_unaligned(start);
                        self.position = Position::Between;
                        self.begin(receiver, &header, &mut bytes);
                    }
                }
                (Position::Payload { header, missing, buffer }, _) => {
                    let (start, piece) =
                        (header.len as usize - *missing, take(&mut bytes, *missing));
                    match buffer {
                        Some(to) => to
                            .write(|to| spmd_kernels::copy(&mut to[start..][..piece.len()], piece)),
                        None => receiver.feed(from, header, piece),
                    }
                    self.advance(receiver, piece.len());
                }
                (Position::Ignored, _) => return,
            }
        }
    }

    #[inline]
    pub(crate) fn parts(&mut self, receiver: &mut dyn Receiver, from: usize, parts: [&[u8]; 2]) {
        let [first, payload] = parts;
        match bytemuck::try_from_bytes::<Header>(first) {
            Ok(header) if header.len as usize == payload.len() && self.are_all_between() => {
                if !receiver.slice(from, header, payload, &mut self.pool) {
                    (self.source, self.position) = (from, Position::Ignored);
                }
            }
            _ => {
                self.bytes(receiver, from, first);
                self.bytes(receiver, from, payload);
            }
        }
    }

    pub(crate) fn read(
        &mut self,
        receiver: &mut dyn Receiver,
        from: usize,
        stream: &mut dyn io::Read,
    ) -> io::Result<usize> {
        self.turn_to(from);
        let mut wanted = BLIND_READ;
        if let Position::Payload { header, missing, buffer } = &mut self.position {
            wanted = (*missing).clamp(BLIND_READ, SEGMENT);
            let start = header.len as usize - *missing;
            let direct = match buffer {
                Some(buffer) => Some(buffer.write(|buffer| stream.read(&mut buffer[start..]))?),
                None => {
                    let space = receiver.space(from, header).and_then(|to| to.get_mut(..*missing));
                    let len = space.map(|space| stream.read(space)).transpose()?;
                    len.inspect(|&len| receiver.filled(from, header, len))
                }
            };
            if let Some(len) = direct {
                self.note_trickle(receiver, len);
                self.advance(receiver, len);
                return Ok(len);
            }
        }
        let mut staging = std::mem::take(&mut self.staging);
        staging.resize(wanted.max(staging.len()), 0);
        let result = stream.read(&mut staging[..wanted]);
        if let Ok(len) = result {
            self.bytes(receiver, from, &staging[..len]);
        }
        self.staging = staging;
        result
    }

    /// Drops what has come of a frame from a rank whose further bytes will all be refused.
    pub(crate) fn forget(&mut self, from: usize) {
        self.turn_to(from);
        self.position = Position::Between;
    }

    #[inline]
    fn are_all_between(&self) -> bool {
        matches!(self.position, Position::Between) && self.suspended.is_empty()
    }

    #[inline]
    fn turn_to(&mut self, from: usize) {
        let previous = std::mem::replace(&mut self.source, from);
        if previous != from && !self.are_all_between() {
            let resumed = self.suspended.remove(&from).unwrap_or_default();
            match std::mem::replace(&mut self.position, resumed) {
                Position::Between => {}
                position => drop(self.suspended.insert(previous, position)),
            }
        }
    }

    #[inline]
    fn note_trickle(&self, receiver: &mut dyn Receiver, len: usize) {
        if let (Position::Payload { header, buffer: Some(_), .. }, 1..) = (&self.position, len) {
            receiver.trickle(self.source, header);
        }
    }

    #[inline]
    fn begin(&mut self, receiver: &mut dyn Receiver, header: &Header, rest: &mut &[u8]) {
        let (from, missing) = (self.source, header.len as usize);
        if let Some(payload) = rest.split_off(..missing) {
            if !receiver.slice(from, header, payload, &mut self.pool) {
                self.position = Position::Ignored;
            }
        } else if receiver.admit(from, header) {
            let buffer = (!receiver.claim(from, header)).then(|| self.pool.reserve(missing));
            self.position = Position::Payload { header: *header, missing, buffer };
        } else {
            self.position = Position::Ignored;
        }
    }

    /// That many more bytes of the current payload are in their place.
    fn advance(&mut self, receiver: &mut dyn Receiver, len: usize) {
        let Position::Payload { header, missing, buffer } = &mut self.position else { return };
        *missing -= len;
        if *missing == 0 {
            match buffer.take() {
                Some(buffer) => receiver.deliver(self.source, header, Payload::Shared(buffer)),
                None => receiver.finish(self.source),
            }
            self.position = Position::Between;
        }
    }
}

/// Splits off up to `most` bytes.
fn take<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let (piece, rest) = bytes.split_at(most.min(bytes.len()));
    *bytes = rest;
    piece
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Kind;

    /// Keeps each frame's source and payload. It claims `Granted` frames and refuses `Failure`.
    #[derive(Default)]
    struct Log {
        frames: Vec<(usize, Vec<u8>)>,
        claimed: [Vec<u8>; 2],
    }

    impl Receiver for Log {
        fn admit(&mut self, _: usize, header: &Header) -> bool {
            !header.is(Kind::Failure)
        }

        fn deliver(&mut self, from: usize, _: &Header, payload: Payload) {
            self.frames.push((from, payload.read(<[u8]>::to_vec)));
        }

        fn ended(&mut self, _: usize, _: &dyn std::fmt::Display) {}

        fn claim(&mut self, _: usize, header: &Header) -> bool {
            header.is(Kind::Granted)
        }

        fn feed(&mut self, from: usize, _: &Header, bytes: &[u8]) {
            self.claimed[from].extend(bytes);
        }

        fn finish(&mut self, from: usize) {
            self.frames.push((from, std::mem::take(&mut self.claimed[from])));
        }
    }

    fn frame(kind: Kind, payload: &[u8]) -> Vec<u8> {
        let mut header = Header::new(kind);
        header.len = payload.len() as u32;
        [bytemuck::bytes_of(&header), payload].concat()
    }

    #[test]
    fn two_streams_that_are_cut_anywhere_give_the_same_frames() {
        let payloads = [0, 5, 300, 0, 100, 1].map(|len| Vec::from_iter((0..len).map(|i| i as u8)));
        let kinds = [Kind::Data, Kind::Granted].into_iter().cycle();
        let stream = Vec::from_iter(kinds.zip(&payloads).flat_map(|(kind, p)| frame(kind, p)));
        for cut in 1..=stream.len() {
            let (mut decoder, mut log) = (Decoder::default(), Log::default());
            for mut piece in stream.chunks(cut) {
                decoder.bytes(&mut log, 0, piece);
                while !piece.is_empty() {
                    decoder.read(&mut log, 1, &mut piece).unwrap();
                }
            }
            for source in 0..2 {
                let frames = log.frames.iter().filter(|(from, _)| *from == source);
                assert!(frames.map(|(_, payload)| payload).eq(&payloads), "cut every {cut}");
            }
        }
    }

    #[test]
    fn only_the_stream_with_a_refused_header_is_ignored() {
        let (mut decoder, mut log) = (Decoder::default(), Log::default());
        decoder.bytes(&mut log, 1, &frame(Kind::Failure, b"no"));
        decoder.bytes(&mut log, 0, &frame(Kind::Data, b"yes"));
        decoder.bytes(&mut log, 1, &frame(Kind::Data, b"late"));
        assert_eq!(log.frames, [(0, b"yes".to_vec())]);
    }
}
