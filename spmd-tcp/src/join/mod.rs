//! Forms a world. Rank 0 is the `host` and the others are its guests.
//!
//! ```text
//! guest                     host
//!   handshake          <->
//!                      <--  Roll       now and then, while ranks are missing
//!                      <--  Welcome    a star is now complete
//!   Port               -->
//!                      <--  Directory  each guest dials the guests below it
//!   Linked             -->
//!                      <--  Go
//! ```

mod connection;
mod guest;
mod host;
mod lobby;
mod mesh;
mod roster;

use std::time::{Duration, Instant};

pub(crate) use connection::Connection;
pub(crate) use guest::as_guest;
pub(crate) use host::as_host;
use spmd_core::{Error, ErrorKind, Result};

use crate::handshake::Nonce;

/// A limit on the time without progress.
#[derive(Clone, Copy)]
struct Timer {
    limit: Duration,
    since: Instant,
}

impl Timer {
    fn new(limit: Option<Duration>) -> Self {
        Self { limit: limit.unwrap_or(Duration::MAX), since: Instant::now() }
    }

    fn restart(&mut self) {
        self.since = Instant::now();
    }

    fn rest(&self) -> Duration {
        self.limit.saturating_sub(self.since.elapsed())
    }

    fn expired(&self) -> bool {
        self.rest().is_zero()
    }

    fn error(&self, culprit: usize, what: impl std::fmt::Display) -> Error {
        let message = format!(
            "the world did not start within {:?}: {what}; check that every rank is running and \
             has the right address, or raise Options::timeout or SPMD_TIMEOUT",
            self.limit
        );
        Error::new(ErrorKind::Timeout, message).with_culprit(culprit)
    }
}

fn nonce() -> Result<Nonce> {
    let mut nonce = Nonce::default();
    let failed =
        |why| Error::new(ErrorKind::Io, format!("the system gave no random numbers: {why}"));
    getrandom::fill(&mut nonce).map_err(failed)?;
    Ok(nonce)
}

fn lost(rank: usize, why: impl std::fmt::Display) -> Error {
    let message =
        format!("rank {rank} was lost while the world was starting: {why}; look at its log");
    Error::new(ErrorKind::Lost, message).with_culprit(rank)
}

fn broken(rank: usize, what: impl std::fmt::Display) -> Error {
    let message =
        format!("rank {rank} broke the wire format while the world was starting: it sent {what}");
    Error::new(ErrorKind::Protocol, message).with_culprit(rank)
}
