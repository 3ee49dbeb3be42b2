//! The wrapper through which a case sees the transport under test.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Inbox};
use spmd_core::{Error, ErrorKind, Result, Transport};

use super::Outcome;

/// What the ranks of one run share with their watchdog.
#[derive(Default)]
pub(super) struct Watch {
    /// Whether any rank has come back from its transport since the watchdog looked.
    pulse: AtomicBool,
    stopped: AtomicBool,
    first_breach: OnceLock<String>,
}

/// Passes every call on. Its polls fail once the run is stopped, which frees ranks that wait.
pub(super) struct Watched {
    rank: usize,
    size: usize,
    /// `None` once it has been told to die.
    inner: Option<Box<dyn Transport>>,
    watch: Arc<Watch>,
    orders: Option<mpsc::Receiver<Order>>,
    /// The answer to `host` that replaces the transport's own.
    claimed_host: Option<Option<u64>>,
}

/// What the next poll does, for a case that has given its transport to a world.
pub(super) enum Order {
    /// Keeps the engine from acting for this long, by the transport's clock.
    Dawdle(Duration),
    /// Drops the transport without closing it.
    Die,
}

impl Watch {
    /// A rank that fails stops the run, and what the others say after that is only an echo.
    pub(super) fn judge(&self, rank: usize, outcome: Outcome) {
        if let Err(seen) = outcome {
            self.first_breach.get_or_init(|| format!("rank {rank}: {seen}"));
            self.stop();
        }
    }

    pub(super) fn verdict(&self) -> Outcome {
        self.first_breach.get().map_or(Ok(()), |seen| Err(seen.as_str().into()))
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub(super) fn take_pulse(&self) -> bool {
        self.pulse.swap(false, Relaxed)
    }
}

impl Watched {
    pub(super) fn new(inner: Box<dyn Transport>, watch: Arc<Watch>) -> Self {
        Self {
            rank: inner.rank(),
            size: inner.size(),
            inner: Some(inner),
            watch,
            orders: None,
            claimed_host: None,
        }
    }

    /// For a rank to hand in its outcome before it lets go of the transport, since its peers
    /// would otherwise be first, with the news that it is gone.
    pub(super) fn watch(&self) -> Arc<Watch> {
        self.watch.clone()
    }

    pub(super) fn take_orders(&mut self) -> mpsc::Sender<Order> {
        let (sender, orders) = mpsc::channel();
        self.orders = Some(orders);
        sender
    }

    pub(super) fn claim_host(&mut self, host: Option<u64>) {
        self.claimed_host = Some(host);
    }

    fn poll_inner(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let Some(inner) = self.inner.as_mut().filter(|_| !self.watch.is_stopped()) else {
            return Err(Error::new(ErrorKind::Io, "the test has stopped this rank"));
        };
        let result = inner.poll(inbox, wait);
        self.watch.pulse.store(true, Relaxed);
        result
    }
}

// A method that the trait gains must be forwarded too, or its default would hide the inner one.
#[deny(clippy::missing_trait_methods)]
impl Transport for Watched {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        if let Some(inner) = &mut self.inner {
            inner.send(dest, frame);
            self.watch.pulse.store(true, Relaxed);
        }
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        match self.orders.as_ref().and_then(|orders| orders.try_recv().ok()) {
            Some(Order::Dawdle(time)) => {
                let end = self.now() + time;
                while let rest = end.saturating_duration_since(self.now())
                    && !rest.is_zero()
                {
                    self.poll_inner(inbox, rest)?;
                }
            }
            Some(Order::Die) => self.inner = None,
            None => {}
        }
        self.poll_inner(inbox, wait)
    }

    fn flushed(&self, dest: usize) -> bool {
        self.inner.as_ref().is_none_or(|inner| inner.flushed(dest))
    }

    fn has_room(&self, dest: usize) -> bool {
        self.inner.as_ref().is_none_or(|inner| inner.has_room(dest))
    }

    fn host(&self) -> Option<u64> {
        self.claimed_host.unwrap_or_else(|| self.inner.as_ref()?.host())
    }

    fn relaying(&self) -> bool {
        self.inner.as_ref().is_some_and(Transport::relaying)
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        self.inner.as_mut().map_or(Ok(()), |inner| inner.close(wait))
    }

    fn now(&self) -> Instant {
        self.inner.as_ref().map_or_else(Instant::now, Transport::now)
    }

    fn is_simulated(&self) -> bool {
        self.inner.as_ref().is_some_and(Transport::is_simulated)
    }
}
