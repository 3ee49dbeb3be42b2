//! The protocol: one rank's state, and the rules by which frames and calls change it.
//!
//! Nothing here does I/O or reads a clock. Frames come in through [`Arrivals`], control frames go
//! out through an outbox, and the time that a call has waited is an argument.

mod arrivals;
mod call;
mod credit;
mod engine;
mod lifecycle;
mod lines;
mod order;
mod outbox;
mod peers;
mod receipts;
mod recv;
mod send;
mod sites;
mod stall;
mod wording;

pub(crate) use arrivals::Arrivals;
pub(crate) use call::{Call, LineHashes, Method};
pub(crate) use engine::Engine;
pub(crate) use lifecycle::Observer;
pub(crate) use peers::Start;
pub(crate) use recv::{Append, Combine, Found, Length, Pattern, Posted, RecvOp, Side, Sink};
pub(crate) use send::{OpId, SendOp};
pub(crate) use stall::{Blocked, Deadlines, Watch};
