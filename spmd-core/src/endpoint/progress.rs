//! The thread that moves requests, and keeps the transport going, while the program computes.
//!
//! Waking a thread takes longer than a short exchange, and a request that is waited for at once
//! gains nothing by it. So a call wakes this thread only after a long quiet, and otherwise the thread
//! comes by itself. Each time it takes a core from some rank, so it comes at short intervals only while
//! it finds requests that the program has left pending.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::lock::Lock;
use crate::transport::{FOREVER, Upkeep};

/// After anything has moved, the thread's naps double from the first of these to the second.
const SHORTEST_NAP: Duration = Duration::from_micros(30);
const TICK: Duration = Duration::from_millis(1);
/// After this many naps with no news it comes less often, and if the program makes no use of requests,
/// only when the transport needs it.
const TICKS: u32 = 100;
const LONGEST_NAP: Duration = Duration::from_millis(5);
/// It also does once it has met a call this often in a row, since calls move the requests too.
const CALLS_MET: u32 = 4;
/// The longest sleep inside the transport.
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// What the thread works on.
pub(super) trait Attended: Send + 'static {
    /// What has happened since this was last asked.
    fn take_activity(&mut self) -> Activity;
    fn has_requests(&self) -> bool;
    /// Polls once, for up to `nap`, and moves all that can move. It must not panic.
    fn turn_in_background(&mut self, nap: Duration) -> Turn;
    /// The thread will no longer come for new requests, unless it is [woken](Progress::wake).
    fn unwatch(&mut self);
}

#[derive(Default)]
pub(super) struct Activity {
    /// Whether a call has polled. Any other call does nothing to keep the transport going.
    pub(super) has_polled: bool,
    /// Whether a call has posted a request.
    pub(super) has_started: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Moved,
    Quiet,
    /// The transport or the world is at an end, so there is nothing to poll for.
    Stuck,
}

/// The program's side of the thread.
pub(super) struct Progress {
    signals: Arc<Signals>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

pub(super) struct Signals {
    upkeep: Upkeep,
    is_stopping: AtomicBool,
    /// Whether a call has woken the thread since it last looked.
    is_woken: AtomicBool,
    /// What the thread drops after its last visit.
    legacy: Mutex<Option<Box<dyn Send>>>,
    /// One of the three below.
    call: AtomicU8,
}

const AWAKE: u8 = 0;
/// A call sleeps in the transport, and so does all that the thread would.
const ASLEEP: u8 = 1;
/// The thread has seen that, and sleeps until the call wakes it.
const BOTH_ASLEEP: u8 = 2;

/// What the thread remembers between its visits.
struct Schedule {
    nap: Duration,
    quiet_naps: u32,
    /// How many visits in a row a call has kept out, with no call that slept between them.
    calls_met: u32,
    last_poll: Instant,
}

impl Progress {
    pub(super) fn new(upkeep: Upkeep) -> Self {
        let ((is_stopping, is_woken), call) = (Default::default(), AtomicU8::new(AWAKE));
        let signals = Signals { upkeep, is_stopping, is_woken, legacy: Mutex::new(None), call };
        Self { signals: Arc::new(signals), thread: Mutex::new(None) }
    }

    pub(super) fn signals(&self) -> Arc<Signals> {
        self.signals.clone()
    }

    /// Starts the thread, unless it runs. It comes as often as the transport needs.
    pub(super) fn start(&self, rank: usize, lock: &Arc<Lock<impl Attended>>) -> io::Result<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() {
            let (signals, lock) = (self.signals(), lock.clone());
            let started =
                spmd_host::spawn(format!("spmd progress {rank}"), move || signals.run(&lock))?;
            self.signals.upkeep.thread().get_or_init(|| started.thread().clone());
            *thread = Some(started);
        }
        Ok(())
    }

    /// Has it come for requests too.
    pub(super) fn wake(&self) {
        self.signals.is_woken.store(true, SeqCst);
        self.signals.upkeep.wake_thread();
    }

    pub(super) fn is_this_thread(&self) -> bool {
        self.thread.lock().as_ref().is_some_and(|it| it.thread().id() == thread::current().id())
    }

    /// For another thread, while this one is not on a visit.
    pub(super) fn stop(&self) {
        self.signals.is_stopping.store(true, SeqCst);
        self.signals.upkeep.wake_thread();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            let _ = thread.join();
        }
    }

    /// For the thread itself. It ends its visit, drops `legacy`, and stops.
    pub(super) fn stop_and_drop(self, legacy: impl Send + 'static) {
        *self.signals.legacy.lock() = Some(Box::new(legacy));
        self.signals.is_stopping.store(true, SeqCst);
    }
}

impl Signals {
    /// Runs a poll in which a call may sleep.
    pub(super) fn while_asleep<R>(&self, poll: impl FnOnce() -> R) -> R {
        self.call.store(ASLEEP, Relaxed);
        let result = poll();
        if self.call.swap(AWAKE, Relaxed) == BOTH_ASLEEP {
            self.upkeep.wake_thread();
        }
        result
    }

    fn run(&self, lock: &Lock<impl Attended>) {
        let mut schedule = Schedule {
            nap: FOREVER,
            quiet_naps: TICKS,
            calls_met: CALLS_MET,
            last_poll: Instant::now(),
        };
        while !self.is_stopping.load(SeqCst) {
            if self.call.compare_exchange(ASLEEP, BOTH_ASLEEP, Relaxed, Relaxed) != Err(AWAKE) {
                thread::park();
                if schedule.quiet_naps < TICKS {
                    (schedule.nap, schedule.calls_met) = (schedule.nap.min(TICK), 0);
                }
                continue;
            }
            thread::park_timeout(schedule.nap.min(self.interval()));
            self.upkeep.tick();
            schedule.quiet_naps = schedule.quiet_naps.saturating_add(1);
            if self.is_woken.swap(false, SeqCst) {
                (schedule.nap, schedule.quiet_naps, schedule.calls_met) = (TICK, 0, 0);
            }
            if lock.visit(|rank| self.attend(rank, lock, &mut schedule)).is_none() {
                schedule.meet_call();
            }
        }
        let legacy = self.legacy.lock().take();
        drop(legacy);
    }

    fn attend<A: Attended>(&self, rank: &mut A, lock: &Lock<A>, schedule: &mut Schedule) {
        let (activity, now) = (rank.take_activity(), Instant::now());
        if activity.has_polled {
            schedule.last_poll = now;
        }
        let is_due = now - schedule.last_poll >= self.interval();
        let may_sleep = is_due && lock.has_waker();
        let (has_left_pending, mut has_moved) =
            (activity.has_started && rank.has_requests(), false);
        while (is_due || rank.has_requests()) && !lock.is_wanted() && !self.is_stopping.load(SeqCst)
        {
            self.upkeep.set_idle(!rank.has_requests());
            match rank.turn_in_background(if may_sleep { LONGEST_POLL } else { Duration::ZERO }) {
                Turn::Moved => has_moved = true,
                Turn::Quiet if may_sleep => {}
                Turn::Quiet | Turn::Stuck => break,
            }
        }
        self.upkeep.set_idle(false);
        schedule.calls_met = 0;
        if has_moved || has_left_pending {
            schedule.quiet_naps = 0;
        }
        if has_moved {
            schedule.nap = SHORTEST_NAP;
        } else if schedule.quiet_naps < TICKS {
            schedule.nap = (2 * schedule.nap).min(TICK);
        } else if activity.has_started {
            schedule.nap = LONGEST_NAP;
        } else {
            rank.unwatch();
            schedule.nap = if rank.has_requests() { LONGEST_NAP } else { FOREVER };
        }
    }

    fn interval(&self) -> Duration {
        self.upkeep.interval().unwrap_or(FOREVER)
    }
}

impl Schedule {
    fn meet_call(&mut self) {
        self.calls_met = self.calls_met.saturating_add(1);
        let is_busy = self.calls_met >= CALLS_MET || self.quiet_naps >= TICKS;
        self.nap = if is_busy { self.nap.max(LONGEST_NAP) } else { TICK };
    }
}
