//! Joins a burst of short frames into one write.
//!
//! A write costs as much as fifty short sends otherwise do. So once a rank has sent a few frames
//! down one link with no pause, the next are held until it waits, hears from a peer, sends anything
//! else, or has been away for a moment, which the deputy sees to.

use std::time::{Duration, Instant};

use super::Links;
use super::record::Envelope;

/// How many frames go out singly first, so that a message in a few parts is never delayed.
const SINGLY: usize = 3;
/// The longest time between those, and how long the frames after them are then gathered.
const PAUSE: Duration = Duration::from_micros(3);
pub(crate) const HOLD: Duration = Duration::from_micros(100);
/// Copying a longer frame starts to cost what its own write would.
const LONGEST_FRAME: usize = 1 << 10;
/// What the peer takes in one read.
const LONGEST_BATCH: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Batch {
    /// Whole records, for the link of the burst.
    records: Vec<u8>,
    via: usize,
    frames: usize,
    /// Until when the next frame belongs to the burst.
    open_until: Option<Instant>,
    /// The engine polls once before each send, so only a second poll in a row is a wait.
    polled: bool,
}

impl Links {
    /// Whether frames may be held, which the deputy must then look after soon.
    pub(crate) fn is_batching(&self) -> bool {
        self.batch.frames > SINGLY
    }

    /// Writes one of this rank's own records, now or with the rest of its burst.
    pub(super) fn put_or_hold(&mut self, via: usize, envelope: Envelope, parts: [&[u8]; 2]) {
        let recent = self.batch.open_until.is_some_and(|until| Instant::now() < until);
        if !(recent && via == self.batch.via && envelope.len <= LONGEST_FRAME) {
            self.end_burst();
        }
        let batch = &mut self.batch;
        (batch.via, batch.frames, batch.polled) = (via, batch.frames + 1, false);
        if self.is_batching() {
            for part in [&envelope.encode(), parts[0], parts[1]] {
                self.batch.records.extend_from_slice(part);
            }
            if self.batch.records.len() >= LONGEST_BATCH {
                self.write_batch();
            }
        } else {
            self.put(via, envelope, parts);
        }
        if self.batch.frames <= SINGLY + 1 {
            self.batch.open_until =
                Some(Instant::now() + if self.is_batching() { HOLD } else { PAUSE });
        }
    }

    pub(super) fn before_step(&mut self, wait: Duration) {
        if std::mem::replace(&mut self.batch.polled, true) || !wait.is_zero() {
            self.end_burst();
        }
    }

    pub(crate) fn end_burst(&mut self) {
        self.write_batch();
        (self.batch.frames, self.batch.open_until) = (0, None);
    }

    fn write_batch(&mut self) {
        if self.batch.records.is_empty() {
            return;
        }
        if let Some(link) = &mut self.links[self.batch.via] {
            link.put([&self.batch.records, &[], &[]], &mut self.spares);
        }
        self.batch.records.clear();
    }
}
