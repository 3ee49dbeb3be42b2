//! Looks for a message without receiving it.

use std::time::Duration;

use super::pump::Driver;
use super::wait::Wait;
use crate::error::Result;
use crate::group::Group;
use crate::proto::{Blocked, Call, Found, Pattern};

/// How long a probe waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    None,
    For(Duration),
    Unlimited,
}

/// When no rank can still send such a message, that is an error, though not the world's failure.
/// A probe that waits for a given time finds nothing instead. `polling` outlasts the call.
pub(crate) fn probe(
    driver: &mut Driver<'_>,
    (call, group): (&Call, &Group),
    pattern: Pattern,
    (patience, polling): (Patience, &mut Wait),
) -> Result<Option<Found>> {
    let blocked = |driver: &Driver<'_>| {
        let mut blocked = Blocked::in_call(call);
        match pattern.source {
            Some(source) => {
                blocked.on(source);
                blocked.cannot_return_without(source, &call.signature);
            }
            None => blocked.on_any(group, driver.engine().peers()),
        }
        blocked
    };
    driver.engine_mut().begin_probe(pattern);
    driver.flush();
    let (mut wait, mut nap, mut began) = (Wait::default(), Duration::ZERO, None);
    loop {
        driver.poll(&mut (), nap);
        driver.check()?;
        if let Some(found) = driver.engine_mut().probed() {
            polling.reset();
            return Ok(Some(found));
        }
        match (driver.engine().peers().all_gone(pattern.source, group), patience) {
            (None, _) => {}
            (Some(_), Patience::For(_)) | (Some(None), Patience::None) => return Ok(None),
            (Some(leaver), _) => return Err(driver.engine().nobody_left(call, leaver)),
        }
        let rest = match patience {
            Patience::Unlimited => {
                nap = wait.pause(driver, &blocked);
                continue;
            }
            Patience::None => Duration::ZERO,
            Patience::For(limit) => {
                let now = driver.now();
                match began {
                    None => driver.record_wait(&blocked, now),
                    Some(_) => driver.record_delays(),
                }
                limit.saturating_sub(now - *began.get_or_insert(now))
            }
        };
        nap = polling.polled(driver, rest, &blocked);
        if rest.is_zero() {
            return driver.check().map(|()| None);
        }
    }
}
