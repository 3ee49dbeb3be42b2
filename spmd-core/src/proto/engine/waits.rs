//! Long waits: what this rank tells the others of them, and what it makes of their answers.

use std::time::Duration;

use super::Engine;
use crate::error::Result;
use crate::proto::call::Call;
use crate::proto::order::REMEMBERED;
use crate::proto::stall::{Advice, Blocked, Deadlines, Situation, Watch};
use crate::wire::{self, FrameCounts, Kind, Report};

impl Engine {
    #[inline]
    pub(crate) fn is_asked(&self) -> bool {
        self.stall.is_asked()
    }

    pub(crate) fn answer(&mut self, blocked: Blocked, idle: Duration) {
        let report = self.report(blocked, idle);
        self.stall.answer(&report, &mut self.outbox);
    }

    /// Whether reports have come that the diagnosis has yet to read.
    pub(crate) fn has_answers(&self) -> bool {
        self.stall.has_answers()
    }

    /// The groups in which a collective is running.
    pub(crate) fn groups_in_collectives(&self) -> impl Iterator<Item = u64> {
        self.order.running().map(|call| call.signature.group)
    }

    pub(crate) fn is_trickling(&self) -> bool {
        self.trickling.is_some()
    }

    /// A new wait has nothing to tell the peers whose messages arrived before it.
    pub(crate) fn forget_arrivals(&mut self) {
        self.arriving.clear();
    }

    /// The peer of which a part of a frame has just come, and not yet the rest.
    pub(crate) fn take_trickle(&mut self) -> Option<usize> {
        self.trickling.take()
    }

    /// Tells the peers whose long or slow messages have been arriving that they still are.
    pub(crate) fn reassure(&mut self) {
        while let Some(peer) = self.arriving.pop_first() {
            self.outbox.signal(peer, Kind::Moving);
        }
    }

    pub(crate) fn has_reached(&mut self, peer: usize) -> bool {
        self.stall.has_reached(peer)
    }

    /// How much longer a wait can go without diagnosis, if it is still that short.
    pub(crate) fn too_short(&mut self, waited: Duration, deadlines: Deadlines) -> Option<Duration> {
        self.stall.too_short(waited, deadlines)
    }

    /// An error is the world's failure.
    pub(crate) fn diagnose(
        &mut self,
        watch: &mut Watch,
        blocked: Blocked,
        now: Duration,
        deadlines: Deadlines,
    ) -> Result<Advice> {
        if blocked.collective().is_some_and(|call| self.matcher.unexpected().holds(&call.signature))
        {
            self.check_strays()?;
        }
        let (location, own) = (blocked.call().location, self.report(blocked, now));
        let Self { rank, peers, groups, outbox, .. } = self;
        let situation =
            Situation { rank: *rank, own, location, now, deadlines, peers, groups, outbox };
        self.stall.diagnose(watch, situation).or_else(|error| self.check_strays().and(Err(error)))
    }

    fn report(&self, blocked: Blocked, idle: Duration) -> Report {
        let (call, collective) = (*blocked.call(), blocked.collective().copied());
        let report = blocked.into_report();
        let counts = (0..self.size).map(|peer| {
            // A send may be waiting for the peer's greeting, which no count shows, or for its turn.
            let is_settled = !self.peers.is_starting(peer) && !self.sender.has_ready(peer);
            let sent = if is_settled { self.sender.frames(peer) } else { u64::MAX };
            FrameCounts { peer: peer as u64, sent, taken: self.matcher.frames(peer) }
        });
        let is_beside = |other: &&Call| {
            collective.is_none_or(|ours| ours.signature.group != other.signature.group)
        };
        let beside = self.order.running().filter(is_beside).take(REMEMBERED).map(Call::record);
        let source = if let [peer] = report.waits_for[..] { Some(peer as usize) } else { None };
        Report {
            call: self.wording().describe(&call, source),
            idle,
            counts: counts.filter(|counts| counts.sent > 0 || counts.taken > 0).collect(),
            current: collective.as_ref().map(Call::record),
            earlier: self.order.open_records().chain(beside).collect(),
            begun: self.groups.all().take(wire::MAX_GROUPS).map(|g| [g.id(), g.begun()]).collect(),
            ..report
        }
    }
}
