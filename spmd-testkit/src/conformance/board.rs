//! What the ranks of a case tell each other apart from the transport under test: counters, and the
//! first breach of each run.
//!
//! Threads just share a board. Processes each have a copy, which a [`courier`](super::courier) keeps
//! up. A write returns when every copy has it, so a case reasons about both kinds alike.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Board {
    contents: Mutex<Contents>,
    changed: Condvar,
}

#[derive(Default)]
struct Contents {
    counters: HashMap<u64, usize>,
    breaches: HashMap<u64, String>,
    /// Every process hands out the same keys, since all go through the same cases.
    last_key: u64,
    has_copies: bool,
    /// This process's entries that some copy still lacks, and how many came before them.
    undelivered: VecDeque<Entry>,
    delivered: u64,
    /// Why the copies can no longer be kept up.
    trouble: Option<String>,
}

#[derive(Clone)]
pub(super) enum Entry {
    Count { key: u64, amount: usize },
    Breach { key: u64, seen: String },
}

/// A number that starts at zero, and that any rank can raise.
#[derive(Clone)]
pub(super) struct Counter(Arc<Board>, u64);

/// The first breach that a rank reports in one run.
pub(super) struct Verdict(Arc<Board>, u64);

impl Board {
    pub(super) fn with_copies() -> Self {
        let board = Self::default();
        board.contents.lock().has_copies = true;
        board
    }

    pub(super) fn counter(self: &Arc<Self>) -> Counter {
        Counter(self.clone(), self.new_key())
    }

    pub(super) fn verdict(self: &Arc<Self>) -> Verdict {
        Verdict(self.clone(), self.new_key())
    }

    pub(super) fn trouble(&self) -> Option<String> {
        self.contents.lock().trouble.clone()
    }

    /// The oldest entry that some copy lacks, and its number among this process's.
    pub(super) fn undelivered(&self) -> Option<(u64, Entry)> {
        let contents = self.contents.lock();
        Some((contents.delivered, contents.undelivered.front()?.clone()))
    }

    pub(super) fn mark_delivered(&self) {
        let mut contents = self.contents.lock();
        contents.undelivered.pop_front();
        contents.delivered += 1;
        self.changed.notify_all();
    }

    /// Takes in an entry of another process.
    pub(super) fn copy(&self, entry: Entry) {
        self.contents.lock().apply(entry);
    }

    pub(super) fn give_up(&self, why: String) {
        self.contents.lock().trouble.get_or_insert(why);
        self.changed.notify_all();
    }

    fn new_key(&self) -> u64 {
        let mut contents = self.contents.lock();
        contents.last_key += 1;
        contents.last_key
    }

    fn write(&self, entry: Entry) {
        let mut contents = self.contents.lock();
        contents.apply(entry.clone());
        if contents.has_copies {
            contents.undelivered.push_back(entry);
            let count = contents.delivered + contents.undelivered.len() as u64;
            // A courier that is stuck inside its transport cannot even give up.
            let is_pending = |it: &mut Contents| it.delivered < count && it.trouble.is_none();
            if self.changed.wait_while_for(&mut contents, is_pending, super::PATIENCE).timed_out() {
                contents.trouble.get_or_insert_with(|| "a frame got no answer in time".to_owned());
            }
        }
    }
}

impl Contents {
    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Count { key, amount } => *self.counters.entry(key).or_default() += amount,
            Entry::Breach { key, seen } => _ = self.breaches.entry(key).or_insert(seen),
        }
    }
}

impl Counter {
    pub(super) fn add(&self, amount: usize) {
        self.0.write(Entry::Count { key: self.1, amount });
    }

    pub(super) fn get(&self) -> usize {
        self.0.contents.lock().counters.get(&self.1).copied().unwrap_or(0)
    }

    pub(super) fn is_set(&self) -> bool {
        self.get() > 0
    }
}

impl Verdict {
    /// Only the first counts.
    pub(super) fn report(&self, seen: String) {
        if !self.is_breach() {
            self.0.write(Entry::Breach { key: self.1, seen });
        }
    }

    pub(super) fn is_breach(&self) -> bool {
        self.0.contents.lock().breaches.contains_key(&self.1)
    }

    pub(super) fn breach(&self) -> Option<String> {
        self.0.contents.lock().breaches.get(&self.1).cloned()
    }
}
