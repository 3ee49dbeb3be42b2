//! The wire format. Nothing here does I/O or keeps state.
//!
//! A frame is a [`Header`] and its payload, in the machine's byte order. A message travels as one
//! frame for each *segment*, and every other frame is a *control frame*. Any change to the format
//! must raise [`VERSION`].

pub mod codec;
mod control;
mod element;
mod header;
mod signature;

pub(crate) use control::{
    Cap, FrameCounts, Goodbye, Hello, MAX_GROUPS, Obstacle, Program, Record, Report, Site,
    decode_failure, encode_failure, max_control, site,
};
pub(crate) use element::Element;
pub(crate) use header::{Credit, FRAME_COST, HEADER, Header, Kind, Limits, SEGMENT, WINDOW};
pub(crate) use signature::{Channel, Collective, Flow, Signature, WHOLE_WORLD};

/// Travels in the first frame, and in the handshake of `spmd-tcp`.
pub(crate) const VERSION: u32 = 11;

/// Ranks travel as `u32`, and a report, which may list every rank, must fit one frame.
pub(crate) const MAX_RANKS: usize = 1 << 20;
