//! Which ranks have started and which have left, and where they are.

use crate::error::{Error, Result};
use crate::group::Group;
use crate::placement::Place;
use crate::wire::{Header, Kind};

pub(crate) struct Peers {
    states: Vec<PeerState>,
    own_place: Place,
    /// By rank. It is empty where all have the same, or this rank knows nothing of its own.
    places: Vec<Place>,
    departures: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PeerState {
    /// Its `Hello` has not come yet.
    Starting,
    Present,
    Left,
}

/// What a rank knows of its peers when it starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// Nothing, so it greets them.
    Apart,
    /// They have its options and its place, and know so. That saves `size²` greetings.
    Together,
}

/// Something for each rank, made on first use. A peer that is never dealt with costs a pointer.
pub(super) struct PerPeer<T>(Vec<Option<Box<T>>>);

impl Peers {
    pub(super) fn new(rank: usize, size: usize, own_place: Place, start: Start) -> Self {
        let apart = start == Start::Apart;
        let mut states = vec![if apart { PeerState::Starting } else { PeerState::Present }; size];
        states[rank] = PeerState::Present;
        let learns = apart && (own_place.host.is_some() || own_place.window.is_some());
        let places = vec![own_place; if learns { size } else { 0 }];
        Self { states, own_place, places, departures: 0 }
    }

    #[inline]
    pub(crate) fn is_present(&self, rank: usize) -> bool {
        self.states.get(rank) == Some(&PeerState::Present)
    }

    #[inline]
    pub(crate) fn is_starting(&self, rank: usize) -> bool {
        self.states[rank] == PeerState::Starting
    }

    #[inline]
    pub(crate) fn has_left(&self, rank: usize) -> bool {
        self.states[rank] == PeerState::Left
    }

    /// How many ranks have left.
    #[inline]
    pub(crate) fn departures(&self) -> usize {
        self.departures
    }

    /// `Some` if no message can come any more from `source`, or with none, from any other rank of
    /// the group. It then holds one of the ranks that have left, if the group has any other.
    #[inline]
    pub(crate) fn all_gone(&self, source: Option<usize>, group: &Group) -> Option<Option<usize>> {
        if let Some(source) = source {
            return self.has_left(source).then_some(Some(source));
        }
        let mut others = group.world_ranks().filter(|&peer| peer != group.member(group.rank()));
        let all =
            self.departures + 1 >= group.size() && others.clone().all(|peer| self.has_left(peer));
        all.then(|| others.next())
    }

    pub(crate) fn learns_places(&self) -> bool {
        !self.places.is_empty()
    }

    pub(super) fn place(&self, rank: usize) -> Place {
        *self.places.get(rank).unwrap_or(&self.own_place)
    }

    pub(super) fn greeted(&mut self, rank: usize, place: Place) {
        self.states[rank] = PeerState::Present;
        if let Some(known) = self.places.get_mut(rank) {
            *known = place;
        }
    }

    pub(super) fn left(&mut self, rank: usize) {
        self.states[rank] = PeerState::Left;
        self.departures += 1;
    }

    /// Checks that a frame of this kind can come from that rank now.
    pub(super) fn expect(&self, from: usize, header: &Header) -> Result<()> {
        let what = match (self.states[from], header.kind()) {
            (_, None) => "a frame of no known kind",
            (PeerState::Starting, Some(Kind::Hello)) | (_, Some(Kind::Failure)) => return Ok(()),
            (PeerState::Starting, _) => "a frame before its greeting",
            (PeerState::Present, Some(Kind::Hello)) => "a second greeting",
            (PeerState::Present, _) => return Ok(()),
            (PeerState::Left, _) => "a frame after its goodbye",
        };
        Err(Error::protocol(from, what))
    }
}

impl<T: Default> PerPeer<T> {
    pub(super) fn new(size: usize) -> Self {
        Self((0..size).map(|_| None).collect())
    }

    #[inline(always)]
    pub(super) fn at(&mut self, rank: usize) -> &mut T {
        #[cold]
        fn make<T: Default>() -> Box<T> {
            Box::default()
        }
        self.0[rank].get_or_insert_with(make)
    }

    #[inline]
    pub(super) fn get(&self, rank: usize) -> Option<&T> {
        self.0[rank].as_deref()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, rank: usize) -> Option<&mut T> {
        self.0[rank].as_deref_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_greets_once_and_sends_only_a_failure_after_its_goodbye() {
        let place = Place { host: None, cores: None, window: None };
        let mut peers = Peers::new(0, 2, place, Start::Apart);
        let accepted = |peers: &Peers| {
            let kinds = [Kind::Hello, Kind::Data, Kind::Failure];
            kinds.map(|kind| peers.expect(1, &Header::new(kind)).is_ok())
        };
        assert_eq!(accepted(&peers), [true, false, true]);
        peers.greeted(1, place);
        assert_eq!(accepted(&peers), [false, true, true]);
        peers.left(1);
        assert_eq!(accepted(&peers), [false, false, true]);
    }
}
