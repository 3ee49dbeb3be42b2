//! The wire format. Nothing here does I/O or keeps state.
//!
//! A frame is a [`Header`] and its payload, in the machine's byte order. Any change to it must
//! raise [`VERSION`].

pub mod codec;
mod header;
mod notice;
mod signature;

pub(crate) use header::{HEADER, Header, Kind, Limits, Refund};
pub(crate) use notice::{
    Obstacle, Record, Report, Tally, decode_failure, decode_goodbye, encode_failure,
    encode_goodbye, printable, start_of,
};
pub(crate) use signature::{Collective, Element, Signature, WHOLE_WORLD};

/// Travels in the first frame, and in the handshake of `spmd-tcp`.
pub(crate) const VERSION: u32 = 2;

/// The payload of every frame of a message but its last. It fits a core's second-level cache, and
/// lets a socket's reader start while the writer is still at work.
pub(crate) const SEGMENT: usize = 256 << 10;

/// How far a collective, or a message that was granted, may run ahead of its receiver. It keeps a
/// 10 Gbit/s link full over a round trip of 1.6 ms.
pub(crate) const WINDOW: u64 = 2 << 20;

/// What a collective's frame costs of the window besides its payload, so that empty ones count.
pub(crate) const FRAME_COST: u64 = 512;

/// The longest source location, and the longest description of a call.
pub(crate) const MAX_SITE: usize = 400;

/// Ranks travel as `u32`, and a report, which may list every rank, must fit one frame.
pub(crate) const MAX_RANKS: usize = 1 << 20;

/// The longest payload of a frame that carries no message.
pub(crate) fn max_notice(size: usize) -> usize {
    (16 << 10) + size * (size_of::<Tally>() + size_of::<u32>())
}
