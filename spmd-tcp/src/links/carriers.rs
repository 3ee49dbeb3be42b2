//! What carries a rank's bytes, which sending and receiving both need.

use super::liveness::{Finding, Tick};
use super::local::Local;
use super::queue::Spares;
use super::record::{Envelope, Kind};
use super::routes::Routes;
use super::sockets::Sockets;

/// Its parts own their rules. They are together so that they can be borrowed side by side.
pub(super) struct Carriers {
    pub(super) routes: Routes,
    pub(super) sockets: Sockets,
    pub(super) local: Option<Local>,
    pub(super) spares: Spares,
}

impl Carriers {
    /// The rings and the slot of a peer that shares memory with this rank, and the sockets.
    #[inline]
    pub(super) fn ring(&mut self, peer: usize) -> Option<(&mut Local, usize, &mut Sockets)> {
        let local = self.local.as_mut()?;
        let slot = local.slot(peer)?;
        Some((local, slot, &mut self.sockets))
    }

    /// Sends the heartbeats that are due. Returns the peers that have been silent for too long.
    pub(super) fn beat(&mut self, tick: &Tick) -> Vec<usize> {
        let mut silent = Vec::new();
        for peer in 0..self.routes.size() {
            let kind = match self.sockets.get_mut(peer).map(|link| link.tick(tick)) {
                Some(Finding::HeartbeatDue) => Kind::Heartbeat,
                Some(Finding::ReceiptDue) => Kind::Receipt,
                Some(Finding::Silent) => {
                    silent.push(peer);
                    continue;
                }
                Some(Finding::Fine) | None => continue,
            };
            if self.sockets.queued(peer) == 0 {
                self.sockets.tell(Envelope::bare(kind, self.routes.rank(), peer), &mut self.spares);
            }
        }
        silent
    }

    /// Drops the link to `peer`, and says where that peer was.
    pub(super) fn disconnect(&mut self, peer: usize, may_still_read: bool) -> Option<String> {
        if let Some((local, slot, _)) = self.ring(peer) {
            local.detach(slot, may_still_read);
        }
        let stream = self.sockets.remove(peer)?;
        let place = stream.to_string();
        stream.abandon();
        Some(place)
    }

    /// Whether two ranks that talk through this one are both still there.
    pub(super) fn is_relaying(&self) -> bool {
        let Self { routes, sockets, .. } = self;
        let has_partner = |peer| routes.partners(peer).any(|other| sockets.get(other).is_some());
        routes.rank() == 0 && sockets.peers().any(has_partner)
    }
}
