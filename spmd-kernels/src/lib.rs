//! The inner loops of `spmd`, whose speed depends on the processor.
//!
//! Every payload is copied by [`copy`] or [`append`], and every reduction runs in [`combine`]. This
//! crate is a part of `spmd`, and has no stable interface of its own.

#![forbid(unsafe_code)]

mod combine;
mod copy;
#[cfg(feature = "half")]
pub mod half;

pub use combine::combine;
pub use copy::{append, copy};
