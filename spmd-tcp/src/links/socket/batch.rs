//! Joins a burst of short frames into one write.
//!
//! A write costs as much as fifty short sends otherwise do. So once a rank has sent a few frames
//! down one link with no pause, the next are held until it waits, hears from a peer, sends anything
//! else, or has been away for a moment, which the progress thread sees to.

use std::time::{Duration, Instant};

/// How many frames go out singly first, so that a message in a few parts is never delayed.
const SINGLY: usize = 3;
/// The longest time between those frames.
const PAUSE: Duration = Duration::from_micros(3);
/// How long the frames after them are gathered.
pub(in crate::links) const HOLD: Duration = Duration::from_micros(100);
/// Copying a longer record starts to cost what its own write would.
const LONGEST_RECORD: usize = (1 << 10) + 8;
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
    /// Whether the rank has polled since its last frame.
    polled: bool,
}

impl Batch {
    /// Whether frames may be held, which the progress thread must then look after soon.
    pub(super) fn is_holding(&self) -> bool {
        self.frames > SINGLY
    }

    /// Writes a record to the link `via`, now or with the rest of its burst.
    pub(super) fn put(
        &mut self,
        via: usize,
        record: [&[u8]; 3],
        now: impl Fn() -> Instant,
        mut write: impl FnMut(usize, [&[u8]; 3]),
    ) {
        let short = record.iter().map(|part| part.len()).sum::<usize>() <= LONGEST_RECORD;
        if !(short && via == self.via && self.open_until.is_some_and(|until| now() < until)) {
            self.end(&mut write);
        }
        (self.via, self.frames, self.polled) = (via, self.frames + 1, false);
        if self.is_holding() {
            for part in record {
                spmd_kernels::append(&mut self.records, part);
            }
            if self.records.len() >= LONGEST_BATCH {
                self.write_held(write);
            }
        } else {
            write(via, record);
        }
        if self.frames <= SINGLY + 1 {
            self.open_until = Some(now() + if self.is_holding() { HOLD } else { PAUSE });
        }
    }

    /// Notes a poll that does not sleep, and says whether it ends the burst. The engine polls once
    /// before each send, so only a second poll in a row means that the rank is waiting.
    pub(super) fn is_ended_by_poll(&mut self) -> bool {
        std::mem::replace(&mut self.polled, true)
    }

    pub(super) fn end(&mut self, write: impl FnMut(usize, [&[u8]; 3])) {
        self.write_held(write);
        (self.frames, self.open_until) = (0, None);
    }

    fn write_held(&mut self, mut write: impl FnMut(usize, [&[u8]; 3])) {
        if !self.records.is_empty() {
            write(self.via, [&self.records, &[], &[]]);
            self.records.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The link and length of each write, for frames given by their time in µs, link and length.
    fn writes(frames: &[(u64, usize, usize)]) -> Vec<(usize, usize)> {
        let (start, mut batch, mut writes) = (Instant::now(), Batch::default(), Vec::new());
        let mut write = |via, parts: [&[u8]; 3]| writes.push((via, parts.concat().len()));
        for &(micros, via, len) in frames {
            let now = || start + Duration::from_micros(micros);
            batch.put(via, [&vec![0; len], &[], &[]], now, &mut write);
        }
        batch.end(write);
        writes
    }

    #[test]
    fn a_burst_is_joined_from_its_fourth_frame() {
        assert_eq!(writes(&[(0, 1, 10); 8]), [(1, 10), (1, 10), (1, 10), (1, 50)]);
    }

    #[test]
    fn a_pause_another_link_or_a_long_frame_comes_after_what_was_held() {
        for last in [(101, 1, 7), (0, 2, 7), (0, 1, 2000)] {
            let frames = [&[(0, 1, 10); 5][..], &[last]].concat();
            assert_eq!(writes(&frames)[3..], [(1, 20), (last.1, last.2)]);
        }
    }
}
