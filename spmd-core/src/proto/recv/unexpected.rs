//! The unexpected queue: frames that arrived before their receive. Credit bounds how many there are.
//!
//! No operation looks at all that is held. Frames are in one list for each [`Key`], and a search
//! with a wildcard goes through the [`Index`].

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::index::{Index, Key, Pattern};
use crate::transport::Payload;
use crate::wire::{Header, Signature};

/// An emptied queue gives its memory back if it had room for more frames than this.
const KEPT_SLOTS: usize = 1 << 13;
/// The most lists that are searched for a hint in an error's text.
const SEARCHED: usize = 256;

#[derive(Default)]
pub(crate) struct Unexpected {
    /// No list is empty. One starts with the first segment of a message, or with an offer.
    lists: FxHashMap<Key, List>,
    /// The frames of all lists, and the places that are free.
    slots: Vec<Option<Slot>>,
    free: Vec<usize>,
    /// How many frames are held of each collective, by group and sequence number.
    collectives: FxHashMap<(u64, u64), usize>,
    /// Ticks whenever a frame comes or goes.
    clock: u64,
    arrivals: u64,
    index: Index,
}

struct List {
    first: usize,
    last: usize,
    /// When it was made or last received from. Sources take turns in this order.
    served: u64,
}

struct Slot {
    header: Header,
    payload: Payload,
    arrived: u64,
    next: Option<usize>,
}

impl Unexpected {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    /// A number that changes whenever a frame of a point-to-point message comes.
    pub(crate) fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub(super) fn push(&mut self, source: usize, header: &Header, payload: Payload) {
        let key = Key::new(source, &header.signature);
        let slot = self.store(header, payload);
        match self.lists.entry(key) {
            Entry::Occupied(mut list) => {
                let last = std::mem::replace(&mut list.get_mut().last, slot);
                if let Some(last) = &mut self.slots[last] {
                    last.next = Some(slot);
                }
            }
            Entry::Vacant(place) => {
                place.insert(List { first: slot, last: slot, served: self.clock });
                self.index.served(key, self.clock);
            }
        }
        self.index.arrived(key, self.clock);
        self.index.drop_if_stale(self.slots.len() - self.free.len());
    }

    /// Puts a frame back at the front of its list.
    #[cfg(any(test, feature = "serde"))]
    pub(super) fn restore(&mut self, source: usize, header: &Header, payload: Payload) {
        let (key, slot) = (Key::new(source, &header.signature), self.store(header, payload));
        let next = self.lists.get(&key).map(|list| list.first);
        if let Some(slot) = &mut self.slots[slot] {
            (slot.next, slot.arrived) = (next, 0);
        }
        let list = self.lists.entry(key).or_insert(List { first: slot, last: slot, served: 0 });
        list.first = slot;
        self.index = Index::default();
    }

    /// Puts the first segment of a message in the place of its offer, which is last in its list.
    pub(super) fn replace_last(&mut self, source: usize, header: &Header, payload: Payload) {
        let last = self.lists[&Key::new(source, &header.signature)].last;
        let slot = self.slots[last].as_mut().expect("a list's slots are full");
        (slot.header, slot.payload) = (*header, payload);
    }

    #[inline]
    pub(super) fn first(&self, key: Key) -> Option<&Header> {
        Some(&self.slots[self.lists.get(&key)?.first].as_ref()?.header)
    }

    pub(super) fn pop(&mut self, key: Key) -> Option<Payload> {
        let Entry::Occupied(mut list) = self.lists.entry(key) else { return None };
        let first = list.get().first;
        let Slot { header, payload, next, .. } = self.slots[first].take()?;
        self.free.push(first);
        self.clock += 1;
        if let Some(next) = next {
            (list.get_mut().first, list.get_mut().served) = (next, self.clock);
            self.index.served(key, self.clock);
        } else {
            list.remove();
        }
        if let (None, Entry::Occupied(mut count)) = (key.tag, self.count_of(&header.signature)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if self.lists.is_empty() && self.slots.len() > KEPT_SLOTS {
            *self = Self::default();
        }
        Some(payload)
    }

    /// The message that a pattern is to take. With a tag, sources take turns. Without one, the
    /// oldest message goes first.
    pub(super) fn find(&mut self, pattern: Pattern) -> Option<Key> {
        if let Some(key) = pattern.exact() {
            return self.lists.contains_key(&key).then_some(key);
        }
        if self.lists.is_empty() {
            return None;
        }
        let Self { lists, slots, index, .. } = self;
        if !index.is_built() {
            lists.shrink_to(4 * lists.len().max(16));
            let frames = |list: &List| {
                std::iter::successors(slots[list.first].as_ref(), |slot| slots[slot.next?].as_ref())
            };
            let arrivals =
                lists.iter().flat_map(|(&key, list)| frames(list).map(move |s| (s.arrived, key)));
            index.build(arrivals, lists.iter().map(|(&key, list)| (list.served, key)));
        }
        index.first(pattern, |key, time| {
            lists.get(&key).is_some_and(|list| match pattern.tag {
                Some(_) => list.served == time,
                None => slots[list.first].as_ref().is_some_and(|first| first.arrived <= time),
            })
        })
    }

    /// Whether a frame is held of the collective in this one's place.
    #[inline]
    pub(crate) fn holds(&self, collective: &Signature) -> bool {
        !self.collectives.is_empty()
            && self.collectives.contains_key(&(collective.group, collective.sequence))
    }

    /// The oldest frame of collectives from each source in each group.
    pub(crate) fn collectives(&self) -> impl Iterator<Item = (usize, &Header)> {
        let lists = if self.collectives.is_empty() { 0 } else { self.lists.len() };
        self.firsts().take(lists).filter(|(_, header)| header.signature.is_collective())
    }

    /// How many point-to-point messages are held, and one of them with its source.
    pub(crate) fn messages(&self) -> Option<(u64, (usize, &Header))> {
        let one = self.firsts().find(|(_, header)| !header.signature.is_collective())?;
        let frames = self.slots.iter().flatten().map(|slot| &slot.header);
        // Each frame counts as its share of its message.
        let shares = frames.filter(|header| !header.signature.is_collective()).map(|header| {
            match header.len {
                _ if header.is_offer() => 1.0,
                0 => 1.0,
                len => f64::from(len) / header.total as f64,
            }
        });
        Some(((shares.sum::<f64>().round() as u64).max(1), one))
    }

    /// A message from `source` that a receive may have been meant to take: one with its tag in
    /// another group if there is one, or else one with another tag.
    pub(crate) fn near_miss(&self, source: usize, wanted: &Signature) -> Option<&Signature> {
        let held = self.firsts().take(SEARCHED).filter(|&(from, _)| from == source);
        let others = held.map(|(_, header)| &header.signature).filter(|theirs| {
            !theirs.is_collective() && (theirs.group, theirs.tag) != (wanted.group, wanted.tag)
        });
        others.min_by_key(|theirs| {
            (theirs.tag != wanted.tag, theirs.group != wanted.group, theirs.tag)
        })
    }

    /// The first frame of every list, with its source.
    fn firsts(&self) -> impl Iterator<Item = (usize, &Header)> {
        self.lists.keys().filter_map(|&key| Some((key.source as usize, self.first(key)?)))
    }

    fn store(&mut self, header: &Header, payload: Payload) -> usize {
        if header.signature.is_collective() {
            *self.count_of(&header.signature).or_default() += 1;
        } else {
            self.arrivals += 1;
        }
        self.clock += 1;
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(Slot { header: *header, payload, arrived: self.clock, next: None });
        slot
    }

    fn count_of(&mut self, collective: &Signature) -> Entry<'_, (u64, u64), usize> {
        self.collectives.entry((collective.group, collective.sequence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::call::Call;
    use crate::transport::Pool;
    use crate::wire::Kind;

    fn hold(queue: &mut Unexpected, source: usize, tag: u32, number: u64) {
        let header = Header::of_message(Kind::Data, Call::tagged(tag).signature, number);
        queue.push(source, &header, Payload::copy(&[], &mut Pool::default()));
    }

    fn take(queue: &mut Unexpected, source: Option<usize>, tag: Option<u32>) -> Option<u64> {
        let key = queue.find(Pattern { group: 0, source, tag })?;
        let number = queue.first(key)?.total;
        queue.pop(key).map(|_| number)
    }

    #[test]
    fn with_a_tag_sources_take_turns() {
        let mut queue = Unexpected::default();
        [(1, 10), (1, 11), (1, 12), (2, 20), (2, 21)]
            .into_iter()
            .for_each(|(from, n)| hold(&mut queue, from, 7, n));
        let taken = Vec::from_iter(std::iter::from_fn(|| take(&mut queue, None, Some(7))));
        assert_eq!(taken, [10, 20, 11, 21, 12]);
    }

    #[test]
    fn searches_agree_with_a_plain_list_while_the_index_comes_and_goes() {
        let (mut queue, mut plain) = (Unexpected::default(), Vec::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for number in 0..20_000 {
            let (source, tag) = (rng.usize(..3), rng.u32(..4));
            if rng.bool() {
                hold(&mut queue, source, tag, number);
                plain.push((source, tag, number));
                continue;
            }
            let (source, tag) = match number / 1000 % 2 * rng.u64(..3) {
                0 => (Some(source), Some(tag)),
                1 => (Some(source), None),
                _ => (None, None),
            };
            let fits =
                |m: &(_, _, _)| source.is_none_or(|s| s == m.0) && tag.is_none_or(|t| t == m.1);
            let oldest = plain.iter().position(fits).map(|place| plain.remove(place).2);
            assert_eq!(take(&mut queue, source, tag), oldest);
        }
    }

    #[test]
    fn a_restored_frame_is_the_next_one() {
        let mut queue = Unexpected::default();
        [5, 6].into_iter().for_each(|tag| hold(&mut queue, 1, tag, tag.into()));
        assert_eq!(take(&mut queue, None, None), Some(5));
        let header = Header::of_message(Kind::Granted, Call::tagged(5).signature, 5);
        queue.restore(1, &header, Payload::copy(&[], &mut Pool::default()));
        assert_eq!([(); 3].map(|()| take(&mut queue, None, None)), [Some(5), Some(6), None]);
    }
}
