//! The errors of a world that does not start.

use spmd_host::Timer;

use std::fmt::Display;

use spmd_core::{Error, ErrorKind};

pub(super) fn timed_out(timer: &Timer, culprit: usize, what: impl Display) -> Error {
    let message = format!(
        "the world did not start within {:?}: {what}; check that every rank is running and \
         has the right address, or raise Options::timeout or SPMD_TIMEOUT",
        timer.limit()
    );
    Error::new(ErrorKind::Timeout, message).with_culprit(culprit)
}

pub(super) fn lost(rank: usize, why: impl Display) -> Error {
    let message =
        format!("rank {rank} was lost while the world was starting: {why}; look at its log");
    Error::new(ErrorKind::Lost, message).with_culprit(rank)
}

pub(super) fn broken(rank: usize, what: impl Display) -> Error {
    let message =
        format!("rank {rank} broke the wire format while the world was starting: it sent {what}");
    Error::new(ErrorKind::Protocol, message).with_culprit(rank)
}

pub(super) fn out_of_turn(rank: usize) -> Error {
    broken(rank, "a message out of turn")
}
