//! The transport: a rank's links, from the end of joining until they are closed.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use spmd_core::transport::{Frame, Inbox, Pieces, Upkeep};
use spmd_core::{Result, Transport};
use spmd_host::Parent;
use spmd_shm::Window;

use crate::host::Host;
use crate::links::Links;
use crate::socket;
use crate::standby::Standby;

/// One rank's links to the others, over TCP or through shared memory.
///
/// It can be kept for any time before its world starts. Until then it only shows its peers that it
/// is alive, and neither reads their frames nor passes any on.
pub struct Tcp {
    rank: usize,
    size: usize,
    host: u64,
    process: Parent,
    /// By rank.
    windows: Vec<Option<Window>>,
    /// Whether some destination may be without room. If none is, everything is flushed.
    has_stalls: bool,
    waker: Waker,
    /// Has the links until their first use.
    standby: Option<Standby>,
    /// No other thread shares this. It is a `RefCell` that is `Sync`, for the queries that take
    /// `&self`, and neither `send` nor `poll` locks it.
    links: Mutex<Option<Box<Links>>>,
}

/// Ends a sleep in the links' poller.
struct Alarm(mio::Waker);

impl Tcp {
    pub(crate) fn start((links, host): (Links, Host)) -> Result<Self> {
        let (rank, size) = (links.routes().rank(), links.routes().size());
        let host = links.shared_host().unwrap_or(host.number());
        let windows = links.windows();
        let alarm = links.waker().map_err(|why| socket::refused("cannot make a waker", &why))?;
        let waker = Waker::from(Arc::new(Alarm(alarm)));
        let standby = Standby::start(Box::new(links), waker.clone())
            .map_err(|why| socket::refused("cannot start a thread", &why))?;
        let (standby, links) = (Some(standby), Mutex::new(None));
        let process = Parent::this_process();
        Ok(Self { rank, size, host, windows, process, has_stalls: false, waker, standby, links })
    }

    /// For `spmd::rejoin`: whether a peer has given this process up because it was stopped.
    #[doc(hidden)]
    pub fn was_frozen(&mut self) -> bool {
        self.links().was_frozen()
    }

    #[inline]
    fn links(&mut self) -> &mut Links {
        let from_standby = || self.standby.take().expect("the standby has the links").end();
        self.links.get_mut().get_or_insert_with(from_standby)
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
        let links = self.links();
        links.send(dest, &frame);
        self.has_stalls = links.has_stalls();
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.links().poll(inbox, wait)
    }

    fn send_pieces(&mut self, dest: usize, header: &[u8], payload: Pieces<'_>) -> bool {
        let links = self.links();
        let is_sent = links.send_pieces(dest, header, payload);
        self.has_stalls = links.has_stalls();
        is_sent
    }

    #[inline]
    fn flushed(&self, dest: usize) -> bool {
        !self.has_stalls || self.links.lock().as_mut().is_none_or(|links| links.flushed(dest))
    }

    fn has_room(&self, dest: usize) -> bool {
        self.links.lock().as_mut().is_none_or(|links| links.has_room(dest))
    }

    fn host(&self) -> Option<u64> {
        Some(self.host)
    }

    #[inline]
    fn shared_window(&self, rank: usize) -> Option<&[AtomicU64]> {
        self.windows.get(rank)?.as_ref().map(Window::words)
    }

    fn relaying(&self) -> bool {
        self.standby.as_ref().is_some_and(Standby::is_relaying)
            || self.links.lock().as_ref().is_some_and(|links| links.is_relaying())
    }

    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        self.links().attach(upkeep);
        Some(self.waker.clone())
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        self.links().close(wait)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        if self.process.is_in_child() {
            // The standby's thread does not exist here, and the rings and the poller are the parent's.
            return std::mem::forget((self.standby.take(), self.links.get_mut().take()));
        }
        self.links().end_burst();
    }
}

impl fmt::Debug for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tcp").field("rank", &self.rank).field("size", &self.size).finish()
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // If this fails, the sleep still ends when the next heartbeat is due.
        let _ = self.0.wake();
    }
}
