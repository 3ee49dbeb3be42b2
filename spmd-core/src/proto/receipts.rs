//! Collectives from which a rank returns without knowing that its peers have made them, as a
//! broadcast's root does.
//!
//! A peer that skips one notices when it closes, if the frame has reached it. If it has not, the
//! credit in its goodbye falls short, and the sender notices. Both can close at once and miss each
//! other, so a barrier first makes sure that such frames have arrived.

use super::call::Call;
use super::outbox::Outbox;
use super::peers::PerPeer;
use super::send::Sender;
use crate::group::Group;
use crate::wire::Kind;

pub(super) struct Receipts {
    /// For each peer, the latest such call and the sender's window mark after it.
    latest: PerPeer<Option<(Call, u64)>>,
    /// The peers that have an entry in `latest`.
    peers: Vec<usize>,
    /// The peers from which a `Pong` is due, once for each `Ping`.
    pinged: Vec<usize>,
}

impl Receipts {
    pub(super) fn new(size: usize) -> Self {
        Self { latest: PerPeer::new(size), peers: Vec::new(), pinged: Vec::new() }
    }

    #[inline]
    pub(super) fn sent(&mut self, dest: usize, call: &Call, mark: u64) {
        if self.latest.at(dest).replace((*call, mark)).is_none() {
            self.peers.push(dest);
        }
    }

    /// The call whose frames a peer has not taken, as far as its credit shows.
    pub(super) fn untaken(&self, peer: usize, sender: &Sender) -> Option<&Call> {
        let (call, mark) = self.latest.get(peer)?.as_ref()?;
        (!sender.has_taken(peer, *mark)).then_some(call)
    }

    /// Pings the members of a barrier's group that are not known to have taken this rank's frames.
    /// One that skipped the call, or made another in its place, could pass the barrier before it
    /// saw them, and so could every other rank.
    #[inline]
    pub(super) fn ping(&mut self, group: &Group, sender: &Sender, outbox: &mut Outbox) {
        for index in (0..self.peers.len()).rev() {
            let peer = self.peers[index];
            if self.untaken(peer, sender).is_some() {
                if group.rank_of(peer).is_none() {
                    continue;
                }
                self.pinged.push(peer);
                outbox.signal(peer, Kind::Ping);
            }
            *self.latest.at(self.peers.swap_remove(index)) = None;
        }
    }

    /// A member of the group from which a `Pong` is due.
    #[inline]
    pub(super) fn missing(&self, group: &Group) -> Option<usize> {
        self.pinged.iter().copied().find(|&peer| group.rank_of(peer).is_some())
    }

    /// A `Pong` has come, which answers one `Ping`.
    pub(super) fn confirmed(&mut self, peer: usize) {
        if let Some(place) = self.pinged.iter().position(|&other| other == peer) {
            self.pinged.remove(place);
        }
    }

    pub(super) fn peer_left(&mut self, peer: usize) {
        self.pinged.retain(|&other| other != peer);
    }
}
