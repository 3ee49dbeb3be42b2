//! What is behind an inbox: the engine, or a test's log.

use std::fmt::Display;

use super::lending::Pool;
use super::payload::Payload;
use crate::wire::Header;

/// Every frame is first admitted. Then it is either delivered whole, or claimed by a posted receive,
/// fed to that in pieces, and finished.
pub(crate) trait Receiver {
    /// Checks a header before any memory is set aside. After `false`, the sender is ignored.
    fn admit(&mut self, from: usize, header: &Header) -> bool;
    fn deliver(&mut self, from: usize, header: &Header, payload: Payload);
    fn ended(&mut self, from: usize, why: &dyn Display);

    /// Every step for a frame from a channel, in one dynamic call.
    fn packet(&mut self, from: usize, header: &Header, payload: Payload) {
        if self.admit(from, header) {
            self.deliver(from, header, payload);
        }
    }

    /// The same for a frame that lies whole in a slice. Returns whether it was admitted.
    fn slice(&mut self, from: usize, header: &Header, bytes: &[u8], pool: &mut Pool) -> bool {
        let admitted = self.admit(from, header);
        if admitted && self.claim(from, header) {
            self.feed(from, header, bytes);
            self.finish(from);
        } else if admitted {
            self.deliver(from, header, Payload::copy(bytes, pool));
        }
        admitted
    }

    /// Whether a posted receive takes this frame's payload.
    fn claim(&mut self, _from: usize, _header: &Header) -> bool {
        false
    }
    /// The rest of the buffer of the receive that claimed a frame, if bytes go there unchanged.
    fn space(&mut self, _from: usize, _header: &Header) -> Option<&mut [u8]> {
        None
    }
    /// That many bytes were written to the start of the space.
    fn filled(&mut self, _from: usize, _header: &Header, _len: usize) {}
    fn feed(&mut self, _from: usize, _header: &Header, _bytes: &[u8]) {}
    fn finish(&mut self, _from: usize) {}
    /// More bytes have come of a frame that nobody claimed, and that began in an earlier piece.
    fn trickle(&mut self, _from: usize, _header: &Header) {}
    fn awaits(&self, _from: usize) -> bool {
        true
    }
}
