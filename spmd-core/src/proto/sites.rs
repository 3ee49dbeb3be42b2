//! The source lines of collectives. Each goes to a peer once, and later frames name it by a number,
//! so that the peer can show both sides of a mismatch without asking.

use std::panic::Location;

use super::call::Call;
use super::outbox::Outbox;
use super::peers::PerPeer;
use crate::wire::codec::{escape, truncate};
use crate::wire::{Header, Kind, MAX_SITE, Record};

pub(super) struct Sites(PerPeer<Tables>);

/// A site's number is its place in a table, counted from 1. Sites past the 255th have the number 0.
#[derive(Default)]
struct Tables {
    /// Generic code can pass several types at one line, which the fingerprint tells apart.
    sent: Vec<(&'static Location<'static>, [u16; 2])>,
    received: Vec<String>,
}

impl Sites {
    pub(super) fn new(size: usize) -> Self {
        Self(PerPeer::new(size))
    }

    /// The number of a call's site. The outbox must be emptied before a frame carries it.
    #[inline]
    pub(super) fn number(&mut self, dest: usize, call: &Call, outbox: &mut Outbox) -> u8 {
        let (sent, fingerprint) = (&mut self.0.at(dest).sent, call.signature.fingerprint);
        let is_ours = |known: &(&Location<'_>, _)| {
            std::ptr::eq(known.0, call.location) && known.1 == fingerprint
        };
        if let Some(index) = sent.iter().rposition(is_ours) {
            return index as u8 + 1;
        }
        let Ok(number) = u8::try_from(sent.len() + 1) else { return 0 };
        sent.push((call.location, fingerprint));
        let text = truncate(&call.record().site, MAX_SITE).into();
        outbox.push(dest, Header::new(Kind::Site), text);
        number
    }

    /// `None` if the peer has sent too many, or one that is too long.
    pub(super) fn learn(&mut self, from: usize, text: &[u8]) -> Option<()> {
        let received = &mut self.0.at(from).received;
        (text.len() <= MAX_SITE && received.len() < u8::MAX.into()).then(|| {
            received.push(truncate(&escape(&String::from_utf8_lossy(text)), MAX_SITE).into());
        })
    }

    /// The call that sent a frame.
    pub(super) fn record(&self, from: usize, header: &Header) -> Record {
        let index = usize::from(header.site).wrapping_sub(1);
        let site = self.0.get(from).and_then(|tables| tables.received.get(index));
        let site = site.map_or("an unknown line", String::as_str).into();
        Record { signature: header.signature, site }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_goes_to_each_peer_once_and_is_then_known_by_its_number() {
        let (mut ours, mut theirs, mut outbox) = (Sites::new(3), Sites::new(3), Outbox::default());
        let (call, mut header) = (Call::tagged(0), Header::new(Kind::Data));
        header.site = ours.number(1, &call, &mut outbox);
        assert_eq!(theirs.record(0, &header).site, "an unknown line");
        theirs.learn(0, &outbox.pop().unwrap().payload).unwrap();
        assert_eq!(theirs.record(0, &header).site, call.record().site);
        assert_eq!([1, 2].map(|dest| ours.number(dest, &call, &mut outbox)), [1, 1]);
        assert_eq!(outbox.kinds(), [(2, Kind::Site)]);
    }

    #[test]
    fn a_peer_cannot_fill_memory_with_sites() {
        let mut sites = Sites::new(2);
        assert!(sites.learn(1, &[b'x'; MAX_SITE + 1]).is_none());
        assert_eq!((0..1000).filter_map(|_| sites.learn(1, b"x")).count(), 255);
    }
}
