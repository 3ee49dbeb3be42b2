//! What a backend implements, and the types that it handles.
//!
//! A transport moves frames between ranks. It knows nothing of tags, matching, limits or
//! collectives, nor whether a peer left or died.

mod bare;
mod decoder;
mod frame;
mod inbox;
#[allow(unsafe_code)]
mod lending;
mod link;
mod payload;
mod pieces;
mod receiver;
mod upkeep;

use std::time::Duration;

pub use bare::{Bare, Event};
pub(crate) use decoder::Decoder;
pub use frame::{Frame, Packet};
pub use inbox::Inbox;
pub(crate) use lending::{Loans, Pool};
pub use link::Transport;
pub(crate) use payload::Payload;
pub use pieces::Pieces;
pub(crate) use receiver::Receiver;
pub use upkeep::Upkeep;

pub use crate::wire::codec;

/// The version of the frames' format, for a transport's handshake to compare.
pub const WIRE_VERSION: u32 = crate::wire::VERSION;

/// A wait that stands for no limit. It is a century, which can still be added to an `Instant`.
pub const FOREVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
