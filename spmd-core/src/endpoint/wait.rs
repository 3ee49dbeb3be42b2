//! The loop that polls, and how a rank passes the time in it.

use std::io::{self, Write};
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use spmd_host::Stopwatch;

use super::backoff::{Pace, Spin};
use super::goal::Goal;
use super::profiler::Event;
use super::progress::{Activity, Attended, Turn};
use super::state::State;
use crate::proto::{Call, Deadlines, Watch};
use crate::transport::FOREVER;

/// How often a receiver tells the sender that a slow message is still moving.
const REASSURE: Duration = Duration::from_millis(50);
/// A program that takes longer than this between two polls is at work, not stalled.
const POLLING_GAP: Duration = Duration::from_millis(250);

/// The state of one wait. For calls that only poll, one wait spans all that find nothing.
#[derive(Default)]
pub(super) struct Wait {
    spin: Spin,
    /// The counts of moves when this last looked.
    moves: u64,
    goal_moves: u64,
    /// How many ranks had left when the goal was last checked for stranded messages.
    checked_at: Option<usize>,
    reassured: Option<Instant>,
    stalled: Option<Stalled>,
}

/// A wait whose goal has not moved for a while.
struct Stalled {
    stopwatch: Stopwatch,
    watch: Watch,
    /// When a rank that does not sleep has to go on with the diagnosis.
    due: Duration,
}

impl State {
    /// Polls until `next` breaks. Otherwise that says how long the poll may sleep.
    #[inline(always)]
    pub(super) fn poll_until<R>(
        &mut self,
        mut next: impl FnMut(&mut Self) -> ControlFlow<R, Duration>,
    ) -> R {
        loop {
            match next(self) {
                Break(result) => return result,
                Continue(nap) => self.turn(nap),
            }
        }
    }

    /// Polls once, for up to `nap`, and moves every operation as far as it can go.
    #[inline(always)]
    pub(super) fn turn(&mut self, nap: Duration) {
        self.poll(nap);
        self.advance();
    }

    /// The first half of a turn. The second must follow before the lock is released.
    #[inline(always)]
    pub(super) fn poll(&mut self, nap: Duration) {
        if nap.is_zero() {
            self.pump.poll(&mut self.table, Duration::ZERO);
        } else {
            self.poll_and_sleep(nap);
        }
        (self.has_polled, self.activity.has_polled) = (true, true);
        if !self.waiting.lent.is_empty() {
            self.end_loans();
        }
        if !self.waiting.meeting.is_empty() {
            self.attend_meetings();
        }
    }

    /// Waits until the blocking call's operation, or the goal that has been set, has finished. A
    /// failure of the world finishes all.
    #[inline(never)]
    pub(super) fn wait(&mut self, call: &Call) {
        let mut wait = Wait::default();
        while !self.has_reached_goal() {
            let nap = wait.pause(self, call);
            // Ranks that are through a meeting may have sent more, and a poll would have to hold that.
            if !self.waiting.meeting.is_empty() {
                self.attend_meetings();
                if self.table.has_touched() || !self.pump.engine.is_sound() {
                    self.advance();
                    continue;
                }
            }
            self.turn(nap);
        }
    }

    /// Runs `work` with that goal.
    #[inline(always)]
    pub(super) fn pursue<R>(&mut self, goal: Goal, work: impl FnOnce(&mut Self) -> R) -> R {
        self.goal = goal;
        let result = work(self);
        self.goal = Goal::Caller;
        result
    }

    /// For a call that has polled in vain, and returns all the same. It answers other ranks, and
    /// warns in time, but has no timeout. Returns how long the rank may sleep, up to `longest`.
    pub(super) fn polled_in_vain(&mut self, call: &Call, longest: Duration) -> Duration {
        let mut wait = std::mem::take(&mut self.polling);
        let now = self.pump.now();
        let has_moved = std::mem::replace(&mut wait.moves, self.moves) != self.moves;
        wait.stalled.take_if(|stalled| has_moved || stalled.stopwatch.lap(now) > 2 * POLLING_GAP);
        let Stalled { stopwatch, watch, due } =
            wait.stalled.get_or_insert_with(|| Stalled::since(now));
        let waited = stopwatch.read(now);
        self.answer(call, Duration::ZERO, true);
        // A call that sleeps keeps the lock, so it must look for an eviction each time that it wakes.
        if waited >= *due || !longest.is_zero() {
            *due = waited + self.diagnose(call, watch, waited, true);
        }
        // The program may sleep between its polls, and that counts as waiting.
        let nap = stopwatch.nap(POLLING_GAP, FOREVER).min(*due - waited).min(longest);
        self.polling = wait;
        nap
    }

    #[inline(never)]
    fn poll_and_sleep(&mut self, nap: Duration) {
        let has_work = self.table.has_touched() || !self.waiting.lent.is_empty();
        let nap = if has_work || !self.may_sleep_in_meetings() { Duration::ZERO } else { nap };
        self.signals.while_asleep(|| self.pump.poll(&mut self.table, nap));
    }

    /// Whether a frame is coming in from a rank that the goal waits for. On a slow link, the awaited
    /// message may be that frame, or behind it.
    fn is_trickling_in(&mut self, call: &Call) -> bool {
        self.pump.engine.take_trickle().is_some_and(|peer| self.blocked(call).awaits(peer))
    }

    /// Tells the ranks that have asked what this one waits for.
    fn answer(&mut self, call: &Call, idle: Duration, only_polls: bool) {
        if self.pump.engine.is_asked() {
            let blocked = self.blocked(call).polling(only_polls);
            self.pump.engine.answer(blocked, idle);
            self.pump.flush();
        }
    }

    /// Takes the diagnosis a step further, and says how soon it needs the next.
    fn diagnose(
        &mut self,
        call: &Call,
        watch: &mut Watch,
        waited: Duration,
        only_polls: bool,
    ) -> Duration {
        let timeout = if only_polls { FOREVER } else { self.deadlines.timeout };
        let deadlines = Deadlines { timeout, ..self.deadlines };
        if let Some(rest) = self.pump.engine.too_short(waited, deadlines) {
            return rest;
        }
        let blocked = self.blocked(call).polling(only_polls);
        let advice = match self.mailbox.eviction.lock().take() {
            Some(eviction) => Err(eviction),
            None => self.pump.engine.diagnose(watch, blocked, waited, deadlines),
        };
        let advice = advice.map_err(|error| self.pump.engine.fail(error));
        self.pump.flush();
        let Ok(advice) = advice else { return Duration::ZERO };
        if let Some(warning) = &advice.warning {
            warn(warning);
        }
        advice.nap
    }
}

impl Wait {
    /// Passes a little time, and says how long the next poll may sleep.
    #[inline(always)]
    pub(super) fn pause(&mut self, state: &mut State, call: &Call) -> Duration {
        if !state.waiting.stranded.is_empty() && self.is_due_for_check(state) {
            state.end_stranded(false);
            return Duration::ZERO;
        }
        if self.spin.is_timed() {
            state.pump.note(Event::Polled);
        }
        match state.backoff.pace(&mut self.spin, self.moves != state.moves, state.pump.transport())
        {
            Pace::Busy => Duration::ZERO,
            Pace::Fresh(now) => self.restart(state, call, now),
            Pace::Idle(since, now) => self.doze(state, call, since, now),
        }
    }

    /// A message that this rank has sent to itself may still free a stranded one.
    fn is_due_for_check(&mut self, state: &State) -> bool {
        state.pump.is_flushed(state.pump.engine.rank())
            && self.checked_at.replace(state.departures) != Some(state.departures)
    }

    /// The wait has just begun, or some operation has just moved.
    #[inline(never)]
    fn restart(&mut self, state: &mut State, call: &Call, now: Instant) -> Duration {
        let is_first = self.reassured.is_none();
        let goal_has_moved =
            std::mem::replace(&mut self.goal_moves, state.goal_moves) != state.goal_moves;
        self.moves = state.moves;
        self.reassure(state, now);
        if !(is_first || goal_has_moved) {
            // Other operations may keep the rank from ever sleeping, so the goal is timed here too.
            let Stalled { stopwatch, watch, due } =
                self.stalled.get_or_insert_with(|| Stalled::since(now));
            if state.is_trickling_in(call) {
                stopwatch.skip(now);
            }
            let waited = stopwatch.read(now);
            state.answer(call, waited, false);
            if waited >= *due || state.pump.engine.has_answers() {
                *due = waited + state.diagnose(call, watch, waited, false);
            }
            return Duration::ZERO;
        }
        self.stalled = None;
        if state.backoff.is_crowded() && state.awaits_only_other_cores() {
            self.spin.keep_core();
        }
        if state.pump.recorder.is_some() {
            state.pump.note(Event::Waiting(state.sole_peer(call), now));
        }
        state.answer(call, Duration::ZERO, false);
        Duration::ZERO
    }

    #[inline(never)]
    fn doze(&mut self, state: &mut State, call: &Call, since: Instant, now: Instant) -> Duration {
        if state.pump.engine.is_trickling() {
            self.reassure(state, now);
        }
        let Stalled { stopwatch, watch, due } =
            self.stalled.get_or_insert_with(|| Stalled::since(since));
        if state.is_trickling_in(call) {
            stopwatch.skip(now);
        }
        let waited = stopwatch.read(now);
        state.answer(call, waited, false);
        let rest = state.diagnose(call, watch, waited, false);
        *due = waited + rest;
        stopwatch.nap(rest, state.deadlines.timeout.max(waited))
    }

    fn reassure(&mut self, state: &mut State, now: Instant) {
        match self.reassured {
            None => state.pump.engine.forget_arrivals(),
            Some(last) if now - last < REASSURE => return,
            Some(_) => state.pump.engine.reassure(),
        }
        self.reassured = Some(now);
        state.pump.flush();
    }
}

impl Stalled {
    fn since(start: Instant) -> Self {
        Self { stopwatch: Stopwatch::start(start), watch: Watch::default(), due: Duration::ZERO }
    }
}

impl Attended for State {
    fn take_activity(&mut self) -> Activity {
        std::mem::take(&mut self.activity)
    }

    fn has_requests(&self) -> bool {
        self.table.has_requests()
    }

    fn turn_in_background(&mut self, nap: Duration) -> Turn {
        if !self.pump.is_working() || self.has_had_last_word() {
            return Turn::Stuck;
        }
        let moves = self.moves;
        let turn = || {
            self.turn(nap);
            // Only the program's own polls put off the next visit.
            self.activity.has_polled = false;
            self.pump.note(Event::Polled);
        };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(turn)) {
            self.survive_panic(&*panic);
            self.panic = Some(panic);
            return Turn::Stuck;
        }
        if self.moves != moves || !self.waiting.lent.is_empty() { Turn::Moved } else { Turn::Quiet }
    }

    fn unwatch(&mut self) {
        self.is_watched = false;
    }
}

/// To the program's logger, or else to standard error.
pub(crate) fn warn(text: &str) {
    if log::max_level() == log::LevelFilter::Off {
        let _ = io::stderr().write_all(format!("spmd: warning: {text}\n").as_bytes());
    } else {
        log::warn!(target: "spmd", "{text}");
    }
}
