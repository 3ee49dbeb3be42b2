//! One round of asking the ranks that a wait depends on what they wait for.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::graph::Reports;
use crate::proto::peers::Peers;
use crate::wire::Report;

/// The least time that a rank gets to answer before it is taken to be absent.
pub(super) const GRACE: Duration = Duration::from_millis(100);
/// One silent rank is enough to blame, so there is no use in asking many at once.
const QUESTIONS: usize = 8;
/// A rank whose call moved this recently is working, not waiting. It is well under the pause before
/// such a rank is asked again, since one that came late may take a few steps before it is stuck.
const WORKING: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Of ranks that wait only for each other, the lowest finds that out. So this asks only higher
    /// ranks, and a thousand idle workers do not all ask all the others.
    Deadlock,
    /// A timeout or a warning is near, and must name the rank that has not arrived.
    Blame,
}

/// Its times are those that the call had waited.
pub(super) struct Inquiry {
    purpose: Purpose,
    /// This rank, then all that it waits for, directly or not, nearest first.
    ranks: Vec<usize>,
    /// Has every one of `ranks`, with its answer if that has come.
    reports: FxHashMap<usize, Option<Report>>,
    /// How many of `ranks` have been asked, have answered, and had answered at the last verdict.
    asked: usize,
    answered: usize,
    judged: usize,
    asked_again: BTreeSet<usize>,
    last_news: Duration,
    turn: Turn,
}

/// Ranks in one unanimous collective all need the same ranks, so only the lowest of them asks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// It depends on whether this rank, the next lower one, is in the collective too.
    After(usize),
    Ours,
    Theirs,
}

impl Inquiry {
    pub(super) fn begin(purpose: Purpose, rank: usize, own: Report, now: Duration) -> Self {
        let unanimous = own.current.as_ref().is_some_and(|record| record.signature.is_unanimous());
        let lower = own.needs.iter().map(|&peer| peer as usize).rfind(|&peer| peer < rank);
        let lower = lower.filter(|_| unanimous && purpose == Purpose::Deadlock);
        let ranks = Vec::from_iter([rank].into_iter().chain(lower));
        let mut inquiry = Self {
            purpose,
            reports: ranks.iter().map(|&rank| (rank, None)).collect(),
            ranks,
            asked: 1,
            answered: 0,
            judged: 0,
            asked_again: BTreeSet::new(),
            last_news: now,
            turn: lower.map_or(Turn::Ours, Turn::After),
        };
        inquiry.add(rank, own, now);
        inquiry
    }

    pub(super) fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub(super) fn last_news(&self) -> Duration {
        self.last_news
    }

    pub(super) fn add(&mut self, peer: usize, report: Report, now: Duration) {
        if !matches!(self.reports.get(&peer), Some(None)) {
            return;
        }
        if self.turn == Turn::After(peer) {
            let with_us =
                self.report(self.ranks[0]).is_some_and(|own| own.shares_collective(&report));
            let will_ask = with_us && report.is_blocked() && !report.needs.is_empty();
            self.turn = if will_ask { Turn::Theirs } else { Turn::Ours };
        }
        for next in self.leads(peer, &report) {
            self.reports.entry(next).or_insert_with(|| {
                self.ranks.push(next);
                None
            });
        }
        self.reports.insert(peer, Some(report));
        (self.answered, self.last_news) = (self.answered + 1, now);
    }

    pub(super) fn next_to_ask(&mut self, now: Duration) -> Option<usize> {
        if matches!(self.turn, Turn::After(_)) && now >= self.last_news + GRACE {
            self.turn = Turn::Ours;
        }
        let most = match (self.turn, self.purpose) {
            (Turn::Theirs, _) => 0,
            (Turn::After(_), _) => 2,
            (Turn::Ours, Purpose::Blame) => self.answered + QUESTIONS,
            (Turn::Ours, Purpose::Deadlock) => usize::MAX,
        };
        let peer = self.ranks.get(self.asked).filter(|_| self.asked < most)?;
        self.asked += 1;
        Some(*peer)
    }

    /// How soon the answers so far are worth a verdict: when all have come, or no more are coming.
    pub(super) fn until_verdict(&self, now: Duration) -> Option<Duration> {
        let complete = self.answered == self.ranks.len();
        let rest =
            if complete { Duration::ZERO } else { (self.last_news + GRACE).saturating_sub(now) };
        (self.judged != self.answered && self.turn != Turn::Theirs).then_some(rest)
    }

    pub(super) fn judged(&mut self) {
        self.judged = self.answered;
    }

    pub(super) fn reports(&self) -> Reports<'_> {
        self.ranks.iter().filter_map(|&rank| Some((rank, self.report(rank)?))).collect()
    }

    /// The nearest rank that is silent, or at work on something else.
    pub(super) fn absentee(&self, limit: Duration, peers: &Peers) -> Option<usize> {
        let own = self.report(self.ranks[0])?;
        let is_working = |report: &Report| {
            report.idle < WORKING.min(limit / 4) && !own.shares_collective(report)
        };
        self.others(peers).find(|&peer| self.report(peer).is_none_or(is_working))
    }

    pub(super) fn nearest(&self, peers: &Peers) -> usize {
        self.others(peers).next().unwrap_or(self.ranks[0])
    }

    /// A rank that came late answers the moment that it starts to wait, and so looks busy. It gets
    /// one more question before it is blamed, by when it has waited long enough to show it.
    pub(super) fn second_chance(&mut self, peer: usize, now: Duration) -> Option<usize> {
        if !self.asked_again.insert(peer) {
            return None;
        }
        self.reports.insert(peer, None)??;
        (self.answered, self.judged, self.last_news) = (self.answered - 1, self.answered - 1, now);
        Some(peer)
    }

    fn report(&self, rank: usize) -> Option<&Report> {
        self.reports.get(&rank)?.as_ref()
    }

    fn others(&self, peers: &Peers) -> impl Iterator<Item = usize> {
        self.ranks[1..].iter().copied().filter(|&peer| !peers.has_left(peer))
    }

    /// The ranks to ask because of a rank's report.
    fn leads(&self, rank: usize, report: &Report) -> Vec<usize> {
        let asker = self.ranks[0];
        let is_higher = |peer: &u32| *peer as usize >= asker;
        let mut leads = Vec::new();
        match self.purpose {
            Purpose::Blame => {
                leads.extend(&report.waits_for);
                // The asker's collective may be one of those in that rank's background.
                if rank != asker && self.report(asker).is_some_and(|own| own.current.is_some()) {
                    leads.extend(&report.background);
                }
            }
            Purpose::Deadlock if !report.is_blocked() => {}
            Purpose::Deadlock => {
                if report.waits_for.iter().all(is_higher) {
                    leads.extend(&report.waits_for);
                    leads.extend(report.background.iter().copied().filter(is_higher));
                }
                leads
                    .extend(report.partners.iter().chain(&report.needs).copied().filter(is_higher));
            }
        }
        leads.into_iter().map(|peer| peer as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::call::Call;
    use crate::wire::Collective;

    const START: Duration = Duration::ZERO;

    fn asked(inquiry: &mut Inquiry, now: Duration) -> Vec<usize> {
        std::iter::from_fn(|| inquiry.next_to_ask(now)).collect()
    }

    fn in_barrier(rank: u32) -> Report {
        let current = Some(Call::collective(Collective::Barrier, 1).record());
        Report {
            current,
            needs: (0..5).filter(|&peer| peer != rank).collect(),
            ..Report::default()
        }
    }

    #[test]
    fn a_worker_that_waits_for_any_rank_asks_nobody_until_it_must_blame_one() {
        let own =
            Report { waits_for: (0..100).filter(|&peer| peer != 5).collect(), ..Report::default() };
        assert_eq!(asked(&mut Inquiry::begin(Purpose::Deadlock, 5, own.clone(), START), GRACE), []);
        assert_eq!(
            asked(&mut Inquiry::begin(Purpose::Blame, 5, own, START), GRACE).len(),
            QUESTIONS
        );
    }

    #[test]
    fn in_a_barrier_a_rank_asks_the_higher_ones_only_if_the_next_lower_one_is_not_there() {
        for (lower_answers, then_asks) in [(true, vec![]), (false, vec![3, 4])] {
            let mut inquiry = Inquiry::begin(Purpose::Deadlock, 2, in_barrier(2), START);
            assert_eq!(asked(&mut inquiry, START), [1]);
            if lower_answers {
                inquiry.add(1, in_barrier(1), START);
            }
            assert_eq!(asked(&mut inquiry, GRACE), then_asks);
        }
    }
}
