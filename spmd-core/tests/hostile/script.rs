//! A transport whose peers are a script, on a virtual clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};

/// What even a poll with no wait takes.
const TICK: Duration = Duration::from_millis(1);
/// The watchdog: no script is nearly this long.
const MAX_POLLS: u32 = 200_000;

/// Calls `peers` in every poll. That returns whether the poll's wait is cut short.
pub(crate) struct Script<F> {
    rank: usize,
    size: usize,
    peers: F,
    now: Instant,
    polls: u32,
    /// A bit for each kind of frame that the world has sent.
    pub(crate) kinds_sent: Arc<AtomicU32>,
}

impl<F: FnMut(&mut Inbox<'_>) -> bool + Send> Script<F> {
    pub(crate) fn new(rank: usize, size: usize, peers: F) -> Self {
        Self { rank, size, peers, now: Instant::now(), polls: 0, kinds_sent: Arc::default() }
    }
}

impl<F: FnMut(&mut Inbox<'_>) -> bool + Send + 'static> Transport for Script<F> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        assert!(dest < self.size && dest != self.rank, "rank {} sent to {dest}", self.rank);
        assert_eq!(frame.bytes()[0].len(), super::forge::HEADER);
        self.kinds_sent.fetch_or(1 << frame.bytes()[0][0], Ordering::Relaxed);
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.polls += 1;
        assert!(self.polls != MAX_POLLS, "the world hangs");
        let woken = (self.peers)(inbox);
        self.now += if woken { TICK } else { TICK.max(wait) };
        Ok(())
    }

    fn now(&self) -> Instant {
        self.now
    }

    fn is_simulated(&self) -> bool {
        true
    }
}
