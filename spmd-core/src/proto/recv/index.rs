//! Finds the held message that a search with a wildcard is to take, in constant time on average.
//!
//! The index lists events for each pattern, oldest first. Nothing is removed when a message is
//! received: a search skips the events that are out of date. When most are, the index is dropped,
//! and the next search builds it anew. So a program that uses no wildcard never pays for it.

use rustc_hash::FxHashMap;

use crate::wire::Signature;

/// Frames with one key are received in their order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) group: u64,
    pub(super) source: u32,
    /// `None` for collectives.
    pub(super) tag: Option<u32>,
}

/// The point-to-point messages that a probe or a receive looks for. `None` stands for any.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub(crate) group: u64,
    /// A rank of the whole world.
    pub(crate) source: Option<usize>,
    pub(crate) tag: Option<u32>,
}

#[derive(Default)]
pub(super) struct Index {
    built: bool,
    /// The first and the last event of each pattern.
    lists: FxHashMap<Pattern, (usize, usize)>,
    events: Vec<Event>,
    /// Room for sorting, kept so that building allocates nothing once it is warm.
    sorted: Vec<(u64, Key)>,
}

#[derive(Clone, Copy)]
struct Event {
    key: Key,
    time: u64,
    next: Option<usize>,
}

impl Key {
    #[inline]
    pub(super) fn new(source: usize, signature: &Signature) -> Self {
        let tag = (!signature.is_collective()).then_some(signature.tag);
        Self { group: signature.group, source: source as u32, tag }
    }
}

impl Pattern {
    pub(crate) fn matches(&self, source: usize, signature: &Signature) -> bool {
        !signature.is_collective()
            && self.group == signature.group
            && self.source.is_none_or(|wanted| wanted == source)
            && self.tag.is_none_or(|wanted| wanted == signature.tag)
    }

    pub(super) fn exact(&self) -> Option<Key> {
        Some(Key { group: self.group, source: self.source? as u32, tag: Some(self.tag?) })
    }
}

impl Index {
    pub(super) fn is_built(&self) -> bool {
        self.built
    }

    /// From the time at which each held frame arrived, and each key was last served.
    pub(super) fn build(
        &mut self,
        arrivals: impl Iterator<Item = (u64, Key)>,
        turns: impl Iterator<Item = (u64, Key)>,
    ) {
        self.built = true;
        self.replay(arrivals, Self::arrived);
        self.replay(turns, Self::served);
    }

    /// A frame has arrived, which a search with no tag may take.
    #[inline]
    pub(super) fn arrived(&mut self, key: Key, time: u64) {
        if self.built && key.tag.is_some() {
            for source in [None, Some(key.source as usize)] {
                self.add(Pattern { group: key.group, source, tag: None }, key, time);
            }
        }
    }

    /// A source goes to the back of the line for its tag.
    #[inline]
    pub(super) fn served(&mut self, key: Key, time: u64) {
        if self.built && key.tag.is_some() {
            self.add(Pattern { group: key.group, source: None, tag: key.tag }, key, time);
        }
    }

    /// `held` frames account for three events each at most.
    #[inline]
    pub(super) fn drop_if_stale(&mut self, held: usize) {
        let useful = 6 * held + 256;
        if self.events.len() > useful {
            self.built = false;
            self.lists.clear();
            self.lists.shrink_to(2 * useful);
            self.events.clear();
            self.events.shrink_to(4 * useful);
            self.sorted.shrink_to(useful);
        }
    }

    /// The key of a pattern's oldest event that is still `current`.
    pub(super) fn first(
        &mut self,
        pattern: Pattern,
        current: impl Fn(Key, u64) -> bool,
    ) -> Option<Key> {
        let (first, _) = self.lists.get_mut(&pattern)?;
        loop {
            match self.events[*first] {
                Event { key, time, .. } if current(key, time) => return Some(key),
                Event { next, .. } => *first = next?,
            }
        }
    }

    fn replay(&mut self, events: impl Iterator<Item = (u64, Key)>, add: fn(&mut Self, Key, u64)) {
        let mut sorted = std::mem::take(&mut self.sorted);
        sorted.extend(events);
        sorted.sort_unstable_by_key(|&(time, _)| time);
        for (time, key) in sorted.drain(..) {
            add(self, key, time);
        }
        self.sorted = sorted;
    }

    fn add(&mut self, pattern: Pattern, key: Key, time: u64) {
        let place = self.events.len();
        let (_, last) = self.lists.entry(pattern).or_insert((place, place));
        if let Some(previous) = self.events.get_mut(std::mem::replace(last, place)) {
            previous.next = Some(place);
        }
        self.events.push(Event { key, time, next: None });
    }
}
