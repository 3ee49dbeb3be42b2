//! What travels on a socket: records, each an envelope and perhaps some bytes of frames.
//!
//! The bytes are a piece of the stream of frames from one rank to another, cut anywhere. So rank 0
//! passes them on as they come, and never has to hold a whole frame.

pub(super) const ENVELOPE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Envelope {
    pub(super) kind: Kind,
    /// Below 2^24, as every frame is.
    pub(super) len: usize,
    pub(super) source: usize,
    pub(super) dest: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// `len` bytes of frames follow.
    Frames,
    /// A sign of life. It also wakes a peer that has something to read in a ring.
    Heartbeat,
    /// A sign of life, which also says that frames have been coming in.
    Receipt,
    /// The sender's link to the source has ended. One of those two is rank 0.
    Ended(Ending),
    /// From rank 0: the destination may send `len` more bytes to the source through it.
    Credit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Closed,
    Silent,
    Malformed,
    /// The shared memory of the link holds nonsense.
    Corrupt,
    /// TLS has found bytes that the peer did not send.
    Forged,
}

/// Finds the records in a stream that is cut anywhere.
#[derive(Default)]
pub(super) struct Parser {
    envelope: [u8; ENVELOPE],
    filled: usize,
    /// The record whose bytes are coming, with the length of those that are still missing.
    body: Option<Envelope>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Item<'a> {
    Envelope(Envelope),
    /// Some of the bytes of a record of frames, and an envelope with their length.
    Frames(Envelope, &'a [u8]),
    Nonsense,
}

/// A kind travels as its place in this list, counted from 1.
const KINDS: [Kind; 9] = [
    Kind::Frames,
    Kind::Heartbeat,
    Kind::Receipt,
    Kind::Ended(Ending::Closed),
    Kind::Ended(Ending::Silent),
    Kind::Ended(Ending::Malformed),
    Kind::Ended(Ending::Corrupt),
    Kind::Credit,
    Kind::Ended(Ending::Forged),
];

static_assertions::const_assert!(crate::handshake::MAX_RANKS <= 1 << 16);

impl Envelope {
    /// The envelope of a record that has no length.
    pub(super) fn bare(kind: Kind, source: usize, dest: usize) -> Self {
        Self { kind, len: 0, source, dest }
    }

    /// The kind, three bytes of length, and two each of source and destination, little-endian.
    pub(super) fn encode(self) -> [u8; ENVELOPE] {
        let kind = 1 + KINDS.iter().take_while(|&&kind| kind != self.kind).count() as u64;
        (kind | (self.len as u64) << 8 | (self.source as u64) << 32 | (self.dest as u64) << 48)
            .to_le_bytes()
    }

    fn decode(bytes: [u8; ENVELOPE]) -> Option<Self> {
        let word = u64::from_le_bytes(bytes);
        let kind = *KINDS.get(usize::from(bytes[0]).checked_sub(1)?)?;
        let len = (word as u32 >> 8) as usize;
        let (source, dest) = (usize::from((word >> 32) as u16), usize::from((word >> 48) as u16));
        let has_length = matches!(kind, Kind::Frames | Kind::Credit);
        (has_length || len == 0).then_some(Self { kind, len, source, dest })
    }
}

impl Parser {
    /// The record whose bytes come next, with the length of those that are still missing.
    pub(super) fn body(&self) -> Option<Envelope> {
        self.body
    }

    /// Notes that so many bytes of the body have been read.
    pub(super) fn skip(&mut self, len: usize) {
        let rest = self.body.map(|body| Envelope { len: body.len - len, ..body });
        self.body = rest.filter(|rest| rest.len > 0);
    }

    /// Takes the next item off the front of `bytes`, or all of them if they complete none.
    pub(super) fn next<'a>(&mut self, bytes: &mut &'a [u8]) -> Option<Item<'a>> {
        if let Some(body) = self.body {
            let piece = bytes.split_off(..body.len.min(bytes.len())).filter(|b| !b.is_empty())?;
            self.skip(piece.len());
            return Some(Item::Frames(Envelope { len: piece.len(), ..body }, piece));
        }
        let piece = bytes.split_off(..bytes.len().min(ENVELOPE - self.filled))?;
        self.envelope[self.filled..][..piece.len()].copy_from_slice(piece);
        self.filled += piece.len();
        if self.filled < ENVELOPE {
            return None;
        }
        self.filled = 0;
        let envelope = Envelope::decode(self.envelope);
        self.body = envelope.filter(|envelope| envelope.kind == Kind::Frames && envelope.len > 0);
        Some(envelope.map_or(Item::Nonsense, Item::Envelope))
    }
}

/// The last record of a rank that lost rank 0 before it could start.
pub(crate) fn root_has_ended(dest: usize) -> [u8; ENVELOPE] {
    Envelope::bare(Kind::Ended(Ending::Closed), 0, dest).encode()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_the_same_however_the_stream_is_cut() {
        let frames = Envelope { kind: Kind::Frames, len: 5, source: 65535, dest: 2 };
        let credit = Envelope { kind: Kind::Credit, len: 1 << 20, source: 1, dest: 2 };
        let empty = Envelope { len: 0, ..frames };
        let stream = [&credit.encode()[..], &frames.encode(), b"hello", &empty.encode()].concat();
        for cut in 1..=stream.len() {
            let (mut parser, mut envelopes, mut body) = (Parser::default(), vec![], vec![]);
            for mut bytes in stream.chunks(cut) {
                while let Some(item) = parser.next(&mut bytes) {
                    match item {
                        Item::Envelope(envelope) => envelopes.push(envelope),
                        Item::Frames(_, piece) => body.extend_from_slice(piece),
                        Item::Nonsense => panic!("cut at {cut}"),
                    }
                }
            }
            assert_eq!((envelopes, &body[..]), (vec![credit, frames, empty], &b"hello"[..]));
        }
    }

    #[test]
    fn an_unknown_kind_and_a_heartbeat_with_a_length_are_nonsense() {
        for bytes in [[0; 8], [10, 0, 0, 0, 0, 0, 0, 0], [2, 1, 0, 0, 0, 0, 0, 0]] {
            assert_eq!(Parser::default().next(&mut &bytes[..]), Some(Item::Nonsense));
        }
    }
}
