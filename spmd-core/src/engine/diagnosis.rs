//! Finds out why a wait is long. None of this runs in a wait that is short.
//!
//! A rank that has waited a while asks those that it waits for what they wait for, then asks those,
//! and so on. Only a waiting rank answers, so silence marks the rank that has not arrived. `verdict`
//! reads the answers. A rank has at most one question out to each peer, which bounds what a rank
//! that computes for an hour finds on its return.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::exchange::Blocked;
use super::patience::Wait;
use super::{Call, Incoming, verdict};
use crate::Result;
use crate::wire::{Header, Kind, Obstacle, Report};

/// The pause before an inquiry starts at the first and doubles up to the second. A deadlock is
/// found by the second inquiry after it forms, at the latest.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(1000);
/// How long before a timeout its inquiry starts, at most.
const LEAD: Duration = Duration::from_millis(1000);
/// The least time that a rank gets to answer before it is taken to be absent.
const GRACE: Duration = Duration::from_millis(100);
/// How often a receiver tells the sender that a slow message is still moving.
const REASSURE: Duration = Duration::from_millis(50);
/// One silent rank settles an inquiry, so there is no use in asking many at once.
const QUESTIONS: usize = 8;

#[derive(Default)]
pub(super) struct Diagnosis {
    /// Peers that await our report.
    askers: BTreeSet<usize>,
    /// Peers whose report we await.
    asked: FxHashSet<usize>,
    /// Reports that no inquiry has read yet, one per question at most.
    answers: Vec<(usize, Report)>,
    /// Peers that have said that our message is reaching them.
    reached: BTreeSet<usize>,
    /// The peer of whose awaited frame a part has just been buffered.
    trickling: Option<usize>,
}

/// The slow side of one wait.
#[derive(Default)]
pub(super) struct Timers {
    /// When the call was last known to move on another rank.
    moved_elsewhere: Option<Instant>,
    reassured: Option<Instant>,
    inquiry: Option<Box<Inquiry>>,
}

pub(super) struct Inquiry {
    /// This rank, then all that it waits for, directly or not, nearest first.
    pub(super) ranks: Vec<usize>,
    /// Has every one of `ranks`, with its answer if that has come.
    pub(super) reports: FxHashMap<usize, Option<Report>>,
    /// How many of `ranks` have been asked, and how many of those have answered.
    asked: usize,
    answered: usize,
    asked_again: BTreeSet<usize>,
    /// It replaces one that ended with nobody to blame.
    repeated: bool,
    last_news: Instant,
    pause: Duration,
    /// It is for a timeout, so it goes on when a deadlock is ruled out or is another rank's to find.
    thorough: bool,
    abandoned: bool,
}

impl Diagnosis {
    pub(super) fn asked_by(&mut self, peer: usize) {
        self.askers.insert(peer);
    }

    pub(super) fn answered_by(&mut self, peer: usize, report: Report) {
        if self.asked.remove(&peer) {
            self.answers.push((peer, report));
        }
    }

    pub(super) fn moving_from(&mut self, peer: usize) {
        self.trickling = Some(peer);
    }

    pub(super) fn moving_to(&mut self, peer: usize) {
        self.reached.insert(peer);
    }
}

impl Call<'_> {
    /// Answers questions. `moving` are the receives of a call that has just moved.
    #[inline]
    pub(super) fn keep_peers_informed(
        &mut self,
        wait: &mut Wait,
        now: Instant,
        moving: &[Incoming<'_>],
        blocked: &dyn Fn(&Call<'_>) -> Blocked,
    ) {
        if wait.since(now) == now {
            wait.timers.inquiry = None;
        }
        if !self.engine.diagnosis.askers.is_empty() {
            let report = self.own_report(now - wait.since(now), blocked(self)).encode();
            for asker in std::mem::take(&mut self.engine.diagnosis.askers) {
                self.engine.emit(self.link, asker, Header::new(Kind::Report), &report);
            }
        }
        let under_way = moving.iter().filter(|receive| receive.is_under_way());
        let trickling = self.engine.diagnosis.trickling.take();
        let mut slow = under_way.map(|receive| receive.source).chain(trickling).peekable();
        if slow.peek().is_some() && now - *wait.timers.reassured.get_or_insert(now) >= REASSURE {
            wait.timers.reassured = Some(now);
            for source in slow {
                self.engine.emit(self.link, source, Header::new(Kind::Moving), &[]);
            }
        }
    }

    /// Takes the inquiry a step further, and says how long the rank may sleep.
    pub(super) fn diagnose(
        &mut self,
        wait: &mut Wait,
        now: Instant,
        blocked: &dyn Fn(&Call<'_>) -> Blocked,
    ) -> Result<Duration> {
        let idle = now - wait.since(now);
        self.read_news(&mut wait.timers, now, blocked);
        let stalled = wait.timers.moved_elsewhere.map_or(idle, |moved| idle.min(now - moved));
        let timeout = self.engine.timeout.unwrap_or(Duration::MAX);
        let (until_timeout, lead) = (timeout.saturating_sub(stalled), LEAD.min(timeout / 2));
        let thorough = until_timeout <= lead;

        let until_next = match &wait.timers.inquiry {
            Some(inquiry) if inquiry.thorough == thorough => {
                (inquiry.last_news + inquiry.pause).saturating_duration_since(now)
            }
            _ if thorough => Duration::ZERO,
            _ => FIRST_PAUSE.saturating_sub(idle),
        };
        let mut nap = until_next;
        // The answers so far are all that a timeout has to go by, so they are not thrown away then.
        let settled =
            thorough && wait.timers.inquiry.as_ref().is_some_and(|inquiry| inquiry.thorough);
        if until_next.is_zero() && !settled {
            self.engine.check_strays(&self.request)?;
            nap = idle.clamp(FIRST_PAUSE, LONGEST_PAUSE);
            let report = self.own_report(idle, blocked(self));
            wait.timers.inquiry =
                Some(Inquiry::begin(self.engine.rank, report, now, nap, thorough));
        }
        let Some(inquiry) = wait.timers.inquiry.as_deref_mut() else {
            return Ok(nap.min(until_timeout - lead));
        };
        self.ask(inquiry);
        let complete = inquiry.answered == inquiry.ranks.len();
        if complete && let Some(error) = verdict::deadlock(inquiry) {
            self.engine.check_strays(&self.request)?;
            return Err(error);
        }
        if !thorough {
            return Ok(nap.min(until_timeout - lead));
        }
        let grace = GRACE.saturating_sub(now - inquiry.last_news);
        match until_timeout.max(grace) {
            Duration::ZERO if self.ask_again(inquiry, timeout, now) => Ok(GRACE),
            // All are waiting, yet it is no deadlock: some have probably moved since they answered.
            Duration::ZERO if !inquiry.repeated && self.absentee(inquiry, timeout).is_none() => {
                let report = self.own_report(idle, blocked(self));
                *inquiry = *Inquiry::begin(self.engine.rank, report, now, nap, true);
                inquiry.repeated = true;
                self.ask(inquiry);
                Ok(GRACE)
            }
            Duration::ZERO => {
                self.engine.check_strays(&self.request)?;
                Err(verdict::timeout(inquiry, timeout, |rank| self.engine.peers.has_left(rank)))
            }
            rest => Ok(rest),
        }
    }

    fn read_news(
        &mut self,
        timers: &mut Timers,
        now: Instant,
        blocked: &dyn Fn(&Call<'_>) -> Blocked,
    ) {
        let reached = std::mem::take(&mut self.engine.diagnosis.reached);
        let is_reached = |&peer: &u32| reached.contains(&(peer as usize));
        if !reached.is_empty() && blocked(self).waits_for.iter().any(is_reached) {
            timers.moved_elsewhere = Some(now);
        }
        for (peer, report) in self.engine.diagnosis.answers.drain(..) {
            let ours = &self.request.signature;
            if report.current.as_ref().is_some_and(|theirs| theirs.signature.agrees_with(ours)) {
                timers.moved_elsewhere = timers.moved_elsewhere.max(now.checked_sub(report.idle));
            }
            if let Some(inquiry) = &mut timers.inquiry {
                inquiry.add(peer, report, now);
            }
        }
    }

    fn ask(&mut self, inquiry: &mut Inquiry) {
        while let Some(&peer) = inquiry.ranks.get(inquiry.asked)
            && inquiry.asked < inquiry.answered + QUESTIONS
            && !inquiry.abandoned
        {
            inquiry.asked += 1;
            self.query(peer);
        }
    }

    /// A rank that came late answers the moment that it starts to wait, and so looks busy. It gets
    /// one more question before it is blamed, by when it has waited long enough to show it.
    fn ask_again(&mut self, inquiry: &mut Inquiry, timeout: Duration, now: Instant) -> bool {
        let suspect = self.absentee(inquiry, timeout);
        let Some(peer) = suspect.filter(|&peer| inquiry.asked_again.insert(peer)) else {
            return false;
        };
        if inquiry.reports.insert(peer, None).flatten().is_none() {
            return false;
        }
        (inquiry.answered, inquiry.last_news) = (inquiry.answered - 1, now);
        self.query(peer);
        true
    }

    fn absentee(&self, inquiry: &Inquiry, timeout: Duration) -> Option<usize> {
        verdict::absentee(inquiry, timeout, |rank| self.engine.peers.has_left(rank))
    }

    fn query(&mut self, peer: usize) {
        if !self.engine.peers.has_left(peer) && self.engine.diagnosis.asked.insert(peer) {
            self.engine.emit(self.link, peer, Header::new(Kind::Query), &[]);
        }
    }

    fn own_report(&self, idle: Duration, blocked: Blocked) -> Report {
        Report {
            call: match blocked.waits_for[..] {
                [peer] => self.describe_wait(peer as usize),
                _ => self.request.to_string(),
            },
            idle,
            obstacle: blocked.obstacle,
            waits_for: blocked.waits_for,
            tallies: self.engine.peers.known().map(|(_, peer)| peer.tally).collect(),
            current: self.request.signature.is_collective().then(|| self.request.record()),
            earlier: self.engine.history.all(),
        }
    }
}

impl Inquiry {
    fn begin(
        rank: usize,
        report: Report,
        now: Instant,
        pause: Duration,
        thorough: bool,
    ) -> Box<Self> {
        let mut inquiry = Box::new(Self {
            ranks: vec![rank],
            reports: [(rank, None)].into_iter().collect(),
            asked: 1,
            answered: 0,
            asked_again: BTreeSet::new(),
            repeated: false,
            last_news: now,
            pause,
            thorough,
            abandoned: false,
        });
        inquiry.add(rank, report, now);
        inquiry
    }

    fn add(&mut self, peer: usize, report: Report, now: Instant) {
        if !matches!(self.reports.get(&peer), Some(None)) {
            return;
        }
        // Of ranks that wait only for each other, the lowest finds that out, so that a thousand
        // idle workers do not all ask all the others.
        let for_another = peer < self.ranks[0] || report.obstacle == Obstacle::Transport;
        self.abandoned |= for_another && !self.thorough;
        for &next in &report.waits_for {
            self.reports.entry(next as usize).or_insert_with(|| {
                self.ranks.push(next as usize);
                None
            });
        }
        self.reports.insert(peer, Some(report));
        self.answered += 1;
        self.last_news = now;
    }
}
