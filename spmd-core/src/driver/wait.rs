//! The loop in which a rank waits.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::backoff::{Pace, Stage};
use super::pump::Driver;
use super::stopwatch::Stopwatch;
use crate::error::Result;
use crate::proto::{Blocked, Posted, Watch};
use crate::transport::FOREVER;

/// How often a receiver tells the sender that a slow message is still moving.
const REASSURE: Duration = Duration::from_millis(50);
/// A program that takes longer than this between two polls is at work, not stalled.
const POLLING_GAP: Duration = Duration::from_millis(250);

/// What a call has to get done.
pub(crate) trait Work: Posted {
    /// Does what can be done without a poll, and says whether that was all.
    fn advance(&mut self, driver: &mut Driver<'_>) -> bool;
    /// What it waits for, right after `advance`.
    fn blocked(&self, driver: &Driver<'_>) -> Blocked;
}

pub(crate) type Describe<'a> = &'a dyn Fn(&Driver<'_>) -> Blocked;

/// The state of one wait. For calls that only poll, one wait spans all that find nothing.
#[derive(Default)]
pub(crate) struct Wait {
    stage: Stage,
    /// The engine's count of moves when this last looked.
    moves: u64,
    reassured: Option<Instant>,
    stalled: Option<Stalled>,
}

/// A wait that has begun to sleep.
struct Stalled {
    stopwatch: Stopwatch,
    watch: Watch,
    /// When a rank that polls has to go on with the diagnosis.
    due: Duration,
}

/// Polls until the work is done, or the world has failed.
#[inline(always)]
pub(crate) fn wait(driver: &mut Driver<'_>, work: &mut impl Work) -> Result<()> {
    if work.advance(driver) {
        return driver.check();
    }
    let mut wait = Wait::default();
    loop {
        // A failure that comes in behind the last frame of a wait is for the next call.
        driver.check()?;
        let nap = wait.pause(driver, &|driver| work.blocked(driver));
        driver.poll(work, nap);
        if work.advance(driver) {
            return Ok(());
        }
    }
}

impl Wait {
    #[inline]
    pub(crate) fn reset(&mut self) {
        (self.stage, self.reassured) = (Stage::default(), None);
        self.stalled = None;
    }

    /// Passes a little time, and says how long the next poll may sleep.
    #[inline(always)]
    pub(crate) fn pause(&mut self, driver: &mut Driver<'_>, blocked: Describe<'_>) -> Duration {
        if self.stage.is_timed() {
            driver.record_delays();
        }
        match driver.pace(&mut self.stage, self.moves != driver.engine().moves()) {
            Pace::Busy => Duration::ZERO,
            Pace::Fresh(now) => self.restart(driver, now, blocked),
            Pace::Idle(since, now) => self.doze(driver, since, now, blocked),
        }
    }

    /// For a call that has polled in vain, and returns all the same. It answers other ranks, and
    /// warns in time, but has no timeout. Returns how long the rank may sleep, up to `longest`.
    pub(crate) fn polled(
        &mut self,
        driver: &mut Driver<'_>,
        longest: Duration,
        blocked: Describe<'_>,
    ) -> Duration {
        let (now, moves) = (driver.now(), driver.engine().moves());
        let is_fresh = std::mem::replace(&mut self.moves, moves) != moves;
        self.stalled.take_if(|stalled| is_fresh || stalled.stopwatch.lap(now) > 2 * POLLING_GAP);
        let Stalled { stopwatch, watch, due } =
            self.stalled.get_or_insert_with(|| Stalled::since(now));
        let waited = stopwatch.read(now);
        let polling = |driver: &Driver<'_>| {
            let mut blocked = blocked(driver);
            blocked.polling();
            blocked
        };
        answer(driver, Duration::ZERO, &polling);
        if waited >= *due {
            *due = waited + diagnose(driver, watch, waited, FOREVER, &polling);
        }
        // The program may sleep between its polls, and that counts as waiting.
        stopwatch.nap(POLLING_GAP, FOREVER).min(*due - waited).min(longest)
    }

    #[inline(never)]
    fn restart(
        &mut self,
        driver: &mut Driver<'_>,
        now: Instant,
        blocked: Describe<'_>,
    ) -> Duration {
        (self.moves, self.stalled) = (driver.engine().moves(), None);
        driver.record_wait(blocked, now);
        answer(driver, Duration::ZERO, blocked);
        let trickling = driver.engine_mut().take_trickle();
        if self.should_reassure(now) {
            for &peer in blocked(driver).arriving().iter().chain(&trickling) {
                driver.engine_mut().reassure(peer);
            }
            driver.flush();
        }
        Duration::ZERO
    }

    #[inline(never)]
    fn doze(
        &mut self,
        driver: &mut Driver<'_>,
        since: Instant,
        now: Instant,
        blocked: Describe<'_>,
    ) -> Duration {
        let trickling = driver.engine_mut().take_trickle();
        if let Some(peer) = trickling.filter(|_| self.should_reassure(now)) {
            driver.engine_mut().reassure(peer);
            driver.flush();
        }
        let Stalled { stopwatch, watch, .. } =
            self.stalled.get_or_insert_with(|| Stalled::since(since));
        // The awaited frame may be behind this one on a slow link.
        if trickling.is_some_and(|peer| blocked(driver).awaits(peer)) {
            stopwatch.skip(now);
        }
        let (waited, timeout) = (stopwatch.read(now), driver.deadlines().timeout);
        answer(driver, waited, blocked);
        let nap = diagnose(driver, watch, waited, timeout, blocked);
        stopwatch.nap(nap, timeout.max(waited))
    }

    fn should_reassure(&mut self, now: Instant) -> bool {
        let due = now - *self.reassured.get_or_insert(now) >= REASSURE;
        self.reassured = self.reassured.max(due.then_some(now));
        due
    }
}

impl Stalled {
    fn since(start: Instant) -> Self {
        Self { stopwatch: Stopwatch::start(start), watch: Watch::default(), due: Duration::ZERO }
    }
}

/// To the program's logger, or else to standard error.
pub(super) fn warn(text: &str) {
    if log::max_level() == log::LevelFilter::Off {
        let _ = io::stderr().write_all(format!("spmd: warning: {text}\n").as_bytes());
    } else {
        log::warn!(target: "spmd", "{text}");
    }
}

fn answer(driver: &mut Driver<'_>, idle: Duration, blocked: Describe<'_>) {
    if driver.engine().is_asked() {
        let blocked = blocked(driver);
        driver.engine_mut().answer(blocked, idle);
        driver.flush();
    }
}

/// Takes the diagnosis a step further, and says how soon it needs the next.
fn diagnose(
    driver: &mut Driver<'_>,
    watch: &mut Watch,
    waited: Duration,
    timeout: Duration,
    blocked: Describe<'_>,
) -> Duration {
    let mut deadlines = driver.deadlines();
    deadlines.timeout = timeout;
    if let Some(rest) = driver.engine_mut().too_short(waited, deadlines) {
        return rest;
    }
    let blocked = blocked(driver);
    let advice = driver.engine_mut().diagnose(watch, blocked, waited, deadlines);
    let advice = advice.map_err(|error| driver.engine_mut().fail(error));
    driver.flush();
    advice.map_or(Duration::ZERO, |advice| {
        advice.warning.as_deref().into_iter().for_each(warn);
        advice.nap
    })
}
