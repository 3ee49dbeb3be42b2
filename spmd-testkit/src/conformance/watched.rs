//! The wrapper through which a case sees the transport under test.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use spmd_core::transport::{Frame, Inbox, Pieces, Upkeep};
use spmd_core::{Error, ErrorKind, Result, Transport};

use super::Outcome;
use super::board::{Counter, Verdict};

/// What the ranks of one run share with their watchdog.
pub(super) struct Watch {
    /// The number of ranks in the run. Their transports may have more.
    size: usize,
    /// Whether any rank has come back from its transport since the watchdog looked.
    pulse: AtomicBool,
    stopped: AtomicBool,
    verdict: Verdict,
    /// How many ranks have come to their end.
    returned: Counter,
}

/// Passes every call on. Its polls fail once the run is stopped, which frees ranks that wait.
pub(super) struct Watched {
    rank: usize,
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
    pub(super) fn new(size: usize, verdict: Verdict, returned: Counter) -> Self {
        Self { size, pulse: false.into(), stopped: false.into(), verdict, returned }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// A rank that fails stops the run, and what the others say after that is only an echo.
    pub(super) fn judge(&self, rank: usize, outcome: Outcome) {
        if let Err(seen) = outcome {
            self.report(format!("rank {rank}: {seen}"));
        }
    }

    pub(super) fn report(&self, seen: String) {
        self.verdict.report(seen);
    }

    pub(super) fn verdict(&self) -> Outcome {
        self.verdict.breach().map_or(Ok(()), |seen| Err(seen.into()))
    }

    pub(super) fn note_return(&self) {
        self.returned.add(1);
    }

    pub(super) fn have_returned(&self, ranks: usize) -> bool {
        self.returned.get() >= ranks
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed) || self.verdict.is_breach()
    }

    pub(super) fn give_pulse(&self) {
        self.pulse.store(true, Relaxed);
    }

    pub(super) fn take_pulse(&self) -> bool {
        self.pulse.swap(false, Relaxed)
    }
}

impl Watched {
    pub(super) fn new(inner: Box<dyn Transport>, watch: Arc<Watch>) -> Self {
        Self { rank: inner.rank(), inner: Some(inner), watch, orders: None, claimed_host: None }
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
        self.watch.give_pulse();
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
        self.watch.size
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        if let Some(inner) = &mut self.inner {
            inner.send(dest, frame);
            self.watch.give_pulse();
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

    fn send_pieces(&mut self, dest: usize, header: &[u8], payload: Pieces<'_>) -> bool {
        self.watch.give_pulse();
        self.inner.as_mut().is_none_or(|inner| inner.send_pieces(dest, header, payload))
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

    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        self.inner.as_ref()?.shared_window(rank)
    }

    /// The ranks that stand by need no relay, and do not leave before this one.
    fn relaying(&self) -> bool {
        let is_needed = |inner: &dyn Transport| {
            inner.size() == self.size() || !self.watch.have_returned(self.size() - 1)
        };
        self.inner.as_deref().is_some_and(|inner| inner.relaying() && is_needed(inner))
    }

    fn are_dead(&mut self, ranks: &[usize]) -> bool {
        self.inner.as_mut().is_some_and(|inner| inner.are_dead(ranks))
    }

    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        self.inner.as_mut()?.attach(upkeep)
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
