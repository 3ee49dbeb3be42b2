//! One rank's protocol state, and the calls that drive it.
//!
//! The engine has no thread: it runs inside the program's calls. It works on bytes and on
//! `dyn Transport`, so it is compiled once, whatever the program's types.

mod agreement;
mod arrival;
mod call;
mod credit;
mod diagnosis;
mod emit;
mod exchange;
mod failure;
mod leave;
mod mailbox;
mod patience;
mod peer;
mod receive;
mod send;
mod verdict;

use std::time::Duration;

pub(crate) use call::{Call, Request};
pub(crate) use mailbox::{Found, Pattern};
pub(crate) use receive::{Combine, Grow, Incoming, Side, Sink};
pub(crate) use send::Outgoing;

use crate::transport::Pool;
use crate::wire::{Header, Kind, Limits};
use crate::{Options, Transport};

pub(crate) struct Engine {
    rank: usize,
    size: usize,
    limits: Limits,
    timeout: Option<Duration>,
    peers: peer::Peers,
    mailbox: mailbox::Mailbox,
    health: failure::Health,
    history: agreement::History,
    diagnosis: diagnosis::Diagnosis,
    patience: patience::Patience,
    pool: Pool,
}

/// What a rank knows of its peers' limits when it starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerLimits {
    Unknown,
    /// Every rank has the same options and knows it, which saves `size²` greetings.
    AsOurs,
}

impl Engine {
    pub(crate) fn start(link: &mut dyn Transport, options: &Options, known: PeerLimits) -> Self {
        let (rank, size, limits) = (link.rank(), link.size(), options.limits());
        let mut engine = Self {
            rank,
            size,
            limits,
            timeout: options.get_timeout(),
            peers: peer::Peers::new(rank, size, limits, known),
            mailbox: Default::default(),
            health: Default::default(),
            history: Default::default(),
            diagnosis: Default::default(),
            patience: Default::default(),
            pool: Default::default(),
        };
        if known == PeerLimits::Unknown {
            let mut hello = Header::new(Kind::Hello);
            hello.total = crate::wire::VERSION.into();
            engine.emit_to_all(link, hello, bytemuck::bytes_of(&limits));
        }
        engine
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }
}
