//! The wait-for graph, and the proof that some of its ranks are deadlocked.
//!
//! The reports were made at different times, and are a proof all the same. Take a set of ranks in
//! which each has one of these reasons to be stuck:
//!
//! 1. Every rank that it waits for is stuck for this same reason, with no frame under way between
//!    the two. Then nothing moves at all. A rank's pending sends and receives change nothing in
//!    that, since any that could meet a wait of the set would have frames under way. A collective
//!    can be freed by another rank's part of it that goes on in the background, though. So if any
//!    of the set waits for a collective, each also counts as waiting for what its own are.
//! 2. It needs a point-to-point message to pass between it and a rank of the set, with no frame
//!    under way between the two. While that rank is in its call, it starts no such message.
//! 3. It is in a collective that needs a rank of the set, which has not begun that collective.
//!
//! Suppose that some of them got free after reporting, and take the first. Another rank of the set
//! freed it, with a frame that the counts show was sent after that rank's own report, or with a
//! call made after it. So that rank had got free earlier still.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::Report;

pub(super) type Reports<'a> = BTreeMap<usize, &'a Report>;

/// For each rank, the ranks that hold it up.
pub(super) type Edges = BTreeMap<usize, Vec<usize>>;

/// The ranks that can never return from their calls, each with those that are the reason.
pub(super) fn deadlocked(reports: &Reports<'_>) -> Edges {
    let quiet = |rank: usize, peer: usize| {
        let (ours, theirs) = (reports[&rank].counts_with(peer), reports[&peer].counts_with(rank));
        (ours.sent, ours.taken) == (theirs.taken, theirs.sent)
    };
    let motionless = |with_collectives: bool| {
        largest_set(reports, |rank, set| {
            let Report { waits_for, background, current, .. } = reports[&rank];
            let background = if with_collectives { &background[..] } else { &[] };
            let mut peers = ranks(waits_for).chain(ranks(background));
            let stuck = (with_collectives || current.is_none())
                && peers.all(|peer| set.contains(&peer) && quiet(rank, peer));
            ranks(waits_for).filter(|_| stuck).collect()
        })
    };
    // The other reasons would leave out ranks that the error can just as well show.
    if let Some(edges) = [true, false].into_iter().map(motionless).find(|edges| !edges.is_empty()) {
        return edges;
    }
    largest_set(reports, |rank, set| {
        let report = reports[&rank];
        let partners =
            ranks(&report.partners).filter(|&peer| set.contains(&peer) && quiet(rank, peer));
        let absent = ranks(&report.needs)
            .filter(|peer| set.contains(peer) && is_behind(reports[peer], report));
        partners.chain(absent).collect()
    })
}

/// Deadlocked ranks that all wait for each other, directly or not, and for nobody else. The trouble
/// began among them, and any other rank is stuck only because they are.
pub(super) fn core(edges: &Edges) -> BTreeSet<usize> {
    let mut waiters = Edges::new();
    for (&rank, peers) in edges {
        for &peer in peers {
            waiters.entry(peer).or_default().push(rank);
        }
    }
    let mut rank = edges.keys().next().copied().unwrap_or_default();
    // Each round starts from a rank that reaches fewer others. Taking the farthest keeps them few.
    loop {
        let ((ahead, all), (_, behind)) = (reach(edges, rank), reach(&waiters, rank));
        match ahead.into_iter().rfind(|peer| !behind.contains(peer)) {
            Some(farther) => rank = farther,
            None => return all,
        }
    }
}

/// The largest set of blocked ranks in which every rank has `reasons`.
fn largest_set(
    reports: &Reports<'_>,
    reasons: impl Fn(usize, &BTreeSet<usize>) -> Vec<usize>,
) -> Edges {
    let mut order =
        Vec::from_iter(reports.keys().copied().filter(|rank| reports[rank].is_blocked()));
    let mut set = BTreeSet::from_iter(order.iter().copied());
    loop {
        let before = order.len();
        order.retain(|rank| !(reasons(*rank, &set).is_empty() && set.remove(rank)));
        if order.len() == before {
            return order.into_iter().map(|rank| (rank, reasons(rank, &set))).collect();
        }
        // A chain of ranks falls in one pass if the pass runs its way.
        order.reverse();
    }
}

/// Whether a rank has yet to begin the collective that `waiter` is in.
fn is_behind(report: &Report, waiter: &Report) -> bool {
    let Some(ours) = waiter.current.as_ref().map(|record| record.signature) else { return false };
    report.begun.iter().any(|&[group, begun]| group == ours.group && begun < ours.sequence)
}

fn ranks(list: &[u32]) -> impl Iterator<Item = usize> + Clone {
    list.iter().map(|&rank| rank as usize)
}

/// The ranks that can be reached from one: nearest first, and as a set.
fn reach(edges: &Edges, start: usize) -> (Vec<usize>, BTreeSet<usize>) {
    let (mut order, mut seen, mut next) = (vec![start], BTreeSet::from([start]), 0);
    while let Some(rank) = order.get(next) {
        order.extend(edges.get(rank).into_iter().flatten().filter(|&&peer| seen.insert(peer)));
        next += 1;
    }
    (order, seen)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::call::Call;
    use crate::wire::{Collective, FrameCounts, Obstacle};

    fn receiving(peer: u32) -> Report {
        Report { partners: vec![peer], ..any_of(&[peer]) }
    }

    fn any_of(peers: &[u32]) -> Report {
        Report { waits_for: peers.to_vec(), begun: vec![[0, 0]], ..Report::default() }
    }

    fn stuck(reports: &[(usize, Report)]) -> Vec<usize> {
        deadlocked(&reports.iter().map(|(rank, report)| (*rank, report)).collect())
            .into_keys()
            .collect()
    }

    #[test]
    fn a_cycle_is_deadlocked_with_those_behind_it_and_is_the_core() {
        let reports = [receiving(1), receiving(2), receiving(3), receiving(2), receiving(9)];
        let edges = deadlocked(&reports.iter().enumerate().collect());
        assert_eq!(Vec::from_iter(edges.keys().copied()), [0, 1, 2, 3]);
        assert_eq!(core(&edges), BTreeSet::from([2, 3]));
    }

    #[test]
    fn a_frame_under_way_a_silent_sender_or_a_draining_link_is_a_way_out() {
        let counts = vec![FrameCounts { peer: 0, sent: 1, taken: 0 }];
        assert_eq!(stuck(&[(0, receiving(1)), (1, Report { counts, ..receiving(0) })]), []);
        assert_eq!(stuck(&[(0, any_of(&[1, 2])), (1, receiving(0))]), []);
        for obstacle in [Obstacle::Transient, Obstacle::Polling] {
            assert_eq!(stuck(&[(0, receiving(1)), (1, Report { obstacle, ..receiving(0) })]), []);
        }
    }

    #[test]
    fn a_collective_in_the_background_can_free_only_a_rank_that_waits_for_one() {
        let beside = Report { background: vec![2], begun: vec![[0, 1]], ..any_of(&[0]) };
        let current = Some(Call::collective(Collective::AllReduce, 1).record());
        assert_eq!(stuck(&[(0, Report { current, ..any_of(&[1]) }), (1, beside.clone())]), []);
        assert_eq!(stuck(&[(0, any_of(&[1])), (1, beside)]), [0, 1]);
    }

    #[test]
    fn a_collective_is_stuck_on_a_rank_that_has_not_begun_it_whoever_its_step_waits_for() {
        let current = Some(Call::collective(Collective::AllReduce, 1).record());
        let reducing = Report { current, needs: vec![1, 2], ..any_of(&[1]) };
        assert_eq!(stuck(&[(0, reducing.clone()), (2, receiving(0))]), [0, 2]);
        assert_eq!(
            stuck(&[(0, reducing), (2, Report { begun: vec![[0, 1]], ..receiving(0) })]),
            []
        );
    }
}
