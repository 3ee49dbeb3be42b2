//! Finds the oldest receive for a message, and a group's oldest collective, in constant time.

use std::collections::hash_map::Entry;

use arrayvec::ArrayVec;
use rustc_hash::FxHashMap;

/// Most programs have no more under way, and a search through so few beats hashing.
const FEW: usize = 8;

/// A group, a tag and a source.
pub(super) type Key = (u64, u32, u32);

/// The slots of operations, by key, in the order in which they were added.
#[derive(Default)]
pub(super) struct Index {
    /// The newest, in order. All that are in lists are older.
    recent: ArrayVec<(Key, usize), FEW>,
    /// The first and the last slot of each key's list.
    lists: FxHashMap<Key, (usize, usize)>,
    /// By slot.
    links: Vec<Option<Link>>,
}

struct Link {
    key: Key,
    previous: Option<usize>,
    next: Option<usize>,
}

impl Index {
    #[inline]
    pub(super) fn add(&mut self, key: Key, slot: usize) {
        if self.recent.is_full() {
            self.list_recent();
        }
        self.recent.push((key, slot));
    }

    #[inline]
    pub(super) fn oldest(&self, key: Key) -> Option<usize> {
        let listed = if self.lists.is_empty() { None } else { self.oldest_listed(key) };
        listed.or_else(|| self.recent.iter().find(|entry| entry.0 == key).map(|entry| entry.1))
    }

    pub(super) fn newest(&self, key: Key) -> Option<usize> {
        let recent = self.recent.iter().rfind(|entry| entry.0 == key).map(|entry| entry.1);
        recent.or_else(|| self.lists.get(&key).map(|&(_, last)| last))
    }

    /// It need not be there.
    #[inline]
    pub(super) fn remove(&mut self, slot: usize) {
        match self.recent.iter().position(|entry| entry.1 == slot) {
            // This saves a call to move no entries.
            Some(place) if place + 1 == self.recent.len() => self.recent.truncate(place),
            Some(place) => drop(self.recent.remove(place)),
            None => self.unlink(slot),
        }
    }

    #[inline(never)]
    fn oldest_listed(&self, key: Key) -> Option<usize> {
        self.lists.get(&key).map(|&(first, _)| first)
    }

    fn list_recent(&mut self) {
        for (key, slot) in self.recent.take() {
            let (_, last) = self.lists.entry(key).or_insert((slot, slot));
            let previous = Some(std::mem::replace(last, slot)).filter(|&last| last != slot);
            self.links.resize_with(self.links.len().max(slot + 1), || None);
            self.links[slot] = Some(Link { key, previous, next: None });
            if let Some(link) = self.link_of(previous) {
                link.next = Some(slot);
            }
        }
    }

    fn unlink(&mut self, slot: usize) {
        let Some(Link { key, previous, next }) = self.links.get_mut(slot).and_then(Option::take)
        else {
            return;
        };
        if let Some(link) = self.link_of(previous) {
            link.next = next;
        }
        if let Some(link) = self.link_of(next) {
            link.previous = previous;
        }
        let Entry::Occupied(mut list) = self.lists.entry(key) else { return };
        match (previous, next) {
            (None, None) => drop(list.remove()),
            (None, Some(next)) => list.get_mut().0 = next,
            (Some(previous), None) => list.get_mut().1 = previous,
            (Some(_), Some(_)) => {}
        }
    }

    fn link_of(&mut self, slot: Option<usize>) -> Option<&mut Link> {
        self.links[slot?].as_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_search_through_all_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for slots in [2, FEW + 1, 10 * FEW] {
            let (mut index, mut all) = (Index::default(), Vec::<(Key, usize)>::new());
            for _ in 0..5000 {
                let (key, slot) = ((0, random.u32(..3), 0), random.usize(..slots));
                index.remove(slot);
                all.retain(|entry| entry.1 != slot);
                if random.bool() {
                    index.add(key, slot);
                    all.push((key, slot));
                }
                let oldest = all.iter().find(|entry| entry.0 == key).map(|entry| entry.1);
                let newest = all.iter().rfind(|entry| entry.0 == key).map(|entry| entry.1);
                assert_eq!((index.oldest(key), index.newest(key)), (oldest, newest));
            }
        }
    }
}
