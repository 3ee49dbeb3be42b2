//! Long waits: what this rank tells the others of them, and what it makes of their answers.

use std::time::Duration;

use super::Engine;
use crate::error::Result;
use crate::proto::call::Call;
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

    pub(crate) fn take_trickle(&mut self) -> Option<usize> {
        self.trickling.take()
    }

    /// Tells a peer that its slow message is still arriving.
    pub(crate) fn reassure(&mut self, peer: usize) {
        self.outbox.signal(peer, Kind::Moving);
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
        if self.order.current().is_some_and(|call| self.matcher.unexpected().holds(&call.signature))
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
        let (call, report) = (*blocked.call(), blocked.into_report());
        let counts = (0..self.size).map(|peer| FrameCounts {
            peer: peer as u64,
            sent: self.sender.frames(peer),
            taken: self.matcher.frames(peer),
        });
        let source = if let [peer] = report.waits_for[..] { Some(peer as usize) } else { None };
        Report {
            call: self.wording().describe(&call, source),
            idle,
            counts: counts.filter(|counts| counts.sent + counts.taken > 0).collect(),
            current: self.order.current().map(Call::record),
            earlier: self.order.open_records().collect(),
            begun: self.groups.all().take(wire::MAX_GROUPS).map(|g| [g.id(), g.begun()]).collect(),
            ..report
        }
    }
}
