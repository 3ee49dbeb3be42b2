//! All that the endpoint's lock guards, and how a call begins and ends.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::backoff::Backoff;
use super::goal::Goal;
use super::profiler::Event;
use super::progress::{Activity, Signals};
use super::pump::Pump;
use super::step::Waiting;
use super::table::Table;
use super::unclaimed::Unclaimed;
use super::wait::Wait;
use crate::collective::Scratch;
use crate::error::{Error, Result, panic_text};
use crate::group::Group;
use crate::options::Options;
use crate::proto::{Call, Deadlines, LineHashes};
use crate::transport::FOREVER;
use crate::wire::WHOLE_WORLD;
use crate::work::Received;

/// One rank's protocol, transport and operations.
pub(crate) struct State {
    pub(super) pump: Pump,
    pub(super) table: Table,
    pub(super) waiting: Waiting,
    /// How many ranks had left when the operations were last checked for needing one.
    pub(super) departures: usize,
    /// How the blocking call's operation has ended.
    pub(super) outcome: Result<Received>,
    /// What the program's thread waits for, while it does.
    pub(super) goal: Goal,
    /// How often the operations of the goal have moved, and how often any have.
    pub(super) goal_moves: u64,
    pub(super) moves: u64,
    /// The wait that calls such as `try_probe` are in while they find nothing.
    pub(super) polling: Wait,
    pub(super) backoff: Backoff,
    pub(super) deadlines: Deadlines,
    /// For the blocking call's algorithm.
    pub(super) scratch: Scratch,
    /// Whether the current call has polled. Every call that moves messages does so at least once,
    /// so that a rank that never waits still hears of failures.
    pub(super) has_polled: bool,
    pub(super) has_left: bool,
    /// What the program has done since the progress thread's last visit.
    pub(super) activity: Activity,
    /// Whether the progress thread will soon come without being woken.
    pub(super) is_watched: bool,
    /// A panic on the progress thread, which goes on in the program's next call.
    pub(super) panic: Option<Box<dyn Any + Send>>,
    line_hashes: LineHashes,
    pub(super) signals: Arc<Signals>,
    pub(super) mailbox: Arc<Mailbox>,
}

/// What reaches the state from threads that do not have its lock.
#[derive(Default)]
pub(super) struct Mailbox {
    pub(super) unclaimed: Unclaimed,
    /// The error with which a call that waits is to fail the world, because a scope or a body has to end.
    pub(super) eviction: Mutex<Option<Error>>,
}

impl State {
    pub(super) fn new(
        pump: Pump,
        options: &Options,
        signals: Arc<Signals>,
        mailbox: Arc<Mailbox>,
    ) -> Self {
        Self {
            backoff: Backoff::new(pump.transport()),
            pump,
            table: Table::new(),
            waiting: Waiting::default(),
            departures: 0,
            outcome: Ok((0, 0)),
            goal: Goal::Caller,
            goal_moves: 0,
            moves: 0,
            polling: Wait::default(),
            deadlines: Deadlines {
                timeout: bound(options.get_timeout()),
                warn_after: bound(options.get_warn_after()),
            },
            scratch: Scratch::default(),
            has_polled: false,
            has_left: false,
            activity: Activity::default(),
            is_watched: false,
            panic: None,
            line_hashes: LineHashes::default(),
            signals,
            mailbox,
        }
    }

    pub(crate) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.deadlines.timeout = bound(timeout);
    }

    /// Another world's group fails this one.
    pub(crate) fn check_owner(&mut self, call: &Call, group: &Group) -> Result<()> {
        let engine = &mut self.pump.engine;
        if engine.groups().owns(group) {
            return Ok(());
        }
        let problem = "with a group of another world; a group belongs to the world whose split made it, \
                       and is void after a recovery";
        Err(engine.fail(call.invalid(engine.rank(), problem)))
    }

    /// The serial number that this rank proposes for its next group.
    pub(crate) fn next_group_serial(&self) -> u64 {
        self.pump.engine.groups().next_serial()
    }

    /// Makes the group of a split. `ranks` are those of the whole world, with this one at `rank`.
    pub(crate) fn add_group(
        &mut self,
        call: &Call,
        (serial, lane): (u64, Option<usize>),
        rank: usize,
        ranks: Vec<usize>,
    ) -> Group {
        // Only a rank with a window ever gives lanes back.
        let lane = lane.filter(|_| self.pump.engine.has_window());
        self.pump.engine.groups_mut().add((serial, lane), (rank, ranks), call.location)
    }

    /// Refuses a handle that has outlived its world.
    #[inline(always)]
    pub(crate) fn check_handle(&self, call: &Call, group: &Group) -> Result<()> {
        if self.pump.engine.groups().owns(group) { Ok(()) } else { Err(self.void_handle(call)) }
    }

    /// Begins a call, unless the world has failed. A collective gets the next place in its group's order.
    #[inline(always)]
    pub(super) fn enter(&mut self, call: &mut Call, group: &Group) -> Result<()> {
        self.pump.note(Event::Called(call));
        if call.signature.is_collective() {
            call.signature.sequence = group.begin_collective();
            call.signature.line = self.line_hashes.of(call.location);
            if group.id() != WHOLE_WORLD {
                call.signature.world_sequence = self.pump.engine.groups().world().begun() as u16;
            }
        }
        self.pump.engine.check()
    }

    /// The error for a call to return. An error in a collective fails the world. One in another call is
    /// a refusal, unless the world has failed.
    #[cold]
    pub(super) fn report(&mut self, call: &Call, error: Error) -> Error {
        if call.is_in_order() {
            self.pump.engine.fail(error.clone());
        }
        if !self.pump.engine.is_sound() {
            self.spread_failure();
        }
        if let Some(panic) = self.panic.take() {
            resume_unwind(panic);
        }
        let rank = self.pump.engine.rank();
        self.pump.engine.lifecycle_mut().tell(rank, call, error)
    }

    /// Fails the world for what a call has found after it gave up the lock, and reports that.
    pub(crate) fn fail_call(&mut self, call: &Call, error: Error) -> Error {
        let failure = self.pump.engine.fail(error);
        self.report(call, failure)
    }

    /// A panic of an operator or the transport leaves operations half done, so it fails the world.
    #[cold]
    pub(super) fn survive_panic(&mut self, panic: &(dyn Any + Send)) {
        self.goal = Goal::Caller;
        // An observer may panic too, but is called once. So may dropping a buffer, but each try ends
        // at least that operation.
        let mut fail = || self.fail(format_args!("panicked: {}", panic_text(panic)));
        while catch_unwind(AssertUnwindSafe(&mut fail)).is_err() {}
    }

    #[cold]
    pub(super) fn void_handle(&self, call: &Call) -> Error {
        let problem = match self.has_left {
            true => "the rank has left its world; make all calls before its first handle is closed",
            false => {
                "this handle is from before a recovery; make a new one from the recovered world"
            }
        };
        call.invalid(self.pump.engine.rank(), problem)
    }
}

fn bound(limit: Option<Duration>) -> Duration {
    limit.map_or(FOREVER, |limit| limit.min(FOREVER))
}
