//! The links as the engine sees them, and how a poll sleeps.

use std::fmt;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use spmd_core::transport::{Frame, Inbox, Upkeep};
use spmd_core::{Result, Transport};

use crate::links::Look;
use crate::pause::{nap_after, wait_for};
use crate::session::{Session, SharedLinks};

/// Of the polls that may not sleep, one in this many is thorough.
const QUICK_LOOKS: u32 = 64;
/// A call that sends polls first, which would put a round of MPI's progress between a message and its
/// answer. While frames come and go, one such poll in this time is enough to hear of a failure.
const ROUTINE_INTERVAL: Duration = Duration::from_micros(200);
/// How long closing waits for the peers to answer. Their progress threads do that within a few
/// milliseconds. What a frozen peer leaves undone is finished before MPI ends.
const ANSWER_TIME: Duration = Duration::from_millis(500);

/// One rank's links to the others through MPI.
pub struct Mpi {
    rank: usize,
    size: usize,
    session: &'static Session,
    links: SharedLinks,
    /// Whether no send is under way. It saves the engine's questions the lock.
    is_idle: bool,
    alarm: Arc<Alarm>,
    /// Counts the polls, to make some of them thorough.
    polls: u32,
    /// When the first poll that could sleep began, since anything last moved.
    quiet_since: Option<Instant>,
    /// Whether a frame has come or gone since the last poll began.
    has_traffic: bool,
    /// When the last poll was made that could have been skipped.
    last_routine: Instant,
    is_closed: bool,
}

/// Ends the sleep of a poll.
#[derive(Default)]
struct Alarm {
    has_rung: Mutex<bool>,
    bell: Condvar,
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn send(&mut self, dest: usize, frame: Frame<'_>) {
        self.note_traffic();
        let mut links = self.links.lock();
        match self.session.check_thread() {
            Ok(()) => links.send(dest, &frame),
            // The next poll says what is wrong.
            Err(_) => links.queue(dest, &frame),
        }
        self.is_idle = links.is_idle();
    }

    fn poll(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        self.session.check_thread()?;
        if !wait.is_zero() {
            return self.poll_and_sleep(inbox, wait);
        }
        if !self.may_skip(inbox) {
            self.polls = self.polls.wrapping_add(1);
            let is_due = self.polls.is_multiple_of(QUICK_LOOKS);
            self.look(inbox, if is_due { Look::Thorough } else { Look::Quick })?;
        }
        Ok(())
    }

    fn flushed(&self, dest: usize) -> bool {
        self.is_idle || self.links.lock().is_flushed(dest)
    }

    fn has_room(&self, dest: usize) -> bool {
        self.is_idle || self.links.lock().has_room(dest)
    }

    fn host(&self) -> Option<u64> {
        self.session.host()
    }

    fn attach(&mut self, upkeep: Upkeep) -> Option<Waker> {
        self.links.lock().rely_on_polls();
        if !self.session.allows_all_threads() {
            upkeep.forbid_thread();
        }
        Some(self.alarm.clone().into())
    }

    fn close(&mut self, wait: Duration) -> Result<()> {
        // A forked child has a copy of the links, which are still its parent's.
        if std::mem::replace(&mut self.is_closed, true) || !self.session.is_of_this_process() {
            return Ok(());
        }
        self.links.lock().close();
        self.session.check_thread()?;
        // Peers with no progress thread answer only in their next call, which closing must not await.
        let patience = if self.session.allows_all_threads() { ANSWER_TIME } else { Duration::ZERO };
        loop {
            let (is_over, limit) = {
                let links = self.links.lock();
                (
                    links.is_over(),
                    if links.has_frames_to_send() { wait } else { wait.min(patience) },
                )
            };
            if is_over
                || wait_for(limit, || Ok(self.links.lock().wind_down()?.then_some(())))?.is_none()
            {
                self.session.forget_finished_links();
                return Ok(());
            }
        }
    }
}

impl Mpi {
    pub(crate) fn new(session: &'static Session, links: SharedLinks) -> Self {
        let (rank, size) = links.lock().rank_and_size();
        let (alarm, polls, quiet_since, has_traffic, is_closed) = Default::default();
        let (is_idle, last_routine) = (true, Instant::now());
        Self {
            rank,
            size,
            session,
            links,
            is_idle,
            alarm,
            polls,
            quiet_since,
            has_traffic,
            last_routine,
            is_closed,
        }
    }

    #[inline]
    fn note_traffic(&mut self) {
        (self.has_traffic, self.quiet_since) = (true, None);
    }

    /// It is never true twice in a row. No frame comes from this rank itself, so a call that awaits
    /// one is not waiting for any peer in particular.
    #[inline]
    fn may_skip(&mut self, inbox: &Inbox<'_>) -> bool {
        if !(std::mem::take(&mut self.has_traffic) && self.is_idle && inbox.awaits(self.rank)) {
            return false;
        }
        let now = Instant::now();
        let is_recent = now - self.last_routine < ROUTINE_INTERVAL;
        if !is_recent {
            self.last_routine = now;
        }
        is_recent
    }

    /// Returns whether anything has moved.
    #[inline]
    fn look(&mut self, inbox: &mut Inbox<'_>, look: Look) -> Result<bool> {
        let (polled, is_idle) = {
            let mut links = self.links.lock();
            (links.poll(inbox, look), links.is_idle())
        };
        self.is_idle = is_idle;
        if matches!(polled, Ok(true)) {
            self.note_traffic();
        }
        polled
    }

    #[inline(never)]
    fn poll_and_sleep(&mut self, inbox: &mut Inbox<'_>, wait: Duration) -> Result<()> {
        let start = Instant::now();
        let quiet_since = *self.quiet_since.get_or_insert(start);
        while !self.look(inbox, Look::Thorough)? {
            let now = Instant::now();
            let rest = wait.saturating_sub(now - start);
            if rest.is_zero() || self.alarm.rings_within(rest.min(nap_after(now - quiet_since))) {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // Nobody is left to hear of an error.
        let _ = self.close(ANSWER_TIME);
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi").field("rank", &self.rank).field("size", &self.size).finish()
    }
}

impl Alarm {
    fn rings_within(&self, time: Duration) -> bool {
        let mut has_rung = self.has_rung.lock();
        if !*has_rung {
            self.bell.wait_for(&mut has_rung, time);
        }
        std::mem::take(&mut has_rung)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        *self.has_rung.lock() = true;
        self.bell.notify_one();
    }
}
