//! What travels on a link: records, each an envelope and as many bytes as that says.
//!
//! The bytes are a piece of the stream of frames from one rank to another, cut anywhere. So rank 0
//! passes them on as they come, and never has to hold a whole frame.

pub(super) const ENVELOPE: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) kind: Kind,
    /// Below 2^24, as every frame is.
    pub(super) len: usize,
    pub(super) source: usize,
    pub(super) dest: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Frames,
    /// A sign of life.
    Heartbeat,
    /// A sign of life, which also says that frames have been coming in.
    Receipt,
    /// The sender's link to the source has ended. One of those two is rank 0.
    Ended(Ending),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Closed,
    Silent,
    Malformed,
}

/// A kind travels as its place in this list, counted from 1.
const KINDS: [Kind; 6] = [
    Kind::Frames,
    Kind::Heartbeat,
    Kind::Receipt,
    Kind::Ended(Ending::Closed),
    Kind::Ended(Ending::Silent),
    Kind::Ended(Ending::Malformed),
];

impl Envelope {
    /// The kind, three bytes of length, and two each of source and destination, little-endian.
    pub(super) fn encode(self) -> [u8; ENVELOPE] {
        let kind = 1 + KINDS.iter().take_while(|&&kind| kind != self.kind).count() as u64;
        (kind | (self.len as u64) << 8 | (self.source as u64) << 32 | (self.dest as u64) << 48)
            .to_le_bytes()
    }

    pub(super) fn decode(bytes: [u8; ENVELOPE]) -> Option<Self> {
        let word = u64::from_le_bytes(bytes);
        let kind = *KINDS.get(usize::from(bytes[0]).checked_sub(1)?)?;
        let (len, source, dest) =
            ((word as u32 >> 8) as usize, (word >> 32) as u16, (word >> 48) as u16);
        (kind == Kind::Frames || len == 0).then_some(Self {
            kind,
            len,
            source: source.into(),
            dest: dest.into(),
        })
    }
}

/// The last record of a rank that lost rank 0 before it could start.
pub(crate) fn host_has_ended(dest: usize) -> [u8; ENVELOPE] {
    Envelope { kind: Kind::Ended(Ending::Closed), len: 0, source: 0, dest }.encode()
}

static_assertions::const_assert!(crate::handshake::MAX_RANKS <= 1 << 16);
