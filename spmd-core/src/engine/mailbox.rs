//! Frames that have arrived before their receive. Credit bounds how many there are.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::transport::Payload;
use crate::wire::{Header, Signature};

/// How many emptied queues are kept for reuse, and how long one of them may be.
const SPARE_QUEUES: usize = 32;
const SPARE_CAPACITY: usize = 256;

#[derive(Default)]
pub(super) struct Mailbox {
    /// No queue is empty. One starts with the first segment of a message, or with an offer.
    queues: FxHashMap<Key, Queue>,
    /// The keys of the queues of collectives.
    collectives: Vec<Key>,
    spare: Vec<VecDeque<Held>>,
    /// Ticks whenever a frame comes or goes.
    clock: u64,
}

/// Frames with one key are received in their order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    group: u64,
    source: u32,
    /// `None` for collectives.
    tag: Option<u32>,
}

pub(super) struct Held {
    pub(super) header: Header,
    pub(super) payload: Payload,
    arrived: u64,
}

/// The messages that a probe looks for.
pub(crate) struct Pattern<'a> {
    pub(crate) group: u64,
    /// `None` for the whole world.
    pub(crate) members: Option<&'a [usize]>,
    /// A rank of the whole world.
    pub(crate) source: Option<usize>,
    pub(crate) tag: Option<u32>,
}

pub(crate) struct Found {
    pub(crate) source: usize,
    pub(crate) tag: u32,
    pub(crate) bytes: u64,
}

struct Queue {
    frames: VecDeque<Held>,
    /// When it was made or last received from. The queue that has waited longest goes first.
    served: u64,
}

impl Key {
    #[inline]
    pub(super) fn new(source: usize, signature: &Signature) -> Self {
        let tag = (!signature.is_collective()).then_some(signature.tag);
        Self { group: signature.group, source: source as u32, tag }
    }
}

impl Mailbox {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn clock(&self) -> u64 {
        self.clock
    }

    pub(super) fn push(&mut self, source: usize, header: &Header, payload: Payload) {
        let arrived = self.clock;
        self.queue(source, header).push_back(Held { header: *header, payload, arrived });
    }

    /// Puts a message back where it was.
    #[cfg(feature = "serde")]
    pub(super) fn restore(&mut self, source: usize, header: &Header, payload: Payload) {
        self.queue(source, header).push_front(Held { header: *header, payload, arrived: 0 });
    }

    #[inline]
    pub(super) fn first(&self, key: Key) -> Option<&Header> {
        self.queues.get(&key)?.frames.front().map(|held| &held.header)
    }

    pub(super) fn pop_first(&mut self, key: Key) -> Option<Held> {
        self.remove(key, VecDeque::pop_front)
    }

    pub(super) fn pop_last(&mut self, key: Key) -> Option<Held> {
        self.remove(key, VecDeque::pop_back)
    }

    /// The oldest frame of collectives from each source in each group.
    pub(super) fn collectives(&self) -> impl Iterator<Item = (usize, &Header)> {
        self.collectives.iter().filter_map(|&key| Some((key.source as usize, self.first(key)?)))
    }

    /// The tag of some message that is held from that source.
    pub(super) fn any_tag(&self, group: u64, source: usize) -> Option<u32> {
        let pattern = Pattern { group, members: None, source: Some(source), tag: None };
        self.find(&pattern, source + 1).map(|found| found.tag)
    }

    /// With a tag, sources take turns. Without one, the oldest message goes first.
    pub(super) fn find(&self, pattern: &Pattern<'_>, size: usize) -> Option<Found> {
        let (group, tag) = (pattern.group, pattern.tag);
        let (key, queue) = if tag.is_some() && self.queues.len() > size {
            let key = |source| Key { group, source: source as u32, tag };
            let queues =
                pattern.ranks(size).filter_map(|rank| self.queues.get_key_value(&key(rank)));
            queues.min_by_key(|(_, queue)| queue.served)?
        } else {
            let wanted = |key: &Key| {
                key.group == group
                    && key.tag.is_some()
                    && tag.is_none_or(|_| key.tag == tag)
                    && pattern.source.is_none_or(|source| source == key.source as usize)
            };
            let age = |queue: &Queue| tag.map_or(queue.frames[0].arrived, |_| queue.served);
            self.queues.iter().filter(|(key, _)| wanted(key)).min_by_key(|(_, queue)| age(queue))?
        };
        let bytes = queue.frames[0].header.total;
        Some(Found { source: key.source as usize, tag: key.tag?, bytes })
    }

    fn queue(&mut self, source: usize, header: &Header) -> &mut VecDeque<Held> {
        let key = Key::new(source, &header.signature);
        self.clock += 1;
        let queue = self.queues.entry(key).or_insert_with(|| {
            if key.tag.is_none() {
                self.collectives.push(key);
            }
            Queue { frames: self.spare.pop().unwrap_or_default(), served: self.clock }
        });
        &mut queue.frames
    }

    fn remove(&mut self, key: Key, pop: fn(&mut VecDeque<Held>) -> Option<Held>) -> Option<Held> {
        let Entry::Occupied(mut entry) = self.queues.entry(key) else { return None };
        self.clock += 1;
        let queue = entry.get_mut();
        queue.served = self.clock;
        let held = pop(&mut queue.frames);
        if queue.frames.is_empty() {
            let frames = entry.remove().frames;
            if self.spare.len() < SPARE_QUEUES && frames.capacity() <= SPARE_CAPACITY {
                self.spare.push(frames);
            }
            if key.tag.is_none() {
                self.collectives.retain(|other| *other != key);
            }
        }
        held
    }
}

impl Pattern<'_> {
    pub(super) fn ranks(&self, size: usize) -> impl Iterator<Item = usize> {
        let listed = self.source.as_ref().map(std::slice::from_ref).or(self.members);
        let everyone = if listed.is_none() { 0..size } else { 0..0 };
        everyone.chain(listed.unwrap_or_default().iter().copied())
    }
}
