//! One channel into each rank, shared by all its peers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::task::Waker;
use std::time::Duration;

use spmd_core::transport::{Frame, Inbox, Packet, Upkeep};
use spmd_core::{Error, ErrorKind, Result, Transport};

/// Beyond what an operating system gives one process in threads.
const MAX_RANKS: usize = 1 << 16;

/// The words of one rank's shared window.
const WINDOW: usize = 2048;
/// Windows start on a pair of cache lines, since processors fetch those together.
const ALIGNMENT: usize = 128;

/// One rank's end of the channels between the threads of a process.
pub struct Mem {
    rank: usize,
    endpoints: Arc<[Endpoint]>,
    /// All ranks' windows, from the word at `first_window` on. Pages that none uses take no memory.
    windows: Arc<Box<[AtomicU64]>>,
    first_window: usize,
    /// The engine's flow control bounds what is in it.
    inbox: flume::Receiver<Envelope>,
    taken: usize,
    closed: bool,
}

/// The way into one rank.
struct Endpoint {
    sender: flume::Sender<Envelope>,
    /// A waiting rank watches this count, because asking the channel would take its lock away from
    /// the senders. An envelope is counted just before it goes in, so the news travels meanwhile.
    posted: Count,
}

/// On a cache line of its own, since it changes hands with every envelope.
#[derive(Default)]
#[repr(align(128))]
struct Count(AtomicUsize);

struct Envelope {
    from: usize,
    /// `None` says that the sender's transport is gone.
    packet: Option<Packet>,
}

/// Connected transports for `size` ranks, in rank order, for [`World::new`](spmd_core::World::new).
pub fn connect(size: usize) -> Result<Vec<Mem>> {
    if !(1..=MAX_RANKS).contains(&size) {
        let message = format!("a world of threads has 1 to {MAX_RANKS} ranks, not {size}");
        return Err(Error::new(ErrorKind::InvalidArgument, message));
    }
    let (senders, inboxes): (Vec<_>, Vec<_>) = (0..size).map(|_| flume::unbounded()).unzip();
    let endpoints: Arc<[Endpoint]> =
        senders.into_iter().map(|sender| Endpoint { sender, posted: Count::default() }).collect();
    let windows = Arc::new(bytemuck::zeroed_slice_box::<AtomicU64>(size * WINDOW + ALIGNMENT));
    let first_window = windows.as_ptr().align_offset(ALIGNMENT) % ALIGNMENT;
    let end = |(rank, inbox)| {
        let (endpoints, windows) = (endpoints.clone(), windows.clone());
        Mem { rank, endpoints, windows, first_window, inbox, taken: 0, closed: false }
    };
    Ok(inboxes.into_iter().enumerate().map(end).collect())
}

impl Transport for Mem {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.endpoints.len()
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.endpoints[dest].post(Envelope { from: self.rank, packet: Some(frame.detach()) });
    }

    #[inline]
    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        match self.waiting() {
            _ if !wait.is_zero() => self.sleep(inbox, wait),
            0 => {}
            count => self.collect(inbox, count),
        }
        Ok(())
    }

    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        self.windows.get(self.first_window + rank * WINDOW..self.first_window + (rank + 1) * WINDOW)
    }

    /// A channel takes all that is sent, and needs no heartbeats.
    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        upkeep.set_interval(None);
        None
    }

    fn close(&mut self, _: Duration) -> Result<()> {
        self.closed = true;
        Ok(())
    }
}

impl Endpoint {
    #[inline(always)]
    fn post(&self, envelope: Envelope) {
        self.posted.0.fetch_add(1, Ordering::Relaxed);
        // A rank that has gone needs no envelopes.
        let _ = self.sender.send(envelope);
    }
}

impl Mem {
    #[inline(never)]
    fn collect(&mut self, inbox: &mut Inbox<'_>, mut count: usize) {
        while count > 0
            && let Ok(envelope) = self.inbox.try_recv()
        {
            self.open(envelope, inbox);
            count -= 1;
        }
    }

    #[cold]
    fn sleep(&mut self, inbox: &mut Inbox<'_>, wait: Duration) {
        if let Ok(envelope) = self.inbox.recv_timeout(wait) {
            self.open(envelope, inbox);
            self.collect(inbox, self.waiting());
        }
    }

    #[inline(always)]
    fn waiting(&self) -> usize {
        self.endpoints[self.rank].posted.0.load(Ordering::Relaxed).wrapping_sub(self.taken)
    }

    #[inline(always)]
    fn open(&mut self, envelope: Envelope, inbox: &mut Inbox<'_>) {
        self.taken = self.taken.wrapping_add(1);
        match envelope.packet {
            Some(packet) => inbox.packet(envelope.from, packet),
            None => inbox.ended(envelope.from, "its transport was dropped"),
        }
    }
}

/// A channel gives no sign that one of its senders has gone. After `close` none is needed, because
/// the engine has had its last word.
impl Drop for Mem {
    fn drop(&mut self) {
        if !self.closed {
            (0..self.size()).filter(|&peer| peer != self.rank).for_each(|peer| {
                self.endpoints[peer].post(Envelope { from: self.rank, packet: None })
            });
        }
        // The channel would keep these until the last rank has gone.
        self.inbox.drain().for_each(drop);
    }
}

impl fmt::Debug for Mem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mem").field("rank", &self.rank).field("size", &self.size()).finish()
    }
}
