//! Runs the protocol over a transport. This is the only caller of [`Transport`](crate::Transport).
//!
//! The engine has no thread: it runs inside the program's calls. A call describes its [`Work`], and
//! `wait` polls the transport until that is done. All of this works on bytes and on
//! `dyn Transport`, so it is compiled once, whatever the program's types.

mod backoff;
mod ending;
mod gate;
mod message;
mod probe;
mod profiling;
mod pump;
mod recovering;
mod step;
mod stopwatch;
mod wait;

pub(crate) use ending::{close, end_links, report, spread_failure};
pub(crate) use gate::{Awaited, Gate};
pub(crate) use message::{Incoming, Many, One, Outgoing, Received, Target};
pub(crate) use probe::{Patience, probe};
pub(crate) use pump::{Driver, DriverOf, Outset};
pub(crate) use recovering::recover;
pub(crate) use step::{BATCH, Step, exchange, recv, send, swap};
pub(crate) use wait::{Wait, Work};
