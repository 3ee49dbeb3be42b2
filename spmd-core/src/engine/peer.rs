//! What a rank knows of each other rank.

use std::panic::Location;

use super::PeerLimits;
use super::credit::{Inbound, Outbound};
use super::mailbox::Key;
use crate::wire::{Element, Limits, Record, Signature, Tally};

pub(super) struct Peers {
    standing: Vec<Standing>,
    /// Made on first use, so that a peer which this rank never deals with costs 9 bytes.
    details: Vec<Option<Box<Peer>>>,
    /// Peers' limits are ours until they say otherwise.
    usual: Limits,
    /// Those that are owed a `Grant` or a `Credit`, which cannot be sent from inside a poll.
    due: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    /// Its `Hello` has not come yet.
    Starting,
    Present,
    Left,
}

pub(super) struct Peer {
    pub(super) outbound: Outbound,
    pub(super) inbound: Inbound,
    pub(super) tally: Tally,
    /// The message whose segments are coming in. A peer sends one at a time.
    pub(super) arriving: Option<Arriving>,
    /// A peer waits until its offer is settled, so it has at most one.
    pub(super) offer: Option<Offer>,
    /// How much of the message being streamed to us we have allowed, and whether the peer knows.
    pub(super) allowance: Allowance,
    pub(super) sites_sent: Vec<&'static Location<'static>>,
    pub(super) sites: Vec<String>,
    /// The collectives of its goodbye that this rank has still to make.
    pub(super) last_calls: Vec<Record>,
    is_due: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Arriving {
    pub(super) signature: Signature,
    pub(super) total: u64,
    pub(super) missing: u64,
    pub(super) granted: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) key: Key,
    pub(super) element: Element,
    pub(super) total: u64,
    /// Whether a receive has taken it up. If not, it is the last of its queue in the mailbox.
    pub(super) granted: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub(super) offer: u64,
    pub(super) bytes: u64,
    pub(super) unsent: bool,
}

impl Peers {
    pub(super) fn new(rank: usize, size: usize, usual: Limits, known: PeerLimits) -> Self {
        let first =
            if known == PeerLimits::AsOurs { Standing::Present } else { Standing::Starting };
        let mut standing = vec![first; size];
        standing[rank] = Standing::Present;
        Self { standing, details: (0..size).map(|_| None).collect(), usual, due: Vec::new() }
    }

    #[inline]
    pub(super) fn standing(&self, rank: usize) -> Standing {
        self.standing[rank]
    }

    #[inline]
    pub(super) fn has_left(&self, rank: usize) -> bool {
        self.standing[rank] == Standing::Left
    }

    pub(super) fn greeted(&mut self, rank: usize, limits: Limits) {
        self.standing[rank] = Standing::Present;
        if limits != self.usual {
            self.at(rank).outbound.set_limits(limits);
        }
    }

    pub(super) fn left(&mut self, rank: usize) {
        self.standing[rank] = Standing::Left;
    }

    #[inline(always)]
    pub(super) fn at(&mut self, rank: usize) -> &mut Peer {
        self.details[rank].get_or_insert_with(|| Peer::new(rank, self.usual))
    }

    pub(super) fn get(&self, rank: usize) -> Option<&Peer> {
        self.details[rank].as_deref()
    }

    /// Those that this rank has dealt with, in rank order.
    pub(super) fn known(&self) -> impl Iterator<Item = (usize, &Peer)> {
        self.details.iter().enumerate().filter_map(|(rank, peer)| Some((rank, peer.as_deref()?)))
    }

    pub(super) fn owe_reply(&mut self, rank: usize) {
        if !std::mem::replace(&mut self.at(rank).is_due, true) {
            self.due.push(rank);
        }
    }

    #[inline]
    pub(super) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn next_due(&mut self) -> Option<usize> {
        let rank = self.due.pop()?;
        self.at(rank).is_due = false;
        Some(rank)
    }
}

impl Peer {
    #[cold]
    fn new(rank: usize, limits: Limits) -> Box<Self> {
        Box::new(Self {
            outbound: Outbound::new(limits),
            inbound: Inbound::default(),
            tally: Tally { peer: rank as u64, sent: 0, taken: 0 },
            arriving: None,
            offer: None,
            allowance: Allowance::default(),
            sites_sent: Vec::new(),
            sites: Vec::new(),
            last_calls: Vec::new(),
            is_due: false,
        })
    }
}
