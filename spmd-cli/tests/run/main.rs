//! `spmd run`, with shell scripts and with programs that use the library.
#![cfg(unix)]

mod blame;
mod endings;
mod membership;
mod profile;
mod restarts;
mod streams;
#[path = "../support/mod.rs"]
mod support;

/// This process's rank, for a program that has no world at hand.
fn own_rank() -> usize {
    std::env::var("SPMD_RANK").unwrap().parse().unwrap()
}
