//! The links between ranks that talk through rank 0: both their ends, and rank 0's part in them.

mod credit;
mod routes;

use credit::{Overrun, Relay, Windows};
pub(crate) use routes::Routes;

use super::record::{Ending, Envelope, Kind};
use super::socket::SocketLinks;

pub(super) struct RoutedLinks {
    routes: Routes,
    /// This rank's own frames on their way to rank 0.
    windows: Windows,
    /// On rank 0, the frames that it passes on.
    relay: Relay,
}

/// A rank's own routed links.
impl RoutedLinks {
    pub(super) fn new(routes: Routes) -> Self {
        Self { windows: Windows::new(routes.size()), relay: Relay::new(routes.size()), routes }
    }

    pub(super) fn routes(&self) -> &Routes {
        &self.routes
    }

    /// Whether this rank's frames for `peer` go through rank 0.
    pub(super) fn leads_to(&self, peer: usize) -> bool {
        self.routes.is_routed(self.routes.rank(), peer)
    }

    /// Sends as much of a frame as the window allows, and holds the rest.
    pub(super) fn send(&mut self, dest: usize, frame: [&[u8]; 2], sockets: &mut SocketLinks) {
        if sockets.get(0).is_some() {
            sockets.send(0, dest, self.windows.admit(dest, frame));
        }
    }

    /// Whether `dest` is routed, and frames for it wait for credit or for the socket to rank 0.
    pub(super) fn has_backlog(&self, dest: usize, sockets: &SocketLinks) -> bool {
        self.leads_to(dest) && (self.windows.holds(dest) || sockets.queued(0) > 0)
    }

    /// The lowest destination whose frames wait for credit.
    pub(super) fn first_held(&self) -> Option<usize> {
        self.windows.first_held()
    }

    /// Takes credit from rank 0, and sends what it pays for.
    pub(super) fn take_credit(
        &mut self,
        dest: usize,
        credit: usize,
        sockets: &mut SocketLinks,
    ) -> Result<(), Overrun> {
        sockets.end_burst();
        let source = self.routes.rank();
        self.windows.refund(dest, credit, |piece| {
            let envelope = Envelope { kind: Kind::Frames, len: piece.len(), source, dest };
            sockets.put(0, [&envelope.encode(), piece, &[]]);
        })
    }

    /// Discards what waits for credit, for a destination that can no longer be reached.
    pub(super) fn discard(&mut self, dest: usize) {
        self.windows.discard(dest);
    }

    /// This rank's socket to `peer` has ended, and with it the routed links that used it.
    pub(super) fn note_end(&mut self, peer: usize, ending: Ending, sockets: &mut SocketLinks) {
        if self.routes.rank() == 0 {
            for dest in self.routes.partners(peer) {
                sockets.tell(Envelope::bare(Kind::Ended(ending), peer, dest));
            }
        } else if peer == 0 {
            for dest in self.routes.partners(self.routes.rank()) {
                self.windows.discard(dest);
            }
        }
    }
}

/// Rank 0's part.
impl RoutedLinks {
    /// Whether two ranks that talk through this one are both still there.
    pub(super) fn is_relaying(&self, sockets: &SocketLinks) -> bool {
        let is_there = |peer| sockets.get(peer).is_some();
        self.routes.rank() == 0
            && sockets.peers().any(|peer| self.routes.partners(peer).any(is_there))
    }

    pub(super) fn pass_on(
        &mut self,
        envelope: Envelope,
        bytes: &[u8],
        sockets: &mut SocketLinks,
    ) -> Result<(), Overrun> {
        self.relay.charge(envelope.source, envelope.dest, bytes.len())?;
        sockets.put(envelope.dest, [&envelope.encode(), bytes, &[]]);
        Ok(())
    }

    /// Frames are arriving at `dest`. A rank that waits for credit as it closes must hear of that.
    pub(super) fn pass_on_receipt(&self, dest: usize, sockets: &mut SocketLinks) {
        for source in self.relay.held_up_by(dest) {
            if let Some(link) = sockets.get_mut(source) {
                link.owe_receipt();
            }
        }
    }

    /// Gives credit back for the destinations whose queues are short.
    pub(super) fn give_credit(&mut self, sockets: &mut SocketLinks) {
        while let Some(credit) = self.relay.next_credit(|dest| sockets.queued(dest)) {
            // The record travels against the frames that it pays for.
            let (dest, source, len) = credit;
            sockets.tell(Envelope { kind: Kind::Credit, len, source, dest });
        }
    }
}
