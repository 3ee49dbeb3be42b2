//! Finds out why a wait is long. None of this runs in a wait that is short.
//!
//! A rank that has waited a while asks those that it waits for what they wait for, then asks those,
//! and so on. Only a rank that waits or polls answers, so silence marks the rank that has not
//! arrived. A rank has at most one question out to each peer, which bounds what a rank that
//! computes for an hour finds on its return.

mod blocked;
mod graph;
mod inquiry;
mod warning;
mod wording;

use std::collections::BTreeSet;
use std::mem::take;
use std::panic::Location;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use blocked::Blocked;
use inquiry::{GRACE, Inquiry, Purpose};
use warning::Warning;

use super::outbox::Outbox;
use super::peers::Peers;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Groups;
use crate::wire::{Header, Kind, Report};

/// The pause before an inquiry starts at the first and doubles up to the second. A deadlock is
/// found by the second inquiry after it forms, at the latest.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(1000);
/// How long before a timeout or a warning its inquiry starts, at most.
const LEAD: Duration = Duration::from_millis(1000);

/// What peers have said about waits, until a wait of this rank reads it.
#[derive(Default)]
pub(super) struct Stall {
    /// Peers that await this rank's report.
    askers: BTreeSet<usize>,
    /// Peers whose report this rank awaits.
    asked: FxHashSet<usize>,
    /// Reports that no inquiry has read yet, one for each question at most.
    answers: Vec<(usize, Report)>,
    /// Peers that this rank's bytes are reaching.
    reached: BTreeSet<usize>,
    /// The lowest rank that has announced a warning, and whether any has given one.
    announcer: Option<usize>,
    warned: bool,
    /// How many warnings each line of the program has had.
    warnings: FxHashMap<&'static Location<'static>, u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadlines {
    pub(crate) timeout: Duration,
    pub(crate) warn_after: Duration,
}

/// The diagnosis of one wait, since its call last moved. Its times count from then.
#[derive(Default)]
pub(crate) struct Watch {
    /// When the call was last known to move on another rank.
    moved_elsewhere: Duration,
    inquiry: Option<Box<Inquiry>>,
    pause: Duration,
    /// Whether an inquiry has ended with nobody to blame, and been repeated.
    repeated: bool,
    warning: Warning,
}

/// A wait as it stands now, and the rest of the rank's state that its diagnosis needs.
pub(super) struct Situation<'a> {
    pub(super) rank: usize,
    pub(super) own: Report,
    pub(super) location: &'static Location<'static>,
    pub(super) now: Duration,
    pub(super) deadlines: Deadlines,
    pub(super) peers: &'a Peers,
    pub(super) groups: &'a Groups,
    pub(super) outbox: &'a mut Outbox,
}

/// What the rank is to do next.
pub(crate) struct Advice {
    pub(crate) nap: Duration,
    pub(crate) warning: Option<String>,
}

impl Stall {
    pub(super) fn asked_by(&mut self, peer: usize) {
        self.askers.insert(peer);
    }

    pub(super) fn answered_by(&mut self, peer: usize, report: Report) {
        if self.asked.remove(&peer) {
            self.answers.push((peer, report));
        }
    }

    pub(super) fn reaching(&mut self, peer: usize) {
        self.reached.insert(peer);
    }

    /// Whether bytes have been reaching that peer since this was last asked.
    pub(super) fn has_reached(&mut self, peer: usize) -> bool {
        self.reached.remove(&peer)
    }

    pub(super) fn warning_from(&mut self, peer: usize, given: bool) {
        self.announcer = Some(self.announcer.map_or(peer, |other| other.min(peer)));
        self.warned |= given;
    }

    #[inline]
    pub(super) fn is_asked(&self) -> bool {
        !self.askers.is_empty()
    }

    pub(super) fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub(super) fn answer(&mut self, own: &Report, outbox: &mut Outbox) {
        let payload = own.encode();
        for asker in take(&mut self.askers) {
            outbox.push(asker, Header::new(Kind::Report), payload.clone());
        }
    }

    /// How much longer a wait can go without diagnosis, if it is still that short.
    pub(super) fn too_short(&mut self, now: Duration, deadlines: Deadlines) -> Option<Duration> {
        let first = FIRST_PAUSE.min(deadlines.timeout.min(deadlines.warn_after) / 2);
        let rest = first.checked_sub(now).filter(|rest| !rest.is_zero())?;
        // Such a warning was of an earlier stall.
        (self.announcer, self.warned) = (None, false);
        Some(rest)
    }

    /// Takes the diagnosis a step further. An error is the world's failure.
    pub(super) fn diagnose(&mut self, watch: &mut Watch, mut at: Situation<'_>) -> Result<Advice> {
        let stalled = self.read_news(watch, &at);
        let doublings = self.warnings.get(at.location).map_or(0, |&count| count.min(31));
        let warn_after = watch.warning.due(at.deadlines.warn_after.saturating_mul(1 << doublings));
        let (deadline, is_timeout) =
            (warn_after.min(at.deadlines.timeout), at.deadlines.timeout <= warn_after);
        let (rest, lead) = (deadline.saturating_sub(stalled), LEAD.min(deadline / 2));
        if rest > lead {
            if watch.warning == Warning::Announced {
                watch.warning = Warning::Pending;
            }
            let nap = self.inquire(watch, Purpose::Deadlock, &mut at)?;
            return Ok(Advice { nap: nap.min(rest - lead), warning: None });
        }
        if !is_timeout && watch.warning != Warning::Announced {
            watch.warning = Warning::Announced;
            at.outbox.push_to_all(Header::new(Kind::WarningDue), Vec::new());
        }
        let nap = self.inquire(watch, Purpose::Blame, &mut at)?;
        let Some((culprit, why)) = self.blame(watch, rest, deadline, &mut at)? else {
            return Ok(Advice { nap: nap.min(rest.max(GRACE / 4)), warning: None });
        };
        if is_timeout {
            let advice = "raise Options::timeout or SPMD_TIMEOUT";
            let message = format!(
                "timed out after {deadline:?}, because {why}if rank {culprit} is only slow, {advice}"
            );
            return Err(Error::blaming(culprit, ErrorKind::Timeout, message));
        }
        self.note_warning(watch, at.location);
        at.outbox.push_to_all(Header::new(Kind::WarningGiven), Vec::new());
        let advice = "raise Options::warn_after or SPMD_WARN_AFTER";
        let text = format!(
            "no progress for {deadline:.1?}, because {why}still waiting; if rank {culprit} is only slow, {advice}"
        );
        Ok(Advice { nap: Duration::ZERO, warning: Some(text) })
    }

    /// Returns how long the call has not moved, here or elsewhere.
    fn read_news(&mut self, watch: &mut Watch, at: &Situation<'_>) -> Duration {
        let reached = take(&mut self.reached);
        if at.own.waits_for.iter().any(|&peer| reached.contains(&(peer as usize))) {
            watch.moved_elsewhere = at.now;
        }
        for (peer, report) in self.answers.drain(..) {
            if report.shares_collective(&at.own) {
                watch.moved_elsewhere =
                    watch.moved_elsewhere.max(at.now.saturating_sub(report.idle));
            }
            if let Some(inquiry) = &mut watch.inquiry {
                inquiry.add(peer, report, at.now);
            }
        }
        let stalled = at.now - watch.moved_elsewhere;
        if let Some(announcer) = self.announcer.take() {
            watch.warning.hear(announcer < at.rank, stalled);
        }
        if take(&mut self.warned) && watch.warning != Warning::Given {
            self.note_warning(watch, at.location);
        }
        stalled
    }

    fn note_warning(&mut self, watch: &mut Watch, location: &'static Location<'static>) {
        (watch.warning, watch.repeated) = (Warning::Given, false);
        *self.warnings.entry(location).or_default() += 1;
    }

    /// Keeps an inquiry going, and says how soon it needs attention. A deadlock is the error.
    fn inquire(
        &mut self,
        watch: &mut Watch,
        purpose: Purpose,
        at: &mut Situation<'_>,
    ) -> Result<Duration> {
        let (now, pause) = (at.now, watch.pause);
        // The answers so far are all that blame has to go by, so they are not thrown away.
        let expiry = |inquiry: &Inquiry, pause| match purpose {
            Purpose::Deadlock => inquiry.last_news() + pause,
            Purpose::Blame => Duration::MAX,
        };
        watch.inquiry.take_if(|old| old.purpose() != purpose || now >= expiry(old, pause));
        let inquiry = watch.inquiry.get_or_insert_with(|| {
            watch.pause = now.clamp(FIRST_PAUSE, LONGEST_PAUSE);
            Box::new(Inquiry::begin(purpose, at.rank, at.own.clone(), now))
        });
        while let Some(peer) = inquiry.next_to_ask(now) {
            self.ask(peer, at);
        }
        if inquiry.until_verdict(now) == Some(Duration::ZERO) {
            inquiry.judged();
            let reports = inquiry.reports();
            let edges = graph::deadlocked(&reports);
            if !edges.is_empty() {
                wording::check_agreement(&reports, at.groups)?;
                return Err(wording::deadlock(&reports, &edges));
            }
        }
        Ok(inquiry.until_verdict(now).unwrap_or_else(|| expiry(inquiry, watch.pause) - now))
    }

    /// The rank to blame and why, once `rest` has run out and every rank has had time to answer.
    fn blame(
        &mut self,
        watch: &mut Watch,
        rest: Duration,
        limit: Duration,
        at: &mut Situation<'_>,
    ) -> Result<Option<(usize, String)>> {
        let is_over =
            |inquiry: &&mut Inquiry| rest.is_zero() && at.now >= inquiry.last_news() + GRACE;
        let Some(inquiry) = watch.inquiry.as_deref_mut().filter(is_over) else { return Ok(None) };
        let absentee = inquiry.absentee(limit, at.peers);
        if let Some(peer) = absentee.and_then(|peer| inquiry.second_chance(peer, at.now)) {
            self.ask(peer, at);
            return Ok(None);
        }
        // All are waiting, yet it is no deadlock: some have probably moved since they answered.
        if absentee.is_none() && !std::mem::replace(&mut watch.repeated, true) {
            watch.inquiry = None;
            return Ok(None);
        }
        let (culprit, reports) = (absentee.unwrap_or(inquiry.nearest(at.peers)), inquiry.reports());
        wording::check_agreement(&reports, at.groups)?;
        Ok(Some((culprit, wording::absence(&reports, culprit, absentee.is_some()))))
    }

    fn ask(&mut self, peer: usize, at: &mut Situation<'_>) {
        if !at.peers.has_left(peer) && self.asked.insert(peer) {
            at.outbox.signal(peer, Kind::Query);
        }
    }
}
