//! The source lines of collectives, and the descriptions of element types. Each goes to a peer once,
//! and later frames name it by a number, so that the peer can show both sides of a mismatch without
//! asking.

use rustc_hash::FxHashMap;

use super::call::Call;
use super::outbox::Outbox;
use super::peers::PerPeer;
use crate::wire::{Element, Header, Kind, Record, Site};

pub(super) struct Sites(PerPeer<Tables>);

/// A site's number is its place in a table, counted from 1. Sites past the 255th have the number 0.
#[derive(Default)]
struct Tables {
    sent: FxHashMap<Key, u8>,
    latest: Option<(Key, u8)>,
    received: Vec<Site>,
}

/// A line, and a type. Generic code can pass several types at one line.
type Key = (u32, Element);

impl Sites {
    pub(super) fn new(size: usize) -> Self {
        Self(PerPeer::new(size))
    }

    /// The number of a call's site. The outbox must be emptied before a frame carries it.
    #[inline]
    pub(super) fn number(&mut self, dest: usize, call: &Call, outbox: &mut Outbox) -> u8 {
        let (tables, key) = (self.0.at(dest), (call.signature.line, call.signature.element));
        match tables.latest {
            Some((latest, number)) if latest == key => number,
            _ => tables.look_up(key, dest, call, outbox),
        }
    }

    /// `None` if the peer has sent too many, or nonsense.
    pub(super) fn learn(&mut self, from: usize, bytes: &[u8]) -> Option<()> {
        let (received, site) = (&mut self.0.at(from).received, Site::decode(bytes)?);
        (received.len() < u8::MAX.into()).then(|| received.push(site))
    }

    /// The call that sent a frame.
    pub(super) fn record(&self, from: usize, header: &Header) -> Record {
        let index = usize::from(header.site).wrapping_sub(1);
        let site = self.0.get(from).and_then(|tables| tables.received.get(index)).cloned();
        let unknown = || Site { line: "an unknown line".into(), element: "another type".into() };
        Record { signature: header.signature, site: site.unwrap_or_else(unknown) }
    }
}

impl Tables {
    #[inline(never)]
    fn look_up(&mut self, key: Key, dest: usize, call: &Call, outbox: &mut Outbox) -> u8 {
        let number = match (self.sent.get(&key), u8::try_from(self.sent.len() + 1)) {
            (Some(&number), _) => number,
            (None, Ok(number)) => {
                self.sent.insert(key, number);
                outbox.push(dest, Header::new(Kind::Site), call.record().site.encode());
                number
            }
            (None, Err(_)) => 0,
        };
        self.latest = Some((key, number));
        number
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
        assert_eq!(theirs.record(0, &header).site.line, "an unknown line");
        theirs.learn(0, &outbox.pop().unwrap().payload).unwrap();
        assert_eq!(theirs.record(0, &header).site.line, call.record().site.line);
        assert_eq!([1, 2].map(|dest| ours.number(dest, &call, &mut outbox)), [1, 1]);
        assert_eq!(outbox.kinds(), [(2, Kind::Site)]);
    }

    #[test]
    fn a_peer_cannot_fill_memory_with_sites() {
        let (mut sites, site) = (Sites::new(2), Call::tagged(0).record().site.encode());
        let mut long = crate::wire::codec::Writer::default();
        long.text(&"x".repeat(1000), 1000).text("", 0);
        assert!(sites.learn(1, &long.into_bytes()).is_none());
        assert_eq!((0..1000).filter_map(|_| sites.learn(1, &site)).count(), 255);
    }
}
