//! How a rank ends its links: with a goodbye, or with the world's failure.

use std::time::Duration;

use super::pump::Driver;
use super::stopwatch::Stopwatch;
use super::wait::warn;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::Call;
use crate::transport::FOREVER;

/// How long a failed world waits for its links. With the time to unwind, that keeps a panic's wait
/// under a second.
const LINGER: Duration = Duration::from_millis(800);

/// The error for a call to return. An error in a collective fails the world. One in another call is
/// a refusal, unless the world has failed.
#[cold]
pub(crate) fn report(driver: &mut Driver<'_>, call: &Call, error: Error) -> Error {
    if call.signature.is_collective() {
        driver.engine_mut().fail(error.clone());
    }
    if driver.check().is_err() {
        spread_failure(driver);
    }
    let rank = driver.engine().rank();
    driver.engine_mut().lifecycle_mut().tell(rank, call, error)
}

/// Delivers what was sent, says goodbye, and ends the links.
pub(crate) fn close(driver: &mut Driver<'_>, call: &Call) -> Result<()> {
    if driver.enter(call).is_ok() {
        driver.poll_once(&mut ());
        let said = driver.check().and_then(|()| say_goodbye(driver));
        said.unwrap_or_else(|error| drop(driver.engine_mut().fail(error)));
    }
    end_links(driver);
    driver.check().map_err(|error| report(driver, call, error))
}

/// A failure does this before the program hears of it. The program may then exit at once, and
/// peers would blame this rank if the cause were still queued. The links stay only for a recovery.
#[cold]
pub(crate) fn spread_failure(driver: &mut Driver<'_>) {
    if driver.may_recover() && !driver.engine().lifecycle().has_announced() {
        drain(driver);
    }
    if !driver.may_recover() {
        end_links(driver);
    }
}

#[cold]
pub(crate) fn end_links(driver: &mut Driver<'_>) {
    if !driver.engine().lifecycle().is_closed() {
        driver.stand_down();
        let waited = drain(driver);
        driver.engine_mut().lifecycle_mut().closed();
        driver.close_transport(limit(driver).saturating_sub(waited));
        driver.write_profile();
    }
}

fn say_goodbye(driver: &mut Driver<'_>) -> Result<()> {
    driver.engine().check_skipped()?;
    if let Some(messages) = driver.engine().unreceived() {
        let rank = driver.engine().rank();
        let text = format!(
            "rank {rank} closed without receiving {messages}; check that every send has its receive"
        );
        if driver.is_strict() {
            return Err(Error::new(ErrorKind::Mismatch, text).with_origin(rank));
        }
        warn(&text);
    }
    driver.hand_in_profile();
    driver.engine_mut().say_goodbye();
    driver.flush();
    // Of two ranks that close at once, this lets at least one see what the other has skipped,
    // wherever frames arrive as they are sent.
    driver.poll(&mut (), Duration::ZERO);
    driver.engine().check_skipped()
}

/// Polls until the transport has flushed, and for as long as it carries others' frames or their
/// profiles are to come. Returns how long it has been since anything moved.
fn drain(driver: &mut Driver<'_>) -> Duration {
    let (rank, size) = (driver.engine().rank(), driver.engine().size());
    let (mut stopwatch, mut unflushed) = (Stopwatch::start(driver.now()), 0);
    loop {
        driver.engine_mut().announce_failure();
        driver.flush();
        let is_sound = driver.check().is_ok();
        if is_sound && (driver.is_relaying() || driver.awaits_profiles()) {
            driver.poll(&mut (), stopwatch.nap(FOREVER, FOREVER));
            stopwatch = Stopwatch::start(driver.now());
            continue;
        }
        let slow = (unflushed..size)
            .find(|&peer| peer != rank && !driver.is_flushed(peer) && !driver.has_dropped(peer));
        if slow.is_some_and(|peer| driver.engine_mut().has_reached(peer)) && is_sound {
            stopwatch = Stopwatch::start(driver.now());
        }
        let (waited, limit) = (stopwatch.read(driver.now()), limit(driver));
        let Some(peer) = slow else { return waited };
        if waited >= limit {
            let message =
                format!("rank {peer} did not take the last frames of rank {rank} in time");
            driver.engine_mut().fail(Error::blaming(peer, ErrorKind::Timeout, message));
            driver.engine_mut().announce_failure();
            driver.flush();
            return waited;
        }
        unflushed = peer;
        driver.poll(&mut (), stopwatch.nap(limit - waited, limit));
    }
}

fn limit(driver: &Driver<'_>) -> Duration {
    let timeout = driver.deadlines().timeout;
    if driver.check().is_ok() { timeout } else { timeout.min(LINGER) }
}
