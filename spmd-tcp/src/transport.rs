//! Shares the event loop between the rank and its deputy.
//!
//! The rank's own thread runs the loop during calls, so no frame changes threads. When the rank has
//! been away for a while the deputy takes over, to flush, route and send heartbeats, and to read:
//! the kernel takes only a few megabytes for a socket that nobody reads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::Waker;
use parking_lot::{Mutex, MutexGuard};
use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Result, Transport};

use crate::links::{HOLD, Links};
use crate::socket;

/// How long the rank must be away for the deputy to take over. Taking the loop back costs the rank
/// about 50 µs. Other ranks wait this long for a rank 0 that routes, so its deputy is quicker.
const AWAY: Duration = Duration::from_millis(10);
const AWAY_ROUTING: Duration = Duration::from_millis(1);

/// One rank's TCP links to the others. It has a thread, which ends when it is closed or dropped.
pub struct Tcp {
    rank: usize,
    size: usize,
    shared: Arc<Shared>,
    deputy: Option<JoinHandle<()>>,
}

struct Shared {
    links: Mutex<Links>,
    /// Changes whenever the rank uses the links. Only the rank writes it.
    activity: AtomicUsize,
    /// The rank is waiting for the lock.
    wanted: AtomicBool,
    batching: AtomicBool,
    dismissed: AtomicBool,
    waker: Waker,
}

impl Tcp {
    pub(crate) fn start(links: Links) -> Result<Self> {
        let (rank, size) = links.rank_and_size();
        let away = if links.relaying() { AWAY_ROUTING } else { AWAY };
        let waker = links.waker().map_err(|why| socket::refused("cannot make a waker", &why))?;
        let (activity, wanted, batching, dismissed) = Default::default();
        let shared = Arc::new(Shared {
            links: Mutex::new(links),
            activity,
            wanted,
            batching,
            dismissed,
            waker,
        });
        let theirs = shared.clone();
        let deputy = thread::Builder::new()
            .name(format!("spmd-tcp {rank}"))
            .spawn(move || theirs.deputise(away));
        let deputy = deputy.map_err(|why| socket::refused("cannot start a thread", &why))?;
        Ok(Self { rank, size, shared, deputy: Some(deputy) })
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.shared.note_activity();
        self.shared.links.try_lock().unwrap_or_else(|| {
            self.shared.wanted.store(true, SeqCst);
            // If this fails, the deputy still returns at its next tick.
            let _ = self.shared.waker.wake();
            let links = self.shared.links.lock();
            self.shared.wanted.store(false, SeqCst);
            links
        })
    }

    fn dismiss_deputy(&mut self) {
        if let Some(deputy) = self.deputy.take() {
            self.shared.dismissed.store(true, SeqCst);
            drop(self.links());
            deputy.thread().unpark();
            let _ = deputy.join();
        }
    }
}

impl Shared {
    fn note_activity(&self) {
        self.activity.store(self.activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Says whether batching has just begun.
    fn note_batching(&self, links: &Links) -> bool {
        let batching = links.is_batching();
        batching != self.batching.load(Relaxed) && !self.batching.swap(batching, SeqCst)
    }

    fn deputise(&self, away: Duration) {
        while !self.dismissed.load(SeqCst) {
            let seen = self.activity.load(Relaxed);
            thread::park_timeout(if self.batching.load(SeqCst) { HOLD } else { away });
            let still_away = || {
                self.activity.load(Relaxed) == seen
                    && !self.wanted.load(SeqCst)
                    && !self.dismissed.load(SeqCst)
            };
            if still_away() {
                // A rank that sleeps in a poll holds the lock, so the deputy sleeps here.
                let mut links = self.links.lock();
                while still_away() && links.stand_in() {
                    self.note_batching(&links);
                }
            }
        }
    }
}

impl Transport for Tcp {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        let mut links = self.links();
        links.send(dest, frame.bytes());
        if self.shared.note_batching(&links)
            && let Some(deputy) = &self.deputy
        {
            deputy.thread().unpark();
        }
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let mut links = self.links();
        let result = links.poll(inbox, wait);
        self.shared.note_batching(&links);
        if !wait.is_zero() {
            // A long sleep was no absence.
            self.shared.note_activity();
        }
        result
    }

    fn flushed(&self, dest: usize) -> bool {
        self.links().flushed(dest)
    }

    fn relaying(&self) -> bool {
        self.links().relaying()
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        self.dismiss_deputy();
        self.links().close(wait)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.dismiss_deputy();
        self.links().end_burst();
    }
}

impl fmt::Debug for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tcp").field("rank", &self.rank).field("size", &self.size).finish()
    }
}
