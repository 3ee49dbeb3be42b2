//! The algorithms of the collectives, one to a file, on bytes and in the ranks of a group.
//!
//! Each is a sequence of steps that every rank works out for itself from the call's signature. A
//! rank finishes one step before it starts the next, and two partners meet in the same order, so
//! the earliest unfinished step can always finish.
//!
//! A send may wait for its receive, however short it is, because another group can fill the window.
//!
//! Each is an `async fn` that only yields its next step. The endpoint moves the messages, and resumes
//! it once they have, for a blocking call and a request alike. If the world fails it is dropped
//! instead, so a step has no result.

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
mod mean;
mod neighbors;
mod parts;
mod reduce;
mod scan;
mod scatter;
mod shares;
mod short;

pub(crate) use context::{Context, Scratch};
pub(crate) use exact_sum::ExactSum;
pub(crate) use mean::Precision;
pub use parts::Parts;
pub(crate) use reduce::Blocks;
pub(crate) use scan::Prefix;
pub(crate) use shares::Shares;
pub(crate) use short::Rows;
