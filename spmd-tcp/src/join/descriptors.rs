//! How many file descriptors a rank needs, for the error that says that it has too few.

use spmd_core::{Error, ErrorKind, Result};

use crate::socket::descriptor_limit;

/// What a rank holds besides its links: its ports, the poller and its waker, and shared memory.
const OTHERS: u64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Descriptors {
    /// How many were open before this rank began to join.
    program: u64,
    /// Rank 0 keeps a peer's TCP connection until they share memory over another socket.
    per_peer: u64,
}

impl Descriptors {
    pub(super) fn count(shared_memory: bool) -> Self {
        // The listing has its own descriptor in it. If it fails, there may be none to spare.
        let listed = std::fs::read_dir("/dev/fd").map(|all| all.count().saturating_sub(1) as u64);
        let program = listed.ok().or_else(descriptor_limit).unwrap_or_default();
        Self { program, per_peer: 1 + u64::from(shared_memory) }
    }

    /// Fails if this process could never hold a link to every other rank.
    pub(super) fn check(self, rank: usize, size: usize) -> Result<()> {
        match descriptor_limit() {
            Some(limit) if limit < size as u64 - 1 + OTHERS => Err(self.too_few(rank, size)),
            _ => Ok(()),
        }
    }

    pub(super) fn too_few(self, rank: usize, size: usize) -> Error {
        let limit = descriptor_limit().map_or("lower".into(), |limit| limit.to_string());
        let need = self.program + self.per_peer * (size as u64 - 1) + OTHERS;
        let message = format!(
            "rank {rank} needs {need} file descriptors in a world of {size}, with the {} that the \
             program has open, but its limit is {limit}; raise it with `ulimit -n`",
            self.program
        );
        Error::new(ErrorKind::Io, message)
    }
}
