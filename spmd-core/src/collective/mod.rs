//! The algorithms of the collectives, one to a file, on bytes and in the ranks of a group.
//!
//! Each is a sequence of steps that every rank works out for itself from the call's signature. A
//! rank finishes one step before it starts the next, and two partners meet in the same order, so
//! the earliest unfinished step can always finish.
//!
//! Each is written once, as an `async fn` over an [`Exchange`]. In a blocking call the exchange
//! waits in every step, so the future finishes in one poll. For a request it returns `Pending`.

mod all_gather;
mod all_reduce;
mod all_to_all;
mod barrier;
mod binomial;
mod broadcast;
mod bundle;
mod by_host;
mod context;
mod direct;
mod exact_sum;
mod exchange;
mod gather;
mod hub;
mod parts;
mod reduce;
mod scan;
mod scatter;
mod shares;

#[cfg(feature = "serde")]
pub(crate) use context::Ranks;
pub(crate) use context::{Context, Scratch};
pub(crate) use exact_sum::ExactSum;
pub(crate) use exchange::{Blocking, Exchange, finish_now};
pub use parts::Parts;
pub(crate) use reduce::Blocks;
pub(crate) use scan::Prefix;
pub(crate) use shares::Shares;
