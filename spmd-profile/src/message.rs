//! What recorders send each other, as the payload of a `Profile` frame.

use spmd_codec::{Reader, Writer};

use crate::Nanos;
use crate::blame::{MAX_DELAYS, Wait};

/// The most bytes of a record in one frame. It is within the limit for control frames.
pub(crate) const PART_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(crate) enum Message {
    /// The waits that have delayed the next frame. Their times say how long ago they were.
    Delays(Vec<Wait>),
    /// Rank 0 asks for the time.
    Ping,
    Pong(Nanos),
    /// Rank 0 has finished measuring clocks.
    Aligned,
    /// The next bytes of the sender's record.
    Part(Vec<u8>),
}

impl Message {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Writer::default();
        match self {
            Self::Delays(delays) => out.put(0_u8).list(delays),
            Self::Ping => out.put(1_u8),
            Self::Pong(time) => out.put(2_u8).put(*time),
            Self::Aligned => out.put(3_u8),
            Self::Part(bytes) => out.put(4_u8).list(bytes),
        };
        out.into_bytes()
    }

    pub(crate) fn decode(bytes: &[u8], size: usize) -> Option<Self> {
        let mut input = Reader::new(bytes);
        let are_sound = |delays: &Vec<Wait>| {
            delays.len() <= MAX_DELAYS && delays.iter().all(|delay| delay.late < size as u64)
        };
        let message = match input.get::<u8>()? {
            0 => Self::Delays(input.list().filter(are_sound)?),
            1 => Self::Ping,
            2 => Self::Pong(input.get()?),
            3 => Self::Aligned,
            4 => Self::Part(input.list()?),
            _ => return None,
        };
        input.is_empty().then_some(message)
    }
}
