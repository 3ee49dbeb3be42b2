//! The messages of joining.

use std::net::IpAddr;
use std::time::Duration;

use spmd_core::Error;

pub(crate) const MAX_RANKS: usize = 1 << 16;

pub(crate) type Nonce = [u8; 16];
pub(crate) type Proof = [u8; 32];

#[derive(Clone, Debug)]
pub(crate) enum Message {
    Hello(Hello),
    Request(Claim, Proof),
    /// With the reason, if it is a refusal.
    Verdict(Option<String>, Proof),
    /// From rank 0, while ranks are missing.
    Attendance(Attendance),
    /// From rank 0, when all are there.
    Welcome(Welcome),
    /// To rank 0: where this rank takes links of the mesh, and whether it can share memory.
    Port(u16, Option<Offer>),
    /// From rank 0, before the directory: all the ranks of the receiver's host that can share
    /// memory, in rank order and with the receiver among them.
    Neighbours(Vec<Neighbour>),
    /// Between two neighbours: the sender's memory, whose descriptor travels with this message.
    Memory,
    /// From rank 0: where ranks 1 and up do, as far as the receiver is to dial them.
    Directory(Vec<Place>),
    /// To rank 0: this rank has dialled, and could not reach these. Rank 0 is among them if it is
    /// a neighbour with which no memory could be shared.
    Linked(Vec<usize>),
    /// From rank 0: the mesh stands, and it will carry the frames to and from these.
    Go(Vec<usize>),
    /// Either way: the world cannot start.
    Abort(Error),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hello {
    pub(crate) version: u32,
    pub(crate) big_endian: bool,
    pub(crate) has_secret: bool,
    pub(crate) nonce: Nonce,
}

/// Who a dialler says that it is, and whom it wants.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) job: [u8; 32],
    pub(crate) rank: Option<usize>,
    pub(crate) size: Option<usize>,
    pub(crate) dest: usize,
    pub(crate) generation: Generation,
}

/// How far a process has come among its job's worlds, which are numbered from 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Generation {
    /// The last world that has begun to form with this process.
    pub(crate) welcomed: u32,
    /// The last that it has seen formed.
    pub(crate) joined: u32,
}

impl Generation {
    /// Whether this process has been in a world, and a later one has formed without it. Rank 0 can
    /// die when only some have seen a world formed, but in a mesh all have been welcomed by then.
    pub(crate) fn is_behind(self, other: Self) -> bool {
        self.joined > 0 && self.welcomed < other.joined
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Attendance {
    /// How many have been admitted, those that went away again too. Growth is progress.
    pub(crate) arrivals: usize,
    pub(crate) culprit: usize,
    /// Who is missing, in words.
    pub(crate) missing: String,
    /// Whether some that are there have been in an earlier world.
    pub(crate) has_survivors: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Welcome {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) liveness: Option<Duration>,
    /// Whether to build a mesh, and whether a pair that cannot connect is an error.
    pub(crate) mesh: bool,
    pub(crate) strict: bool,
    /// The rank shares rank 0's host, and others will dial it at whatever address they know that by.
    pub(crate) listen_everywhere: bool,
    /// The world has no secret, so its other links prove only the token.
    pub(crate) open: bool,
    pub(crate) token: Nonce,
    /// The number of this world among those of its job.
    pub(crate) generation: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    /// `None` for the host of rank 0.
    pub(crate) ip: Option<IpAddr>,
    pub(crate) port: u16,
}

/// A rank's offer to share memory with the others of its host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) host: u64,
    /// The name of the Unix socket on which the rank listens.
    pub(crate) name: Nonce,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Neighbour {
    pub(crate) rank: usize,
    pub(crate) offer: Offer,
}
