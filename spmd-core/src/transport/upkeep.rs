//! What a transport and its rank's progress thread tell each other.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

/// Taking the transport back from the progress thread costs a call about 50 µs, which is half a
/// percent of this.
const USUAL_INTERVAL: Duration = Duration::from_millis(10);
const NEVER: u64 = u64::MAX;

/// A transport's link to the progress thread, which polls it while the rank's program computes.
/// [`Transport::attach`](super::Transport::attach) hands it over.
#[derive(Clone, Debug)]
pub struct Upkeep(Arc<Signals>);

/// Each of these only decides when the transport is polled, so none orders other memory.
#[derive(Debug)]
struct Signals {
    interval_nanos: AtomicU64,
    has_ticked: AtomicBool,
    is_idle: AtomicBool,
    is_thread_forbidden: AtomicBool,
    thread: OnceLock<Thread>,
}

impl Upkeep {
    /// Sets how long the program may go without a call before the progress thread polls. It is
    /// 10 ms at first, and can be changed at any time.
    ///
    /// `None`, given inside `attach`, says that the transport never needs that. The rank then has
    /// no progress thread until it starts a request.
    pub fn set_interval(&self, interval: Option<Duration>) {
        let nanos = interval.map_or(NEVER, |time| time.as_nanos().try_into().unwrap_or(NEVER));
        if nanos < self.0.interval_nanos.swap(nanos, Relaxed) {
            self.wake_thread();
        }
    }

    /// Says, inside `attach`, that only the program's own calls may use the transport. The rank then
    /// has no progress thread, and its requests move only during calls.
    pub fn forbid_thread(&self) {
        self.0.is_thread_forbidden.store(true, Relaxed);
    }

    /// True once after each time that the progress thread has woken, which it does at every
    /// interval. A transport can so do periodic work in its polls without reading a clock.
    #[inline]
    pub fn take_tick(&self) -> bool {
        self.0.has_ticked.load(Relaxed) && self.0.has_ticked.swap(false, Relaxed)
    }

    /// Whether the current poll is the progress thread's while no request is pending. Nothing then
    /// waits for a frame, so the poll need only wake for what would hold up a peer.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.0.is_idle.load(Relaxed)
    }

    pub(crate) fn new() -> Self {
        let interval_nanos = AtomicU64::new(USUAL_INTERVAL.as_nanos() as u64);
        let (has_ticked, is_idle, is_thread_forbidden, thread) = Default::default();
        Self(Arc::new(Signals { interval_nanos, has_ticked, is_idle, is_thread_forbidden, thread }))
    }

    pub(crate) fn interval(&self) -> Option<Duration> {
        let nanos = self.0.interval_nanos.load(Relaxed);
        (nanos != NEVER).then(|| Duration::from_nanos(nanos))
    }

    pub(crate) fn allows_thread(&self) -> bool {
        !self.0.is_thread_forbidden.load(Relaxed)
    }

    pub(crate) fn tick(&self) {
        self.0.has_ticked.store(true, Relaxed);
    }

    pub(crate) fn set_idle(&self, is_idle: bool) {
        self.0.is_idle.store(is_idle, Relaxed);
    }

    pub(crate) fn thread(&self) -> &OnceLock<Thread> {
        &self.0.thread
    }

    pub(crate) fn wake_thread(&self) {
        if let Some(thread) = self.0.thread.get() {
            thread.unpark();
        }
    }
}
