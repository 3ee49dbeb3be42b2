//! Lets a world go on without the ranks that it has lost. Nothing here does I/O or reads a clock,
//! and a world that is not recoverable runs none of it.
//!
//! A recoverable world lives in *epochs*. Each has fixed members, and an engine of its own, so no
//! credit, queue, counter or group outlives it. An epoch ends in three steps:
//!
//! 1. It fails as any world does, but the links stay open.
//! 2. The members that call `recover` choose the survivors, in [`agreement`].
//! 3. Each survivor starts a new engine, and then sends the decision on every link. That frame
//!    divides the link's old frames from its new ones, and the [`Sieve`] discards the old.
//!
//! A rank sends nothing more until the decision has come in on every survivor's link, or that link
//! has ended. This is the flush of virtual synchrony (Birman, Schiper and Stephenson, 1991). It
//! means that a new frame always finds a new engine, and that no link is two epochs behind, so no
//! frame has to carry the number of its epoch.

mod agreement;
mod electorate;
mod membership;
mod note;
mod sieve;

pub(crate) use membership::{Membership, Step};
pub(crate) use note::Note;
pub(crate) use sieve::Sieve;

/// Ranks of the whole world.
pub(crate) type Ranks = std::collections::BTreeSet<usize>;
