//! Shares the event loop between the rank and its progress thread.
//!
//! The rank's own thread runs the loop during calls, so no frame changes threads. When the rank has
//! been away for a while the progress thread takes over, to flush, route and send heartbeats, and
//! to read: a socket or a ring that nobody reads takes only a few megabytes.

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

use crate::host::Host;
use crate::links::{HOLD, Links, Sent};
use crate::socket;

/// How long the rank must be away for the progress thread to take over. Taking the loop back costs
/// the rank about 50 µs. Other ranks wait this long for a rank 0 that routes, so it is quicker.
const AWAY: Duration = Duration::from_millis(10);
const AWAY_ROUTING: Duration = Duration::from_millis(1);

/// One rank's links to the others, over TCP or through shared memory. It has a thread, which ends
/// when it is closed or dropped.
pub struct Tcp {
    rank: usize,
    size: usize,
    host: Host,
    /// Whether some of what this rank has sent may be waiting in a queue.
    queued: bool,
    shared: Arc<Shared>,
    progress_thread: Option<JoinHandle<()>>,
}

struct Shared {
    links: Mutex<Links>,
    /// Changes whenever the rank uses the links. Only the rank writes it.
    activity: AtomicUsize,
    /// The rank is waiting for the lock.
    wanted: AtomicBool,
    /// Frames are held for a burst, so the progress thread must come sooner.
    batching: AtomicBool,
    /// The progress thread sets this each time that it wakes, to have the rank look at all its
    /// links. So a rank that talks through shared memory needs no clock to do that regularly.
    full_step_due: AtomicBool,
    stopping: AtomicBool,
    waker: Waker,
}

impl Tcp {
    pub(crate) fn start((links, host): (Links, Host)) -> Result<Self> {
        let (rank, size) = (links.routes().rank(), links.routes().size());
        let away = if links.relaying() { AWAY_ROUTING } else { AWAY };
        let waker = links.waker().map_err(|why| socket::refused("cannot make a waker", &why))?;
        let (activity, wanted, batching, full_step_due, stopping) = Default::default();
        let links = Mutex::new(links);
        let shared =
            Arc::new(Shared { links, activity, wanted, batching, full_step_due, stopping, waker });
        let theirs = shared.clone();
        let thread = thread::Builder::new()
            .name(format!("spmd-tcp {rank}"))
            .spawn(move || theirs.make_progress(away))
            .map_err(|why| socket::refused("cannot start a thread", &why))?;
        Ok(Self { rank, size, host, queued: false, shared, progress_thread: Some(thread) })
    }

    fn stop_progress_thread(&mut self) {
        if let Some(thread) = self.progress_thread.take() {
            self.shared.stopping.store(true, SeqCst);
            drop(self.shared.lock());
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// Takes the links for the rank's own thread.
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Links> {
        self.note_activity();
        self.links.try_lock().unwrap_or_else(|| self.take_from_progress_thread())
    }

    #[cold]
    fn take_from_progress_thread(&self) -> MutexGuard<'_, Links> {
        self.wanted.store(true, SeqCst);
        // If this fails, the progress thread still returns at its next tick.
        let _ = self.waker.wake();
        let links = self.links.lock();
        self.wanted.store(false, SeqCst);
        links
    }

    #[inline]
    fn note_activity(&self) {
        self.activity.store(self.activity.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Says whether batching has just begun.
    fn note_batching(&self, links: &Links) -> bool {
        let batching = links.is_batching();
        batching != self.batching.load(Relaxed) && !self.batching.swap(batching, SeqCst)
    }

    fn make_progress(&self, away: Duration) {
        while !self.stopping.load(SeqCst) {
            let seen = self.activity.load(Relaxed);
            thread::park_timeout(if self.batching.load(SeqCst) { HOLD } else { away });
            self.full_step_due.store(true, Relaxed);
            let still_away = || {
                self.activity.load(Relaxed) == seen
                    && !self.wanted.load(SeqCst)
                    && !self.stopping.load(SeqCst)
            };
            if still_away() {
                // A rank that sleeps in a poll holds the lock, so this thread sleeps here.
                let mut links = self.links.lock();
                while still_away() && links.step_in_background() {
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
        let mut links = self.shared.lock();
        if links.send(dest, frame.bytes()) == Sent::InRing {
            return;
        }
        self.queued = links.is_waiting_for_room();
        if self.shared.note_batching(&links)
            && let Some(thread) = &self.progress_thread
        {
            thread.thread().unpark();
        }
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let mut links = self.shared.lock();
        let due = self.shared.full_step_due.load(Relaxed);
        if wait.is_zero() && !due && links.poll_rings_only(inbox) {
            return Ok(());
        }
        if due {
            self.shared.full_step_due.store(false, Relaxed);
        }
        let result = links.poll(inbox, wait, due);
        self.queued &= links.is_waiting_for_room();
        self.shared.note_batching(&links);
        if !wait.is_zero() {
            // A long sleep was no absence.
            self.shared.note_activity();
        }
        result
    }

    #[inline]
    fn flushed(&self, dest: usize) -> bool {
        !self.queued || self.shared.lock().flushed(dest)
    }

    fn has_room(&self, dest: usize) -> bool {
        self.shared.lock().has_room(dest)
    }

    fn host(&self) -> Option<u64> {
        Some(self.host.number())
    }

    fn relaying(&self) -> bool {
        self.shared.lock().relaying()
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        self.stop_progress_thread();
        self.shared.lock().close(wait)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.stop_progress_thread();
        self.shared.lock().end_burst();
    }
}

impl fmt::Debug for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tcp").field("rank", &self.rank).field("size", &self.size).finish()
    }
}
