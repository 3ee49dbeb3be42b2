//! What happens to a rank's connections while its world forms.

use std::{fmt, io};

use spmd_core::Result;

use super::errors::{broken, lost};
use crate::handshake::{Claim, Message};

/// Names a connection. Later ones have higher numbers.
pub(super) type Id = usize;

pub(super) enum Event {
    /// A dialler that knows the secret waits to be admitted or refused.
    Request(Id, Claim),
    /// The other end has admitted a connection that this rank dialled.
    Admitted(Id),
    Message(Id, Message),
    /// A connection that this rank dialled or admitted is gone.
    Ended(Id, End),
    OutOfDescriptors,
}

#[derive(Debug)]
pub(super) enum End {
    Closed(io::Error),
    Rejected(String),
    Nonsense,
}

/// The connections that spoke the protocol and were rejected, which may explain a missing rank.
#[derive(Default)]
pub(super) struct Refusals {
    count: usize,
    /// Where the last one came from, and why it was rejected.
    last: String,
}

impl Event {
    /// Turns the events by which rank 0, at the connection `root`, ends the start into errors.
    pub(super) fn unless_root_gave_up(self, root: Id) -> Result<Self> {
        match self {
            Self::Message(id, Message::Abort(error)) if id == root => Err(error),
            Self::Ended(id, End::Nonsense) if id == root => Err(broken(0, "a malformed message")),
            Self::Ended(id, end) if id == root => Err(lost(0, end)),
            other => Ok(other),
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed(why) => why.fmt(f),
            Self::Rejected(reason) => f.write_str(reason),
            Self::Nonsense => f.write_str("it does not speak the protocol of spmd"),
        }
    }
}

impl Refusals {
    pub(super) fn add(&mut self, last: String) {
        *self = Self { count: self.count + 1, last };
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }
}

/// A remark to put after the list of missing ranks, or nothing.
impl fmt::Display for Refusals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.count {
            0 => Ok(()),
            1 => write!(f, " (rank 0 rejected a joiner {})", self.last),
            count => write!(f, " (rank 0 rejected {count} joiners, the last {})", self.last),
        }
    }
}
